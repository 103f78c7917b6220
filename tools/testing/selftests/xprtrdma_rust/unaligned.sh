#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Direct I/O that starts and ends anywhere in a page. A bounce buffer moves a partial page, so that
# it no longer meets its neighbour.
# labs: bounce:4.2
# more labs: iommu
source "$(dirname "$0")/lib.sh"

# Copies each size at each offset in the page, and fails if a byte around the buffer changes.
copy_unaligned() {
	python3 -IS -c 'import mmap, os, sys
source = os.open(sys.argv[1], os.O_RDONLY | os.O_DIRECT)
target = os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
for offset in 0, 1, 2048, 4095:
    for size in map(int, sys.argv[3:]):
        memory = mmap.mmap(-1, offset + size + 4096)
        memory[:] = b"-" * len(memory)
        buffer = memoryview(memory)[offset:offset + size]
        assert os.readv(source, [buffer]) == size == os.writev(target, [buffer])
        assert memory[:offset] + memory[offset + size:] == b"-" * (offset + 4096)' "$@"
}

unaligned() {
	local sizes=(4097 8192 12289 524289 1048576) total sum
	[[ $DMA != bounce ]] || need_rust "way to map a partial page through a bounce buffer"
	total=${sizes[*]/#/+}
	nfs_mount "$1"
	sum=$(server_file source $((4 * (total))))
	copy_unaligned "$DIR/source" "$DIR/copy" "${sizes[@]}"
	expect "checksum of the copy" "$(on_server "cksum <$REMOTE/copy")" = "$sum"
	expect_counter failed_marshals -eq 0
	nfs_unmount
}

VERSIONS="3 4.2" for_versions "20 reads and 20 writes" unaligned
run_cases
