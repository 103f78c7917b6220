#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The server reaches only what a call offers, and only while that call waits. Each attempt at more
# costs it the connection, and the application notices nothing.
# labs: debug
source "$(dirname "$0")/lib.sh"
source "$LIB/scripted.sh"

# expect_refusal: the client's device has refused one more RDMA Write.
expect_refusal() {
	REFUSALS=$((${REFUSALS:-0} + 1))
	wait_until 120 "an RDMA Write to end" write_has_ended
	expect_server intrusions -eq 0
}

write_has_ended() {
	server_reached refused "$REFUSALS" || server_reached intrusions 1
}

bounds() {
	local bend
	scripted_mount
	# All that is offered may be overwritten with no harm, the padding's segment too.
	tell "on 1 read scribble; on 1 readdir scribble"
	right_read 8191
	try_listing 0
	expect_right_data "a listing"
	expect_counter connects -eq 1

	for bend in write-before write-after; do
		tell "on 1 read $bend"
		right_read 8191
		expect_refusal
	done
	# A Reply chunk ends in the transport's own buffer.
	tell "on 1 readdir write-after"
	try_listing 1
	expect_right_data "a listing"
	expect_refusal
	tell "on 1 write write-read-chunk"
	right_copies 70001
	expect_refusal

	# Beside the XID, only a region's number in its call and an offset in a page.
	tell "get offset_bits"
	expect "other bits in the segments' offsets" $((REPLY & ~(7 << 21 | 0xfff))) -eq 0
	expect_counter connects -eq 5
	scripted_unmount reconnected
}

# kill_when_held COMMAND...
kill_when_held() {
	local status=0
	tell "get held"
	in_background "$@" >/dev/null
	await_server held $((REPLY + 1))
	kill -KILL "$JOB"
	finish 2>/dev/null || status=$?
	expect "exit status of $1" "$status" -eq 137
}

late_writes() {
	local invalidate
	scripted_mount
	for invalidate in true false; do
		tell "set invalidate $invalidate; on 1 read remember"
		right_read 8192
		tell write-late
		expect_refusal
	done

	# A killed READDIR is abandoned, and its pages are freed.
	tell "on 1 readdir hold"
	kill_when_held ls "$MNT/fixture/0"
	tell release
	expect_refusal
	try_listing 0
	expect_right_data "a listing"

	# A killed READ goes on without its process, and keeps its pages until the reply.
	tell "on 1 read hold"
	kill_when_held dd if="$MNT/fixture/data" iflag=direct bs=64k count=1
	get_counter READ
	local reads=$REPLY
	tell release
	wait_until 120 "the orphaned READ" counter_exceeds READ "$reads"
	right_read 70001
	expect_counter connects -eq 4
	scripted_unmount reconnected
}

# The server keeps the reply of the call whose key it took, until the client has had its say.
foreign_invalidations() {
	local violation="connection lost: protocol violation: the server invalidated another call's key"
	local bends
	scripted_mount "" rsize=4096
	for bends in "hold; on 1 read foreign-key" "key-on stray" "key-on runt"; do
		clear_log
		tell "zero; on 1 read $bends"
		in_background right_read 8192
		await_server held 1
		await_log "$violation"
		is_rust || tell release
		finish
		expect_logged "$ABOUT_SERVER $violation" -eq 1
	done
	expect_counter connects -eq 4
	# The runt is a bad reply of its own.
	expect_counter bad_replies -eq 4
	scripted_unmount reconnected
}

add_case "RDMA Writes beside what was offered, and what offsets give away" bounds
add_case "RDMA Writes after the reply, and after SIGKILL" late_writes
add_case "an invalidation of another call's key" foreign_invalidations
run_cases
