# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The soak: verified I/O and metadata work on two mounts with several transports each, while their
# connections keep failing. It needs hang_ups.sh, nfsd.sh, outages.sh, seed.sh, soak_server.sh,
# tasks.sh, victims.sh and xprts.sh.
#
# The seed fixes the order and strength of the faults, but not the calls that they hit.

TRANSPORTS_PER_MOUNT=8
[[ $KERNEL == stock ]] || TRANSPORTS_PER_MOUNT=3
SOAK_SLOTS=4
# How long a call may neither end nor be sent.
STUCK_SECONDS=60

# Sets RECONNECTS to the connections that all transports have made beyond their first, and VERIFIED
# to the bytes of direct reads, which only fio's verification makes.
take_stock() {
	local totals
	kill -0 "$FIO_JOB" || fail "fio ended early: $(<"$SCRATCH/fio")"
	check_task_watch
	totals=$(awk '$1 == "device" { ours = $5 ~ "^/mnt/" } !ours { next }
		$1 == "xprt:" && $5 { reconnects += $5 - 1 }
		$1 == "bytes:" { verified += $4 }
		END { printf "%.0f %.0f", reconnects, verified }' /proc/self/mountstats)
	read -r RECONNECTS VERIFIED <<<"$totals"
}

has_reconnected() {
	pause 0.5
	take_stock
	((RECONNECTS >= $1))
}

await_reconnects() {
	take_stock
	wait_until 300 "$1 more reconnects" has_reconnected $((RECONNECTS + $1))
}

# The server ends all connections at once. With fail_sunrpc, the client also ends single ones.
start_disconnects() {
	roll 0 32767
	start_hang_ups "$REPLY" "$HANG_UP_CALLS" "$HANG_UP_ORDER" "$HANG_UP_COMMAND"
	[[ -d $FAIL_SUNRPC ]] || return 0
	roll 30 50
	set_value "$FAIL_SUNRPC/interval" "$REPLY"
	allow_disconnects
	write_value "$FAIL_SUNRPC/times" -1
}

stop_disconnects() {
	stop_hang_ups
	[[ ! -d $FAIL_SUNRPC ]] || write_value "$FAIL_SUNRPC/times" 0
}

has_hung_up_more() {
	(($(count_hang_ups) > $1))
}

# fail_sunrpc alone would keep the reconnects coming, and so hide a server that no longer hangs up.
await_hang_up() {
	local hang_ups
	hang_ups=$(count_hang_ups)
	wait_until 300 "the server to hang up" has_hung_up_more "$hang_ups"
}

# list_and_mark DIRECTORY MARK
list_and_mark() {
	keep_listing "$1"
	: >"$2"
}

# The reconnects may come sooner than a new process makes its first call.
kill_callers() {
	local directory mark marks=()
	for directory in "${DIRECTORIES[@]}"; do
		marks+=("$SCRATCH/victim-$((KILLS + ${#marks[@]}))")
		start_victim list_and_mark "$directory/listed" "${marks[-1]}"
	done
	for mark in "${marks[@]}"; do
		wait_until 300 "a victim's first listing" test -e "$mark"
	done
	roll 1 $((4 * TRANSPORTS_PER_MOUNT))
	await_reconnects "$REPLY"
	kill_victims
	reap_victims
	KILLS=$((KILLS + ${#DIRECTORIES[@]}))
}

# Sets REPLY to how many packets the client's end of the link has lost, or has had to send again.
get_dropped() {
	if has_adapter; then
		REPLY=$(adapter count client0 retries)
		return
	fi
	[[ $(tc -s qdisc show dev eth0 parent "$ALL_PACKETS") =~ "dropped "([0-9]+) ]]
	REPLY=${BASH_REMATCH[1]}
}

has_dropped_more() {
	get_dropped
	((REPLY > $1))
}

lose_packets() {
	local dropped
	get_dropped
	dropped=$REPLY
	roll 1 3
	set_loss 0 "$REPLY"
	wait_until 300 "a lost packet" has_dropped_more "$dropped"
	set_loss 0 0
	LOSSES=$((LOSSES + 1))
}

# Only NFS 4.1 and later run a repeated MKDIR or RENAME exactly once, so these get that mount.
run_dbench() {
	dbench --directory="$DIR/dbench" --timelimit=$((4 * METADATA_SCALE)) 1
}

run_stress_ng() {
	stress-ng --temp-path "$DIR" --seed "$1" --verify --oomable --timeout 0 \
		--rename 1 --rename-ops $((2 * METADATA_SCALE)) \
		--dentry 1 --dentry-ops $((2 * METADATA_SCALE)) --dentries 2
}

metadata_work() {
	local tool faults=(kill_callers lose_packets) seed=$RANDOM
	local -A job
	for tool in dbench stress_ng; do
		"run_$tool" "$seed" &>"$SCRATCH/$tool" &
		job[$tool]=$!
	done
	await_hang_up
	"${faults[seed % 2]}"
	"${faults[1 - seed % 2]}"
	for tool in "${!job[@]}"; do
		await_watched "${job[$tool]}"
		wait "${job[$tool]}" || fail "$tool failed: $(tail "$SCRATCH/$tool")"
		METADATA_RUNS=$((METADATA_RUNS + 1))
	done
}

# A restart loses the server's record of what it has run, so no metadata work spans one.
survive_restart() {
	restart_server
	expect_progress
	RESTARTS=$((RESTARTS + 1))
}

expect_progress() {
	local MNT
	for MNT in "${MOUNTS[@]}"; do
		await_progress
	done
}

report() {
	take_stock
	echo "$RECONNECTS reconnects in $((SECONDS - START)) s; bytes verified: $VERIFIED," \
		"kills: $KILLS, spells of packet loss: $LOSSES, restarts: $RESTARTS," \
		"metadata runs: $METADATA_RUNS"
}

# Small queues at both ends make a connection cheap.
mount_for_soak() {
	local version
	prepare_server "$SOAK_SLOTS"
	set_tunable rdma_slot_table_entries "$SOAK_SLOTS"
	MOUNTS=() DIRECTORIES=()
	for version in 3 4.2; do
		nfs_mount_several "$version" "$TRANSPORTS_PER_MOUNT" "${MOUNT_OPTIONS[$version]}"
		mkdir "$DIR"/{listed,dbench}
		MOUNTS+=("$MNT") DIRECTORIES+=("$DIR")
	done
}

# Every kind of fault, and then only kills and disconnects for a while.
soak_round() {
	local end
	metadata_work
	survive_restart
	take_stock
	end=$((RECONNECTS + 500))
	while ((RECONNECTS < end && RECONNECTS < GOAL)); do
		kill_callers
	done
}

# soak SEED RECONNECTS
soak() {
	GOAL=$2 RECONNECTS=0 KILLS=0 LOSSES=0 RESTARTS=0 METADATA_RUNS=0
	# A short soak gets a token amount of metadata work.
	METADATA_SCALE=$((GOAL < 100 ? 1 : 5))
	allow_cut 0
	allow_stale_keys
	defer await_end_of_grace
	mount_for_soak
	defer set_loss 0 0
	LOAD_SIZES="1500 4099 32771" start_verified_load "${DIRECTORIES[@]}"
	# fio is slow to start, and a short round could end without it.
	expect_progress
	# The load would leave this shell little of the CPU.
	renice -n -20 "$BASHPID" >/dev/null

	RANDOM=$1 START=$SECONDS
	start_task_watch "$STUCK_SECONDS"
	start_disconnects
	while ((RECONNECTS < GOAL)); do
		soak_round
		report
	done
	stop_disconnects
	report
	stop_fio
	stop_task_watch
	expect "bytes verified" "$VERIFIED" -gt 0
	for MNT in "${MOUNTS[@]}"; do
		nfs_unmount reconnected
	done
	expect_well_formed_calls
}
