# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Breaking and rearranging the links, for one case.

# shellcheck disable=SC2034 # the tests use these
CLIENT1=192.0.2.2 SERVER2=198.51.100.1 CLIENT2=198.51.100.2

# Silently loses all that the server sends. Taking a link down would tell the device at once.
mute_server() {
	add_netem server 0 "loss 100%"
	set_adapter server0 loss 100
}

unmute_server() {
	change_netem server 0 "loss 0%"
	tell_adapter set server0 loss 0
}

# remove_device 0|1: returns once every user has let go of the device.
remove_device() {
	defer add_device "$1"
	if has_adapter; then bind_adapter unbind "$1"; else rdma link delete "rdma$1"; fi
}

add_device() {
	[[ ! -e /sys/class/infiniband/rdma$1 ]] || return 0
	if has_adapter; then bind_adapter bind "$1"; else rdma link add "rdma$1" type "$PROVIDER" netdev "eth$1"; fi
}

# Gives eth0 or eth1 back what it loses in a bond or another namespace.
restore_interface() {
	local addresses=("$CLIENT1" "$CLIENT2")
	ip -batch - <<-END
		link set eth$1 mtu 9000 up
		address replace ${addresses[$1]}/24 dev eth$1
		address replace 2001:db8:$(($1 + 1))::2/64 dev eth$1 nodad
	END
	wait_until 30 "eth$1 to come up" interface_is_up "eth$1"
}

interface_is_up() {
	[[ $(<"/sys/class/net/$1/operstate") == up ]]
}

# allow_matching_loss U32_MATCH...: link 1 can then lose those of the server's IP packets.
allow_matching_loss() {
	add_netem server 0 "" "$*"
}

# Those of 4,096 to 8,191 bytes, as a small MTU would.
LARGE_PACKETS="match u16 0x1000 0x1000 at 2"
allow_large_loss() {
	allow_matching_loss "$LARGE_PACKETS"
}

# Those to queue pair 1, the connection manager's, so that only new connections fail.
allow_handshake_loss() {
	allow_matching_loss match ip dport 4791 0xffff match u32 1 0xffffff at 32
}

# set_matching_loss PERCENT
set_matching_loss() {
	change_netem server 0 "loss $1%" "$MATCHING_PACKETS"
}
