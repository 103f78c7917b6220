# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Boots the lab for some tests, and counts the results that they print.

# By job: its tests, and the command that boots again for some of them.
BOOT_TESTS=() BOOT_AGAIN=()

# Sets DIRECTORY for the next boot. It has a copy of the selftests, so that editing them does not
# disturb it.
new_boot() {
	DIRECTORY=$WORK/${#JOBS[@]}
	cp -r "$SELFTESTS" "$DIRECTORY"
	cp "$PROJECT/scripts/check.d/runner" "$DIRECTORY/"
}

# launch NAME TESTS AGAIN COMMAND...: starts the new boot's COMMAND in the background.
launch() {
	BOOT_TESTS[${#JOBS[@]}]=$2 BOOT_AGAIN[${#JOBS[@]}]=$3
	start_job "$1" count_boot "${@:4}"
}

# lab_run OPTION... SCRIPT
lab_run() {
	setpriv --pdeathsig TERM "$PROJECT/scripts/lab" run "$@"
}

# count_test TEST LOG LAB: records each case. The test itself counts only if it failed in a way that
# no case owns up to.
count_test() {
	local name=$1@$3 line planned=0 seen=0 failed=0 verdict="it ended without a result"
	while IFS= read -r line; do
		if [[ $line =~ ^"# 1.."([0-9]+)$ ]]; then
			planned=${BASH_REMATCH[1]}
		elif [[ $line =~ ^"# not ok "[0-9]+" "(.*) ]]; then
			record fail "$name: ${BASH_REMATCH[1]}"
			seen=$((seen + 1)) failed=1
		elif [[ $line =~ ^"# ok "[0-9]+" "(.*)" # SKIP"(.*) ]]; then
			record skip "$name: ${BASH_REMATCH[1]}:${BASH_REMATCH[2]}"
			seen=$((seen + 1))
		elif [[ $line =~ ^"# ok "[0-9]+" " ]]; then
			record pass "$name"
			seen=$((seen + 1))
		elif [[ $line =~ ^"ok "[0-9]+" selftests: " ]]; then
			verdict=
			[[ ! $line =~ " # "([0-9]+)" s"$ ]] || record_time test "${BASH_REMATCH[1]}" "$name"
		elif [[ $line =~ ^"not ok "[0-9]+" selftests: ".*" # "(.*) ]]; then
			verdict=${BASH_REMATCH[1]}
		fi
	done < <(sed -n "/^# selftests: xprtrdma_rust: $1\.sh$/,/^\(not \)\?ok [0-9]* selftests: /p" "$2")

	if ((planned == 0 || seen != planned)); then
		record fail "$name: $seen results for $planned planned cases${verdict:+; $verdict}"
	elif [[ $verdict && $failed$verdict != 1exit=1 ]]; then
		record fail "$name: $verdict"
	fi
}

# count_boot JOB LOG STATUS: selftests that it never reached, because an earlier one left the guest
# unfit, get a new boot.
count_boot() {
	local lab=${JOB_NAMES[$1]} log=$2 status=$3 tests test unreached=()
	read -ra tests <<<"${BOOT_TESTS[$1]}"
	for test in "${tests[@]}"; do
		if grep -qxF "# selftests: xprtrdma_rust: ${test%:*}.sh" "$log"; then
			count_test "${test%:*}" "$log" "$lab"
		else
			unreached+=("$test")
		fi
	done
	if ((${#unreached[@]} == ${#tests[@]})) || [[ -z ${BOOT_AGAIN[$1]} ]]; then
		for test in "${unreached[@]}"; do
			record fail "${test%:*}@$lab: the lab did not start it"
		done
		((${#unreached[@]} < ${#tests[@]})) || return 0
		unreached=()
	fi
	if ((status == 0 || status == 3)); then
		record pass "the kernels' health"
	else
		record fail "the boot that began with ${tests[0]%:*}@$lab: $(grep -E '^lab: (the|adapter) ' "$log")"
	fi
	((${#unreached[@]} == 0)) || eval "${BOOT_AGAIN[$1]} ${unreached[*]}"
}
