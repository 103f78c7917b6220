#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The module's KUnit suites: one result for each of their cases.
# labs: debug
source "$(dirname "$0")/lib.sh"

KUNIT=/sys/kernel/debug/kunit
declare -A RESULTS

# report SUITE NUMBER
report() {
	local pattern=$'\n'" +((not )?ok) $2 ([^"$'\n'"]*)"
	[[ ${RESULTS[$1]} =~ $pattern ]] || fail "no result: ${RESULTS[$1]}"
	[[ ${BASH_REMATCH[3]} != *"# SKIP"* ]] || skip "${BASH_REMATCH[3]#*# SKIP}"
	[[ ${BASH_REMATCH[1]} == ok ]] || echo "${RESULTS[$1]}"
	expect "result" "${BASH_REMATCH[1]}" = ok
}

add_suite() {
	local number planned=0 name pattern plan=$'\n'" +1\.\.([0-9]+)"
	echo run >"$KUNIT/$1/run"
	RESULTS[$1]=$(<"$KUNIT/$1/results")
	[[ ! ${RESULTS[$1]} =~ $plan ]] || planned=${BASH_REMATCH[1]}
	((planned)) || add_case "$1" fail "the suite ran no case: ${RESULTS[$1]}"
	for ((number = 1; number <= planned; number++)); do
		name="case $number" pattern=$'\n'" +(not )?ok $number ([[:alnum:]_]+)"
		[[ ! ${RESULTS[$1]} =~ $pattern ]] || name=${BASH_REMATCH[2]}
		add_case "$1: $name" report "$1" "$number"
	done
}

no_suites() {
	need_rust "KUnit suites"
	fail "the module has no KUnit suite"
}

for suite in "$KUNIT"/xprtrdma_*; do
	[[ ! -d $suite ]] || add_suite "${suite##*/}"
done
((${#CASES[@]})) || add_case "KUnit suites" no_suites
run_cases
