# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The end of the client's boot: run the script or the shell, then check both kernels.

# Through a pipe, so that the script can reopen /dev/stdout without truncating the file.
run_script() {
	local pipe copier
	exec {pipe}> >(exec cat >>/lab/run/output)
	copier=$!
	setsid -w bash "/lab/script/$SCRIPT" </dev/null >&"$pipe" 2>&1 {pipe}>&- {BELL}<&- || STATUS=$?
	exec {pipe}>&-
	# A process left in the background may hold the pipe open for ever.
	timeout 3 tail -s 0.05 -f --pid="$copier" /dev/null || true
}

run_shell() {
	setsid -wc bash -i <>/dev/ttyS2 >&0 2>&0 {BELL}<&- || STATUS=$?
}

STATUS=0
cd /lab/script || exit
: >/lab/run/started
"run_${MODE/run/script}"
echo "$STATUS" >/lab/run/status

audit_kernel
on_server audit_kernel
[[ -z $DISK ]] || sync --file-system /
: >/lab/run/finished
sleep infinity
