# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Refuses bad SETUPS and CASES before anything boots.

ALL_SETUPS="default nconnect4 inline64k slots1280 batched buffered tcp"

check_setups() {
	local setup setups
	read -ra setups <<<"$1"
	for setup in "${setups[@]}"; do
		[[ " $ALL_SETUPS " == *" $setup "* ]] || die "SETUPS takes ${ALL_SETUPS// /, }, not '$setup'"
	done
}

check_cases() {
	local case cases work bytes depth number='[1-9][0-9]{0,7}'
	read -ra cases <<<"$1"
	for case in "${cases[@]}"; do
		[[ $case =~ ^([a-z_]+):(0|$number):($number):$number$ ]] ||
			die "CASES takes WORK:BYTES:DEPTH:COUNT with a positive depth and count, not '$case'"
		work=${BASH_REMATCH[1]} bytes=${BASH_REMATCH[2]} depth=${BASH_REMATCH[3]}
		case $work in
		getattr | create) ((bytes == 0)) || die "in '$case', BYTES must be 0" ;;
		read | write) ((bytes > 0 && bytes <= 1048576)) || die "in '$case', BYTES must be 1 to 1048576" ;;
		buffered_read | buffered_write)
			((bytes > 0 && depth == 1)) || die "in '$case', BYTES must be positive and DEPTH 1"
			;;
		*) die "in '$case', WORK must be getattr, create, read, write, buffered_read or buffered_write" ;;
		esac
	done
}
