# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The client's part of init: load the chosen transport, run the script, check both kernels.

# These rules stand in for depmod, which would take minutes here.
install_module() {
	export MODULE=/lab/xprtrdma_rust.ko
	cp /lab/run/xprtrdma_rust.ko "$MODULE"
	cat >/etc/modprobe.d/lab.conf <<-END
		install xprtrdma_rust test -d /sys/module/xprtrdma_rust || /usr/sbin/insmod $MODULE \$CMDLINE_OPTS
		remove xprtrdma_rust test ! -d /sys/module/xprtrdma_rust || /usr/sbin/rmmod xprtrdma_rust
	END
}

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

modprobe -a nfsv3 nfsv4
mount -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
if [[ $CLIENT == rust ]]; then
	install_module
	modprobe xprtrdma_rust
else
	modprobe rpcrdma
fi
until [[ -e /lab/run/serving ]]; do sleep 0.1; done

STATUS=0
cd /lab/script || exit
: >/lab/run/started
"run_${MODE/run/script}"
echo "$STATUS" >/lab/run/status

audit_kernel
on_server audit_kernel
: >/lab/run/finished
sleep infinity
