# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs boots of the lab side by side, and counts the results that they print.

# By boot: its tests, its background job, and the function that boots again for some of the tests.
BOOT_TESTS=() BOOT_JOBS=() BOOT_AGAIN=()

prepare_boots() {
	mkfifo "$WORK/free-cpus"
	exec {FREE_CPUS}<>"$WORK/free-cpus"
	printf "%$(nproc)s" "" | tr ' ' . >&"$FREE_CPUS"
}

# in_turn COMMAND...: runs COMMAND once a CPU is free. The pipe FREE_CPUS holds a byte for each.
in_turn() {
	local status=0
	read -r -n 1 -u "$FREE_CPUS"
	"$@" || status=$?
	printf . >&"$FREE_CPUS"
	return "$status"
}

# Sets FOLDER for the next boot. It has a copy of the selftests, so that editing them does not
# disturb it.
new_boot() {
	FOLDER=$WORK/${#BOOT_JOBS[@]}
	cp -r "$SELFTESTS" "$FOLDER"
	cp "$PROJECT/scripts/check.d/runner" "$FOLDER/"
	: >"$FOLDER/log"
}

# launch TESTS AGAIN COMMAND...: starts the new boot's COMMAND in the background.
launch() {
	"${@:3}" </dev/null &>>"$FOLDER/log" &
	BOOT_JOBS+=($!) BOOT_TESTS+=("$1") BOOT_AGAIN+=("$2")
}

# lab_run OPTION... SCRIPT
lab_run() {
	setpriv --pdeathsig TERM "$PROJECT/scripts/lab" run "$@"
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

# finish_boot NUMBER: shows and counts the boot's output. Selftests that it never reached, because an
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
	if ((${#unreached[@]} == ${#tests[@]})) || [[ -z ${BOOT_AGAIN[$1]} ]]; then
		for test in "${unreached[@]}"; do
			record fail "$test: the lab did not start it"
		done
		((${#unreached[@]} < ${#tests[@]})) || return 0
		unreached=()
	fi
	if ((status == 0 || status == 3)); then
		record pass "the kernels' health"
	else
		record fail "the boot that began with ${tests[0]}: $(sed -n 's/^lab: the/the/p' "$log")"
	fi
	((${#unreached[@]} == 0)) || "${BOOT_AGAIN[$1]}" "${unreached[@]}"
}

finish_boots() {
	local boot
	for ((boot = 0; boot < ${#BOOT_JOBS[@]}; boot++)); do
		finish_boot "$boot"
	done
}
