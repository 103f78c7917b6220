# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the client really put on the wire, and what it got, as tshark decodes it. For rxe on link 1.

# Start before mounting: tshark must see a connection being made to decode it. The filter keeps
# Sends and the connection manager's datagrams, by their opcodes.
start_capture() {
	tcpdump -i eth0 -n -Z root --immediate-mode -s 4300 -B 16384 -w "$SCRATCH/capture" \
		'udp dst port 4791 and (udp[8] <= 5 or udp[8] = 22 or udp[8] = 23 or udp[8] = 100)' \
		2>"$SCRATCH/tcpdump" &
	CAPTURE_JOB=$!
	wait_until 60 "tcpdump to start" capture_has_started
}

capture_has_started() {
	[[ -e $SCRATCH/tcpdump && $(<"$SCRATCH/tcpdump") == *listening* ]]
}

stop_capture() {
	kill "$CAPTURE_JOB"
	wait "$CAPTURE_JOB"
	[[ $(<"$SCRATCH/tcpdump") == *$'\n0 packets dropped by kernel'* ]] ||
		fail "the capture is incomplete: $(<"$SCRATCH/tcpdump")"
	decode "$SCRATCH/capture" ip.src udp.length infiniband.bth.{opcode,destqp,psn,padcnt} \
		infiniband.cm.req{,.localqpn} infiniband.cm.rep.{remotecommid,localqpn} \
		rpcordma.{xid,flow_control,reads_count,writes_count,position} >"$SCRATCH/packets"
	awk -F '\t' -v server="$SERVER" -f "$LIB/sends.awk" "$SCRATCH/packets" >"$SCRATCH/sends"
}

# each_send AWK_PROGRAM: runs it over the captured Sends, with the columns of sends.awk by name.
each_send() {
	awk '{ connection = $1; kind = $2; bytes = $3; credits = $4; in_flight = $5; replies = $6
		reads = $7; writes = $8; position = $9 }'"$1" "$SCRATCH/sends"
}

# count_sends CONDITION
count_sends() {
	each_send "$1 { count++ } END { print count + 0 }"
}

# largest COLUMN CONDITION: prints nothing, which no comparison accepts, if no Send matches.
largest() {
	each_send "($2) && $1 >= most + 0 { most = $1 } END { print most }"
}
