#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Connections end while Reads, Writes and Sends are under way, and leave nothing behind.
# labs: svc_races
# more labs: svc svc_siw
source "$(dirname "$0")/lib.sh"
source "$LIB/hang_ups.sh"
source "$LIB/scripted_client.sh"

need_safe_teardown() {
	[[ $PROVIDER != siw ]] || c_server_fails "uses freed memory on siw"
}

# Leaves four connections with calls of each kind in flight.
start_calls() {
	IS_ROUTINE=yes answers "4 open" connect count=4 slots=16
	await_accept
	IS_ROUTINE=yes answers "4 msg" call getattr data
	ask send write scratch 70001 read=3x4099+rest count=3
	ask send read data 0 70001 write=4x20000 count=3
	ask send write scratch 9001 whole=rest count=3
	ask send getattr data count=3
}

clients_leave() {
	local before round
	need_safe_teardown
	before=$(server_references)
	start_client
	for round in {0..9}; do
		start_calls
		pause "0.0$round"
		ask close
	done
	expect_within 60 "the module's references to go" server_references_are "$before"
	connect
	expect_service
}

clients_leave_at_once() {
	local before
	before=$(server_references)
	start_client
	for _ in {1..5}; do
		ask connect count=4 slots=2 handshake=false
		ask close
	done
	expect_within 120 "the module's references to go" server_references_are "$before"
	connect
	expect_service
}

nfsd_stops() {
	local before
	need_safe_teardown
	before=$(server_references)
	start_client
	for _ in 1 2; do
		start_calls
		restart_without_grace nfsd_start
		answers "4 closed" watch
		ask close
	done
	expect_within 60 "the module's references to go" server_references_are "$before"
	connect
	expect_service
}

# The client's last message of the handshake, by its attribute in the datagram to queue pair 1.
READY_TO_USE="match ip dport 4791 0xffff match u32 1 0xffffff at 32 match u16 0x14 0xffff at 64"

# close_unconfirmed NETEM_OPTIONS REJECTIONS
close_unconfirmed() {
	local received=/sys/class/infiniband/rdma0/ports/1/cm_rx_msgs/rej before
	[[ $PROVIDER == rxe ]] || skip "it needs rxe's packets"
	add_netem client 0 "$1" "$READY_TO_USE"
	before=$(<"$received")
	connect
	on_server "${NFSD_HANG_UP[1]} <<<${NFSD_HANG_UP[0]@Q}"
	answers closed watch
	expect_within 30 "the server to free the connection" server_has_no_connections 1
	expect "rejections" $(($(<"$received") - before)) -eq "$2"
}

# Linux's C client never frees a connection that is rejected after it was established.
confirmed_late() {
	c_server_fails "rejects it"
	close_unconfirmed "delay 2500ms" 0
}

add_case "clients leave with calls in flight" clients_leave
add_case "clients leave during the handshake" clients_leave_at_once
add_case "a connection that is closed before its client confirms it is disconnected" confirmed_late
add_case "one that is never confirmed is rejected" close_unconfirmed "loss 100%" 1
add_case "nfsd stops with calls in flight" nfsd_stops
run_cases
