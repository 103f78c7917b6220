#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Core rule 3: the transport advertises no larger payload than the chunk lists that fit its inline
# buffers can describe.
# labs: debug:3
source "$(dirname "$0")/lib.sh"

PAGE=4096 FIXED_HEADER=28 READ_SEGMENT=24 WRITE_SEGMENT=16 MIB=1048576

# Moves the largest blocks that the mount allows, each in one call.
largest_blocks_work() {
	local rsize wsize
	rsize=$(mount_option rsize) wsize=$(mount_option wsize)
	verified_writes "$wsize"
	verified_reads "$rsize"
	# An unaligned buffer spans one page more, for which NFS may use a second call.
	expect_counter WRITE -le 2
	expect_counter READ -le 2
}

# frwr VERSION THRESHOLD
frwr() {
	set_thresholds "$2" "$2"
	nfs_mount "$1"
	expect "rsize" "$(mount_option rsize)" -eq "$MIB"
	expect "wsize" "$(mount_option wsize)" -eq "$MIB"
	expect_transport registration = frwr
	largest_blocks_work
	nfs_unmount
}

# physical VERSION SEND RECEIVE: every page may need a segment, and an unaligned payload touches
# one page more. A call lists Read or Write segments, and its reply repeats the Write segments.
physical() {
	local calls=$((($2 - FIXED_HEADER) / READ_SEGMENT)) replies=$((($3 - FIXED_HEADER) / WRITE_SEGMENT))
	local limit=$((((calls < replies ? calls : replies) - 1) * PAGE)) size
	need_rust "physical addressing"
	set_tunable rdma_memreg_strategy 6
	set_thresholds "$2" "$3"
	nfs_mount "$1"
	expect_transport registration = physical
	expect_transport max_payload -le "$limit"
	for size in rsize wsize; do
		expect "$size" "$(mount_option "$size")" -le "$(transport max_payload)"
		# NFS rounds down to a power of two, and a session then takes off its headers.
		expect "$size" "$(mount_option "$size")" -gt $((limit / 3))
	done
	largest_blocks_work
	expect_counter failed_marshals -eq 0
	nfs_unmount
}

VERSIONS="3 4.1" for_versions "FRWR keeps 1 MiB at 1 KiB thresholds" frwr 1024
VERSIONS="4.0 4.2" for_versions "FRWR keeps 1 MiB at 4 KiB thresholds" frwr 4096
VERSIONS="3 4.1" for_versions "physical at 1 KiB thresholds" physical 1024 1024
VERSIONS="4.0 4.2" for_versions "physical at 4 KiB thresholds" physical 4096 4096
VERSIONS="3" for_versions "physical with only small calls" physical 1024 4096
VERSIONS="3" for_versions "physical with only small replies" physical 4096 1024
run_cases
