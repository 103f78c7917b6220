#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Core rule 5: a new connection has one credit, so one call is on the wire until the first reply
# (RFC 8166, 3.3.3). Replies are slow here, which gives a second call ample time to show.
# labs: debug:4.1
# more labs: races
source "$(dirname "$0")/lib.sh"

RECONNECTS=2

one_call_first() {
	local connection last
	allow_disconnects
	start_capture
	nfs_mount "$1"
	server_file file 1048576 >/dev/null
	delay_server 400
	start_fio --name=queue --filename="$DIR/file" --ioengine=libaio --direct=1 --rw=randread \
		--bs=512 --iodepth=8
	await_more READ 12
	for _ in $(seq "$RECONNECTS"); do
		inject_disconnect
		await_more READ 16
	done
	stop_fio
	nfs_unmount reconnected
	stop_capture

	last=$(largest connection 1)
	expect "connections" "$last" -eq $((RECONNECTS + 1))
	for connection in $(seq "$last"); do
		expect "calls before the first reply on connection $connection" \
			"$(count_sends "connection == $connection && kind == \"call\" && !replies")" -eq 1
		expect "most calls in flight later on connection $connection" \
			"$(largest in_flight "connection == $connection")" -ge 4
	done
}

for_versions "one call after each reconnect" one_call_first
run_cases
