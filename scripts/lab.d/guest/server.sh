# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The server's part of init: start nfsd, then serve the client's on_server calls.

# NFSv4 must export every folder above $EXPORT, and an overlay cannot be exported. So nfsd gets
# a root of its own, /srv.
make_export() {
	mount -t tmpfs -o mode=755 srv /srv
	mount --mkdir -t tmpfs -o size=80% export "/srv$EXPORT"
	mount --mkdir --bind "/srv$EXPORT" "$EXPORT"
	printf '%s\n' "[general]" "pipefs-directory=/run/rpc_pipefs" "[exports]" "rootdir=/srv" \
		>/etc/nfs.conf
	printf '%s\n' "/ *(ro,insecure,no_subtree_check,fsid=0)" \
		"$EXPORT *(rw,insecure,no_root_squash,no_subtree_check,fsid=1)" >/etc/exports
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

modprobe -a nfsd rpcrdma
mount -t nfsd nfsd /proc/fs/nfsd
mount -t rpc_pipefs rpc_pipefs /run/rpc_pipefs
make_export
exportfs -r
# Remembers clients, so that they can reclaim their state after a restart of nfsd.
nfsdcld
rpc.mountd
nfsd_start
echo Y >/proc/fs/lockd/nlm_end_grace
until [[ $(</proc/fs/nfsd/v4_end_grace) == Y ]]; do sleep 0.1; done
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
