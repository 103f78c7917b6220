# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034 # promises.sh uses the variables
#
# The multipath soak's faults. Each function fault_NAME returns when the fault is over and has
# delivered all that it held. It says what it does in STORY, and sets:
#
#   KIND       link, large, links, nfsd or server: what failed
#   RESTORED   when all worked again

# Longer than any bound on a failover, so that waiting for the link cannot meet one.
LINK_FAULT_SECONDS=24
# Longer than two major time-outs.
LEAST_OUTAGE=22

# stamp VARIABLE
stamp() {
	printf -v "$1" %s "${EPOCHREALTIME/./}"
}

# in_guest client|server COMMAND
in_guest() {
	if [[ $1 == server ]]; then on_server "$2"; else eval "$2"; fi
}

# Adding a qdisc drops packets on the way out, which rxe does not survive, so it is done beforehand.
prepare_links() {
	local link
	for link in 0 1; do
		allow_cut "$link"
		run_tc "server client" "qdisc add dev eth$link ingress"
		defer run_tc "server client" "qdisc del dev eth$link ingress"
	done
}

# The C client uses only the first link.
choose_link() {
	roll 0 1
	LINK=$REPLY
	is_rust || LINK=0
}

# shape 0|1 "GUEST..." [NETEM_OPTIONS]: changes what happens to the packets that the guests send.
shape() {
	change_netem "$2" "$1" "${3:-}"
}

# get_statistic GUEST TC_OBJECT NAME: sets REPLY to a count of packets.
get_statistic() {
	local pattern="$3 ([0-9]+[KM]?b )?([0-9]+)"
	[[ $(in_guest "$1" "tc -s $2") =~ $pattern ]] || fail "tc shows no '$3' for $2"
	REPLY=${BASH_REMATCH[2]}
}

has_drained() {
	pause 2
	get_statistic "$1" "qdisc show dev eth$LINK parent $ALL_PACKETS" backlog
	((REPLY == 0))
}

fault_cut() {
	local dropped
	choose_link
	KIND=link STORY="link $((LINK + 1)) drops everything for $LINK_FAULT_SECONDS s"
	get_statistic client "qdisc show dev eth$LINK parent $ALL_PACKETS" dropped
	dropped=$REPLY
	shape "$LINK" "client server" "loss 100%"
	pause "$LINK_FAULT_SECONDS"
	shape "$LINK" "client server"
	stamp RESTORED
	get_statistic client "qdisc show dev eth$LINK parent $ALL_PACKETS" dropped
	expect "packets dropped" "$REPLY" -gt "$dropped"
}

# hold "GUEST...": the link works again as the first held packets arrive. Any sooner, and a request
# to disconnect would overtake them and make them harmless.
hold() {
	local delay guest held
	choose_link
	roll 8 60
	delay=$REPLY
	KIND=link STORY="link $((LINK + 1)) holds the packets of the ${1/ / and the } for $delay s"
	shape "$LINK" "$1" "delay ${delay}s"
	pause 3
	get_statistic "${1%% *}" "qdisc show dev eth$LINK parent $ALL_PACKETS" backlog
	held=$REPLY
	pause $((delay - 3))
	shape "$LINK" "$1"
	stamp RESTORED
	expect "packets held" "$held" -gt 0
	for guest in $1; do
		wait_until 90 "the held packets to leave" has_drained "$guest"
	done
}

fault_hold_calls() { hold client; }
fault_hold_replies() { hold server; }
fault_hold_both() { hold "client server"; }

# lose_large RECEIVER: loses the packets of rxe's full size, whose IP length is just over 4,096.
lose_large() {
	choose_link
	KIND=large STORY="link $((LINK + 1)) loses large packets to the $1 for $LINK_FAULT_SECONDS s"
	in_guest "$1" "tc filter add dev eth$LINK ingress protocol ip u32 $LARGE_PACKETS action drop"
	pause "$LINK_FAULT_SECONDS"
	get_statistic "$1" "filter show dev eth$LINK ingress" dropped
	in_guest "$1" "tc filter del dev eth$LINK ingress"
	stamp RESTORED
	expect "large packets dropped" "$REPLY" -gt 0
}

fault_large_calls() { lose_large server; }
fault_large_replies() { lose_large client; }

# sit_out WHAT: lets calls pile up, for longer than the major time-out.
sit_out() {
	roll "$LEAST_OUTAGE" 60
	STORY="$1 for $REPLY s"
	start_bursts
	pause "$REPLY"
	WAITING=$(list_tasks | wc -l)
	STORY+=", with $WAITING calls waiting"
}

expect_deep_queues() {
	expect "calls that waited" "$WAITING" -gt "$(</proc/sys/sunrpc/rdma_slot_table_entries)"
}

fault_no_links() {
	KIND=links
	shape 0 "client server" "loss 100%"
	shape 1 "client server" "loss 100%"
	sit_out "both links drop everything"
	shape 0 "client server"
	shape 1 "client server"
	stamp RESTORED
	expect_deep_queues
}

has_no_tasks() {
	[[ -z $(list_tasks) ]]
}

# nfsd forgets its reply cache and its sessions, so with any client a call whose reply it cut off would
# run twice. The workers therefore stand still while it stops.
fault_no_nfsd() {
	KIND=nfsd
	kill -STOP "${WORKER[@]}"
	wait_until 30 "the calls to end" has_no_tasks
	on_server "rpc.nfsd 0"
	kill -CONT "${WORKER[@]}"
	sit_out "nfsd is away"
	on_server nfsd_start
	stamp RESTORED
	await_end_of_grace
	stamp GRACE_OVER
	expect_deep_queues
}

fault_freeze() {
	roll "$LEAST_OUTAGE" 30
	KIND=server STORY="the server's disk is frozen for $REPLY s"
	freeze_export
	pause "$REPLY"
	await_stalled_threads 1
	thaw_export
	stamp RESTORED
}

# A real-time process takes the server's one CPU, so its device answers no probe either. After 21 s
# the kernel would report a stall.
fault_pause() {
	roll 8 15
	KIND=server STORY="the server is paused for $REPLY s"
	on_server "set -e
		echo -1 >/proc/sys/kernel/sched_rt_runtime_us
		for share in /sys/kernel/debug/sched/*_server/cpu0/runtime; do echo 0 >\$share; done
		chrt --fifo 99 bash -c 'while ((SECONDS < $REPLY)); do :; done'"
	stamp RESTORED
}
