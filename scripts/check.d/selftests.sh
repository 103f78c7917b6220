# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs the selftests in the lab, in as few boots as their options allow.

SELFTESTS=$PROJECT/tools/testing/selftests/xprtrdma_rust

# The loopback test needs a kernel with the project grafted in.
list_selftests() {
	sed -n 's/^TEST_PROGS += \(.*\)\.sh$/\1/p' "$SELFTESTS/Makefile" | grep -vx loopback
}

# declared TEST KEY: prints the value of the test's line "# KEY: value".
declared() {
	sed -n "s/^# $2: //p" "$SELFTESTS/$1.sh"
}

# Prints the runner's plan for TEST...: each with its time limit.
plan() {
	local test limit
	for test; do
		limit=$(declared "$test" timeout)
		echo "$test ${limit:-$(sed -n 's/^timeout=//p' "$SELFTESTS/settings")}"
	done
}

# boot_selftests AGAIN OPTIONS TEST...
boot_selftests() {
	local total options turn=(in_turn)
	new_boot
	plan "${@:3}" >"$FOLDER/plan"
	total=$(awk '{ sum += $2 + 60 } END { print sum + 120 }' "$FOLDER/plan")
	read -ra options <<<"$2"
	[[ $(declared "$3" boot) != own ]] || turn=()
	launch "${*:3}" "$1" "${turn[@]}" lab_run --client "$CLIENT" "${options[@]}" --timeout "$total" \
		"$FOLDER/runner"
}

# start_boot TEST...: they all want the same lab.
start_boot() {
	boot_selftests start_boot "--kernel debug $(declared "$1" lab)" "$@"
}

# start_selftests TEST...: tests that want the same lab share a boot.
start_selftests() {
	local test key keys=()
	local -A group
	for test; do
		key="lab $(declared "$test" lab)"
		[[ $(declared "$test" boot) != own ]] || key="own $test"
		[[ ${group[$key]:-} ]] || keys+=("$key")
		group[$key]+=" $test"
	done
	for key in "${keys[@]}"; do
		# shellcheck disable=SC2086 # a list of names
		start_boot ${group[$key]}
	done
}
