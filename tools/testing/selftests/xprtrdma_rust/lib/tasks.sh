# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# SUNRPC's tasks.

# Prints a line for each that has a slot: its number, flags, status, client, XID, time-out, procedure
# and queue. The line that tasks_stop() adds to each page can be cut short, and then ends in a NUL.
list_tasks() {
	cat /sys/kernel/debug/sunrpc/rpc_clnt/*/tasks 2>/dev/null | tr '\0' '\n' | grep ' q:' || true
}

# Sets the keys of TASKS to "CLIENT NUMBER XID" of each task, and its values to the task's line.
sample_tasks() {
	local line number client xid
	TASKS=()
	while IFS= read -r line; do
		read -r number _ _ client xid _ <<<"$line"
		TASKS["$((client)) $number $xid"]=$line
	done < <(list_tasks)
}

# trace_sends KEY...: records the transmissions of these tasks only, which costs next to nothing.
trace_sends() {
	local key client number filter=task_id==0
	for key; do
		read -r client number _ <<<"$key"
		filter+="||(client_id==$client&&task_id==$number)"
	done
	write_value "$TASK_TRACE/events/sunrpc/xprt_transmit/filter" "status==0&&($filter)"
	: >"$TASK_TRACE/trace"
}

# was_sent KEY TRACE
was_sent() {
	local client number name
	read -r client number _ <<<"$1"
	printf -v name 'task:%08x@%08x ' "$number" "$client"
	[[ $2 == *"$name"* ]]
}

# watch_tasks SECONDS: a task that is in two samples in a row is traced until the next. If it is in
# that one too, it is starved if it was sent meanwhile, and otherwise stuck, which ends the watch.
watch_tasks() {
	local key trace old=() stuck=()
	local -A TASKS before=()
	until ((${#stuck[@]})); do
		pause "$1"
		trace=$(<"$TASK_TRACE/trace")
		sample_tasks
		for key in "${old[@]}"; do
			if [[ ! -v TASKS[$key] ]]; then
				continue
			elif was_sent "$key" "$trace"; then
				echo "starved, but still being sent: ${TASKS[$key]}"
			else
				stuck+=("${TASKS[$key]}")
			fi
		done
		old=()
		for key in "${!TASKS[@]}"; do
			[[ ! -v before[$key] ]] || old+=("$key")
		done
		before=()
		for key in "${!TASKS[@]}"; do
			before[$key]=
		done
		trace_sends "${old[@]}"
	done
	printf "stuck, neither ended nor sent in $1 s: %s\n" "${stuck[@]}"
	printf '%s\n' "all tasks:" "${TASKS[@]}"
}

# start_task_watch SECONDS
start_task_watch() {
	TASK_TRACE=/sys/kernel/tracing/instances/tasks
	mkdir "$TASK_TRACE"
	defer rmdir "$TASK_TRACE"
	trace_sends
	write_value "$TASK_TRACE/events/sunrpc/xprt_transmit/enable" 1
	watch_tasks "$1" &
	TASK_WATCH=$!
}

check_task_watch() {
	kill -0 "$TASK_WATCH" 2>/dev/null || fail "the watch over RPC tasks has ended"
}

# await_watched JOB: waits for as long as JOB takes, unless a task is stuck.
await_watched() {
	while kill -0 "$1" 2>/dev/null; do
		check_task_watch
		pause 0.5
	done
}

stop_task_watch() {
	check_task_watch
	kill -KILL "$TASK_WATCH"
	wait "$TASK_WATCH" 2>/dev/null || true
}
