#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A large directory comes back in Reply chunks.
# lab: --cpus 1
source "$(dirname "$0")/lib.sh"

large_directory() {
	local names="seq -f entry-%g-$PADDING 1000" before
	nfs_mount "$1"
	on_server "mkdir $REMOTE/large && cd $REMOTE/large && $names | xargs touch"
	before=$(counter reply_segments)
	expect "checksum of the names" \
		"$(find "$DIR/large" -mindepth 1 -printf '%f\n' | LC_ALL=C sort | cksum)" = \
		"$($names | LC_ALL=C sort | cksum)"
	expect_counter reply_segments -gt "$before"
	nfs_unmount
}

printf -v PADDING %0200d 0
for_versions "1000 long names" large_directory
run_cases
