# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Usage: measure.sh adapter|cost|iommu|two_cpus|speed|probes...
# Mounts $SERVER:$EXPORT with each client in turn, and prints a line of JSON for each sample.
# It needs LOAD, MODULE, ROUNDS and SCALE. With OWN_SERVER it also tunes the lab's server.
# SETUPS and CASES, unless they are empty, replace the part's own.
set -euo pipefail
# shellcheck source=scripts/bench.d/clients.sh
source "$(dirname "$0")/clients.sh"

PARTS=" $* " MNT=$(mktemp -d)
DIRECTORY=$MNT/xprtrdma-bench-$SRANDOM
TRACING=/sys/kernel/tracing/instances/xprtrdma-bench

# WORK:BYTES:DEPTH:COUNT. The counts are as small as emulation needs, and SCALE multiplies them.
SMALL=(getattr:0:{1,32}:256 create:0:{1,32}:96 {read,write}:4096:{1,32}:256
	{read,write}:32768:{1,32}:96)
LARGE=({read,write}:1048576:{1:4,32:32})
DEEP=(read:4096:{128,1280}:2560)
BUFFERED=(buffered_{read,write}:1048576:1:8)
# How many replies the adapter delivers at once in the setup "batched".
BATCH=16

case $PARTS in
*cost*) : "${SETUPS:=default nconnect4 inline64k slots1280 tcp}" ;;
*speed*) : "${SETUPS:=default nconnect4 inline64k tcp}" ;;
*adapter*) : "${SETUPS:=default batched buffered}" ;;
*) : "${SETUPS:=default batched}" ;;
esac

# The adapter moves data on the host, so its samples can be longer. Its setups carry the part's name.
PREFIX=
if [[ ${ADAPTER_REQUESTS:-} ]]; then
	PREFIX=$1/
	SMALL=(getattr:0:{1:256,32:1024} create:0:{1:96,32:256} {read,write}:{4096,32768}:{1:256,32:1024})
	LARGE=({read,write}:1048576:{1:128,32:256})
	BUFFERED=(buffered_{read,write}:1048576:1:64)
fi

clean_up() {
	! mountpoint -q "$MNT" || unmount
	rmdir "$MNT"
	[[ ! -e $TRACING ]] || rmdir "$TRACING"
}

unmount() {
	rm -rf "$DIRECTORY"
	umount "$MNT"
}

# tune_server NAME VALUE
tune_server() {
	[[ -z ${OWN_SERVER:-} ]] || on_server "echo $2 >/proc/sys/sunrpc/svc_rdma/$1"
}

tune_client() {
	echo "$2" >"/proc/sys/sunrpc/$1"
}

# What no cache gives back, in KiB.
kernel_memory() {
	awk '/^(SUnreclaim|VmallocUsed):/ { sum += $2 } END { print sum }' /proc/meminfo
}

# Adds the members in LABELS to each line of JSON.
label() {
	sed "s|^{|{$LABELS,|"
}

# mount_as SETUP CLIENT NCONNECT OPTIONS
mount_as() {
	LABELS="\"parts\":\"$PARTS\",\"setup\":\"$PREFIX$1\",\"client\":\"$2\",\"nconnect\":$3"
	mount -t nfs -o "$4,nconnect=$3" "$SERVER:$EXPORT" "$MNT"
	grep -q " $MNT .*,proto=${4%%,*}" /proc/mounts
	mkdir "$DIRECTORY"
}

# run CASE...: those, unless others were chosen.
run() {
	local chosen
	read -ra chosen <<<"${CASES:-$*}"
	run_exactly "${chosen[@]}"
}

# run_exactly CASE...
run_exactly() {
	local case scaled=()
	for case; do
		scaled+=("${case%:*}:$((${case##*:} * SCALE))")
	done
	# A hole would be read without moving data.
	head -c 1M /dev/urandom >"$DIRECTORY/data"
	"$LOAD" "$MNT" "$DIRECTORY" "${scaled[@]}" | label
}

# report_memory STATE BEFORE CONNECTIONS
report_memory() {
	echo "{\"work\":\"$1\",\"memory_kib\":$((($(kernel_memory) - $2) / $3))}" | label
}

setup_default() {
	load_client "$1"
	mount_as default "$1" 1 rdma,vers=4.2
	run "${SMALL[@]}" "${LARGE[@]}"
	unmount
}

# Four connections also lift their memory out of the noise.
setup_nconnect4() {
	local before
	load_client "$1"
	sleep 1
	before=$(kernel_memory)
	mount_as default "$1" 4 rdma,vers=4.2
	stat -f "$MNT"{,,,,,,,} >/dev/null
	report_memory idle "$before" 4
	run "${SMALL[@]}" "${LARGE[@]}"
	report_memory busy "$before" 4
	unmount
}

# A transfer of 1 MiB is in a chunk at any threshold.
setup_inline64k() {
	load_client "$1"
	tune_client rdma_max_inline_read 65536
	tune_client rdma_max_inline_write 65536
	tune_server max_req_size 65536
	mount_as inline64k "$1" 1 rdma,vers=4.2
	run "${SMALL[@]}"
	unmount
	tune_server max_req_size 4096
}

# NFS 3 has no session to limit the calls in flight.
setup_slots1280() {
	load_client "$1"
	tune_client rdma_slot_table_entries 1280
	tune_server max_requests 1280
	mount_as slots1280 "$1" 1 rdma,vers=3
	run "${DEEP[@]}"
	unmount
	tune_server max_requests 128
}

# With fewer calls in flight than a batch, each would wait for the adapter to give up on it.
setup_batched() {
	local case depth deep=()
	for case in ${CASES:-${SMALL[*]} ${LARGE[*]}}; do
		IFS=: read -r _ _ depth _ <<<"$case"
		((depth < BATCH)) || deep+=("$case")
	done
	if [[ -z ${ADAPTER_REQUESTS:-} ]] || ((${#deep[@]} == 0)); then
		echo "bench: skipping batched, which needs the emulated adapter and a depth of $BATCH or more"
		return
	fi
	load_client "$1"
	mount_as batched "$1" 1 rdma,vers=4.2
	adapter set client0 batch "$BATCH"
	run_exactly "${deep[@]}"
	adapter defaults client0
	unmount
}

setup_buffered() {
	load_client "$1"
	mount_as buffered "$1" 1 rdma,vers=4.2
	run "${BUFFERED[@]}"
	unmount
}

# probing SECONDS: the Rust client alone, with that setting.
probing() {
	load_client rust
	tune_client rdma_probe_seconds "$1"
	mount_as "probe=$1" rust 1 rdma,vers=4.2
	run getattr:0:1:512 read:4096:1:512
	unmount
}

tcp() {
	mount_as default tcp 1 tcp,vers=4.2
	run "${SMALL[@]}" "${LARGE[@]}"
	unmount
}

trap clean_up EXIT
modprobe -a sunrpc rdma_cm
# Tracing would add to the instructions, and is lost in the spread of elapsed time.
if [[ $PARTS == *speed* ]]; then
	mkdir "$TRACING"
	echo $((1024 * SCALE)) >"$TRACING/buffer_size_kb"
	echo 'rc > 0' >"$TRACING/events/rdma_core/cq_poll/filter"
	echo 1 >"$TRACING/events/rdma_core/cq_poll/enable"
	export COMPLETION_TRACE=$TRACING/trace
fi

for ((round = 1; round <= ROUNDS; round++)); do
	echo "bench:${PARTS% }, round $round of $ROUNDS"
	if [[ $PARTS == *probes* ]]; then
		probing $((round % 2))
		probing $((1 - round % 2))
		continue
	fi
	for client in $(in_turn "$round"); do
		for setup in $SETUPS; do
			[[ $setup == tcp ]] || "setup_$setup" "$client"
		done
	done
	[[ $SETUPS != *tcp* ]] || tcp
done
unload_clients
