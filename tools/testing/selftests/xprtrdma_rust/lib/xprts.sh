# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A mount's transports: their directories in SUNRPC's sysfs, and their shares of the calls.

# Sets XPRTS to the directories of all RDMA transports. It reads none, as one may be going away.
list_xprts() {
	XPRTS=(/sys/kernel/sunrpc/xprt-switches/*/xprt-*-rdma)
}

# Also sets MAIN to the directory of a mount's first transport.
# shellcheck disable=SC2034 # the tests use MAIN
find_xprts() {
	local xprt
	list_xprts
	for xprt in "${XPRTS[@]}"; do
		[[ $(<"$xprt/xprt_info") != *main_xprt=1* ]] || MAIN=$xprt
	done
}

# xprt_info DIRECTORY KEY
xprt_info() {
	[[ $'\n'$(<"$1/xprt_info") =~ $'\n'$2=([0-9]+) ]] || fail "$1/xprt_info has no $2"
	echo "${BASH_REMATCH[1]}"
}

# get_by_transport NAME: sets COUNTS to that counter of each transport of the mount.
get_by_transport() {
	local words ours=
	COUNTS=()
	while read -ra words; do
		[[ ${words[0]:-} != device ]] || ours=${words[4]}
		[[ $ours != "$MNT" || ${words[0]:-} != xprt: ]] || COUNTS+=("${words[${COUNTER[$1]} + 1]}")
	done <<<"$(</proc/self/mountstats)"
}

has_transports() {
	get_by_transport sends
	((${#COUNTS[@]} == $1))
}

await_transports() {
	wait_until 60 "$1 transports" with_call has_transports "$1"
}

# spread_calls COUNT: makes COUNT small calls, which SUNRPC deals out to the transports in turn.
spread_calls() {
	dd if=/dev/zero of="$DIR/spread" bs=512 count="$1" oflag=direct conv=notrunc status=none
}

# nfs_mount_several VERSION COUNT [OPTIONS [HOST]]: as nfs_mount, which on its own wants exactly one
# new transport. COUNT is for nconnect, and may be empty.
nfs_mount_several() {
	local older=("$DEBUGFS"/xprt-*)
	# shellcheck disable=SC2034,SC2317 # nfs_mount calls it, and the other helpers use TRANSPORT
	find_transport() {
		local file
		for file in "$DEBUGFS"/xprt-*; do
			[[ " ${older[*]} " == *" $file "* ]] || TRANSPORT["$MNT"]=${TRANSPORT[$MNT]:-$file}
		done
		[[ -v TRANSPORT[$MNT] ]]
	}
	nfs_mount "$1" "${3:-rdma}${2:+,nconnect=$2}" "${4:-}"
}
