# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs host checks and boots side by side, and shows their output one after another.

# By job: its process, its name, and the function that counts its results. A job may end long before
# its turn to be shown, and by then its process ID may be another's. So it leaves its status in a file.
JOBS=() JOB_NAMES=() JOB_COUNTERS=()

prepare_jobs() {
	mkfifo "$WORK/free-cpus"
	exec {FREE_CPUS}<>"$WORK/free-cpus"
	printf "%$(nproc)s" "" | tr ' ' . >&"$FREE_CPUS"
	HAS_DEBUG_KERNEL=$(built_debug_kernel)
}

# at_once COMMAND...: for what mostly waits.
at_once() {
	local start=$SECONDS status=0
	"$@" || status=$?
	echo $((SECONDS - start)) >"$WORK/$JOB.seconds"
	return "$status"
}

# in_turn COMMAND...: runs COMMAND once a CPU is free. The pipe FREE_CPUS holds a byte for each. It
# gives way to the jobs that mostly wait, as their tests have bounds in real time.
in_turn() {
	local status=0
	read -r -n 1 -u "$FREE_CPUS"
	renice -n 5 "$BASHPID" >/dev/null
	at_once "$@" || status=$?
	printf . >&"$FREE_CPUS"
	return "$status"
}

# The build takes longest by far, so it starts at once and has the CPU time that the other jobs leave.
await_debug_kernel() {
	[[ $HAS_DEBUG_KERNEL ]] || (renice -n 19 "$BASHPID" >/dev/null && need_kernel debug)
}

# with_debug_kernel COMMAND...: as in_turn, once that kernel is built.
with_debug_kernel() {
	await_debug_kernel && in_turn "$@"
}

# with_two_debug_cpus COMMAND...: the same, for one such job at a time. Side by side on two cores,
# their guests' CPUs would seldom run together, and would mostly spin for each other.
with_two_debug_cpus() {
	await_debug_kernel && { flock 8 && in_turn "$@" 8>&-; } 8>"$WORK/two-debug-cpus"
}

# run_job COMMAND...
run_job() {
	# For a command that exits, or is killed.
	JOB_STATUS=1
	trap 'echo "$JOB_STATUS" >"$WORK/$JOB.status"' EXIT
	"$@" && JOB_STATUS=0 || JOB_STATUS=$?
}

# start_job NAME COUNTER COMMAND...: COUNTER will get the job's number, its log and its status.
start_job() {
	local JOB=${#JOBS[@]}
	: >"$WORK/$JOB.log"
	run_job "${@:3}" </dev/null &>>"$WORK/$JOB.log" &
	JOBS+=($!) JOB_NAMES+=("$1") JOB_COUNTERS+=("$2")
	# So that the jobs queue for a CPU in this order.
	sleep 0.1
}

finish_jobs() {
	local job status
	for ((job = 0; job < ${#JOBS[@]}; job++)); do
		echo "# ${JOB_NAMES[job]}"
		if [[ -s $WORK/$job.status ]]; then
			cat "$WORK/$job.log"
		else
			tail -n +1 -s 0.2 -f --pid="${JOBS[job]}" "$WORK/$job.log"
		fi
		read -r status <"$WORK/$job.status" || status=1
		"${JOB_COUNTERS[job]}" "$job" "$WORK/$job.log" "$status"
		[[ ! -e $WORK/$job.seconds ]] || record_time job "$(<"$WORK/$job.seconds")" "${JOB_NAMES[job]}"
	done
}
