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
