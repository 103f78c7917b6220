#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# An adapter that joins pieces of any alignment into one MR, as every recent ConnectX does.
# labs: direct:3 bounce:4.2
# more labs: iommu
source "$(dirname "$0")/lib.sh"

gaps() {
	local sizes=(4099 70001 1048573) names="seq -f entry-%0200g 100" target
	limit_adapter sg_gaps true mr_pages 512
	note_adapter registrations_with_gaps
	nfs_mount "$1"
	verified_writes "${sizes[@]}"
	# The padding of an odd READ goes to the tail, in the same MR.
	verified_reads "${sizes[@]}"
	if is_rust; then
		expect_counter write_segments -eq "$(counter READ)"
	fi

	# A Reply chunk has a head, pages and a tail.
	printf -v target %04000d 7
	on_server "cd $REMOTE && ln -s $target link && mkdir list && cd list && $names | xargs touch"
	expect "the link's target" "$(readlink "$DIR/link")" = "$target"
	expect "checksum of the names" "$(find "$DIR/list" -type f -printf '%f\n' | sort | cksum)" = \
		"$($names | cksum)"
	expect_adapter registrations_with_gaps -ge 1
	nfs_unmount
}

VERSIONS="3 4.2" for_versions "chunks with gaps" gaps
run_cases
