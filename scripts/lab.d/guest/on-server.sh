# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# on_server as a function. It starts no process, as those are slow under emulation.

# print_file FILE: a variable cannot hold a NUL, so it goes piece by piece.
print_file() {
	local piece
	while IFS= read -r -d '' piece; do
		printf '%s\0' "$piece"
	done <"$1"
	printf %s "$piece"
}

# on_server COMMAND...: runs COMMAND in the server and passes on its output and status. As with ssh,
# the words are joined and a shell reads them. It needs no link: the call is a file in the run's
# directory, and its name goes over a serial line.
on_server() {
	local name=$$-$SRANDOM status
	local call=/lab/run/calls/$name
	echo "$*" >"$call.sh"
	echo "$name" >/dev/ttyS1
	until [[ -s $call.status ]]; do
		read -r -t 0.05 status <>/run/never || true
	done
	[[ ! -s $call.out ]] || print_file "$call.out"
	[[ ! -s $call.err ]] || print_file "$call.err" >&2
	read -r status <"$call.status"
	return "$status"
}
