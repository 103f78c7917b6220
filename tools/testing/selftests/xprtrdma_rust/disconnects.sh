#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Calls that a lost connection cut off are sent again, and no data goes wrong.
# labs: races:4.2
# more labs: iommu
source "$(dirname "$0")/lib.sh"

DISCONNECTS=4

under_load() {
	allow_disconnects
	nfs_mount "$1"
	start_verified_load "$DIR"
	await_progress
	for _ in $(seq "$DISCONNECTS"); do
		inject_disconnect
		await_progress
	done
	stop_fio
	expect_counter connects -eq $((DISCONNECTS + 1))
	nfs_unmount reconnected
}

for_versions "injected disconnects under load" under_load
run_cases
