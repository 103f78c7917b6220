#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A message that answers no sent call is dropped. It costs no Receive, changes no credit and takes
# no memory.
# labs: stock
# more labs: debug
source "$(dirname "$0")/lib.sh"
source "$LIB/scripted.sh"
source "$LIB/xprts.sh"

# The most Receives that the client posts beyond the grant.
SPARE_RECEIVES=16

# The client forbids the server to wait for a Receive. So each burst is within the grant, and the
# connection would break if the one before it had used any up.
thousand_frames() {
	local kind regions
	SLOTS=128 scripted_mount
	right_read 8192
	! is_rust || regions=$(transport mrs)
	for kind in runt version cut-callback callback stray; do
		tell "on 2 read $kind 100"
	done
	right_read 8192 10
	expect_counter bad_replies -eq 800
	expect_counter bad_xids -eq 200
	expect_transport callbacks -eq 0
	expect_transport receives_posted -ge 128
	expect_transport receives_posted -le $((128 + SPARE_RECEIVES))
	expect_transport mrs -eq "${regions:-}"
	expect_logged "$ABOUT_SERVER dropped" -lt 100
	expect_server callback_replies -eq 0
	expect_counter connects -eq 1

	# This one may outrun the Receives, which ends the connection but not the read.
	tell "on 1 read stray 1000"
	right_read 8192
	expect_transport receives_posted -le $((128 + SPARE_RECEIVES))
	scripted_unmount reconnected
}

expect_credits() {
	expect_transport credits -eq "$1"
	expect_transport receives_posted -le $(($1 + SPARE_RECEIVES))
}

# Every one of these frames grants 2^32 - 1 credits. Receives that were posted for it would stay.
grants() {
	local entry
	SLOTS=128 scripted_mount "set grant 4"
	for entry in "runt:dropped a message: the message is truncated" \
		"version:dropped a message: the message is not RPC-over-RDMA version 1" \
		"cut-callback:dropped a message: the message is truncated" \
		"callback:dropped a callback: this mount has no backchannel" \
		"stray:dropped a reply with XID"; do
		clear_log
		tell "on 1 read ${entry%%:*} 1"
		right_read 8192
		expect_logged "$ABOUT_SERVER ${entry#*:}" -eq 1
		expect_credits 4
	done
	tell "on 20 read stray 3"
	right_read 8192 20
	expect_counter bad_xids -eq 61
	expect_credits 4

	tell "set grant 64; on 1 fsstat rpc-xid"
	judge nfs stat -f -c %T "$MNT"
	expect "a malformed reply" "$OUTCOME" = EIO
	expect_credits 4

	tell "set grant 0"
	right_read 8192 2
	expect_transport credits -eq 1
	tell "set grant 4294967295"
	right_read 8192 2
	expect_credits 128
	scripted_unmount
}

# The log has one line for each time that the grant falls to 0, not one for each reply.
zero_grant() {
	local line="$ABOUT_SERVER sending one call at a time: the server grants 0 credits"
	scripted_mount "set grant 4"
	tell "set grant 0"
	right_read 8192 20
	expect_logged "$line" -eq 1
	reconnect_to ""
	expect_logged "$line" -eq 2
	expect_counter bad_replies -eq 0
	scripted_unmount reconnected
}

# The reply just fits 4,096 bytes, until the server adds a Read list to its header.
oversized_reply() {
	scripted_mount
	right_read 512
	tell "on 1 read read-list"
	right_read 3920
	expect_logged "$ABOUT_SERVER connection lost: protocol violation: the server's message was larger" \
		-eq 1
	scripted_unmount reconnected
}

# The first of each burst has the XID of the waiting call, and each has another kind of chunk. There
# are more in all than the client has requests for callbacks.
chunked_callbacks() {
	local round
	SLOTS=128 scripted_mount "" "" 4.1
	for round in 1 2 3; do
		tell "on 1 compound chunked-callback 12"
		judge nfs stat -f -c %T "$MNT"
		expect_right_data "the call with a callback's XID"
		await_server chunk_errors $((12 * round))
	done
	expect_logged "$ABOUT_SERVER refused a callback with ERR_CHUNK: it has chunks" -ge 1
	expect_counter bad_replies -eq 36
	expect_counter bad_xids -eq 0
	expect_transport callbacks -eq 0

	tell "on 1 compound callback 2"
	stat -f "$MNT" >/dev/null
	await_server callback_replies 2
	expect_server chunk_errors -eq 36
	scripted_unmount
}

has_queued_call() {
	(($(xprt_info "$MAIN" sending_q_len) > 0))
}

has_receive() {
	! is_rust || { get_transport receives_posted && ((REPLY > 0)); }
}

right_second_block() {
	judge "$1" dd if="$MNT/fixture/data" iflag=direct bs=1024 skip=1 count=1 status=none
	expect_right_data "the second block"
}

# The second READ waits for the only credit. To accept the reply would give it the first block.
not_yet_sent() {
	local first wanted
	scripted_mount "set grant 1" rsize=1024,nocto,noatime
	find_xprts
	right_read 1024
	tell "on 1 read hold"
	in_background dd if="$MNT/fixture/data" of=/dev/null iflag=direct bs=1024 count=1 status=none
	first=$JOB
	await_server held 1
	read -r -N 2048 wanted <"$FIXTURE_DATA"
	in_background right_second_block "${wanted:1024}"
	wait_until 60 "a call to wait for a credit" has_queued_call
	tell forge
	! is_rust || wait_until 60 "the reply to be dropped" counter_exceeds bad_xids 0
	wait_until 60 "a Receive" has_receive
	tell release
	wait "$first"
	finish
	expect_server guessed -eq 1
	expect_counter bad_xids -eq 1
	expect_logged "$ABOUT_SERVER dropped a reply with XID" -eq 1
	scripted_unmount
}

add_case "a thousand bad frames, strays and callbacks to an NFSv3 mount" thousand_frames
add_case "only a proper reply changes the credits, and within bounds" grants
add_case "a grant of 0 is logged" zero_grant
add_case "a reply that is larger than its Receive is logged" oversized_reply
add_case "callbacks with chunks get ERR_CHUNK" chunked_callbacks
add_case "a reply to a call that is not yet sent" not_yet_sent
run_cases
