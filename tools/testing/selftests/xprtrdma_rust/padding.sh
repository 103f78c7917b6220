#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# XDR pads data to four bytes, but chunks leave the padding out (RFC 8166, 3.4.5 and 3.4.6).
# labs: stock direct:3 bounce:4.2
# more labs: debug iommu
source "$(dirname "$0")/lib.sh"

odd_sizes() {
	local sizes=({1..5} {8189..8193} 65535 1048573) size sum
	nfs_mount "$1"
	verified_writes "${sizes[@]}"
	verified_reads "${sizes[@]}"

	# At the end of a file, the server fills an odd part of a larger Write chunk.
	for size in 1 8190; do
		sum=$(server_file "short-$size" "$size")
		expect "checksum of a file of $size bytes" \
			"$(dd if="$DIR/short-$size" iflag=direct bs=64k status=none | cksum)" = "$sum"
	done
	nfs_unmount
}

for_versions "odd sizes" odd_sizes
run_cases
