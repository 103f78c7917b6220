#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Physical addressing warns, registers nothing and merges contiguous pages. max_payload.sh has its
# rsize and wsize.
# labs: debug
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/log.sh"
source "$LIB/paths.sh"
source "$LIB/xprts.sh"

COUNTER+=([mrs_allocated]=24 [local_invalidations]=25)

use_physical() {
	need_rust "physical addressing"
	set_tunable rdma_memreg_strategy 6
}

warns() {
	use_physical
	clear_log
	for _ in 1 2; do
		nfs_mount 3
		: >"$DIR/file"
		nfs_unmount
	done
	expect_logged "rdma_memreg_strategy=6: physical addressing exposes all" -eq 2
}

registers_nothing() {
	use_physical
	nfs_mount 4.2
	verified_io
	expect_counter read_segments -gt 0
	expect_counter write_segments -gt 0
	expect "MRs of the device" "$(rdma resource show mr)" = ""
	expect_counter local_invalidations -eq 0
	expect_transport remote_invalidations -eq 0
	expect_counter mrs_allocated -eq 0
	nfs_unmount
}

# Writes 64 pages in one call, and prints how many physically contiguous runs they form. The ring
# of a packet socket, here one that receives nothing, is made of contiguous blocks: four of them.
write_from_blocks() {
	python3 -IS -c 'import ctypes, mmap, os, socket, struct, sys
SOL_PACKET, PACKET_RX_RING, BLOCK, PAGES = 263, 5, 65536, 64
owner = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
owner.setsockopt(SOL_PACKET, PACKET_RX_RING, struct.pack("4I", BLOCK, 4, BLOCK, 4))
ring = mmap.mmap(owner.fileno(), PAGES * 4096)
ring[:] = open(sys.argv[1], "rb").read()
os.write(os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_DIRECT), ring)
first = ctypes.addressof(ctypes.c_char.from_buffer(ring)) // 4096
entries = os.pread(os.open("/proc/self/pagemap", os.O_RDONLY), PAGES * 8, first * 8)
frames = [entry % 2**55 for entry in struct.unpack(f"{PAGES}Q", entries)]
print(1 + sum(b != a + 1 for a, b in zip(frames, frames[1:])))' "$@"
}

merges_runs() {
	local runs
	use_physical
	nfs_mount 3
	head -c 262144 /dev/urandom >"$SCRATCH/data"
	runs=$(write_from_blocks "$SCRATCH/data" "$DIR/file")
	expect "contiguous runs" "$runs" -le 4
	expect_counter WRITE -eq 1
	expect_counter read_segments -eq "$runs"
	expect "checksum of what was written" "$(on_server "cksum <$REMOTE/file")" = \
		"$(cksum <"$SCRATCH/data")"
	nfs_unmount
}

has_warned() {
	(($(count_logged "rdma_memreg_strategy=6: physical addressing exposes all") >= $1))
}

# The second warning is of the next attempt, so the first has ended.
earlier_mount() {
	nfs_mount 3
	use_physical
	clear_log
	new_default_entry "$SERVER"
	echo 2 >"$ENTRY/transports"
	wait_until 60 "two attempts to add a transport" with_call has_warned 2
	has_transports 1 || fail "the mount has got a transport that exposes all memory"
	set_tunable rdma_memreg_strategy 5
	await_transports 2
	verified_io
	nfs_unmount
}

add_case "every transport warns" warns
add_case "no MRs and no invalidations" registers_nothing
add_case "one segment for each contiguous run" merges_runs
add_case "an earlier mount is given no such transport" earlier_mount
run_cases
