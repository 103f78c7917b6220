#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A call that is alone needs no further thread for its reply, and holds no other call up.
# labs: stock
source "$(dirname "$0")/lib.sh"
source "$LIB/scripted.sh"

TRACE=/sys/kernel/tracing/instances/threads
FREEZER=/tmp/freezer

# trace EVENT...
trace() {
	local event
	need_rust "such shortcut"
	mkdir "$TRACE"
	defer rmdir "$TRACE"
	for event; do
		write_value "$TRACE/events/$event/enable" 1
	done
}

# A reply that comes before its task has begun to wait goes the usual way.
slow_mount() {
	nfs_mount 3 rdma,acregmin=0,acregmax=0
	server_file file 256k >/dev/null
	[[ -s $DIR/file ]]
	delay_server 30
	: >"$TRACE/trace"
}

# The watchdog takes a task's turn away once a second, so some replies go to the worker.
synchronous() {
	local caller=$BASHPID
	trace "$OUR_MODULE/xprtrdma_reply"
	slow_mount
	for _ in {1..20}; do
		[[ -s $DIR/file ]]
	done
	expect "replies that the caller has handled" "$(count_matches -e "-$caller " "$TRACE/trace")" -ge 10
	stop_delay
	nfs_unmount
}

# queued WORKQUEUE: prints how often it has been used.
queued() {
	count_matches -e "workqueue=$1 " "$TRACE/trace"
}

# read_at_depth DEPTH
read_at_depth() {
	: >"$TRACE/trace"
	run_fio --name=read --filename=file --ioengine=libaio --direct=1 --rw=read --bs=4k --size=128k \
		--iodepth="$1" --iodepth_batch_submit="$1"
}

asynchronous() {
	trace workqueue/workqueue_queue_work
	slow_mount
	read_at_depth 1
	expect "of 32 single READs, those that stay on their CPU" "$(queued rdma_local)" -ge 16
	expect "and those that go to nfsiod" "$(queued nfsiod)" -le 16
	read_at_depth 32
	expect "of 32 READs at once, those that stay on their CPU" "$(queued rdma_local)" -le 8
	expect "those that spread" "$(queued rdma_unbound)" -ge 16
	expect "and those that go to nfsiod" "$(queued nfsiod)" -le 16
	stop_delay
	nfs_unmount
}

# freeze_caller: its reply comes once it is frozen.
freeze_caller() {
	local job held
	tell "get held" && held=$REPLY
	tell "on 1 fsstat hold"
	(write_value "$FREEZER/callers/cgroup.procs" "$BASHPID" && exec stat -f "$MNT" >/dev/null) &
	job=$!
	await_server held $((held + 1))
	write_value "$FREEZER/callers/freezer.state" FROZEN
	wait_until 30 "the caller to freeze" is_frozen
	tell release
	CALLER=$job
}

is_frozen() {
	[[ $(<"$FREEZER/callers/freezer.state") == FROZEN ]]
}

thaw() {
	write_value "$FREEZER/callers/freezer.state" THAWED
}

# The watchdog would free the other call too, but only after most of a second in each round but the first.
frozen() {
	local round start waits=()
	mkdir -p "$FREEZER"
	mount -t cgroup -o freezer none "$FREEZER"
	defer umount "$FREEZER"
	mkdir "$FREEZER/callers"
	defer rmdir "$FREEZER/callers"
	scripted_mount "" acregmin=0,acregmax=0
	defer thaw
	[[ -s $MNT/fixture/data ]]
	for round in {0..4}; do
		freeze_caller
		start=${EPOCHREALTIME/./}
		[[ -s $MNT/fixture/data ]]
		((round == 0)) || waits+=($(((${EPOCHREALTIME/./} - start) / 1000)))
		thaw
		wait "$CALLER"
	done
	expect "the shortest of ${waits[*]} ms beside a frozen caller" \
		"$(printf '%s\n' "${waits[@]}" | sort -n | sed -n 1p)" -lt 200
	scripted_unmount
}

add_case "a synchronous call polls for its own reply" synchronous
add_case "an asynchronous call ends in one work item, on the completion's CPU if it is alone" asynchronous
add_case "a frozen caller delays no other" frozen
run_cases
