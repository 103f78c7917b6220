#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A TCP mount meets a referral to an address without an RDMA device. NFS tries RDMA first, and TCP
# when that has failed. The task's timer runs out during the connect, and it must hear of the failure
# all the same.
# labs: waits
# slow: the connection manager takes 75 s to give up
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"

falls_back() {
	local top=/mnt/top start
	defer on_server "rdma link add rdma1 type $PROVIDER netdev eth1"
	defer on_server "exportfs -u '*:/away' && umount /srv/away"
	on_server "echo found >$EXPORT/note && rdma link delete rdma1 &&
		mount --mkdir -t tmpfs stub /srv/away &&
		exportfs -o insecure,no_subtree_check,fsid=2,refer=$EXPORT@$SERVER2 '*:/away'"
	mount --mkdir -t nfs -o vers=4.2,tcp "$SERVER:/" "$top"
	defer umount --recursive "$top"

	start=$SECONDS
	expect "what was read" "$(timeout -s KILL 200 cat "$top/away/note")" = found
	# A second connect would take as long again.
	expect "seconds until then" $((SECONDS - start)) -lt 110
}

add_case "a referral falls back to TCP after one connect" falls_back
run_cases
