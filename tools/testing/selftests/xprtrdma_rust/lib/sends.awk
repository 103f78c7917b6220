# SPDX-License-Identifier: GPL-2.0
#
# Turns the packets that capture.sh had decoded into one line for each Send:
#   connection     1 for the capture's first, and so on
#   kind           call, reply, callback or callback_reply
#   bytes          its length, transport header included
#   credits        what it asks for or grants
#   in_flight      unanswered calls on its connection, once it has passed
#   replies        replies on its connection so far
#   reads, writes  its Read segments and Write chunks
#   position       of its first Read segment, or -1

BEGIN {
	UDP_BTH_ICRC = 8 + 12 + 4
	INVALIDATE_HEADER = 4
}

{
	side = $1 == server ? "server" : "client"
	peer = $1 == server ? "client" : "server"
	opcode = $3
}

# The connection manager's request and reply name the queue pairs.
$7 != "" && !($7 in by_request) {
	by_request[$7] = by_queue["client", $8] = ++connections
}
$9 != "" {
	by_queue["server", $10] = by_request[$9]
}

# Datagrams, and packets that the RDMA layer sent again.
opcode == 100 || seen[side, $4, $5]++ {
	next
}

{
	connection = by_queue[peer, $4]
	bytes[side, connection] += $2 - UDP_BTH_ICRC - $6 - (opcode >= 22 ? INVALIDATE_HEADER : 0)
}

# The first and middle packets of a long Send.
opcode <= 1 {
	next
}

!connection || $11 == "" {
	print "packet " NR " is a Send that was not decoded: " $0 >"/dev/stderr"
	exit 1
}

{
	if ((peer, connection, $11) in unanswered) {
		delete unanswered[peer, connection, $11]
		kind = side == "server" ? "reply" : "callback_reply"
	} else {
		unanswered[side, connection, $11]
		kind = side == "client" ? "call" : "callback"
	}
	in_flight[connection] += (kind == "call") - (kind == "reply")
	replies[connection] += kind == "reply"
	print connection, kind, bytes[side, connection], $12, in_flight[connection],
		replies[connection], $13 + 0, $14 + 0, ($15 == "" ? -1 : $15)
	bytes[side, connection] = 0
}
