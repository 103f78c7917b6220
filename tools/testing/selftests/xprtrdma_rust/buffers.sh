#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The buffers that a transport starts with are large enough for writeback and swap. This needs the
# stock kernel, whose NFS 4 replies have room for a security label.
# labs: stock
source "$(dirname "$0")/lib.sh"

# With so many calls at once, each of the first buffers is used, whichever OPEN has enlarged.
no_growth() {
	local file reader before
	need_rust "shared buffers"
	nfs_mount "$1" rdma,rsize=4096,wsize=4096
	exec {file}>"$DIR/file"
	exec {reader}<"$DIR/file"
	get_counter regrown
	before=$REPLY
	dd if=/dev/zero bs=256k count=1 conv=fsync status=none 1>&"$file"
	dd of=/dev/null bs=256k iflag=direct status=none <&"$reader"
	expect_counter WRITE -ge 64
	expect_counter READ -ge 64
	expect_counter regrown -eq "$before"
	exec {file}>&- {reader}<&-
	nfs_unmount
}

VERSIONS="3 4.0 4.2" for_versions "WRITE, COMMIT and READ enlarge no buffer" no_growth
run_cases
