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

# record_time test|job SECONDS WHAT
record_time() {
	printf '%6d s  %s\n' "$2" "$3" >>"$WORK/$1-times"
}

# show_times test|job TITLE
show_times() {
	[[ -e $WORK/$1-times ]] || return 0
	printf '\n%s\n' "$2"
	sort -rn "$WORK/$1-times" | sed -n 1,15p
}

# Prints the last lines, and fails if anything did.
summarize() {
	local what last="$PASSED passed, ${#FAILURES[@]} failed"
	show_times job "The slowest boots and host checks, of $SECONDS s in all:"
	show_times test "The slowest tests:"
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
