# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# A network namespace, as a container has. It needs links.sh.

INSIDE=(nsenter --net=/run/netns/tenant)

has_interface() {
	[[ -e /sys/class/net/$1 ]]
}

# Has nfs_mount mount from a namespace that alone has link 2, with the device tenant0. The namespace
# ends, and gives eth1 back, once the transport lets go of it.
use_namespace() {
	remove_device 1
	defer restore_interface 1
	defer wait_until 60 "the namespace to end" has_interface eth1
	ip netns add tenant
	defer ip netns delete tenant
	ip link set eth1 netns tenant
	"${INSIDE[@]}" ip -batch - <<-END
		link set lo up
		link set eth1 up
		address add $CLIENT2/24 dev eth1
	END
	"${INSIDE[@]}" rdma link add tenant0 type rxe netdev eth1
	defer "${INSIDE[@]}" rdma link delete tenant0
	! ip route get "$SERVER2" &>/dev/null || fail "the first namespace still reaches $SERVER2"

	# shellcheck disable=SC2317 # nfs_mount calls it
	mount.nfs() { "${INSIDE[@]}" mount.nfs "$@"; }
}
