#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A process holds more memory than the guest has, and then copies it to a file. Its swap file and
# that file are both on the mount, whose server keeps hanging up. Debian's kernel has security
# labels, which make NFS 4's replies larger. On virtio-net, rxe would deadlock in some runs.
# labs: e1000
# slow: an emulated guest that is short of memory takes minutes
# timeout: 1800
source "$(dirname "$0")/lib.sh"
source "$LIB/hang_ups.sh"

ROOM_MIB=32
# Well above the room, as MemAvailable leaves out reserves that reclaim can use.
DATA_MIB=80
HUGE_PAGES=/proc/sys/vm/nr_hugepages
declare -A VMSTAT_AT_START

# get_meminfo NAME: in MiB.
get_meminfo() {
	get_after "$(</proc/meminfo)" "$1"
	REPLY=$((${REPLY% kB} / 1024))
}

# get_growth NAME: of a counter in vmstat, since VMSTAT_AT_START.
get_growth() {
	[[ $(</proc/vmstat) =~ $'\n'"$1 "([0-9]+) ]]
	REPLY=$((BASH_REMATCH[1] - ${VMSTAT_AT_START[$1]:-0}))
}

# expect_growth NAME OPERATOR WANTED
expect_growth() {
	get_growth "$1"
	echo "$1: $REPLY"
	expect "the growth of $1" "$REPLY" "$2" "$3"
}

# Huge pages cannot be swapped and are quick to reserve. A file takes what is too scattered for
# them. The kernel keeps a reserve that suits a small machine.
take_memory() {
	local taken=0
	set_value /proc/sys/vm/min_free_kbytes 16384
	write_value /proc/sys/vm/drop_caches 3
	get_meminfo MemAvailable
	set_value "$HUGE_PAGES" $(((REPLY - 4 * DATA_MIB) / 2))
	mount --mkdir -t tmpfs -o noswap taken "$SCRATCH/taken"
	defer umount "$SCRATCH/taken"
	# The per-CPU lists hold free pages that MemAvailable leaves out, so one step is not enough.
	while get_meminfo MemAvailable && ((REPLY > ROOM_MIB)); do
		taken=$((taken + REPLY - ROOM_MIB))
		fallocate -l "${taken}M" "$SCRATCH/taken/file"
	done
}

# has_reclaimed_or_ended JOB
has_reclaimed_or_ended() {
	get_growth pgscan_direct
	((REPLY > 0)) || [[ ! -e /proc/$1 ]]
}

# with_direct_reclaim COMMAND...: a kswapd that keeps up leaves nothing to direct reclaim. So it has
# the lowest priority on this lab's one CPU, until COMMAND has outrun it.
with_direct_reclaim() {
	local kswapd job
	kswapd=$(pgrep -x kswapd0)
	defer chrt --other --pid 0 "$kswapd"
	chrt --idle --pid 0 "$kswapd"
	"$@" &
	job=$!
	wait_until 600 "direct reclaim" has_reclaimed_or_ended "$job"
	chrt --other --pid 0 "$kswapd"
	wait "$job"
}

stop_swapping() {
	[[ $(</proc/swaps) != *"$DIR/swap"* ]] || swapoff "$DIR/swap"
}

start_swapping() {
	on_server "cd $REMOTE && fallocate -l $((4 * DATA_MIB))M swap && chmod 600 swap && mkswap -q swap"
	# A call for each page would take too long.
	set_value /sys/kernel/mm/swap/vma_ra_enabled false
	set_value /proc/sys/vm/page-cluster 4
	# Or reclaim would keep dropping the programs, which the guest reads slowly from the host.
	set_value /proc/sys/vm/swappiness 200
	swapon "$DIR/swap"
	defer stop_swapping
}

# dd reads all the data before it writes any. The checksum is taken on the way in.
hold_and_write() {
	local sum
	mkfifo "$SCRATCH/data"
	cksum <"$SCRATCH/data" >"$SCRATCH/sum" &
	sum=$!
	head -c "${DATA_MIB}M" /dev/urandom | tee "$SCRATCH/data" |
		dd bs="${DATA_MIB}M" iflag=fullblock of="$DIR/file" conv=fsync status=none
	wait "$sum"
}

under_pressure() {
	local name available excess connects
	has_security_labels || skip "this kernel's NFS has no security labels"
	nfs_mount "$1" rdma,rsize=65536,wsize=65536
	start_swapping
	take_memory
	get_meminfo MemAvailable
	available=$REPLY
	expect "MiB available" "$available" -lt "$DATA_MIB"
	for name in pswpout pswpin nr_written pgscan_direct oom_kill; do
		get_growth "$name"
		VMSTAT_AT_START[$name]=$REPLY
	done

	start_hang_ups 1 50 "${NFSD_HANG_UP[@]}" "$1"
	with_direct_reclaim hold_and_write
	stop_hang_ups
	get_counter connects
	connects=$REPLY
	echo "$available MiB available, $connects connects"

	expect "checksum of what was written" "$(on_server "cksum <$REMOTE/file")" = "$(<"$SCRATCH/sum")"
	# In pages of 4 KiB.
	excess=$(((DATA_MIB - available) * 256))
	expect_growth pswpout -ge $((excess / 2))
	expect_growth pswpin -ge $((excess / 2))
	expect_growth nr_written -ge $((DATA_MIB * 256))
	expect_growth pgscan_direct -gt 0
	expect_growth oom_kill -eq 0
	expect connects "$connects" -gt 10

	write_value "$HUGE_PAGES" 0
	stop_swapping
	nfs_unmount reconnected
	on_server "rm -r $REMOTE"
}

VERSIONS="3 4.2" for_versions "swap and writeback under pressure, as connections drop" under_pressure
run_cases
