# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The multipath soak's workers: for each fault, a process "journal work" on each mount. Their
# journals lie in JOURNALS as NUMBER-VERSION, and their files in directories of the same names.

declare -A WORKER ORDERS

# start_workers NUMBER
start_workers() {
	local version orders
	for version in "${VERSIONS[@]}"; do
		mkdir "${DIRECTORY[$version]}/$1-$version"
		mkfifo "$SCRATCH/orders-$1-$version"
		"$HERE/journal" work "${DIRECTORY[$version]}/$1-$version" <"$SCRATCH/orders-$1-$version" \
			>"$SCRATCH/$1-$version" &
		WORKER[$version]=$!
	done
	# Only now, or one worker would inherit the other's input and keep it open.
	for version in "${VERSIONS[@]}"; do
		exec {orders}>"$SCRATCH/orders-$1-$version"
		ORDERS[$version]=$orders
	done
	for version in "${VERSIONS[@]}"; do
		wait_until 60 "the workers to start" has_steps "$SCRATCH/$1-$version" 60
		! keeps_others_writes "$version" || start_second_writer "$1" "$version"
	done
}

# keeps_others_writes VERSION: the C client does not ask a session to cache a WRITE's reply, so it
# repeats that WRITE after a loss. There the second writer only runs once the work is over.
keeps_others_writes() {
	is_rust || [[ $1 == 3 ]]
}

# start_second_writer NUMBER VERSION: returns when it has overwritten something.
start_second_writer() {
	local files=/tmp/writer-$1-$2
	on_server "mkfifo $files.orders
		{ $HERE/journal overwrite ${ON_DISK[$2]}/$1-$2; echo \$? >$files.status; } <>$files.orders &>$files.log &
		until [[ -s $files.log ]]; do ((SECONDS < 60)) && sleep 0.2 || exit; done"
}

# stop_second_writer NUMBER VERSION
stop_second_writer() {
	local files=/tmp/writer-$1-$2
	on_server "echo 1<>$files.orders
		until [[ -s $files.status ]]; do ((SECONDS < 60)) && sleep 0.2 || exit; done
		((\$(<$files.status) == 0)) || { tail -n 1 $files.log; false; }" || fail "the second writer failed"
}

# has_steps JOURNAL COUNT
has_steps() {
	local lines
	pause 0.4
	mapfile lines <"$1"
	((${#lines[@]} >= $2))
}

start_bursts() {
	local orders
	for orders in "${ORDERS[@]}"; do
		echo >&"$orders"
	done
}

has_ended_after_pause() {
	pause 0.4
	has_ended "$1"
}

# stop_workers NUMBER: each ends after its current step.
stop_workers() {
	local version orders
	for orders in "${ORDERS[@]}"; do
		exec {orders}>&-
	done
	for version in "${VERSIONS[@]}"; do
		if ! (wait_until 60 "the NFS $version workers to end" has_ended_after_pause "${WORKER[$version]}"); then
			list_tasks | sed -n 1,10p
			# This fails the calls. A worker that waits for writeback cannot be killed.
			umount -f "${MOUNT[@]}" || true
			fail "calls are still waiting, long after the fault"
		fi
		wait "${WORKER[$version]}" || fail "an NFS $version worker saw an error"
		keeps_others_writes "$version" || start_second_writer "$1" "$version"
		stop_second_writer "$1" "$version"
		cp "$SCRATCH/$1-$version" "$JOURNALS/"
	done
}

# compare_with_disk NUMBER VERSION: the server reads its own disk, so no cache of the client helps.
compare_with_disk() {
	on_server "$HERE/journal compare ${ON_DISK[$2]}/$1-$2 <$JOURNALS/$1-$2"
}
