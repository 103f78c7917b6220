#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A gateway answers ARP at once, or late. NFS 4 has no MOUNT call that would ask before rdma_cm does.
# labs: stock
# more labs: debug
source "$(dirname "$0")/lib.sh"
source "$LIB/links.sh"
source "$LIB/log.sh"
source "$LIB/namespace.sh"

GATEWAY=198.51.100.3

# The namespace forwards between link 2 and the interface "near". As that is a veth, the answer to
# an ARP request arrives while the request is being sent.
add_gateway() {
	lend_link_2
	defer ip link delete near
	ip -batch - <<-END
		link add near mtu 9000 type veth peer far mtu 9000 netns tenant
		address add $CLIENT2/32 dev near
		link set near up
		route add $SERVER2 via $GATEWAY dev near onlink
	END
	"${INSIDE[@]}" ip -batch - <<-END
		link set far up
		address add $GATEWAY/24 dev eth1
		route add $CLIENT2 dev far
	END
	set_inside conf/all/forwarding 1
	on_server "ip route add $CLIENT2 via $GATEWAY"
	defer on_server "ip route del $CLIENT2"
	rdma link add near0 type rxe netdev near
	defer rdma link delete near0

	# Any other neighbour that became valid would wake ib_core.
	ip neighbour flush all
}

# set_inside SETTING VALUE
set_inside() {
	echo "$2" | "${INSIDE[@]}" tee "/proc/sys/net/ipv4/$1" >/dev/null
}

at_once() {
	need_rust "way around the 5 s that rdma_resolve_ip() then takes"
	add_gateway
	nfs_mount 4.2 rdma "$SERVER2"
	expect_counter connect_seconds -lt 3
	verified_io
	nfs_unmount
}

was_asked() {
	[[ $(ip neighbour show dev near) == *"$GATEWAY "* ]]
}

answer_later() {
	wait_until 60 "an ARP request" was_asked
	pause 0.5
	set_inside conf/far/arp_ignore 0
}

late() {
	add_gateway
	set_inside conf/far/arp_ignore 8
	clear_log
	answer_later &
	nfs_mount 4.2 rdma,retry=0 "$SERVER2"
	wait $!
	expect_counter connect_seconds -ge 1
	expect_logged "server $SERVER2:20049: cannot connect" -eq 0
	verified_io
	nfs_unmount
}

was_unreachable() {
	[[ $(</sys/kernel/tracing/trace) == *" UNREACHABLE "* ]]
}

# rdma_cm calls the server unreachable, but the connection still works.
other_mac_address() {
	nfs_mount 3
	: >/sys/kernel/tracing/trace
	set_value /sys/kernel/tracing/events/rdma_cma/cm_event_handler/enable 1
	defer ip neighbour flush dev eth0 nud all
	ip -batch - <<-END
		neighbour replace $SERVER dev eth0 lladdr 02:00:00:00:00:99
		neighbour delete $SERVER dev eth0
	END
	wait_until 30 "the event" was_unreachable
	verified_writes 70001
	nfs_unmount
}

add_case "the gateway answers before ib_core waits for it" at_once
add_case "the gateway ignores the first request" late
add_case "the server has another MAC address for a moment" other_mac_address
run_cases
