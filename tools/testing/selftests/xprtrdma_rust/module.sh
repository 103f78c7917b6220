#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Loading and unloading.
source "$(dirname "$0")/lib.sh"

load() {
	if is_rust; then insmod "$MODULE"; else modprobe rpcrdma; fi
}

# Leaves the module as the next test expects it.
restore() {
	[[ ! -e /sys/module/$OTHER_MODULE ]] || rmmod "$OTHER_MODULE"
	[[ -e /sys/module/$OUR_MODULE ]] || load
}

unload() {
	rmmod "$OUR_MODULE"
	[[ ! -e $DEBUGFS ]] || fail "$DEBUGFS outlived the module"
	[[ ! -e /proc/sys/sunrpc/rdma_slot_table_entries ]] || fail "the sysctls outlived the module"
}

reload_and_mount() {
	defer restore
	for _ in 1 2; do
		unload
		load
	done
	nfs_mount "$1"
	verified_io
	! rmmod "$OUR_MODULE" 2>/dev/null || fail "the module was unloaded under a mount"
	nfs_unmount
	unload
}

refused_beside_c_client() {
	local log
	need_rust "rival to refuse"
	defer restore
	unload
	modprobe rpcrdma
	dmesg --clear
	! load 2>/dev/null || fail "insmod succeeded beside rpcrdma"
	log=$(dmesg)
	expect "log lines with the remedy" "$(grep -c 'modprobe -r rpcrdma' <<<"$log")" -eq 1
	[[ ! -e $DEBUGFS ]] || fail "the failed insmod left $DEBUGFS behind"

	modprobe -r rpcrdma
	load
	nfs_mount 4.2
	verified_io
	nfs_unmount
}

for_versions "reload, then mount" reload_and_mount
add_case "insmod is refused beside the C client" refused_beside_c_client
run_cases
