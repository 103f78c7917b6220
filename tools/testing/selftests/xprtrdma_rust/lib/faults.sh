# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Making the link slow and the connection fail.

FAIL_SUNRPC=/sys/kernel/debug/fail_sunrpc

# delay_server MILLISECONDS: holds back all that the server sends, so that calls stay in flight.
delay_server() {
	add_netem server 0 "delay $1ms"
	tell_adapter set server0 delay_ms "$1"
	DELAYED=yes
	defer stop_delay
}

stop_delay() {
	[[ $DELAYED ]] || return 0
	DELAYED=
	tell_adapter set server0 delay_ms 0
	remove_netem server 0
}

# Prepares fail_sunrpc for inject_disconnect.
allow_disconnects() {
	set_value "$FAIL_SUNRPC/times" 0
	set_value "$FAIL_SUNRPC/verbose" 0
	set_value "$FAIL_SUNRPC/probability" 100
}

# Drops the connection at the next call, and waits for a new one. Something must be calling.
inject_disconnect() {
	local connects
	get_counter connects
	connects=$REPLY
	write_value "$FAIL_SUNRPC/times" 1
	wait_until 60 "a new connection" counter_exceeds connects "$connects"
}
