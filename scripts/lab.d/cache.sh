# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The lab's cache: one directory per product, named after what it was made from.

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/xprtrdma_rust

say() {
	printf 'lab: %s\n' "$*" >&2
}

die() {
	say "$@"
	exit 1
}

# Prints a short digest of standard input.
digest() {
	sha256sum | cut -c1-12
}

# with_progress LOG COMMAND...: runs COMMAND with its output in LOG, of which it shows the last
# line every half minute, and the end if COMMAND fails.
with_progress() {
	local log=$1 start=$SECONDS shown=$SECONDS job
	shift
	"$@" >"$log" 2>&1 &
	job=$!
	while kill -0 "$job" 2>/dev/null; do
		sleep 0.2
		if ((SECONDS - shown >= 30)); then
			shown=$SECONDS
			say "  $((shown - start)) s: $(tail -n 1 "$log" | cut -c1-90)"
		fi
	done
	if ! wait "$job"; then
		tail -n 30 "$log" >&2
		die "failed; the whole log is $log"
	fi
}

# cached NAME DESCRIPTION FUNCTION: has FUNCTION fill the cache directory NAME unless that is complete.
# The stamp is written last, so an interrupted build is thrown away and never used.
cached() {
	local name=$1 description=$2 fill=$3
	[[ -e $CACHE/$name.done ]] && return
	mkdir -p "$CACHE"
	(
		flock 9
		[[ -e $CACHE/$name.done ]] && exit
		say "$description"
		rm -rf "${CACHE:?}/$name"
		mkdir "$CACHE/$name"
		with_progress "$CACHE/$name.log" "$fill" "$name"
		sync -f "$CACHE/$name"
		touch "$CACHE/$name.done"
	) 9>"$CACHE/$name.lock"
	[[ -e $CACHE/$name.done ]] || exit 1
}
