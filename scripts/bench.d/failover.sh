# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Measures, in a lab with two links, how each client gets over a crash and a dead link.
# Prints a line of JSON for each sample.
set -e
# shellcheck source=scripts/bench.d/cases.sh
source "$(dirname "$0")/cases.sh"

# How long a link stays dead. The C client cannot go on before it is back.
OUTAGE=20

now_ms() {
	echo $((${EPOCHREALTIME/./} / 1000))
}

# mount_over_both_links VERSION: the same mount for both, with an entry where the client has them.
mount_over_both_links() {
	! is_rust || new_entry "$SERVER" "$PATH1" "$PATH2"
	nfs_mount_several "$1" 2
}

# crash SECONDS: the server is away for that long.
crash() {
	local back
	use_freezable_export
	nfs_mount 3
	start_stalled_call
	crash_server
	pause "$1"
	back=$(now_ms)
	unmute_server
	wait "$STALLED_JOB"
	report crash answer_ms $(($(now_ms) - back))
	nfs_unmount reconnected
}

# dead_link VERSION WORK
dead_link() {
	local job
	allow_cut 0
	mount_over_both_links "$1"
	fio_result '[.read, .write | .clat_ns.max] | max / 1e6' --size=1M --bs=32k --iodepth=4 \
		--rw=rw --runtime=$((OUTAGE + 10)) >"$SCRATCH/stall" &
	job=$!
	await_progress
	cut_link 0
	pause "$OUTAGE"
	restore_link 0
	wait "$job"
	report "$2" stall_ms "$(<"$SCRATCH/stall")"
	nfs_unmount reconnected
}

for ((round = 1; round <= ROUNDS; round++)); do
	echo "bench: failover, round $round of $ROUNDS"
	for CLIENT in $(in_turn "$round"); do
		load_client "$CLIENT"
		choose_client
		# Other lengths meet other moments of the attempts to reconnect.
		run_case crash $((2 + 3 * round))
		run_case dead_link 4.2 dead_link
		run_case dead_link 4.0 dead_link_nfs4.0
		run_case dead_link 3 dead_link_nfs3
	done
done
