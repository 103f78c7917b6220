#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Many idle mounts, transports and paths on a healthy network cause no work.
# labs: waits
# slow: it makes some 300 connections
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/log.sh"
source "$LIB/paths.sh"
source "$LIB/usage.sh"
source "$LIB/xprts.sh"

# Each address is a server of its own to NFS 3. nfs_mount would take too long for so many.
mount_each_address() {
	local address
	MOUNTS=("${ADDRESSES[@]/#/$SCRATCH/}")
	mkdir "${MOUNTS[@]}"
	defer wait_until 60 "the last transport to go" module_is_unused
	for address in "${ADDRESSES[@]}"; do
		mount.nfs -n -o vers=3,rdma,nolock "$address:$EXPORT" "$SCRATCH/$address"
		defer umount --internal-only "$SCRATCH/$address"
	done
}

# entry_for_addresses COUNT
entry_for_addresses() {
	need_rust multipath
	add_server_addresses "$1"
	new_entry "$(printf '%s\n' "${ADDRESSES[@]}")" "$PATH1" "$PATH2"
}

# makes_no_connection SECONDS
makes_no_connection() {
	local before
	get_requests rdma0 rdma1
	before=$REPLY
	pause "$1"
	get_requests rdma0 rdma1
	echo "$((REPLY - before)) new connections in $1 s"
	((REPLY == before))
}

# Each path needs a verdict for each mounted address.
many_mounted_addresses() {
	entry_for_addresses 24
	mount_each_address
	for _ in 1 2 3; do
		stat -f "${MOUNTS[@]}" >/dev/null
		pause 1
	done
	wait_until 45 "the tests to end" makes_no_connection 15
	stat -f "${MOUNTS[@]}" >/dev/null
}

all_transports_are() {
	pause 1
	(($(grep -c $'^\txprt:\trdma' /proc/self/mountstats) == $1))
}

# nfsd keeps 64 connections that have shown no file handle, for all its clients together. An added
# transport has sent only NULL.
unused_transports() {
	entry_for_addresses 6
	write_value "$ENTRY/transports" 16
	clear_log
	mount_each_address
	wait_until 90 "96 transports" all_transports_are 96
	pause 3
	expect "connections logged as lost" "$(dmesg | grep -c 'connection lost' || true)" -eq 0
	await_status 1 2 "path * errors=0 *"
}

# Sets REPLY to the microseconds that kernel threads run in 2 s.
get_kernel_time() {
	local -A before
	local thread time
	for thread in $(</proc/2/task/2/children); do
		! read -r time _ <"/proc/$thread/schedstat" || before[$thread]=$time
	done 2>/dev/null
	pause 2
	REPLY=0
	for thread in $(</proc/2/task/2/children); do
		! read -r time _ <"/proc/$thread/schedstat" || REPLY=$((REPLY + (time - ${before[$thread]:-0}) / 1000))
	done 2>/dev/null
}

# get_idle_cost PATHS: of 64 transports. A busy host only adds to the time, so the least sample counts.
get_idle_cost() {
	local paths=("${ADDRESSES[@]:0:$1}") least=
	new_entry "${ADDRESSES[0]}" "${paths[@]/#/$CLIENT1 }"
	write_value "$ENTRY/transports" 64
	nfs_mount_several 3 "" rdma "${ADDRESSES[0]}"
	await_transports 64
	for _ in {1..8}; do
		call_at_once 64
	done
	wait_until 60 "the tests to end" makes_no_connection 3
	for _ in {1..5}; do
		get_kernel_time
		[[ $least ]] && ((least <= REPLY)) || least=$REPLY
	done
	echo "with $1 paths, kernel threads run for $least us in 2 s"
	nfs_unmount reconnected
	rmdir "$ENTRY"
	REPLY=$least
}

idle_cost() {
	local few
	need_rust multipath
	add_server_addresses 64
	get_idle_cost 2
	few=$REPLY
	get_idle_cost 64
	# The 5 ms are for the kernel's other work, in case the mount costs nothing.
	expect "microseconds with 64 paths" "$REPLY" -le $((2 * few + 5000))
}

add_case "24 mounted addresses stop testing their paths" many_mounted_addresses
add_case "90 transports that carry no call lose no connection" unused_transports
add_case "the cost of an idle mount does not grow with its paths" idle_cost
run_cases
