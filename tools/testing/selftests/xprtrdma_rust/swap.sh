#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A process's memory goes out to a swap file on the mount and comes back, over a connection that
# has to be made while swapping.
# labs: debug:4.2
source "$(dirname "$0")/lib.sh"

# Pages 2 MiB out and in, and says whether they are as they were. The first MADV_PAGEOUT writes
# them but leaves them in the swap cache. Once they are clean and mapped again, the second drops
# them, provided that the swap file is less than half full.
page_out_and_in() {
	python3 -IS -c 'import mmap, os, time, zlib
MADV_PAGEOUT, SIZE = 21, 2 << 20
memory = mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE)
memory[:] = os.urandom(SIZE)
before = zlib.crc32(memory)
memory.madvise(MADV_PAGEOUT)
while int(open("/proc/meminfo").read().split("Writeback:")[1].split()[0]): time.sleep(0.2)
zlib.crc32(memory)
memory.madvise(MADV_PAGEOUT)
print("intact" if zlib.crc32(memory) == before else "damaged")'
}

stop_swapping() {
	[[ $(</proc/swaps) != *"$DIR/swap"* ]] || swapoff "$DIR/swap"
}

swap_out_and_in() {
	allow_disconnects
	nfs_mount "$1"
	on_server "cd $REMOTE && head -c 8M /dev/zero >swap && chmod 600 swap && mkswap -q swap"
	swapon "$DIR/swap"
	defer stop_swapping

	# Linux 7.3's NFS reads a swap request after freeing it if the reply comes before the request's
	# submitter has returned (iov_iter_revert() in fs/nfs/direct.c). Slow replies rule that out,
	# and large reads keep them few.
	delay_server 500
	set_value /proc/sys/vm/page-cluster 7

	write_value "$FAIL_SUNRPC/times" 1
	expect "the memory" "$(page_out_and_in)" = intact
	expect_counter WRITE -gt 0
	expect_counter READ -gt 0
	expect_counter connects -eq 2
	stop_swapping
	nfs_unmount reconnected
}

VERSIONS="3 4.2" for_versions "a swap file" swap_out_and_in
run_cases
