#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The cost of an idle mount. In this lab a nanosecond is an instruction, whatever the host's load.
# labs: icount
# slow: it makes some 400 connections
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/paths.sh"
source "$LIB/usage.sh"
source "$LIB/xprts.sh"

# Sets REPLY to the thousands of instructions that kernel threads run in 2 s.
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

# get_idle_cost PATHS: of 64 transports. The kernel's other work only adds, so the least sample counts.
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
	echo "with $1 paths, kernel threads run $least thousand instructions in 2 s"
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
	expect "thousands of instructions with 64 paths" "$REPLY" -le $((3 * few / 2))
}

add_case "the cost of an idle mount does not grow with its paths" idle_cost
run_cases
