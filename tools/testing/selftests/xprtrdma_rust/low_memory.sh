#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Writeback is what frees memory, so it has to go on when there is none.
# lab: --cpus 1
source "$(dirname "$0")/lib.sh"
source "$LIB/allocator.sh"
source "$LIB/xprts.sh"

# Opening a file may need a larger buffer, so the files are open beforehand.
nothing_to_allocate() {
	local size files=() file
	allow_allocation_failures
	nfs_mount "$1" rdma,wsize=65536
	head -c 1M /dev/urandom >"$SCRATCH/data"
	for size in 3001 1048576; do
		exec {file}>"$DIR/$size"
		files[size]=$file
	done

	fail_all_allocations
	for size in "${!files[@]}"; do
		timeout 120 dd if="$SCRATCH/data" bs="$size" count=1 conv=fsync status=none 1>&"${files[size]}"
	done
	get_failures
	stop_failing
	expect "allocations that failed" "$REPLY" -gt 0

	for size in "${!files[@]}"; do
		file=${files[size]}
		exec {file}>&-
		expect "checksum of $size bytes" "$(on_server "cksum <$REMOTE/$size")" = \
			"$(head -c "$size" "$SCRATCH/data" | cksum)"
	done
	nfs_unmount
}

failures_exceed() {
	get_failures
	((REPLY > $1))
}

# Only connecting gets memory. Each first reply grants credits for which no Receive can be made, and
# the teardown that follows must not wait for those.
no_receives() {
	local failures granted
	allow_allocation_failures
	spare "$CONNECT_WORK"
	allow_disconnects
	nfs_mount 3
	start_verified_load "$DIR"
	await_progress
	! is_rust || granted=$(transport credits)

	fail_all_allocations
	for _ in 1 2 3; do
		get_failures
		failures=$REPLY
		inject_disconnect
		await_more receives 2
		wait_until 60 "an allocation to fail" failures_exceed "$failures"
		expect_transport credits -lt "${granted:-}"
	done
	stop_failing
	await_progress
	expect_transport credits -eq "${granted:-}"
	stop_fio
	expect_counter connects -eq 4
	nfs_unmount reconnected
}

# dirty_under_pressure ROUNDS: raises the watermarks above the free memory, so that kswapd takes
# every page it can. Each round closes the connection, has the next one fail too, dirties a MiB, and
# waits until the server has it. Closing any copy of the descriptor would flush the file.
dirty_under_pressure() {
	python3 -IS -c 'import ctypes, os, sys, time
source, target, xprt, server, injector, rounds = sys.argv[1:]
def put(path, value):
	with open(path, "w") as file: file.write(str(value))
def field(path, label, column): return int(open(path).read().split(label)[1].split()[column])
data, file = open(source, "rb"), os.open(target, os.O_WRONLY | os.O_CREAT)
MCL_CURRENT, MIB = 1, 1 << 20
assert ctypes.CDLL(None).mlockall(MCL_CURRENT) == 0
put("/proc/sys/vm/drop_caches", 1)
put("/proc/sys/vm/min_free_kbytes", field("/proc/meminfo", "MemFree:", 0) * 85 // 100)
deadline = time.monotonic() + 200
for done in range(1, int(rounds) + 1):
	put(xprt + "/dstaddr", server)
	put(injector + "/times", 1)
	os.write(file, data.read(MIB))
	while field("/proc/self/mountstats", "\tbytes:", 5) < done * MIB:
		assert time.monotonic() < deadline, "reclaim wrote nothing back"
		time.sleep(0.2)' "$SCRATCH/data" "$DIR/file" "$MAIN" "$SERVER" "$FAIL_SUNRPC" "$1"
}

# Nothing but reclaim has a reason to start writeback.
connect_for_reclaim() {
	local rounds=3 reserve
	allow_disconnects
	nfs_mount "$1" rdma,wsize=65536
	find_xprts
	head -c "$rounds"M /dev/urandom >"$SCRATCH/data"
	set_value /proc/sys/vm/dirty_writeback_centisecs 0
	defer write_value /proc/sys/vm/dirty_ratio "$(</proc/sys/vm/dirty_ratio)"
	defer write_value /proc/sys/vm/dirty_background_ratio "$(</proc/sys/vm/dirty_background_ratio)"
	write_value /proc/sys/vm/dirty_bytes $((512 << 20))
	write_value /proc/sys/vm/dirty_background_bytes $((256 << 20))
	reserve=$(</proc/sys/vm/min_free_kbytes)
	defer write_value /proc/sys/vm/min_free_kbytes "$reserve"

	dirty_under_pressure "$rounds"
	write_value /proc/sys/vm/min_free_kbytes "$reserve"
	expect_counter connects -gt $((2 * rounds))
	expect "checksum of what was written" "$(on_server "cksum <$REMOTE/file")" = \
		"$(cksum <"$SCRATCH/data")"
	nfs_unmount reconnected
}

read_symbols
VERSIONS="4.2" for_versions "writeback while every allocation fails" nothing_to_allocate
add_case "disconnects while no Receive can be allocated" no_receives
VERSIONS="4.2" for_versions "reclaim writes dirty pages over new connections" connect_for_reclaim
run_cases
