#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# After a short READ or WRITE, NFS sends the rest with the same list of pages and an offset into it
# that may span many of them.
# labs: stock
# more labs: debug direct bounce
source "$(dirname "$0")/lib.sh"
source "$LIB/nfsd.sh"

# Positions on the "events:" line of mountstats.
declare -A EVENT=([reads]=22 [writes]=23)

# expect_short reads|writes OPERATOR COUNT
expect_short() {
	local events
	get_mountstats events
	read -ra events <<<"$REPLY"
	expect "short $1" "${events[${EVENT[$1]}]}" "$2" "$3"
}

# nfsd comes back with a limit of 8 KiB, of which the mount knows nothing. It takes calls that are a
# page longer than that. So the rest of each call goes inline or in a chunk, by its size.
lower_limit() {
	set_thresholds 1024 1024
	nfs_mount 3
	defer await_end_of_grace
	defer restart_nfsd
	on_server "rpc.nfsd 0 && echo 8192 >/proc/fs/nfsd/max_block_size && rpc.nfsd 8 &&
		echo rdma 20049 >/proc/fs/nfsd/portlist"
	verified_writes $((8192 + 101)) $((8192 + 3001))
	expect_short writes -eq 2
	verified_reads $((8192 + 101)) $((8192 + 3001)) 70001
	expect_short reads -ge 3
	nfs_unmount reconnected
}

no_space() {
	local room=$((25 * 4096)) enlarge="mount -o remount,size=80% /srv$EXPORT" message
	nfs_mount "$1"
	head -c 256k /dev/urandom >"$SCRATCH/data"
	defer on_server "$enlarge"
	on_server "used=\$(df -B 1 --output=used $EXPORT | tail -n 1) &&
		mount -o remount,size=\$((used + $room)) /srv$EXPORT"
	! message=$(dd if="$SCRATCH/data" of="$DIR/file" bs=256k conv=fsync status=none 2>&1) ||
		fail "256 KiB fitted in $room bytes"
	expect "the error" "${message##*: }" = "No space left on device"
	expect_short writes -gt 0
	expect "checksum of what fitted" "$(on_server "cksum <$REMOTE/file && $enlarge")" = \
		"$(head -c "$room" "$SCRATCH/data" | cksum)"
	verified_writes 70001
	nfs_unmount
}

VERSIONS="4.2" for_versions "a write that fills the disk" no_space
add_case "a server that has lowered its limit" lower_limit
run_cases
