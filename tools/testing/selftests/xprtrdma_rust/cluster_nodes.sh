#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A mount keeps to its own server when addresses move, and to its own address when the server cares.
# labs: waits
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/nfsd.sh"
source "$LIB/other_server.sh"
source "$LIB/outages.sh"
source "$LIB/paths.sh"
source "$LIB/usage.sh"
source "$LIB/xprts.sh"

# The root of the export has the same handle on both servers, so a mkdir there works on either.
never_compared() {
	local wrong="$CLIENT2 $OTHER" job
	need_rust multipath
	start_other_server
	allow_cut 0
	allow_cut 1
	cut_link 1
	new_entry "$SERVER" "$PATH1" "$wrong"
	nfs_mount 3 rdma,actimeo=3600
	use_for 2

	cut_link 0
	restore_link 1
	{ stat -f "$MNT" >/dev/null && mkdir "$DIR.new"; } &
	job=$!
	pause 15
	expect "files on the other server" "$(list_other_export)" = ""
	expect_running "a call that has to wait for the mounted server" "$job"
	restore_link 0
	wait_until 30 "the calls to end" has_ended "$job"
	wait "$job"
	on_server "test -d $REMOTE.new"
	nfs_unmount reconnected
}

# Both addresses are on one node, until the mounted one moves. Each node has its own sessions.
address_moves() {
	local floating=198.51.100.16 job sessions
	need_rust multipath
	add_addresses server 1 "$floating"
	defer ip neighbour flush to "$floating"
	start_other_node
	new_default_entry "$floating" "$CLIENT2 $floating" "$PATH1"
	nfs_mount_several 4.2 "" rdma "$floating"
	# A task that waits for a session cannot always be killed, and this gives it one.
	defer remove_entry "$ENTRY"
	await_connections 1 "$PATH1" with_call
	use_for 2

	on_server "ip address delete $floating/24 dev eth1 && $IN_OTHER ip address add $floating/24 dev other"
	ip neighbour flush to "$floating"
	sessions=$(counter CREATE_SESSION)
	{ use_for 8 && mkdir "$DIR"/{1..8}; } &
	job=$!
	(wait_until 40 "the calls to end" has_ended "$job") ||
		fail "sessions since the move: $(($(counter CREATE_SESSION) - sessions))"
	wait "$job"
	expect_counter CREATE_SESSION -gt "$sessions"
	sessions=$(counter CREATE_SESSION)
	use_for 4
	expect_counter CREATE_SESSION -eq "$sessions"
	expect "directories on the server" "$(on_server "ls $REMOTE | wc -l")" -eq 8
	nfs_unmount reconnected
}

# add_export DIRECTORY OPTIONS: a file system of its own, for this case. nfsd's root is /srv.
add_export() {
	on_server "mkdir -p /srv$1 /etc/exports.d && mount -t tmpfs second /srv$1 &&
		echo '$1 *(rw,insecure,no_root_squash,no_subtree_check,$2)' >/etc/exports.d/second.exports &&
		exportfs -r"
	defer on_server "rm /etc/exports.d/second.exports && exportfs -r && umount -l /srv$1 && rmdir /srv$1"
}

# Entering a submount needs no MOUNT call, so it can happen while the mounted address is away.
# submount_in_outage [drained]
submount_in_outage() {
	local job
	need_rust multipath
	add_export "$EXPORT/below" fsid=78,nohide
	allow_cut 0
	new_entry "$SERVER" "$PATH1" "$PATH2"
	nfs_mount 3
	await_tested "$PATH2"
	[[ -z ${1:-} ]] || { echo "$SERVER" >"$ENTRY/drain" && await_connections 1 "$PATH2" with_call; }
	cut_link 0
	await_connections 1 "$PATH2" with_call
	# Until then a drained path counts as working.
	[[ -z ${1:-} ]] || pause 6

	mkdir "$MNT/below/new" &
	job=$!
	pause 3
	verified_io
	# Only the waiting call has the path tested now.
	pause 15
	expect_running "the first call for the submount" "$job"
	restore_link 0
	wait_until 30 "the submount" has_ended "$job"
	wait "$job"
	on_server "test -d /srv$EXPORT/below/new"
	umount "$MNT/below"
	nfs_unmount reconnected
}

# The other node has the first export, and a file system of its own with the handle of the second.
second_export() {
	local other="$CLIENT2 $OTHER" second=/second job
	need_rust multipath
	add_export "$second" fsid=77
	start_other_nfsd "/srv$second"
	allow_cut 0
	new_entry "$SERVER" "$PATH1" "$other"
	nfs_mount 3
	await_tested "$other"

	mkdir "$SCRATCH/second"
	mount.nfs -o vers=3,rdma "$SERVER:$second" "$SCRATCH/second"
	defer umount -l "$SCRATCH/second"
	use_for 3
	cut_link 0
	{ stat -f "$MNT" >/dev/null && mkdir "$SCRATCH/second/new"; } &
	job=$!
	pause 10
	expect "files in the other node's export" "$(on_server "ls /proc/\$(</tmp/other.pid)/root/srv$second")" = ""
	expect_running "a call that has to wait for the mounted server" "$job"
	restore_link 0
	wait_until 30 "the calls to end" has_ended "$job"
	wait "$job"
	on_server "test -d /srv$second/new"
}

# A frozen change keeps the transport at the second address, which is then compared again.
export_beside_slow_change() {
	local second=/second change job
	need_rust multipath
	add_export "$second" fsid=77
	use_freezable_export
	new_entry "$SERVER" "$PATH1" "$PATH2"
	nfs_mount 3
	await_tested "$PATH2"
	echo "$SERVER" >"$ENTRY/drain"
	await_connections 1 "$PATH2" with_call
	freeze_export
	mkdir "$DIR/slow" &
	change=$!
	await_stalled_threads 1

	mkdir "$SCRATCH/second"
	mount.nfs -o vers=3,rdma "$SERVER:$second" "$SCRATCH/second" &
	job=$!
	defer umount -l "$SCRATCH/second"
	expect_within 20 "the second mount" has_ended "$job"
	wait "$job"
	expect_running "the frozen change" "$change"
	thaw_export
	wait "$change"
	expect_path "$PATH2" errors -eq 0
}

# A write is waiting for the other node when an export is mounted that differs there.
change_from_before_second_export() {
	local other="$CLIENT2 $OTHER" second=/second file job
	need_rust multipath
	add_export "$second" fsid=77
	start_other_nfsd "/srv$second"
	allow_cut 1
	new_entry "$SERVER" "$PATH1" "$other"
	nfs_mount 3 rdma,actimeo=3600
	await_tested "$other"
	echo "$SERVER" >"$ENTRY/drain"
	await_connections 1 "$other" with_call
	exec {file}>"$DIR/file"
	cut_link 1
	dd if=/dev/zero bs=512 count=1 oflag=direct status=none >&"$file" {file}>&- &
	job=$!
	exec {file}>&-
	await_status 30 1 "transport * held=1 *"
	echo >"$ENTRY/drain"

	mkdir "$SCRATCH/second"
	mount.nfs -o vers=3,rdma "$SERVER:$second" "$SCRATCH/second"
	defer umount -l "$SCRATCH/second"
	# This releases the write if the case fails.
	defer remove_entry "$ENTRY"
	restore_link 1
	expect_within 30 "the write to end" has_ended "$job"
	wait "$job"
	mkdir "$SCRATCH"/second/{1..4}
	expect "bytes on the server" "$(on_server "stat -c %s $REMOTE/file")" -eq 512
	expect "files in the other node's export" "$(on_server "ls /proc/\$(</tmp/other.pid)/root/srv$second")" = ""
	await_connections 1 "$PATH1" with_call
}

# The spare address has passed as the mounted server's, and then moves to a clone with an older root.
spare_address_moves() {
	local floating=198.51.100.16 job
	need_rust multipath
	add_addresses server 1 "$floating"
	defer ip neighbour flush to "$floating"
	start_other_server
	allow_cut 0
	nfs_mount "$1" rdma,actimeo=3600
	new_entry "$SERVER" "$PATH1" "$CLIENT2 $floating"
	await_tested "$CLIENT2 $floating"

	on_server "ip address delete $floating/24 dev eth1 && $IN_OTHER ip address add $floating/24 dev other"
	ip neighbour flush to "$floating"
	cut_link 0
	{ stat -f "$MNT" >/dev/null && mkdir "$DIR.new"; } &
	job=$!
	pause 10
	expect "files on the other server" "$(list_other_export)" = ""
	expect_running "a call that has to wait for the mounted server" "$job"
	restore_link 0
	wait_until 30 "the calls to end" has_ended "$job"
	wait "$job"
	on_server "test -d $REMOTE.new"
	nfs_unmount reconnected
}

# Link 1 can then lose the first CREATE_SESSION of a client ID from CLIENT1: a compound of one
# operation, number 43, with sequence 1. Its place in the packet depends on the credential.
allow_create_session_loss() {
	local at matches=()
	for at in {100..300..4}; do
		matches+=("match ip src $CLIENT1 match u32 1 0xffffffff at $at $(
			)match u32 43 0xffffffff at $((at + 4)) match u32 1 0xffffffff at $((at + 16))")
	done
	add_netem client 0 "" "${matches[0]}"
	run_tc client "$(printf "filter add dev eth0 parent 1: protocol ip u32 %s flowid $MATCHING_PACKETS\n" \
		"${matches[@]:1}")"
}

has_lost_create_session() {
	[[ $(tc -s qdisc show dev eth0 parent "$MATCHING_PACKETS") == *"dropped "[1-9]* ]]
}

# nfsd answers NFS4ERR_CLID_INUSE if CREATE_SESSION comes from another address than EXCHANGE_ID did.
# One spare path leads to the mounted address, and one does not.
new_client_id() {
	local second=192.0.2.3 job
	need_rust multipath
	add_addresses client 0 "$second"
	allow_create_session_loss
	new_entry "$SERVER" "$PATH1"
	nfs_mount 4.2
	set_paths "$PATH1" "$PATH2" "$second $SERVER"
	use_for 3
	await_connections 1 "$PATH1"

	change_netem client 0 "loss 100%" "$MATCHING_PACKETS"
	defer change_netem client 0 "loss 0%" "$MATCHING_PACKETS"
	expire_clients
	mkdir "$DIR/first" &
	job=$!
	wait_until 30 "a CREATE_SESSION to be lost" has_lost_create_session
	pause 8
	change_netem client 0 "loss 0%" "$MATCHING_PACKETS"
	wait_until 30 "mkdir to end" has_ended "$job"
	wait "$job"
	verified_io
	nfs_unmount reconnected
}

add_case "an address that was off at the mount does not stand in during an outage" never_compared
add_case "the mounted address moves to another node" address_moves
add_case "an address that has only the first of two exports does not stand in" second_export
add_case "a slow change does not hold up a second export" export_beside_slow_change
add_case "a change returns to an address that has only the first export" change_from_before_second_export
add_case "a new submount waits alone for the mounted address" submount_in_outage
add_case "a new submount waits alone for a drained and unplugged address" submount_in_outage drained
VERSIONS="3 4.0" for_versions "a spare address moves to a clone" spare_address_moves
add_case "a path fails between EXCHANGE_ID and CREATE_SESSION" new_client_id
run_cases
