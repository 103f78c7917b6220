#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A call that finds the Send Queue full is woken when there is room. A lost wake-up would end in a
# timeout, and so in a second connection.
# labs: stock
# more labs: debug
source "$(dirname "$0")/lib.sh"
source "$LIB/scripted.sh"
source "$LIB/xprts.sh"

# The C client's queue has room for all that its credits allow.
both_are_full() {
	! is_rust || { get_by_transport send_queue_waits && ((COUNTS[0] && COUNTS[1])); }
}

# With the smallest MRs, four large calls fill a queue while there are credits for five.
full_queues() {
	local sum
	set_tunable rdma_slot_table_entries 5
	! is_rust || set_tunable rdma_max_mr_pages 16
	tell reset
	nfs_mount_several 3 2 "$SCRIPTED_OPTIONS"
	defer tell "reset; release"
	sum=$(server_file file 12M)
	# The first replies bring the credits.
	spread_calls 4

	tell "on 8 read hold"
	in_background dd if="$DIR/file" of="$SCRATCH/file" iflag=direct bs=12M count=1 status=none
	await_server held 8
	wait_until 120 "both Send Queues to be full" both_are_full
	tell release
	finish
	expect "checksum of what was read" "$(cksum <"$SCRATCH/file")" = "$sum"
	get_by_transport connects
	expect "connections of each transport" "${COUNTS[*]}" = "1 1"
	scripted_unmount
}

add_case "large calls wait for room on two connections" full_queues
run_cases
