#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Writeback is what frees memory, so it has to go on when there is none.
# labs: debug
source "$(dirname "$0")/lib.sh"
source "$LIB/allocator.sh"
source "$LIB/scripted.sh"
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

# read_inline FD COUNT: the scripted server knows no Write chunks on NFS 4.
read_inline() {
	dd of=/dev/null bs=$(($2 * 1024)) count=1 iflag=direct status=none <&"$1"
}

# hold_reads FD COUNT TOTAL: keeps the first COUNT pairs of buffers in use.
hold_reads() {
	tell "on $2 compound hold"
	in_background read_inline "$1" "$2"
	await_server held "$3"
}

# OPEN needs a larger buffer, and a call gets the first pair that is free. So the first OPEN enlarges
# the third pair, and the second OPEN gets the second.
buried_buffer() {
	local file
	need_rust "shared buffers"
	allow_allocation_failures
	scripted_mount "" rsize=1024 4.2
	on_server "echo text | tee $REMOTE/first >$REMOTE/second"
	exec {file}<"$MNT/fixture/data"
	hold_reads "$file" 2 2
	expect "what was read first" "$(<"$DIR/first")" = text
	tell release
	finish

	hold_reads "$file" 1 3
	fail_all_allocations
	expect "what was read" "$(timeout -s KILL 60 cat "$DIR/second")" = text
	get_failures
	stop_failing
	expect "allocations that failed" "$REPLY" -gt 0
	tell release
	finish
	exec {file}<&-
	scripted_unmount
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
	find_xprts
	! is_rust || granted=$(transport credits)

	fail_all_allocations
	for _ in 1 2 3; do
		get_failures
		failures=$REPLY
		inject_disconnect
		await_more receives 2
		wait_until 60 "an allocation to fail" failures_exceed "$failures"
		# Opening a file in debugfs is one of the module's allocations.
		! is_rust || expect credits $(($(xprt_info "$MAIN" cong_win) / 256)) -lt "$granted"
	done
	stop_failing
	await_progress
	expect_transport credits -eq "${granted:-}"
	stop_fio
	expect_counter connects -eq 4
	nfs_unmount reconnected
}

# get_vmstat NAME
get_vmstat() {
	[[ $(</proc/vmstat) =~ $'\n'"$1 "([0-9]+) ]]
	REPLY=${BASH_REMATCH[1]}
}

reclaim_exceeds() {
	get_vmstat pgsteal_kswapd
	((REPLY > $1))
}

# Otherwise kswapd can take the programs' pages as fast as they fault them in, without end.
lock_programs() {
	local files
	mapfile -t files < <(awk '$6 ~ /^\/usr\// { print $6 }' "/proc/$$/maps" | sort -u)
	vmtouch -qldw -P "$SCRATCH/vmtouch.pid" "${files[@]}" "$(command -v dd)"
	defer kill "$(<"$SCRATCH/vmtouch.pid")"
}

# The low watermark is a quarter above the minimum, and so above what is free: kswapd takes every
# page it can. Dirty ones become clean only over a new connection.
connect_during_reclaim() {
	local disconnects=3 minimum=/proc/sys/vm/min_free_kbytes reserve stolen
	set_value "$FAIL_SUNRPC/interval" 16
	allow_disconnects
	nfs_mount "$1" rdma,wsize=32768
	head -c 2M /dev/urandom >"$SCRATCH/data"
	lock_programs
	reserve=$(<"$minimum")
	get_vmstat pgsteal_kswapd
	stolen=$REPLY

	[[ $(</proc/meminfo) =~ MemFree:\ +([0-9]+) ]]
	set_value "$minimum" $((BASH_REMATCH[1] * 85 / 100))
	write_value "$FAIL_SUNRPC/times" "$disconnects"
	dd if="$SCRATCH/data" of="$DIR/file" bs=64k conv=fsync status=none
	wait_until 120 "kswapd to reclaim" reclaim_exceeds "$stolen"
	write_value "$minimum" "$reserve"

	expect_counter connects -gt 1
	expect "checksum of what was written" "$(on_server "cksum <$REMOTE/file")" = \
		"$(cksum <"$SCRATCH/data")"
	nfs_unmount reconnected
}

read_symbols
VERSIONS="4.2" for_versions "writeback while every allocation fails" nothing_to_allocate
add_case "a call finds a buffer that has grown before" buried_buffer
add_case "disconnects while no Receive can be allocated" no_receives
VERSIONS="3" for_versions "writeback reconnects while memory is reclaimed" connect_during_reclaim
run_cases
