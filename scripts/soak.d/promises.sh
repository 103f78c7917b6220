# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What the client promises for each KIND of fault in faults.sh. Documentation/soak.rst has the table.

RECOVERY_SECONDS=15
LARGE_LOSS_SECONDS=15
# How long NFS 3 holds a change after its path has been left.
HOLD_SECONDS=13
declare -A FAILOVER_SECONDS=([3]=20 [4.2]=10)

# may_repeat VERSION: whether a call that the server had taken in may run again.
may_repeat() {
	case $KIND in
	# The server forgets its reply cache and its sessions, whatever the client.
	nfsd) true ;;
	# The call's local address has died, and the reply cache goes by that address.
	link | large | links) is_rust && [[ $1 == 3 && $RESEND == any ]] ;;
	*) false ;;
	esac
}

# fails_over VERSION: whether calls must finish without waiting for the fault to end.
fails_over() {
	[[ $KIND == link || $KIND == large ]] && is_rust && [[ $1 != 3 || $RESEND == any ]]
}

# judge VERSION JOURNAL
judge() {
	local from=$RESTORED bound=$RECOVERY_SECONDS reachable=0
	if fails_over "$1"; then
		from=$ONSET bound=${FAILOVER_SECONDS[$1]}
		[[ $KIND != large ]] || bound=$((LARGE_LOSS_SECONDS + (${1%.*} == 3 ? HOLD_SECONDS : 0)))
	fi
	[[ $KIND != nfsd || $1 == 3 ]] || from=$GRACE_OVER
	is_rust || bound=0
	! may_repeat "$1" || reachable=$REACHABLE
	awk -v "onset=$ONSET" -v "reachable=$reachable" -v "from=$from" -v "bound=$bound" \
		-f "$HERE/judge.awk" "$2"
}
