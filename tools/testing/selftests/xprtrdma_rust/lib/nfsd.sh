# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Restarting nfsd, for one case.

restart_nfsd() {
	on_server "rpc.nfsd 0 && nfsd_start"
}

# Until the grace period ends, the next case could not open a file with NFS 4.
await_end_of_grace() {
	on_server "until [[ \$(</proc/fs/nfsd/v4_end_grace) == Y ]]; do sleep 0.2; done"
}

# use_lease SECONDS: for this case, and before it mounts. With the lab's 10 s, NFS 4 is never silent
# for long, as it renews its lease.
use_lease() {
	defer restart_without_grace nfsd_start
	restart_without_grace "rpc.nfsd -V 4.0 --grace-time 10 --lease-time $1 8 &&
		echo rdma 20049 >/proc/fs/nfsd/portlist"
}

# restart_without_grace START_COMMAND
restart_without_grace() {
	on_server "rpc.nfsd 0 && $1 && echo Y >/proc/fs/lockd/nlm_end_grace &&
		{ [[ \$(</proc/fs/nfsd/v4_end_grace) == Y ]] || echo Y >/proc/fs/nfsd/v4_end_grace; }"
	await_end_of_grace
}

# nfsd forgets its NFS 4 clients as in a restart, but keeps their connections.
expire_clients() {
	on_server "for control in /proc/fs/nfsd/clients/*/ctl; do echo expire >\$control; done"
}

# Prints how many bytes nfsd has written to files.
bytes_written() {
	on_server "awk '\$1 == \"io\" { print \$3 }' /proc/net/rpc/nfsd"
}
