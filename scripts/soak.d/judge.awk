# SPDX-License-Identifier: GPL-2.0
#
# Judges the times and outcomes in one journal, and prints "OPERATIONS REPEATS SECONDS" last, where
# SECONDS is the longest wait that counts against the bound. Times are microseconds since the epoch.
#
# from, bound       An operation must end within bound seconds of its start or of from, whichever
#                   is later. Without a bound, the wait is only measured.
# onset, reachable  An operation may be repeated if it was under way between these two.

function complain(what) {
	operation = $0
	sub(/^[^ ]+ [^ ]+ [^ ]+ /, "", operation)
	printf "%s, from %.1f s to %.1f s after the fault began: %s\n", operation,
		($1 - onset) / 1e6, ($2 - onset) / 1e6, what >"/dev/stderr"
	failed = 1
}

$3 == "repeated" {
	repeats++
	if ($2 < onset || $1 > reachable)
		complain("ran twice")
}

{
	wait = ($2 - ($1 > from ? $1 : from)) / 1e6
	if (wait > longest)
		longest = wait
	if (bound && wait > bound)
		complain(sprintf("took %.1f s to recover, where %d s are allowed", wait, bound))
}

END {
	printf "%d %d %.1f\n", NR, repeats, longest
	exit failed
}
