#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A server dies while it holds every credit, so that no call can be sent to find out.
# labs: waits
# more labs: direct
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/log.sh"
source "$LIB/outages.sh"

# Without a probe, the calls would wait ten minutes. The C client has only that timeout.
TENTHS=6000
is_rust || TENTHS=600

crash() {
	local credits=4 file jobs=() job start
	use_freezable_export
	set_tunable rdma_slot_table_entries "$credits"
	nfs_mount 3 "rdma,timeo=$TENTHS,actimeo=3600"
	for file in "$DIR"/{1..5}; do
		: >"$file"
	done
	clear_log
	freeze_export
	for file in "$DIR"/{1..5}; do
		chmod 600 "$file" &
		jobs+=($!)
	done
	await_stalled_threads "$credits"
	crash_server
	# Under a change, the client looks for the server every 5 s.
	pause 6
	unmute_server
	start=$SECONDS
	wait_until 180 "a new connection" counter_exceeds connects 1
	echo "connected again $((SECONDS - start)) s after the server's return"
	! is_rust || expect "seconds until then" $((SECONDS - start)) -le 8
	for job in "${jobs[@]}"; do
		wait "$job"
	done
	expect "the modes that the calls set" "$(on_server "stat -c %a $REMOTE/* | uniq")" = 600
	expect_logged "server $SERVER:20049: connection lost: retries exceeded" -eq 1
	verified_io
	nfs_unmount reconnected
}

add_case "a server that crashed with every credit" crash
run_cases
