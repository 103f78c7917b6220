#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Core rule 4: a message goes inline only if it fits the threshold together with its transport
# header. The two thresholds differ here, so that mixing them up shows too.
# labs: stock:4.2
# more labs: debug
source "$(dirname "$0")/lib.sh"

# More than the transport, RPC and NFS headers of a READ or WRITE take together. The C client
# always leaves room for its longest chunk lists.
HEADERS=400
is_rust || HEADERS=600

# sweep VERSION SEND RECEIVE
sweep() {
	local writes reads chunked
	mapfile -t writes < <(seq $(($2 - HEADERS)) $(($2 + 4)))
	mapfile -t reads < <(seq $(($3 - HEADERS)) $(($3 + 4)))
	set_thresholds "$2" "$3"
	start_capture
	nfs_mount "$1"
	expect_transport inline_send -eq "$2"
	expect_transport inline_recv -eq "$3"
	verified_writes "${writes[@]}"
	verified_reads "${reads[@]}"
	expect_counter WRITE -eq "${#writes[@]}"
	expect_counter READ -eq "${#reads[@]}"
	expect_counter failed_marshals -eq 0
	nfs_unmount
	stop_capture

	expect "longest call" "$(largest bytes 'kind == "call"')" -le "$2"
	expect "longest reply" "$(largest bytes 'kind == "reply"')" -le "$3"
	chunked=$(count_sends 'kind == "call" && reads')
	expect "WRITEs with a Read chunk" "$chunked" -gt 0
	expect "WRITEs with a Read chunk" "$chunked" -lt "${#writes[@]}"
	chunked=$(count_sends 'kind == "call" && writes')
	expect "READs with a Write chunk" "$chunked" -gt 0
	expect "READs with a Write chunk" "$chunked" -lt "${#reads[@]}"
}

VERSIONS="3 4.1" for_versions "calls around 1 KiB, replies around 4 KiB" sweep 1024 4096
VERSIONS="4.0 4.2" for_versions "calls around 4 KiB, replies around 1 KiB" sweep 4096 1024
run_cases
