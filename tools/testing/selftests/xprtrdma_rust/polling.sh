#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Signals, disconnects, callbacks and the device's removal meet a task that polls for its reply.
# labs: races
# more labs: iommu
source "$(dirname "$0")/lib.sh"
source "$LIB/delegations.sh"
source "$LIB/links.sh"
source "$LIB/victims.sh"

# Long enough for an emulated server to answer.
SPIN=100000
TRACE=/sys/kernel/tracing/instances/polling

getattr() {
	[[ -s $DIR/file ]]
}

# handles_own_reply PID
handles_own_reply() {
	getattr
	grep -qe "-$1 " "$TRACE/trace"
}

# poll_mount MICROSECONDS VERSION
poll_mount() {
	need_rust rdma_poll_usecs
	set_tunable rdma_poll_usecs "$1"
	nfs_mount "$2" rdma,actimeo=0
	on_server "echo text >$REMOTE/file"
	mkdir "$TRACE"
	defer rmdir "$TRACE"
	write_value "$TRACE/events/$OUR_MODULE/xprtrdma_reply/enable" 1
	expect_within 30 "a caller to poll" handles_own_reply "$BASHPID"
}

# Each round has one task, so that it polls. A READDIR has memory on loan when it is killed.
killed() {
	local round
	allow_stale_keys
	poll_mount "$1" 3
	for round in {1..8}; do
		if ((round % 2)); then start_victim getattr; else start_victim keep_listing "$DIR"; fi
		await_more receives 4
		kill_victims
		reap_victims
	done
	verified_writes 70001
	nfs_unmount reconnected
}

torn_down() {
	allow_disconnects
	poll_mount "$1" 3
	start_victim getattr
	for _ in 1 2; do
		await_more receives 4
		inject_disconnect
	done
	await_more receives 4
	remove_device 0
	add_device 0
	await_more receives 4
	kill_victims
	reap_victims
	expect_counter connects -ge 4
	verified_writes 70001
	nfs_unmount reconnected
}

# A spinning task leaves the completion queue unarmed, and no call follows that would poll it.
recalled() {
	poll_mount "$SPIN" 4.2
	recall getattr
	nfs_unmount
}

for spin in 0 "$SPIN"; do
	add_case "a caller is killed, with rdma_poll_usecs=$spin" killed "$spin"
	add_case "the connection ends under a caller, with rdma_poll_usecs=$spin" torn_down "$spin"
done
add_case "a recall comes after the last spin" recalled
run_cases
