# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Mounts, their counters, and the proof that the chosen client carried their traffic.
# Functions act on the mount at MNT. With several mounts, set MNT to choose one.

DEBUGFS=/sys/kernel/debug/xprtrdma_rust
if [[ $CLIENT == rust ]]; then
	OUR_MODULE=xprtrdma_rust OTHER_MODULE=rpcrdma
else
	OUR_MODULE=rpcrdma OTHER_MODULE=xprtrdma_rust
fi

# Positions on the "xprt:" line of mountstats.
declare -A COUNTER=([connects]=3 [sends]=6 [receives]=7 [bad_xids]=8 [summed_in_flight]=9
	[read_segments]=11 [write_segments]=12 [reply_segments]=13 [failed_marshals]=19
	[bad_replies]=20 [long_calls]=21)
# By mount point: its file in debugfs, and the replies that mounting took.
declare -A TRANSPORT REPLIES_AT_START

is_rust() {
	[[ $CLIENT == rust ]]
}

# need_rust WHAT: skips the case with the C client.
need_rust() {
	is_rust || skip "the C client has no $1"
}

# set_tunable NAME VALUE: sets a sysctl under sunrpc, for this case only.
set_tunable() {
	set_value "/proc/sys/sunrpc/$1" "$2"
}

# set_thresholds SEND RECEIVE
set_thresholds() {
	set_tunable rdma_max_inline_write "$1"
	set_tunable rdma_max_inline_read "$2"
}

# mountstats_line LABEL: prints what follows "LABEL:" in the mount's statistics.
mountstats_line() {
	local all pattern="[[:space:]]$1:[[:blank:]]+([^"$'\n'"]*)"
	all=$(</proc/self/mountstats)
	[[ $all =~ " mounted on $MNT with "(.*) && ${BASH_REMATCH[1]} =~ $pattern ]] ||
		fail "mountstats has no $1 for $MNT"
	echo "${BASH_REMATCH[1]}"
}

# counter NAME: prints a counter of the transport.
counter() {
	local fields
	read -ra fields <<<"$(mountstats_line xprt)"
	echo "${fields[${COUNTER[$1]}]}"
}

# counter_exceeds NAME VALUE
counter_exceeds() {
	(($(counter "$1") > $2))
}

# operations NAME: prints how many NFS operations of that name have completed.
operations() {
	local line
	line=$(mountstats_line "$1")
	echo "${line%% *}"
}

mount_option() {
	[[ ,$(mountstats_line opts) =~ ,$1=([^,]*) ]] || fail "$MNT has no option $1"
	echo "${BASH_REMATCH[1]}"
}

# debugfs_value FILE KEY
debugfs_value() {
	local pattern=$'\n'"$2: ([^"$'\n'"]*)"
	[[ $'\n'$(<"$1") =~ $pattern ]] || fail "$1 has no $2"
	echo "${BASH_REMATCH[1]}"
}

# transport KEY: prints a value that the Rust client shows for the mount's transport.
transport() {
	debugfs_value "${TRANSPORT[$MNT]}" "$1"
}

find_transport() {
	local file new=()
	for file in "$DEBUGFS"/xprt-*; do
		[[ " ${TRANSPORT[*]} " == *" $file "* ]] || new+=("$file")
	done
	((${#new[@]} == 1)) && TRANSPORT[$MNT]=${new[0]}
}

# nfs_mount VERSION [OPTIONS [HOST]]: sets MNT, and makes an empty folder that is DIR in the client
# and REMOTE in the server.
nfs_mount() {
	local folder=$1-$SRANDOM
	# shellcheck disable=SC2034 # the tests use REMOTE
	MNT=/mnt/$folder DIR=/mnt/$folder/$folder REMOTE=$EXPORT/$folder
	defer abandon_mount "$MNT"
	mount --mkdir -t nfs -o "vers=$1,${2:-rdma}" "${3:-$SERVER}:$EXPORT" "$MNT"
	mkdir "$DIR"
	REPLIES_AT_START[$MNT]=$(counter receives)
	if is_rust; then
		wait_until 10 "one new transport in debugfs" find_transport
	fi
}

# After a failure: shows the transport's state, and clears the way for the next case.
abandon_mount() {
	[[ -v REPLIES_AT_START[$1] || $(</proc/mounts) == *" $1 "* ]] || return 0
	MNT=$1 mountstats_line xprt
	[[ ! -v TRANSPORT[$1] ]] || cat "${TRANSPORT[$1]}"
	umount -f "$1" || umount -l "$1"
	unset "REPLIES_AT_START[$1]"
	((${#REPLIES_AT_START[@]})) || (wait_until 30 "the last transport to go" module_is_unused)
}

module_is_unused() {
	(($(<"/sys/module/$OUR_MODULE/refcnt") == 0))
}

nothing_is_left() {
	local transports=("$DEBUGFS"/xprt-*)
	module_is_unused && ((${#transports[@]} == 0))
}

expect_our_traffic() {
	local proto
	proto=$(mount_option proto)
	expect "the mount's protocol" "${proto%6}" = rdma
	expect "references to $OUR_MODULE" "$(<"/sys/module/$OUR_MODULE/refcnt")" -gt 0
	[[ ! -e /sys/module/$OTHER_MODULE ]] || fail "$OTHER_MODULE is loaded"
	expect "replies" "$(counter receives)" -gt "${REPLIES_AT_START[$MNT]}"
	expect "bad replies" "$(counter bad_replies)" -eq 0
	if is_rust; then
		expect "Sends of the Rust transport" "$(transport sends)" -gt 0
	fi
}

# nfs_unmount [reconnected]: checks who carried the traffic and, unless told otherwise, that one
# connection did. After the last mount, checks that the module holds nothing.
nfs_unmount() {
	expect_our_traffic
	[[ ${1:-} == reconnected ]] || expect "connections" "$(counter connects)" -eq 1
	umount "$MNT"
	unset "REPLIES_AT_START[$MNT]"
	((${#REPLIES_AT_START[@]} == 0)) || return 0

	wait_until 30 "the last transport to go" nothing_is_left
	TRANSPORT=()
	if is_rust && [[ $KERNEL == debug ]]; then
		expect "DMA mappings left" "$(debugfs_value "$DEBUGFS/resources" dma_mappings)" -eq 0
		expect "MRs left" "$(debugfs_value "$DEBUGFS/resources" mrs)" -eq 0
	fi
}
