#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The server's replies arrive, but its acknowledgements do not. So no Send completes, and no local
# invalidation behind it. The client may give the connection up meanwhile.
# labs: races
source "$(dirname "$0")/lib.sh"
source "$LIB/scripted.sh"

# RoCE's opcode follows the UDP header, and 0x11 acknowledges.
drop_acknowledgements() {
	add_netem server 0 "loss 100%" "match ip protocol 17 0xff match ip dport 4791 0xffff match u8 0x11 0xff at 28"
}

restore_acknowledgements() {
	change_netem server 0 "loss 0%" "$MATCHING_PACKETS"
}

has_waited_for_request() {
	! is_rust || { get_transport slot_waits && ((REPLY > 0)); }
}

# One call at a time can find the pool empty only if Sends keep the requests of finished calls.
reply_before_send_completion() {
	SLOTS=4 scripted_mount
	: >"$DIR/copy"
	expect_transport slot_waits -eq 0
	drop_acknowledgements
	in_background dd if="$FIXTURE_DATA" of="$DIR/copy" oflag=direct conv=notrunc,nocreat bs=1001 \
		count=40 status=none
	wait_until 120 "a WRITE to complete" counter_exceeds WRITE 0
	wait_until 120 "the Sends to hold every request" has_waited_for_request
	restore_acknowledgements
	finish
	on_server "head -c 40040 $EXPORT/fixture/data | cmp - $REMOTE/copy"
	expect_counter bad_replies -eq 0
	right_copies 70001
	scripted_unmount reconnected
}

duplicate_while_invalidating() {
	scripted_mount "set invalidate false"
	drop_acknowledgements
	tell "on 1 read duplicate"
	in_background right_read 8192
	await_log "dropped a reply with XID"
	get_counter READ
	# Only the end of the connection could have fenced the pages.
	expect_logged "$ABOUT_SERVER connection lost" -ge "$REPLY"
	restore_acknowledgements
	finish
	expect_counter bad_xids -eq 1

	tell "set invalidate true; on 4 read duplicate"
	right_read 8192 5
	expect_counter bad_xids -eq 5
	expect_counter bad_replies -eq 0
	scripted_unmount reconnected
}

# The grant is 16. A callback keeps its request until the Send of its reply completes.
too_many_callbacks() {
	SLOTS=128 scripted_mount "" "" 4.1
	tell "on 1 compound callback 16"
	stat -f "$MNT" >/dev/null
	await_server callback_replies 16
	expect_transport callbacks -eq 16
	expect_counter connects -eq 1

	drop_acknowledgements
	tell "on 1 compound callback 64"
	in_background stat -f "$MNT" >/dev/null
	await_log "connection lost: protocol violation: more callbacks than were granted"
	restore_acknowledgements
	finish
	expect_transport callbacks -le $((16 + 32))
	try_listing 0
	expect_right_data "a listing"
	expect_counter connects -ge 2
	scripted_unmount reconnected
}

# The reply waits for its fence, and pins the request. With this time-out the device would try for
# eight minutes, as TCP does for an iWARP peer that has stopped reading.
killed_behind_fence() {
	need_rust "setting that stalls a fence"
	set_tunable rdma_ack_timeout 24
	scripted_mount "set invalidate false"
	stat "$MNT/fixture/0" >/dev/null
	drop_acknowledgements
	get_counter local_invalidations
	in_background exec ls "$MNT/fixture/0" >/dev/null
	wait_until 60 "the fence" counter_exceeds local_invalidations "$REPLY"
	kill -KILL "$JOB"
	wait_until 30 "the killed task to end" has_ended "$JOB"
	await_log "connection lost: an abandoned call's memory had to be taken from the server"
	restore_acknowledgements
	right_read 8192
	scripted_unmount reconnected
}

add_case "replies come before their calls' Sends complete" reply_before_send_completion
add_case "a second reply comes while the invalidation is pending" duplicate_while_invalidating
add_case "more callbacks than twice the grant" too_many_callbacks
add_case "a task is killed while its invalidation cannot complete" killed_behind_fence
run_cases
