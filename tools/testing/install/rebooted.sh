#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The next boot of package.sh's machine, which then changes to an installation from a clone.
source "$(dirname "$0")/machine.sh"

CLONE=/root/clone

at_boot() {
	expect "the setting in sysctl.d" "$(sysctl -n sunrpc.rdma_slot_table_entries)" -eq 77
	mounted_at_boot
}

one_installation() {
	git clone --quiet file:///srv/project.git "$CLONE"
	if make -sC "$CLONE" install 2>"$SCRATCH/why"; then fail "it installed over the package"; fi
	says "the package xprtrdma-rust-dkms is installed" cat "$SCRATCH/why"
}

removing() {
	remove_package
	expect "the setting" "$(sysctl -n sunrpc.rdma_slot_table_entries)" -eq 77
}

clone_in_the_way() {
	local directory
	directory=/usr/src/xprtrdma_rust-$(<"$CLONE/VERSION")
	mv "$CLONE" "$directory"
	defer mv "$directory" "$CLONE"
	if make -sC "$directory" uninstall 2>"$SCRATCH/why"; then fail "it ran"; fi
	says "Move your clone elsewhere" cat "$SCRATCH/why"
}

installing_while_mounted() {
	CLIENT=c
	choose_client
	nfs_mount 4.2
	says "rpcrdma is in use" make -C "$CLONE" install
	verified_copy "$DIR" "$REMOTE"
	nfs_unmount
	unload
	mounts_with rust
}

uninstalling() {
	make -s -C "$CLONE" uninstall
	expect_no_trace
	mounts_with c
	unload
	mounts_with c
}

add_case "a line in fstab gets the Rust client at boot" at_boot
add_case "make install leaves the package alone" one_installation
add_case "removing the package restores the C client" removing
add_case "a clone where DKMS wants the source is not deleted" clone_in_the_way
add_case "make install from a clone, beside a mount of the C client" installing_while_mounted
add_case "make uninstall restores the C client" uninstalling
run_cases
