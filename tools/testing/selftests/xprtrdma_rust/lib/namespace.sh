# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A network namespace, as a container has. It needs links.sh.

INSIDE=(nsenter --net=/run/netns/tenant)

has_interface() {
	[[ -e /sys/class/net/$1 ]]
}

# Makes a namespace that alone has link 2. It ends, and gives eth1 back, once nothing uses it.
lend_link_2() {
	remove_device 1
	defer restore_interface 1
	defer wait_until 60 "the namespace to end" has_interface eth1
	ip netns add tenant
	defer ip netns delete tenant
	ip link set eth1 netns tenant
	"${INSIDE[@]}" ip -batch - <<-END
		link set lo up
		link set eth1 up
	END
}

# Has nfs_mount mount from that namespace, with the device tenant0.
use_namespace() {
	lend_link_2
	"${INSIDE[@]}" ip address add "$CLIENT2/24" dev eth1
	"${INSIDE[@]}" rdma link add tenant0 type rxe netdev eth1
	defer "${INSIDE[@]}" rdma link delete tenant0
	! ip route get "$SERVER2" &>/dev/null || fail "the first namespace still reaches $SERVER2"

	# shellcheck disable=SC2317 # nfs_mount calls it
	mount.nfs() { "${INSIDE[@]}" mount.nfs "$@"; }
}
