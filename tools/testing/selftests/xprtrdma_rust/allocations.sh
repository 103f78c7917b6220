#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Each allocation of a mount, a reconnect and I/O fails in turn. A mount may then fail with ENOMEM;
# nothing else may fail at all.
# labs: debug
# slow: it makes a mount or a connection for each allocation; low_memory.sh fails them all at once
# timeout: 1800
source "$(dirname "$0")/lib.sh"
source "$LIB/allocator.sh"
source "$LIB/links.sh"
source "$LIB/xprts.sh"

SWEPT=/mnt/swept

# sweep slab|page ROUND...: runs ROUND with its first allocation failing, then its second, until it
# has none left to fail. ROUND marks the part that counts with "faulty".
sweep() {
	local kind=$1 nth=0 fired=yes
	while [[ $fired ]]; do
		nth=$((nth + 1))
		"${@:2}"
	done
	echo "failed $((nth - 1)) $kind allocations in turn"
	FAILED=$((FAILED + nth - 1))
}

# faulty COMMAND...
faulty() {
	fail_nth "$kind" "$nth"
	"$@"
	has_fired "$kind" || fired=
	stop_failing
}

# sweep_both ROUND...
sweep_both() {
	FAILED=0
	sweep slab "$@"
	sweep page "$@"
	expect "allocations that failed" "$FAILED" -gt 0
}

prepare() {
	set_tunable rdma_slot_table_entries 4
	allow_allocation_failures
	# rxe makes its queues with vmalloc_user(), which prints a call trace when it fails.
	spare vmalloc_user_noprof
}

# mount.nfs is slow to start, and nfs_mount takes several more processes. With the newer system
# calls, mount would not show the errno.
try_mount() {
	LIBMOUNT_FORCE_MOUNT2=always mount --internal-only --no-canonicalize -t nfs \
		-o "vers=4.0,proto=rdma,port=20049,addr=$SERVER,clientaddr=$CLIENT1" "$SERVER:$EXPORT" \
		"$SWEPT" 2>"$SCRATCH/error" || [[ $(<"$SCRATCH/error") == *"Cannot allocate memory"* ]] ||
		fail "$kind allocation $nth: $(<"$SCRATCH/error")"
}

is_mounted() {
	[[ $(</proc/mounts) == *" $SWEPT "* ]]
}

unmount() {
	! is_mounted || umount --internal-only --no-canonicalize "$SWEPT"
	wait_until 30 "the last transport to go" nothing_is_left
}

mount_round() {
	faulty try_mount
	if is_mounted; then
		expect "what was read after $kind allocation $nth" "$(<"$SWEPT/word")" = right
	else
		[[ $fired ]] || fail "the mount failed though no allocation did"
	fi
	unmount
}

mounts() {
	mkdir -p "$SWEPT"
	defer unmount
	prepare
	# The next case goes through these at a fraction of the cost.
	spare "$CONNECT_WORK"
	on_server "echo right >$EXPORT/word"
	sweep_both mount_round
	# The counts of mappings and MRs are the module's, so this finds what any round has left.
	nfs_mount 3
	stat -f "$DIR" >/dev/null
	nfs_unmount
}

reconnect() {
	get_counter connects
	local connects=$REPLY
	write_value "$MAIN/dstaddr" "$SERVER"
	: >"$DIR/$kind-$nth"
	expect_counter connects -gt "$connects"
}

reconnects() {
	prepare
	nfs_mount 3
	find_xprts
	sweep_both faulty reconnect
	verified_writes 70001
	nfs_unmount reconnected
}

# The short text goes inline, and needs a larger Send buffer. The long one takes more calls at once
# than a new connection has MRs for.
write_and_read() {
	echo "${TEXT:0:3000}" >"$DIR/short-$kind-$nth"
	echo "$TEXT" >"$DIR/long-$kind-$nth"
	[[ $(<"$DIR/text-$kind-$nth") == "$TEXT" ]] || fail "wrong data after $kind allocation $nth"
}

# A connection keeps what its pools have grown by, so each round needs a new one.
io_round() {
	reconnect
	faulty write_and_read
}

# expect_files PREFIX TEXT: each round's file holds TEXT.
expect_files() {
	expect "$1 files with the right data" \
		"$(on_server "cksum $REMOTE/$1-* | grep -c '^$(cksum <<<"$2") '")" -eq $((FAILED + 2))
}

io() {
	prepare
	set_tunable rdma_slot_table_entries 12
	nfs_mount 3 rdma,wsize=4096
	find_xprts
	printf -v TEXT %s {10000..17300}
	on_server "cd $REMOTE && { printf %s {10000..17300}; echo; } | tee text-{slab,page}-{1..100} >text"
	delay_server 150
	sweep_both io_round
	stop_delay
	expect_files short "${TEXT:0:3000}"
	expect_files long "$TEXT"
	nfs_unmount reconnected
}

# attribute_round COMMAND...: each round reads another file, whose attribute is not cached.
attribute_round() {
	faulty "$@" "$DIR/$kind-$nth" >"$SCRATCH/value"
	[[ $(<"$SCRATCH/value") == *"$VALUE"* ]] || fail "$kind allocation $nth: $(<"$SCRATCH/value")"
}

# attributes VERSION SETTER VALUE READER...: these calls allocate room for their reply each time.
attributes() {
	VALUE=$3
	prepare
	nfs_mount "$1"
	on_server "cd $REMOTE && touch {slab,page}-{1..100} && $2 ./*"
	sweep_both attribute_round "${@:4}"
	nfs_unmount
}

read_symbols
add_case "mounting" mounts
add_case "disconnecting and connecting again" reconnects
add_case "reading and writing" io
add_case "reading an NFS 3 ACL" attributes 3 "setfacl -m u:4242:r" user:4242:r-- getfacl -np
add_case "reading an extended attribute" attributes 4.2 "setfattr -n user.a -v right" \
	'user.a="right"' getfattr --absolute-names -n user.a
run_cases
