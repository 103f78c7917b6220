#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A client that takes no replies holds no nfsd thread and little memory.
# labs: svc
# more labs: svc_races
source "$(dirname "$0")/lib.sh"
source "$LIB/scripted_client.sh"

no_thread_waits() {
	c_server_fails "has all its threads wait"
	connect
	expect_service
	connect receives=false
	ask send read data 0 1048576 write=16x65536 count=128 shared=true
	pause 3
	ask use 1
	answers "20 msg" call getattr data count=20 patience=10
	answers msg connect getattr data patience=10
}

stall_ends() {
	connect receives=false
	stall
	ask send read data 0 20001 write=16x1300 count=40
	ask send write scratch 20001 read=15x1300+rest count=40
	pause 1
	ask receive
	answers "41 msg; 40 msg write=20001" collect
}

# NULL shows no file handle, so the server knows nothing of this client.
memory_of_a_stranger() {
	local before used
	c_server_fails "allocates for every call at once"
	[[ $SERVER_KERNEL == stock ]] || skip "KASAN keeps freed memory"
	connect receives=false
	stall
	before=$(server_free_kib)
	ask send write scratch 1048576 read=rest count=48 shared=true
	pause 2
	used=$((before - $(server_free_kib)))
	echo "48 WRITEs of 1 MiB that cannot be fetched take $used KiB"
	expect "KiB for them" "$used" -lt 8192
}

# has_unsent MIB: sets REPLY to the MiB that the connection holds.
has_unsent() {
	[[ $(on_server "cat $SVC_STATUS") =~ memory=([0-9]+) ]] || return
	REPLY=$((BASH_REMATCH[1] >> 20))
	((REPLY >= $1))
}

# holds_replies BLOCKS: each of nfsd's 8 threads may have taken a call before the limit was reached.
holds_replies() {
	set_server_tunable max_blocks_in_flight "$1"
	connect receives=false
	ask send read data 0 1048576 write=16x65536 count=64 shared=true
	expect_within 60 "$1 MiB of replies" has_unsent "$1"
	pause 2
	has_unsent "$1"
	expect "MiB of replies" "$REPLY" -le $(($1 + 9))
	ask close
	server_has_no_connections 60
}

unsent_replies() {
	need_rust_server "such limit"
	holds_replies 4
	holds_replies 40
}

stop_during_a_stall() {
	c_server_fails "stops only when the client leaves"
	connect receives=false
	ask send read data 0 1048576 write=16x65536 count=128 shared=true
	ask send write scratch 70001 read=rest count=8
	pause 2
	defer restart_without_grace nfsd_start
	on_server "rpc.nfsd 0 </dev/null &>/dev/null &"
	answers closed watch patience=20
}

add_case "no nfsd thread waits for a client" no_thread_waits
add_case "all calls are answered when a stall ends" stall_ends
add_case "an unknown client's calls take little memory" memory_of_a_stranger
add_case "max_blocks_in_flight limits the replies that wait" unsent_replies
add_case "nfsd stops during a stall" stop_during_a_stall
run_cases
