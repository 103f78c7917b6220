#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Soft mounts without a session, whose changes cannot fail over. long_holds.sh has the hard ones.
# labs: waits
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/nfsd.sh"
source "$LIB/outages.sh"
source "$LIB/paths.sh"
source "$LIB/usage.sh"
source "$LIB/xprts.sh"

# second_link_dies NCONNECT: the C client would never have used that link.
second_link_dies() {
	local file
	new_default_entry "$SERVER" "$PATH1" "$PATH2"
	allow_cut 1
	nfs_mount_several 3 "$1" rdma,soft,timeo=30,retrans=1,actimeo=3600
	use_for 4
	exec {file}>"$DIR/file"
	cut_link 1
	dd if=/dev/zero bs=512 count=8 oflag=direct status=none >&"$file" {file}>&- &
	exec {file}>&-
	wait $!
	expect "bytes on the server" "$(on_server "stat -c %s $REMOTE/file")" -eq 4096
	get_by_transport sends
	expect transports "${#COUNTS[@]}" -eq "${1:-1}"
	expect_path "$PATH2" transports -eq 0
	nfs_unmount
}

# SUNRPC does not time an NFS 4 call out while its transport is connected, as this one is over PATH2.
held_soft_call() {
	local major=16 start job status
	need_rust multipath
	use_freezable_export
	use_lease 90
	allow_cut 0
	mount_with_spare_path 4.0 "rdma,soft,timeo=$((major * 10 / 2)),retrans=1"
	write_value "$ENTRY/resend" same-source
	freeze_export
	start=$SECONDS
	mkdir "$DIR/new" 2>"$SCRATCH/error" &
	job=$!
	await_stalled_threads 1
	cut_link 0
	thaw_export
	await_connections 1 "$PATH2" with_call
	status=$(<"$STATUS")

	wait_until $((start + major + 5 - SECONDS)) "mkdir to fail" with_call has_ended "$job"
	expect "seconds until it did" $((SECONDS - start)) -ge $((major - 1))
	! wait "$job" || fail "mkdir has succeeded without its link"
	[[ $(<"$SCRATCH/error") =~ "Input/output error"|"timed out" ]] || fail "$(<"$SCRATCH/error")"
	[[ $status == *" held=1 held_local=$CLIENT1 held_remote=$SERVER "* ]] || fail "nothing was held: $status"
	await_status 5 0 "transport * held=*"
	verified_io
	nfs_unmount reconnected
}

add_case "a soft NFS 3 mount loses link 2" second_link_dies ""
add_case "the same with nconnect" second_link_dies 2
add_case "a held call of a soft NFS 4.0 mount fails at its major time-out" held_soft_call
run_cases
