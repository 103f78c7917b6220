#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A connection closes after 300 idle seconds, and the next call makes a new one. NFS 3 only: NFS 4
# renews its lease, so it is never idle.
# labs: waits
source "$(dirname "$0")/lib.sh"

has_no_connection() {
	[[ $(rdma resource show qp) != *"type RC"* ]]
}

idle_disconnect() {
	nfs_mount 3
	verified_io
	pause 285
	! has_no_connection || fail "the connection closed early"
	wait_until 45 "the connection to close" has_no_connection
	expect_transport state = disconnected
	expect_counter connects -eq 1

	verified_io
	expect_counter connects -eq 2
	nfs_unmount reconnected
}

add_case "idle disconnect, NFS 3" idle_disconnect
run_cases
