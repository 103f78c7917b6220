#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A mount outlives its device and a bond's failover, and works in a network namespace.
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

# The server bridges both links, as a switch would.
make_bond() {
	defer on_server "rdma link delete bridged && ip link delete br0"
	on_server "ip link add br0 mtu 9000 type bridge && ip link set eth0 master br0 &&
		ip link set eth1 master br0 && ip address add 203.0.113.1/24 dev br0 &&
		ip link set br0 up && rdma link add bridged type rxe netdev br0"
	remove_device 0
	remove_device 1
	defer restore_interface 0
	defer restore_interface 1
	modprobe bonding max_bonds=0
	defer ip link delete bond0
	ip -batch - <<-END
		link add bond0 mtu 9000 type bond mode active-backup miimon 100 fail_over_mac active
		link set eth0 down
		link set eth1 down
		link set eth0 master bond0
		link set eth1 master bond0
		address add 203.0.113.2/24 dev bond0
		link set bond0 up
	END
	wait_until 30 "eth0 to come up" interface_is_up eth0
	wait_until 30 "eth1 to come up" interface_is_up eth1
	wait_until 30 "the bond to come up" interface_is_up bond0
	rdma link add bonded type rxe netdev bond0
	defer rdma link delete bonded
}

bond_failover() {
	local active connects
	make_bond
	nfs_mount 4.2 rdma 203.0.113.1
	start_verified_load "$DIR"
	await_progress
	clear_log
	connects=$(counter connects)
	active=$(</sys/class/net/bond0/bonding/active_slave)
	ip link set "$active" down
	wait_until 120 "a new connection" counter_exceeds connects "$connects"
	await_progress
	stop_fio
	expect "the active port" "$(</sys/class/net/bond0/bonding/active_slave)" != "$active"
	expect_logged "server 203.0.113.1:20049: connection lost: the local address moved" -ge 1
	nfs_unmount reconnected
}

VERSIONS="4.2" for_versions "the device is removed and added under load" removal_under_load
add_case "the device is removed and added under an idle mount" removal_when_idle
add_case "a mount in a network namespace" namespace
add_case "a bond fails over under load" bond_failover
run_cases
