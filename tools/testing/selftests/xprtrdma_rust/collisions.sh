#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A connection ends while something else is ending its calls, or its mount. The pauses only spread
# the events over the teardown: every order must end well.
# labs: races
# more labs: direct bounce iommu
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/nfsd.sh"
source "$LIB/victims.sh"

# A victim whose chunk the server holds needs an invalidation, on a queue pair that is being drained.
kill_during_restart() {
	local directory restart victim
	allow_stale_keys
	nfs_mount 3
	defer await_end_of_grace
	mkdir "$DIR"/{1..8}
	delay_server 100
	for directory in "$DIR"/{1..8}; do
		start_victim keep_listing "$directory"
	done
	await_more reply_segments 8

	defer rm -f "$OUT/restarting"
	on_server ": >$OUT/restarting && rpc.nfsd 0 && nfsd_start" &
	restart=$!
	wait_until 120 "the restart to begin" test -e "$OUT/restarting"
	for victim in "${VICTIMS[@]}"; do
		kill -KILL "$victim"
		pause 0.04
	done 2>/dev/null
	reap_victims
	wait "$restart"
	verified_io
	expect_counter connects -gt 1
	nfs_unmount reconnected
}

# A soft mount may fail any call for as long as it has no connection.
reads_again() {
	dd if="$DIR/file" of="$SCRATCH/read" iflag=direct bs=32k status=none 2>/dev/null
}

# Some calls time out before the connection ends, some during its teardown, and some while the next
# one is being made. Each has its own descriptor, or they would take turns.
soft_timeouts() {
	local call file files=() jobs=() message sum
	allow_stale_keys
	nfs_mount 3 rdma,soft,timeo=30,retrans=1
	sum=$(server_file file 65536)
	for call in {0..5}; do
		if ((call % 2)); then exec {file}>"$DIR/$call"; else exec {file}<"$DIR/file"; fi
		files+=("$file")
	done
	mute_server
	for call in "${!files[@]}"; do
		file=${files[call]}
		if ((call % 2)); then
			dd if=/dev/zero oflag=direct bs=32k count=1 status=none 1>&"$file" &
		else
			dd of=/dev/null iflag=direct bs=32k count=1 status=none <&"$file" &
		fi 2>"$SCRATCH/$call"
		jobs+=($!)
		exec {file}<&-
		pause 0.7
	done
	for call in "${!jobs[@]}"; do
		! wait "${jobs[call]}" || fail "call $call succeeded without a server"
		message=$(<"$SCRATCH/$call")
		expect "the error of call $call" "${message##*: }" = "Input/output error"
	done
	expect_counter write_segments -gt 0
	unmute_server
	wait_until 120 "the mount to work again" reads_again
	expect "checksum of what was read" "$(cksum <"$SCRATCH/read")" = "$sum"
	expect_counter connects -gt 1
	nfs_unmount reconnected
}

is_unmounted() {
	[[ $(</proc/mounts) != *" $MNT "* ]]
}

# remove_and_unmount LAG: the removal comes LAG seconds after the mount has gone, when its transport
# is about to, or else "first". rdma is already running by then, as it takes long to start. It adds
# the device again at once, for an unmount that has a call to make.
remove_and_unmount() {
	local orders removal unmount deadline=$((SECONDS + 120))
	local replace="link delete rdma0"$'\n'"link add rdma0 type $PROVIDER netdev eth0"
	if has_adapter; then
		exec {orders}> >(read -r && reload_adapter)
	else
		exec {orders}> >(exec rdma -b -)
	fi
	removal=$!
	nfs_mount 3
	dd if=/dev/zero of="$DIR/file" bs=8k count=1 conv=fsync status=none
	expect_our_traffic

	[[ $1 != first ]] || echo "$replace" >&"$orders"
	umount --internal-only --no-canonicalize "$MNT" &
	unmount=$!
	if [[ $1 != first ]]; then
		until is_unmounted; do
			((SECONDS < deadline)) || fail "$MNT is still mounted"
		done
		pause "$1"
		echo "$replace" >&"$orders"
	fi
	exec {orders}>&-
	wait "$unmount"
	unset "REPLIES_AT_START[$MNT]"
	wait "$removal"
	expect_nothing_left
}

removal_during_unmount() {
	local lag
	defer add_device 0
	for lag in first 0.001 0.03; do
		remove_and_unmount "$lag"
	done
	nfs_mount 3
	verified_writes 70001
	nfs_unmount
}

add_case "callers are killed while nfsd restarts" kill_during_restart
add_case "soft calls time out around a disconnect" soft_timeouts
add_case "the device is removed during an unmount" removal_during_unmount
run_cases
