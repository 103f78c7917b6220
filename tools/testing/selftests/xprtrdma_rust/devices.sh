#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A mount outlives its device, and works in a network namespace.
# lab: --cpus 1 --links 2
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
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

has_interface() {
	[[ -e /sys/class/net/$1 ]]
}

# Only the namespace has link 2. It ends, and gives eth1 back, once the transport lets go of it.
namespace() {
	local inside=(nsenter --net=/run/netns/tenant)
	remove_device 1
	defer restore_interface 1
	defer wait_until 60 "the namespace to end" has_interface eth1
	ip netns add tenant
	defer ip netns delete tenant
	ip link set eth1 netns tenant
	"${inside[@]}" ip -batch - <<-END
		link set lo up
		link set eth1 up
		address add $CLIENT2/24 dev eth1
	END
	"${inside[@]}" rdma link add tenant0 type rxe netdev eth1
	defer "${inside[@]}" rdma link delete tenant0
	! ip route get "$SERVER2" &>/dev/null || fail "the first namespace still reaches $SERVER2"

	# shellcheck disable=SC2317 # nfs_mount calls it
	mount.nfs() { "${inside[@]}" mount.nfs "$@"; }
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
add_case "a mount in a network namespace" namespace
run_cases
