#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Makes the server write to a key that is gone, without telling the adapter to expect that.
# scripts/check runs it beside the selftests' library, and wants the lab to fail.
source "$(dirname "$0")/lib.sh"

abandoned_listing() {
	nfs_mount 3
	on_server "mkdir $REMOTE/list && touch $REMOTE/list/{1..50}"
	stat "$DIR/list" >/dev/null
	delay_server 400
	get_counter reply_segments
	ls -f "$DIR/list" >/dev/null &
	wait_until 60 "a Reply chunk" counter_exceeds reply_segments "$REPLY"
	kill -KILL $!
	wait_until 60 "the adapter to object" test -s /lab/run/adapter.log
	stop_delay
	verified_io
	nfs_unmount reconnected
}

add_case "the server uses the key of an abandoned call" abandoned_listing
run_cases
