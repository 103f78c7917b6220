#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The time to read the status grows no faster than its length.
# labs: stock
# slow: it makes 64,000 paths
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/paths.sh"

# make_entries FIRST LAST
make_entries() {
	python3 -IS - "$CONFIGFS" "$@" <<-'END'
		import os, sys
		paths = "".join(f"10.0.0.2 10.0.1.{host}\n" for host in range(1, 65))
		for number in range(int(sys.argv[2]), int(sys.argv[3]) + 1):
		    os.mkdir(f"{sys.argv[1]}/many-{number}")
		    with open(f"{sys.argv[1]}/many-{number}/paths", "w") as file:
		        file.write(paths)
	END
}

# time_reading PATHS COMMAND...: sets REPLY to the least milliseconds of three runs.
time_reading() {
	local start time
	REPLY=
	for _ in 1 2 3; do
		start=${EPOCHREALTIME/./}
		"${@:2}" >"$SCRATCH/text"
		time=$(((${EPOCHREALTIME/./} - start) / 1000))
		((REPLY && REPLY < time)) || REPLY=$time
	done
	expect "the paths of ${*:2}" "$(grep -cE '^path|"failovers"' "$SCRATCH/text")" -eq "$1"
}

linear() {
	local commands=("cat $STATUS" "cat $DEBUGFS/paths" "xprtrdmactl status --json") command
	local -A few
	need_rust status
	defer eval "rmdir $CONFIGFS/many-*"
	make_entries 1 125
	# shellcheck disable=SC2086 # each is a command with its arguments
	for command in "${commands[@]}"; do
		time_reading 8000 $command
		few[$command]=$REPLY
	done
	make_entries 126 1000
	# shellcheck disable=SC2086
	for command in "${commands[@]}"; do
		time_reading 64000 $command
		echo "$command: ${few[$command]} ms for 125 entries, $REPLY ms for 1,000"
		expect "ms for 8 times as many" "$REPLY" -le $((16 * ${few[$command]}))
	done
}

add_case "1,000 entries of 64 paths" linear
run_cases
