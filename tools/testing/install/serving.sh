#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A machine that has the packages and nfs-kernel-server starts to serve over RDMA. still_serving.sh is
# its next boot.
source "$(dirname "$0")/machine.sh"
source "$(dirname "$0")/export.sh"

starting() {
	mounts_with rust
	nfs_mount 4.2
	echo "share $SHARE tmpfs defaults 0 0" >>/etc/fstab
	mount --mkdir "$SHARE"
	echo "$SHARE *(rw,insecure,no_root_squash,no_subtree_check,fsid=0)" >>/etc/exports
	mkdir -p /etc/nfs.conf.d
	printf '%s\n' "[nfsd]" rdma=y rdma-port=20049 grace-time=10 lease-time=10 >/etc/nfs.conf.d/rdma.conf
	systemctl restart nfs-server
	expect "the modules" "$(loaded)" = "xprtrdma_rust rpcrdma_server"
	mount_share
	serves_and_mounts "$DIR" "$REMOTE"
	nfs_unmount
}

add_case "nfs-server starts on RDMA beside a mount, and both carry data" starting
run_cases
