# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs the selftests in the lab, in as few boots as their options allow, and counts the results.

SELFTESTS=$PROJECT/tools/testing/selftests/xprtrdma_rust
declare -A OWN_BOOT

list_selftests() {
	sed -n 's/^TEST_PROGS += \(.*\)\.sh$/\1/p' "$SELFTESTS/Makefile"
}

# declared TEST KEY: prints the value of the test's line "# KEY: value".
declared() {
	sed -n "s/^# $2: //p" "$SELFTESTS/$1.sh"
}

# start_boot FOLDER TEST...: starts the lab in the background, with its output in FOLDER/log. The
# tests are copied, so that editing them does not disturb it.
start_boot() {
	local folder=$1 test limit total=120 options
	shift
	cp -r "$SELFTESTS/." "$PROJECT/scripts/check.d/runner" "$folder/"
	for test; do
		limit=$(declared "$test" timeout)
		: "${limit:=$(sed -n 's/^timeout=//p' "$SELFTESTS/settings")}"
		echo "$test $limit"
		total=$((total + limit + 60))
	done >"$folder/plan"
	read -ra options <<<"$(declared "$1" lab)"
	: >"$folder/log"
	setpriv --pdeathsig TERM "$PROJECT/scripts/lab" run --client "$CLIENT" --kernel debug \
		"${options[@]}" --timeout "$total" "$folder/runner" </dev/null &>>"$folder/log" &
}

# count_test TEST LOG: records each case. The test itself counts only if it failed in a way that
# no case owns up to.
count_test() {
	local line planned=0 seen=0 failed=0 verdict="it ended without a result"
	while IFS= read -r line; do
		if [[ $line =~ ^"# 1.."([0-9]+)$ ]]; then
			planned=${BASH_REMATCH[1]}
		elif [[ $line =~ ^"# not ok "[0-9]+" "(.*) ]]; then
			record fail "$1: ${BASH_REMATCH[1]}"
			seen=$((seen + 1)) failed=1
		elif [[ $line =~ ^"# ok "[0-9]+" "(.*)" # SKIP"(.*) ]]; then
			record skip "$1: ${BASH_REMATCH[1]}:${BASH_REMATCH[2]}"
			seen=$((seen + 1))
		elif [[ $line =~ ^"# ok "[0-9]+" " ]]; then
			record pass "$1"
			seen=$((seen + 1))
		elif [[ $line =~ ^"ok "[0-9]+" selftests: " ]]; then
			verdict=
		elif [[ $line =~ ^"not ok "[0-9]+" selftests: ".*" # "(.*) ]]; then
			verdict=${BASH_REMATCH[1]}
		fi
	done < <(sed -n "/^# selftests: xprtrdma_rust: $1\.sh$/,/^\(not \)\?ok [0-9]* selftests: /p" "$2")

	if ((planned == 0 || seen != planned)); then
		record fail "$1: $seen results for $planned planned cases${verdict:+; $verdict}"
	elif [[ $verdict && $failed$verdict != 1exit=1 ]]; then
		record fail "$1: $verdict"
	fi
}

# finish_boot FOLDER JOB TEST...: shows and counts the boot's output. Sets UNREACHED to the tests
# that it never started, because an earlier one left the guest unfit.
finish_boot() {
	local log=$1/log job=$2 test status=0
	shift 2
	tail -n +1 -s 0.2 -f --pid="$job" "$log"
	wait "$job" || status=$?

	UNREACHED=()
	for test; do
		if grep -qxF "# selftests: xprtrdma_rust: $test.sh" "$log"; then
			count_test "$test" "$log"
		else
			UNREACHED+=("$test")
		fi
	done
	if ((${#UNREACHED[@]} == $#)); then
		for test; do record fail "$test: the lab did not start it"; done
		UNREACHED=()
	elif ((status == 0 || status == 3)); then
		record pass "the kernels' health"
	else
		record fail "the boot that began with $1: $(grep -a '^lab: the' "$log" | paste -sd ';')"
	fi
}

# Tests that mostly wait get guests of their own, and run beside everything else.
start_own_boots() {
	local test
	(($#)) || return 0
	need_kernel stock
	need_kernel debug
	for test; do
		[[ $(declared "$test" boot) == own ]] || continue
		mkdir "$WORK/own-$test"
		start_boot "$WORK/own-$test" "$test"
		OWN_BOOT[$test]=$!
	done
}

finish_own_boots() {
	local test
	for test in "${!OWN_BOOT[@]}"; do
		finish_boot "$WORK/own-$test" "${OWN_BOOT[$test]}" "$test"
	done
}

run_shared_boots() {
	local test group others folder
	while (($#)); do
		group=() others=()
		for test; do
			if [[ -v OWN_BOOT[$test] ]]; then
				continue
			elif [[ $(declared "$test" lab) == "$(declared "${group[0]:-$test}" lab)" ]]; then
				group+=("$test")
			else
				others+=("$test")
			fi
		done
		((${#group[@]})) || break
		folder=$(mktemp -d -p "$WORK")
		start_boot "$folder" "${group[@]}"
		finish_boot "$folder" $! "${group[@]}"
		set -- "${UNREACHED[@]}" "${others[@]}"
	done
}
