#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# xprtrdmactl check names each fault, on the path that has it. one_subnet.sh has the last kind.
# labs: waits
# more labs: debug
source "$(dirname "$0")/lib.sh"
source "$LIB/ctl.sh"
source "$LIB/links.sh"
source "$LIB/other_server.sh"
source "$LIB/paths.sh"

# finds PATH TEXT: the path has one fault, which starts with TEXT.
finds() {
	said "${1/ / -> }  FAULT"$'\n'"  fault: $2"
}

passes() {
	said "${1/ / -> }  ok"
}

all_well() {
	need_rust multipath
	ctl 0 check filer
	passes "$PATH1"
	passes "$PATH2"
	said "not checked: exports, as none is mounted"

	nfs_mount 4.2 rdma filer
	ctl 0 check Filer
	[[ $SAID != *"not checked"* ]] || fail "$SAID"
	expect "the server's clients" "$(on_server "ls /proc/fs/nfsd/clients | wc -l")" -eq 1
	ctl 1 check filer:/nowhere
	said "does not export /nowhere to this host"
	ctl 1 check --port 20050 filer
	finds "$PATH2" "nothing listens on RDMA port 20050; "
	verified_io
	nfs_unmount
	expect "entries that are left" "$(ls "$CONFIGFS")" = ""
}

addresses() {
	new_entry "$SERVER" "$PATH1" "198.51.100.77 $SERVER2" "$CLIENT2 $SERVER" "$CLIENT2 198.51.100.99"
	ctl 1 check "${ENTRY##*/}"
	passes "$PATH1"
	finds "198.51.100.77 $SERVER2" "this host does not have the address 198.51.100.77; "
	finds "$CLIENT2 $SERVER" "eth1 has no route to $SERVER; "
	finds "$CLIENT2 198.51.100.99" "198.51.100.99 does not answer ARP"
	said "4 paths to port 20049, 3 faults"
}

adapter() {
	new_entry "$SERVER" "$PATH1" "$PATH2"
	remove_device 1
	ctl 1 check "$SERVER"
	finds "$PATH2" "eth1 has no RDMA device; "
	add_device 1
	# rxe stops its connection manager for good if that sends while the interface is down.
	defer rdma link delete rdma1
	defer restore_interface 1
	ip link set eth1 down
	ctl 1 check "$SERVER"
	finds "$PATH2" "port 1 of rdma1 is DOWN; run 'ip link set eth1 up'"
	passes "$PATH1"
}

# losing KIND TEXT
losing() {
	need_rust multipath
	"allow_$1_loss"
	set_matching_loss 100
	ctl 1 check filer
	finds "$PATH1" "$2"
	passes "$PATH2"
}

another_server() {
	new_entry "$SERVER" "$PATH1" "$CLIENT2 $OTHER"
	start_other_server
	ctl 1 check "$SERVER"
	finds "$CLIENT2 $OTHER" "$OTHER is another server than $SERVER; "
	passes "$PATH1"
}

exports() {
	new_entry "$SERVER" "$PATH1" "$PATH2"
	export_only "$1"
	ctl 1 check "$SERVER"
	finds "$PATH2" "the server does not admit $CLIENT2 to /only"
	passes "$PATH1"
	export_to "$CLIENT2" ro
	ctl 1 check "$SERVER"
	finds "$PATH2" "the server exports /only to $CLIENT2 with other options; "
	export_to "$CLIENT2" rw
	ctl 0 check "$SERVER"
	[[ $SAID != *"not checked"* ]] || fail "$SAID"
}

add_case "all is well, apart from a wrong export or port" all_well
add_case "a missing address, route or neighbour" addresses
add_case "a missing device, and a port that is down" adapter
add_case "large packets are lost" losing large "packets of full size are lost; eth0 has MTU 9000"
add_case "the handshake is lost" losing handshake "$SERVER does not answer the connection request; "
add_case "a path leads to another server" another_server
VERSIONS="3 4.2" for_versions "an export does not admit a local address" exports
run_cases
