#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Soft iWARP, which has fewer SGEs and smaller MRs than rxe, and no patience for a missing Receive.
# lab: --provider siw --cpus 1
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/log.sh"
source "$LIB/refusals.sh"
source "$LIB/removal.sh"

io() {
	nfs_mount "$1"
	expect "iWARP connections" "$(ss -Htn state established dport = 20049 | wc -l)" -eq 1
	verified_writes 1 3001 70001 1048576
	verified_reads 1 3001 70001 1048576
	nfs_unmount
}

disconnects() {
	allow_disconnects
	nfs_mount "$1"
	start_verified_load "$DIR"
	await_progress
	for _ in 1 2; do
		inject_disconnect
		await_progress
	done
	stop_fio
	nfs_unmount reconnected
}

VERSIONS="3 4.2" for_versions "1 byte to 1 MiB" io
VERSIONS="4.1" for_versions "injected disconnects under load" disconnects
VERSIONS="4.0" for_versions "the device is removed and added under load" removal_under_load
# iWARP reports a refusal in its own way.
add_case "no listener is ECONNREFUSED" no_listener
run_cases
