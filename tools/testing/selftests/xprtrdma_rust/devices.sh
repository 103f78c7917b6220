#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A mount outlives its device, and works in a network namespace.
# labs: direct bounce iommu
# more labs: races
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/namespace.sh"
source "$LIB/log.sh"
source "$LIB/removal.sh"

# No call is there to notice, and the removal waits for the transport.
removal_when_idle() {
	nfs_mount 3
	verified_writes 70001
	clear_log
	remove_device 0
	expect_logged "server $SERVER:20049: connection lost: device removed" -eq 1
	add_device 0
	verified_io
	expect_counter connects -eq 2
	nfs_unmount reconnected
}

namespace() {
	use_namespace
	allow_disconnects
	nfs_mount 4.2 rdma "$SERVER2"
	expect_transport device = tenant0
	# The calls that need the new connection come from outside the namespace.
	write_value "$FAIL_SUNRPC/times" 1
	verified_io
	expect_counter connects -eq 2
	nfs_unmount reconnected
}

VERSIONS="4.2" for_versions "the device is removed and added under load" removal_under_load
add_case "the device is removed and added under an idle mount" removal_when_idle
has_adapter || add_case "a mount in a network namespace" namespace
run_cases
