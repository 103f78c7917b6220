# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The server's part of init: start the NFS server, then serve the client's on_server calls.

# mount_export DIRECTORY: the nfsd of Linux 6.1 returns wrong data from the holes of a tmpfs, so the
# other servers get a disk.
mount_export() {
	if [[ $SERVER_KIND == nfsd ]]; then
		mount --mkdir -t tmpfs -o size=80% export "$1"
	else
		modprobe -a virtio_blk ext4
		mount --mkdir -t ext4 /dev/vda "$1"
		rmdir "$1/lost+found"
		chmod 1777 "$1"
	fi
}

answer() {
	local call=/lab/run/calls/$1 status=0
	bash "$call.sh" >"$call.out" 2>"$call.err" </dev/null {BELL}<&- || status=$?
	echo "$status" >"$call.status"
}

start_test_server() {
	local log=/lab/run/test-server.log
	cp /lab/run/xprtrdma-test-server /usr/sbin/
	xprtrdma-test-server </dev/null &>"$log" {BELL}<&- &
	until grep -sqx listening "$log"; do
		kill -0 $! || { cat "$log" && exit 1; }
		sleep 0.1
	done
}

# shellcheck source=/dev/null
source "/lab/guest/${SERVER_KIND/linux-*/nfsd}.sh"
[[ ! -e /lab/run/xprtrdma-test-server ]] || start_test_server

if [[ $SERVER_SCRIPT ]]; then
	cd /lab/server-script || exit
	if ! bash "/lab/server-script/$SERVER_SCRIPT" </dev/null &>>/lab/run/output; then
		echo "the server script failed" >>/lab/run/faults
		echo b >/proc/sysrq-trigger
	fi
	cd /
fi
: >/lab/run/serving

while read -r -u "$BELL" call; do
	answer "$call" &
done
