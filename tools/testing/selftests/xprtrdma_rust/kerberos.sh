#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# krb5, krb5i and krb5p against MIT's KDC. The last two cover the whole message, so their payloads
# cannot travel apart from it.
# lab: --cpus 1 --links 2
source "$(dirname "$0")/lib.sh"
source "$LIB/realm.sh"

# secure_io VERSION FLAVOUR LARGEST
secure_io() {
	nfs_mount "$1" "rdma,sec=$2" server
	expect "the flavour" "$(mount_option sec)" = "$2"
	verified_reads 1 3001 70001 "$3"
	verified_writes 1 3001 70001 "$3"
	if [[ $2 == krb5 ]]; then
		expect_counter write_segments -gt 0
		expect_counter long_calls -eq 0
	else
		expect_counter write_segments -eq 0
		expect_counter long_calls -ge 2
	fi
	# The C client also counts each time that it waits for more MRs.
	! is_rust || expect_counter failed_marshals -eq 0
}

flavour() {
	secure_io "$1" "$2" 1048576
	nfs_unmount
}

# The worst case for the header: every page of a whole message may be a segment.
physical() {
	need_rust "physical addressing"
	set_tunable rdma_memreg_strategy 6
	set_thresholds 1024 1024
	secure_io "$1" krb5p 262144
	expect_transport registration = physical
	nfs_unmount
}

# A call that is sent again is wrapped again, in new pages.
disconnects() {
	allow_disconnects
	nfs_mount "$1" rdma,sec=krb5p server
	start_verified_load "$DIR"
	await_progress
	inject_disconnect
	await_progress
	stop_fio
	nfs_unmount reconnected
}

start_realm || fail "cannot set up the realm"
trap stop_realm EXIT
VERSIONS="4.1" for_versions krb5 flavour krb5
VERSIONS="4.0" for_versions krb5i flavour krb5i
VERSIONS="3" for_versions krb5p flavour krb5p
VERSIONS="4.2" for_versions "krb5p with physical addressing" physical
VERSIONS="4.1" for_versions "krb5p across a disconnect" disconnects
run_cases
