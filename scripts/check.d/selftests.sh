# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs the selftests in the lab, in as few boots as their options allow, and counts the results.

SELFTESTS=$PROJECT/tools/testing/selftests/xprtrdma_rust
# By boot: its tests, and its background job.
BOOT_TESTS=() BOOT_JOBS=()

list_selftests() {
	sed -n 's/^TEST_PROGS += \(.*\)\.sh$/\1/p' "$SELFTESTS/Makefile"
}

# declared TEST KEY: prints the value of the test's line "# KEY: value".
declared() {
	sed -n "s/^# $2: //p" "$SELFTESTS/$1.sh"
}

# in_turn COMMAND...: runs COMMAND once a CPU is free. The pipe FREE_CPUS holds a byte for each.
in_turn() {
	local status=0
	read -r -n 1 -u "$FREE_CPUS"
	"$@" || status=$?
	printf . >&"$FREE_CPUS"
	return "$status"
}

# start_boot TEST...: starts the lab in the background, on a copy of the tests so that editing them
# does not disturb it.
start_boot() {
	local folder=$WORK/${#BOOT_JOBS[@]} test limit total=120 options turn=(in_turn)
	cp -r "$SELFTESTS" "$folder"
	cp "$PROJECT/scripts/check.d/runner" "$folder/"
	for test; do
		limit=$(declared "$test" timeout)
		: "${limit:=$(sed -n 's/^timeout=//p' "$SELFTESTS/settings")}"
		echo "$test $limit"
		total=$((total + limit + 60))
	done >"$folder/plan"
	read -ra options <<<"$(declared "$1" lab)"
	[[ $(declared "$1" boot) != own ]] || turn=()

	: >"$folder/log"
	"${turn[@]}" setpriv --pdeathsig TERM "$PROJECT/scripts/lab" run --client "$CLIENT" \
		--kernel debug "${options[@]}" --timeout "$total" "$folder/runner" \
		</dev/null &>>"$folder/log" &
	BOOT_JOBS+=($!) BOOT_TESTS+=("$*")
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

# finish_boot NUMBER: shows and counts the boot's output. Tests that it never reached, because an
# earlier one left the guest unfit, get a new boot.
finish_boot() {
	local log=$WORK/$1/log tests test unreached=() status=0
	read -ra tests <<<"${BOOT_TESTS[$1]}"
	tail -n +1 -s 0.2 -f --pid="${BOOT_JOBS[$1]}" "$log"
	wait "${BOOT_JOBS[$1]}" || status=$?

	for test in "${tests[@]}"; do
		if grep -qxF "# selftests: xprtrdma_rust: $test.sh" "$log"; then
			count_test "$test" "$log"
		else
			unreached+=("$test")
		fi
	done
	if ((${#unreached[@]} == ${#tests[@]})); then
		for test in "${tests[@]}"; do
			record fail "$test: the lab did not start it"
		done
		return
	fi
	if ((status == 0 || status == 3)); then
		record pass "the kernels' health"
	else
		record fail "the boot that began with ${tests[0]}: $(sed -n 's/^lab: the/the/p' "$log")"
	fi
	((${#unreached[@]} == 0)) || start_boot "${unreached[@]}"
}

# run_selftests TEST...: tests that want the same lab share a boot, and boots run side by side.
run_selftests() {
	local test key keys=() boot
	local -A group
	(($#)) || return 0
	need_kernel stock
	need_kernel debug
	mkfifo "$WORK/free-cpus"
	exec {FREE_CPUS}<>"$WORK/free-cpus"
	printf "%$(nproc)s" "" | tr ' ' . >&"$FREE_CPUS"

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
	for ((boot = 0; boot < ${#BOOT_JOBS[@]}; boot++)); do
		finish_boot "$boot"
	done
}
