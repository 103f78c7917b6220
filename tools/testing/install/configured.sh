#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A machine that has the packages and node_exporter gets its configuration. monitored.sh is its next boot.
source "$(dirname "$0")/machine.sh"

configuring() {
	expect "the tool's service, with nothing to do" "$(systemctl is-active xprtrdmactl-follow)" = active
	echo "filer:$EXPORT /data nfs rdma 0 0" >>/etc/fstab
	systemctl --quiet enable xprtrdmactl-metrics.timer
	says "filer: new, 2 paths" xprtrdmactl add "filer:$EXPORT"
	# The runner unloads the module, which the entry would hold.
	systemctl stop xprtrdmactl{,-follow}.service
	xprtrdmactl apply /dev/null >/dev/null
}

# At the next boot the adapters come one by one, after the network is said to be there.
delay_adapters() {
	cat >/etc/systemd/system/late-adapters.service <<-'END'
		[Unit]
		After=lab-links.service
		Before=network-online.target
		[Service]
		ExecStartPre=sh -ec 'rdma link delete rdma0; rdma link delete rdma1'
		ExecStart=sh -ec 'sleep 20; rdma link add rdma0 type rxe netdev eth0; sleep 4; rdma link add rdma1 type rxe netdev eth1'
		[Install]
		WantedBy=multi-user.target
	END
	systemctl --quiet enable late-adapters.service
}

add_case "one command and a line in fstab" configuring
delay_adapters
run_cases
