# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Running xprtrdmactl.

CONF=/etc/xprtrdma_rust.conf

# ctl STATUS ARGUMENT...: it exits with STATUS. Sets SAID to what it has printed.
ctl() {
	local status=0
	"${AS[@]}" xprtrdmactl "${@:2}" &>"$SCRATCH/said" || status=$?
	SAID=$(<"$SCRATCH/said")
	expect "the status of xprtrdmactl ${*:2}, which said: $SAID"$'\n' "$status" -eq "$1"
}

# The same, as a user without privileges.
ctl_as_nobody() {
	local AS=(setpriv --reuid 65534 --regid 65534 --clear-groups)
	ctl "$@"
}
AS=()

# said PATTERN...: some part of the output matches each.
said() {
	local pattern
	for pattern; do
		[[ $SAID == *$pattern* ]] || fail "xprtrdmactl did not say '$pattern', but: $SAID"
	done
}

# exits_with STATUS ARGUMENT...
exits_with() {
	local status=0
	xprtrdmactl "${@:2}" &>/dev/null || status=$?
	((status == $1))
}

# configure LINE...: writes the configuration, for this case.
configure() {
	need_rust multipath
	[[ -e $CONF ]] || defer unconfigure
	printf '%s\n' "$@" >"$CONF"
}

unconfigure() {
	rm -rf "$CONF" "$CONF.d"
	xprtrdmactl apply >/dev/null
}
