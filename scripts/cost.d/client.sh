# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The measurement, as the client guest runs it. Under --icount a nanosecond of CPU time is one
# instruction, and /proc/schedstat has the time of all tasks together, kernel threads included.
set -euo pipefail

ROUNDS=5
declare -A MODULES=([rust]=xprtrdma_rust [c]=rpcrdma)
# NFS operation, bytes, and how many of them make a sample.
WORKLOADS=("GETATTR 0 600" "READ 4096 600" "WRITE 4096 600" "READ 1048576 16" "WRITE 1048576 16")

give_up() {
	echo "cost: $*" >&2
	exit 1
}

# calls_of OPERATION
calls_of() {
	awk -v label="$1:" '$1 == label { print $2 }' /proc/self/mountstats
}

# sample OPERATION BYTES COUNT: prints the instructions and context switches of COUNT operations,
# one at a time, after a warm-up of a quarter as many. The counters are read in the same process,
# so that starting it is left out.
sample() {
	python3 -S -c 'import mmap, os, sys
size, count = int(sys.argv[2]), int(sys.argv[3])
file, pages = os.open("/mnt/file", os.O_RDWR | os.O_DIRECT), [mmap.mmap(-1, size or 1)]
call = {"GETATTR": lambda: os.stat("/mnt"), "READ": lambda: os.preadv(file, pages, 0),
	"WRITE": lambda: os.pwritev(file, pages, 0)}[sys.argv[1]]
read = lambda path, label, column: int(open(path).read().split(label)[1].split()[column])
now = lambda: (read("/proc/schedstat", "cpu0", 6), read("/proc/stat", "ctxt", 0))
for _ in range(count // 4): call()
start = now()
for _ in range(count): call()
print(*(after - before for before, after in zip(start, now())))' "$@"
}

module_is_unused() {
	(($(<"/sys/module/$1/refcnt") == 0))
}

# measure CLIENT: prints one sample of each workload.
measure() {
	local module=${MODULES[$1]} workload operation bytes count calls result
	modprobe "$module"
	mount -o rdma,vers=4.2,actimeo=0 "$SERVER:$EXPORT" /mnt
	! module_is_unused "$module" || give_up "the mount does not use $module"
	for workload in "${WORKLOADS[@]}"; do
		read -r operation bytes count <<<"$workload"
		calls=$(calls_of "$operation")
		result=$(sample "$operation" "$bytes" "$count")
		calls=$(($(calls_of "$operation") - calls - count / 4))
		# Opening the file may add a few GETATTRs.
		((calls >= count && calls <= count + 8)) ||
			give_up "$count operations made $calls ${operation}s"
		echo "$1 $workload $result"
	done
	umount /mnt
	until module_is_unused "$module"; do sleep 0.1; done
	rmmod "$module"
}

# With a delegation, the client would answer stat() by itself.
on_server "echo 0 >/proc/sys/fs/leases-enable && head -c 1M /dev/urandom >$EXPORT/file"
rmmod xprtrdma_rust
for ((round = 1; round <= ROUNDS; round++)); do
	echo "round $round of $ROUNDS"
	clients=(c rust)
	((round % 2)) || clients=(rust c)
	for client in "${clients[@]}"; do
		measure "$client" >>"$OUT/samples"
	done
done

echo
echo "Linux $(uname -r), $PROVIDER, NFS 4.2, direct I/O, queue depth 1; medians of $ROUNDS samples"
awk -f report.awk "$OUT/samples"
