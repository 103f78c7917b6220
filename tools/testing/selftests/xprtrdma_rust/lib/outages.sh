# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A server that stalls or crashes, and a link that loses everything. It needs links.sh.

# Has nfs_mount use a file system that can be frozen, for this case. NFS 4 state keeps it busy, so
# such a case calls use_lease afterwards, which ends with a restart of nfsd.
use_freezable_export() {
	export_disk_with ,fsid=2
}

# The same, with handles as long as a usual export's. They make some replies too long for nfsd's cache.
use_export_without_fsid() {
	export_disk_with ""
}

# It exports a directory of the disk, as the root would have shorter handles.
export_disk_with() {
	local directory=$EXPORT/freezable
	defer on_server "exportfs -u '*:$directory' && umount $directory /srv$directory /mnt/disk && rm /tmp/disk"
	on_server "modprobe -a loop ext4 && truncate -s 8M /tmp/disk &&
		busybox mke2fs -F /tmp/disk >/dev/null &&
		mount --mkdir -t ext4 -o loop /tmp/disk /mnt/disk && mkdir /mnt/disk/top &&
		mount --mkdir --bind /mnt/disk/top /srv$directory && mount --bind /srv$directory $directory &&
		exportfs -o rw,insecure,no_root_squash,no_subtree_check$1 '*:$directory'"
	EXPORT=$directory
}

# nfsd goes on taking calls, and its threads sleep in those that write.
freeze_export() {
	on_server "fsfreeze --freeze $EXPORT"
	FROZEN=yes
	defer thaw_export
}

thaw_export() {
	[[ $FROZEN ]] || return 0
	FROZEN=
	on_server "fsfreeze --unfreeze $EXPORT"
}

# await_stalled_threads COUNT
await_stalled_threads() {
	on_server "until ((\$(ps -o stat= -C nfsd | grep -c D) >= $1)); do
		((SECONDS < 120)) && sleep 0.1 || exit; done"
}

# Starts a call that the server's device acknowledges and nfsd does not answer. Sets STALLED_JOB.
start_stalled_call() {
	: >"$DIR/stalled"
	freeze_export
	chmod 600 "$DIR/stalled" &
	# shellcheck disable=SC2034 # the caller waits for it
	STALLED_JOB=$!
	await_stalled_threads 1
}

# The server forgets its connections without a word. unmute_server brings it back.
crash_server() {
	mute_server
	thaw_export
	on_server "rpc.nfsd 0 && nfsd_start"
}

# allow_cut 0|1: prepares a link for cut_link.
allow_cut() {
	add_netem "server client" "$1"
}

# set_loss 0|1 PERCENT: silently loses that share of the packets in both directions.
set_loss() {
	change_netem "server client" "$1" "loss $2%"
	tell_adapter set "client$1" loss "$2"
	tell_adapter set "server$1" loss "$2"
}

# cut_link 0|1
cut_link() {
	defer restore_link "$1"
	set_loss "$1" 100
}

restore_link() {
	set_loss "$1" 0
}
