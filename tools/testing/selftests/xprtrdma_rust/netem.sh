#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The faults of one case must not stop rxe's queue pairs for the next: see lib/queues.sh.
# labs: stock
source "$(dirname "$0")/lib.sh"

# noop_enqueue() counts here.
DROPPED=/sys/class/net/eth0/statistics/tx_dropped

come_and_go() {
	local dropped
	remove_netem client 0
	dropped=$(<"$DROPPED")
	ping -q -i 0.002 "$SERVER" >/dev/null &
	for _ in {1..5}; do
		add_netem client 0 "delay 1ms"
		remove_netem client 0
	done
	kill -0 $! || fail "ping ended early"
	expect "packets refused on the way out" $(($(<"$DROPPED") - dropped)) -eq 0
}

add_case "netem comes and goes on a busy link" come_and_go
run_cases
