#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# The next boot of configured.sh's machine.
source "$(dirname "$0")/machine.sh"
source "$LIB/ctl.sh"
source "$LIB/links.sh"
source "$LIB/outages.sh"
source "$LIB/paths.sh"

MNT=/data DIR=/data

# scrape_has LINE
scrape_has() {
	busybox wget -qO "$SCRATCH/scrape" http://127.0.0.1:9100/metrics && grep -qxF "xprtrdma_rust_$1" "$SCRATCH/scrape"
}

# await_scrape PATH VALUE
await_scrape() {
	wait_until 90 "path_up $2 for $1 in a scrape" \
		with_call scrape_has "path_up{entry=\"filer\",local=\"${1% *}\",remote=\"${1#* }\"} $2"
}

both_links() {
	expect "the mount's protocol" "$(mount_option proto)" = rdma
	wait_until 120 "a transport on each link" with_call status_has 2 "path * state=up * transports=1 *"
	verified_copy "$MNT" "$EXPORT"
	status_has 2 "path * bytes=[1-9][0-9][0-9][0-9][0-9][0-9][0-9]* errors=*" || fail "$(<"$STATUS")"
	ctl_as_nobody 0 status
	said "/data  filer:$EXPORT  NFS 4.2  OK, 2 of 2 paths"
	await_scrape "$PATH2" 1
}

cut_one() {
	allow_cut 1
	cut_link 1
	verified_copy "$MNT" "$EXPORT"
	ctl_as_nobody 1 status
	said "DEGRADED, 1 of 2 paths" "-> $SERVER2  down  since "
	echo "$SAID"
	await_scrape "$PATH2" 0
	scrape_has "mount_degraded{mountpoint=\"/data\",source=\"filer:$EXPORT\"} 1" || fail "the mount is not degraded"
	expect "the collector's errors" "$(grep ^node_textfile_scrape_error "$SCRATCH/scrape")" = "node_textfile_scrape_error 0"

	mkdir "$CONFIGFS/"$'a "b"\\\n\xff'
	defer rmdir "$CONFIGFS/"$'a "b"\\\n\xff'
	echo "$PATH1" >"$CONFIGFS/"$'a "b"\\\n\xff/paths'
	xprtrdmactl metrics | promtool check metrics
	restore_link 1
	await_scrape "$PATH2" 1
}

add_case "the mount in fstab waits for the adapters, and uses both links" both_links
add_case "a cut link shows in status and in node_exporter" cut_one
run_cases
