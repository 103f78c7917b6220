#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Core rule 1: the pool has an eighth more requests than slots, rounded up, so that a slot which
# the window admits never waits for a Send to be swept.
source "$(dirname "$0")/lib.sh"

# issue THREADS CALLS_EACH: each thread has one inline READ or WRITE in flight at a time.
issue() {
	run_fio --name=issuer --filename=file --size=1m --direct=1 --rw=randrw --bsrange=512-3k \
		--numjobs="$1" --number_ios="$2"
}

# pool_size SLOTS REQUESTS
pool_size() {
	need_rust "view of its pool"
	set_tunable rdma_slot_table_entries "$1"
	nfs_mount 3
	stat -f "$DIR" >/dev/null
	expect_transport requests -eq "$2"
	expect_transport max_credits -eq "$1"
	nfs_unmount
}

# NFS 3 only: NFS 4 renews its lease when it likes, which makes a fifth issuer.
full_window_never_waits() {
	local round sends in_flight
	need_rust "count of waits for a slot"
	set_tunable rdma_slot_table_entries 4
	nfs_mount 3
	server_file file 1048576 >/dev/null
	for round in "at first" "after going idle" "with slow replies"; do
		[[ $round != *idle ]] || pause 3
		[[ $round != *replies ]] || delay_server 150
		sends=$(counter sends) in_flight=$(counter summed_in_flight)
		issue 4 30
		expect "waits for a slot $round" "$(transport slot_waits)" -eq 0
	done
	sends=$(($(counter sends) - sends)) in_flight=$(($(counter summed_in_flight) - in_flight))
	expect "mean calls in flight, times 10" $((in_flight * 10 / sends)) -ge 30
	nfs_unmount
}

many_threads_finish() {
	set_tunable rdma_slot_table_entries 4
	nfs_mount "$1"
	server_file file 1048576 >/dev/null
	delay_server 10
	issue 64 3
	expect "READs and WRITEs" $(($(counter READ) + $(counter WRITE))) -ge $((64 * 3))
	# This also shows that the count above could have moved.
	expect_transport slot_waits -gt 0
	nfs_unmount
}

add_case "4 slots have 5 requests" pool_size 4 5
add_case "128 slots have 144 requests" pool_size 128 144
add_case "4 issuers on 4 slots never wait" full_window_never_waits
VERSIONS="3 4.2" for_versions "64 threads on 4 slots finish" many_threads_finish
run_cases
