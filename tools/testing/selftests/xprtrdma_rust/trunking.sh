#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Mounts with several transports, and transports that NFS finds for itself.
# labs: stock
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/xprts.sh"

# expect_spread COUNT: the mount has COUNT transports, and each takes its share of the calls.
expect_spread() {
	local replies
	spread_calls $(($1 * 6))
	get_by_transport receives
	expect "transports" "${#COUNTS[@]}" -eq "$1"
	for replies in "${COUNTS[@]}"; do
		expect "replies on one transport" "$replies" -ge 4
	done
}

nconnect() {
	nfs_mount_several "$1" 16
	expect_spread 16
	expect "queue pairs" "$(rdma resource show qp | grep -c 'type RC')" -eq 16
	verified_io
	nfs_unmount
}

max_connect() {
	local addresses
	nfs_mount 4.1 rdma,max_connect=16
	mount --mkdir -t nfs -o vers=4.1,rdma,max_connect=16 "$SERVER2:$EXPORT" /mnt/second
	umount /mnt/second
	expect_spread 2
	find_xprts
	addresses=$(sort "${XPRTS[@]/%//dstaddr}")
	expect "the transports' servers" "${addresses//$'\n'/ }" = "$SERVER $SERVER2"
	verified_io
	nfs_unmount
}

# SUNRPC asks rpcbind for the TCP port, so nfsd has to listen on the same number for RDMA.
port_from_rpcbind() {
	on_server "echo rdma 2049 >/proc/fs/nfsd/portlist"
	nfs_mount 3 rdma,port=0
	find_xprts
	expect "the server's port" "$(xprt_info "$MAIN" dst_port)" -eq 2049
	verified_io
	nfs_unmount
}

# NFS 4.0 takes the server's second address for another server, and tries RDMA first for it.
referral() {
	local sum
	sum=$(REMOTE=$EXPORT server_file referred 70001)
	on_server "mount --mkdir -t tmpfs moved /srv/moved &&
		exportfs -o insecure,no_subtree_check,fsid=2,refer=$EXPORT@$SERVER2 '*:/moved'"
	defer on_server "exportfs -u '*:/moved' && exportfs -f && umount -l /srv/moved"
	mount --mkdir -t nfs -o vers=4.0,tcp "$SERVER:/" /mnt/top
	defer wait_until 30 "the last transport to go" nothing_is_left
	defer umount --recursive /mnt/top

	expect "checksum of what was read" "$(cksum </mnt/top/moved/referred)" = "$sum"
	MNT=/mnt/top/moved
	find_xprts
	expect "the referral's protocol" "$(mount_option proto)" = rdma
	expect "the referral's server" "$(<"$MAIN/dstaddr")" = "$SERVER2"
	expect_counter write_segments -gt 0
	expect "references to $OUR_MODULE" "$(<"/sys/module/$OUR_MODULE/refcnt")" -gt 0
}

VERSIONS="3 4.2" for_versions "nconnect=16" nconnect
add_case "max_connect joins a second address to the session" max_connect
add_case "port=0 asks rpcbind" port_from_rpcbind
add_case "a referral from a TCP mount is followed over RDMA" referral
run_cases
