#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Mounting by each netid, and the statistics that tools parse by position.
# labs: stock
# more labs: debug direct
source "$(dirname "$0")/lib.sh"

over_ipv4() {
	local fields
	nfs_mount "$1"
	expect "version" "$(mount_option vers)" = "$1"
	verified_io
	get_mountstats xprt
	read -ra fields <<<"$REPLY"
	expect "the transport's name in mountstats" "${fields[0]}" = rdma
	expect "numbers after it" $((${#fields[@]} - 1)) -eq 27
	[[ ${fields[*]:1} =~ ^[0-9\ ]+$ ]] || fail "not only numbers: ${fields[*]}"
	nfs_unmount
}

over_ipv6() {
	nfs_mount "$1" proto=rdma6,port=20049 "[$SERVER6]"
	expect "netid" "$(mount_option proto)" = rdma6
	verified_io
	nfs_unmount
}

VERSIONS="4.2" for_versions "IPv4" over_ipv4
VERSIONS="3 4.2" for_versions "IPv6" over_ipv6
run_cases
