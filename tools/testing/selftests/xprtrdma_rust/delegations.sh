#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The server recalls a delegation over the client's own connection (RFC 8167).
# labs: debug:4.2
source "$(dirname "$0")/lib.sh"

# Opens a new file, as HELD, and succeeds if it came with a delegation. The server grants none
# until it has tried the backchannel.
open_delegated() {
	FILE=file-$SRANDOM
	on_server "echo old >$REMOTE/$FILE"
	exec {HELD}<"$DIR/$FILE"
	on_server "grep -q \"DELEG.*:\$(stat -c %i $REMOTE/$FILE) \" /proc/locks" && return
	exec {HELD}<&-
	return 1
}

# While the file is open, only a recall makes the client return its delegation.
recall() {
	local returned callbacks=0
	wait_until 40 "a delegation" open_delegated
	returned=$(counter DELEGRETURN)
	! is_rust || callbacks=$(transport callbacks)

	on_server "echo new >$REMOTE/$FILE"
	wait_until 5 "DELEGRETURN" counter_exceeds DELEGRETURN "$returned"
	expect_transport callbacks -gt "$callbacks"
	expect "the file's text" "$(<"$DIR/$FILE")" = new
	exec {HELD}<&-
}

recall_twice() {
	local caller
	allow_disconnects
	start_capture
	nfs_mount "$1"
	recall

	while [[ ! -e $SCRATCH/stop ]]; do stat -f "$DIR" >/dev/null; done &
	caller=$!
	inject_disconnect
	: >"$SCRATCH/stop"
	wait "$caller"
	recall

	nfs_unmount reconnected
	stop_capture
	expect "callbacks answered on the first connection" \
		"$(count_sends 'connection == 1 && kind == "callback_reply"')" -ge 1
	expect "callbacks answered on a later one" \
		"$(count_sends 'connection > 1 && kind == "callback_reply"')" -ge 1
}

VERSIONS="4.1 4.2" for_versions "recall, before and after a reconnect" recall_twice
run_cases
