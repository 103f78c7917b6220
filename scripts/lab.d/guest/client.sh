# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The client's part of init: load the chosen transport.

# These rules stand in for depmod, which would take minutes here.
install_module() {
	export MODULE=/lab/xprtrdma_rust.ko
	cp /lab/run/xprtrdma_rust.ko "$MODULE"
	cat >/etc/modprobe.d/lab.conf <<-END
		install xprtrdma_rust test -d /sys/module/xprtrdma_rust || /usr/sbin/insmod $MODULE \$CMDLINE_OPTS
		remove xprtrdma_rust test ! -d /sys/module/xprtrdma_rust || /usr/sbin/rmmod xprtrdma_rust
	END
}

modprobe -a nfsv3 nfsv4
mount -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
if [[ $CLIENT == rust ]]; then
	[[ ! -e /lab/run/xprtrdma_rust.ko ]] || install_module
	modprobe xprtrdma_rust
else
	modprobe rpcrdma
fi
until [[ -e /lab/run/serving ]]; do sleep 0.1; done

# shellcheck source=scripts/lab.d/guest/session.sh
source /lab/guest/session.sh
