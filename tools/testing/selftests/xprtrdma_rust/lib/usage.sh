# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Keeping a mount in use, and counting what its paths cost. It needs paths.sh and xprts.sh.

# use_for SECONDS
use_for() {
	local end=$((${EPOCHREALTIME/./} + $1 * 1000000))
	while ((${EPOCHREALTIME/./} < end)); do
		call_each_transport
		pause 0.5
	done
}

# SUNRPC deals calls out in turn, so this reaches up to four transports.
call_each_transport() {
	stat -f "$DIR"{,,,} >/dev/null
}

# mount_with_spare_path VERSION [OPTIONS]: one transport on PATH1, and PATH2 ready to take over.
mount_with_spare_path() {
	new_entry "$SERVER" "$PATH1" "$PATH2"
	nfs_mount "$@"
	await_tested "$PATH2"
	await_connections 1 "$PATH1"
}

# mount_on_both_paths VERSION: a transport on each, of which the first is on PATH1.
mount_on_both_paths() {
	new_default_entry "$SERVER" "$PATH1" "$PATH2"
	nfs_mount_several "$1" ""
	await_connections 1 "$PATH2" with_call
	await_connections 1 "$PATH1" with_call
}

# add_addresses client|server 0|1 ADDRESS...: for this case. rxe stops the connection manager's queue
# pair for good if that answers from an address that has gone, so the device is made anew.
add_addresses() {
	local run=(eval)
	[[ $1 == client ]] || run=(on_server)
	defer "${run[@]}" "rdma link delete rdma$2 &&
		printf 'address flush dev eth$2 to %s\n' ${*:3} | ip -batch - &&
		rdma link add rdma$2 type rxe netdev eth$2"
	"${run[@]}" "printf 'address add %s/24 dev eth$2\n' ${*:3} | ip -batch -"
}

# add_server_addresses COUNT: sets ADDRESSES to that many more on link 1, for this case.
add_server_addresses() {
	mapfile -t ADDRESSES < <(seq -f 192.0.2.%g 100 $((99 + $1)))
	add_addresses server 0 "${ADDRESSES[@]}"
}

# get_requests DEVICE...: sets REPLY to the connection requests that they have sent.
get_requests() {
	local device
	REPLY=0
	for device; do
		REPLY=$((REPLY + $(<"/sys/class/infiniband/$device/ports/1/cm_tx_msgs/req")))
	done
}

# call_at_once COUNT: makes that many calls side by side.
call_at_once() {
	python3 -IS -c 'import os, sys
from concurrent.futures import ThreadPoolExecutor
count = int(sys.argv[2])
list(ThreadPoolExecutor(count).map(os.statvfs, [sys.argv[1]] * count))' "$DIR" "$1"
}

# makes_no_connection SECONDS
makes_no_connection() {
	local before
	get_requests rdma0 rdma1
	before=$REPLY
	pause "$1"
	get_requests rdma0 rdma1
	echo "$((REPLY - before)) new connections in $1 s"
	((REPLY == before))
}
