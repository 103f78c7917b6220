# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The tally.

PASSED=0 FAILURES=() SKIPS=()

# record pass|fail|skip WHAT
record() {
	case $1 in
	pass) PASSED=$((PASSED + 1)) ;;
	fail) FAILURES+=("$2") ;;
	skip) SKIPS+=("$2") ;;
	esac
}

# Prints the last lines, and fails if anything did.
summarize() {
	local what last="$PASSED passed, ${#FAILURES[@]} failed"
	echo
	for what in "${SKIPS[@]}"; do
		echo "skipped: $what"
	done
	for what in "${FAILURES[@]}"; do
		echo "FAILED: $what"
	done
	((${#SKIPS[@]} == 0)) || last+=", ${#SKIPS[@]} skipped"
	echo "$last"
	((${#FAILURES[@]} == 0))
}
