# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The qdiscs that delay and lose what a guest sends.
#
# qdisc_graft() drops all packets while it changes a root qdisc, and rxe stops a queue pair that sends
# just then. The connection manager's may send at any time after a fault, and is never started again.
# So the root is a prio that stays, and only its children change.

# The class of all packets but those that a filter sends to the second.
ALL_PACKETS=1:1
MATCHING_PACKETS=1:2
# rxe would take an overflow for a failure too.
QUEUE_LIMIT="limit 100000"

# run_tc "GUEST..." LINES: a GUEST is client or server.
run_tc() {
	local guest
	for guest in $1; do
		if [[ $guest == server ]]; then on_server "tc -batch - <<<${2@Q}"; else tc -batch - <<<"$2"; fi
	done
}

# plain_queues 0|1: sets REPLY to lines that discard what netem holds, and let everything pass.
plain_queues() {
	REPLY="qdisc replace dev eth$1 root handle 1: prio bands 2 priomap 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
		filter delete dev eth$1 parent 1:
		qdisc replace dev eth$1 parent $ALL_PACKETS pfifo $QUEUE_LIMIT
		qdisc replace dev eth$1 parent $MATCHING_PACKETS pfifo $QUEUE_LIMIT"
}

# remove_netem "GUEST..." 0|1
remove_netem() {
	local REPLY
	plain_queues "$2"
	run_tc "$1" "$REPLY"
}

# add_netem "GUEST..." 0|1 [OPTIONS [U32_MATCH]]: for this case. With a match, only for those IP packets.
add_netem() {
	local class=$ALL_PACKETS filter='' REPLY
	if [[ ${4:-} ]]; then
		class=$MATCHING_PACKETS
		filter="filter add dev eth$2 parent 1: protocol ip u32 $4 flowid $class"
	fi
	defer remove_netem "$1" "$2"
	plain_queues "$2"
	run_tc "$1" "$REPLY
		qdisc replace dev eth$2 parent $class netem $QUEUE_LIMIT ${3:-}
		$filter"
}

# change_netem "GUEST..." 0|1 OPTIONS [CLASS]
change_netem() {
	run_tc "$1" "qdisc change dev eth$2 parent ${4:-$ALL_PACKETS} netem $QUEUE_LIMIT $3"
}
