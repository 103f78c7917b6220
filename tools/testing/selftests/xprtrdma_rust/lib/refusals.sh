# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Mounts that must fail. It needs links.sh and log.sh.

# mount_fails HOST PORT ERROR CAUSE: sets OUTPUT, and TOOK to the seconds that mount.nfs ran.
# shellcheck disable=SC2034 # the tests use TOOK
mount_fails() {
	local start=$SECONDS
	clear_log
	mkdir "$SCRATCH/mnt"
	if OUTPUT=$(mount.nfs -v -o "vers=4.2,rdma,port=$2,retry=0,clientaddr=$CLIENT1" \
		"$1:$EXPORT" "$SCRATCH/mnt" 2>&1); then
		umount "$SCRATCH/mnt"
		fail "the mount succeeded"
	fi
	TOOK=$((SECONDS - start))
	wait_until 90 "the transport to go" nothing_is_left
	[[ $OUTPUT =~ "mount(2): "([^$'\n']*) ]] || fail "mount.nfs said: $OUTPUT"
	expect "the error" "${BASH_REMATCH[1]}" = "$3"
	expect_logged "server $1:$2: cannot connect: $4" -ge 1
}

no_listener() {
	mount_fails "$SERVER" 20050 "Connection refused" "nothing listening on the port; check"
}
