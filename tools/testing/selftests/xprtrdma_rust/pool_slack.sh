#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Core rule 1: the pool has an eighth more requests than slots, rounded up, so that a slot which
# the window admits never waits for a Send to be swept.
# labs: direct:3
# more labs: races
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

has_free_requests() {
	get_transport requests_free
	((REPLY >= $1))
}

# NFS 3 only: NFS 4 renews its lease when it likes, which makes one call more. So would an issuer
# that goes on at once, as a reply can overtake the completion of its signalled Send.
idle_mount_has_a_full_window() {
	local slots=32 requests=36 round fewest in_flight
	need_rust "count of waits for a slot"
	set_tunable rdma_slot_table_entries "$slots"
	nfs_mount 3
	server_file file 1048576 >/dev/null

	# One LOOKUP a round, so that the mount goes idle at every point of two signalling batches.
	fewest=$requests
	for ((round = 0; round < 2 * (requests - slots); round++)); do
		[[ ! -e $DIR/missing-$round ]]
		pause 0.3
		wait_until 10 "a free request for every slot" has_free_requests "$slots"
		((REPLY > fewest)) || fewest=$REPLY
	done
	expect "fewest free requests" "$fewest" -lt "$requests"

	delay_server 1000
	in_flight=$(counter summed_in_flight)
	run_fio --name=burst --filename=file --ioengine=libaio --direct=1 --rw=read --bs=512 \
		--size=$((slots * 512)) --iodepth="$slots" --iodepth_batch_submit="$slots"
	expect_counter summed_in_flight -ge $((in_flight + slots * slots / 4))
	expect_transport slot_waits -eq 0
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
add_case "an idle mount has requests for a full window" idle_mount_has_a_full_window
VERSIONS="3 4.2" for_versions "64 threads on 4 slots finish" many_threads_finish
run_cases
