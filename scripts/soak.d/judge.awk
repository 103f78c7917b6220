# SPDX-License-Identifier: GPL-2.0
#
# Judges the times and outcomes in one journal, and prints "OPERATIONS REPEATS SECONDS WAITERS" last.
# No operation may run twice. Times are microseconds since the epoch.
#
# failing_over, failover  "all" operations, the "reads" or none must end within failover seconds of
#                         their start or of the onset, whichever is later.
# restored, recovery      The others have recovery seconds from their start or from restored. With 0,
#                         the wait is only measured.
# must_wait               Some change must have waited until the fault was over.
#
# SECONDS is the longest wait of those that fail over and, after a slash, of the others.

function complain(what) {
	operation = $0
	sub(/^[^ ]+ [^ ]+ [^ ]+ /, "", operation)
	printf "%s, from %.1f s to %.1f s after the fault began: %s\n", operation,
		($1 - onset) / 1e6, ($2 - onset) / 1e6, what >"/dev/stderr"
	failed = 1
}

function limit(group, from, bound) {
	wait = ($2 - ($1 > from ? $1 : from)) / 1e6
	if (wait > longest[group])
		longest[group] = wait
	if (bound && wait > bound)
		complain(sprintf("took %.1f s to recover, where %d s are allowed", wait, bound))
}

$3 == "repeated" {
	repeats++
	complain("ran twice")
}

failing_over == "all" || (failing_over == "reads" && $4 == "read") {
	limit("failover", onset, failover)
	next
}

{
	limit("recovery", restored, recovery)
	# The link works a moment before that is noted.
	if ($1 < restored - 3e6 && $2 > restored - 1e6)
		waiters++
}

END {
	if (must_wait && !waiters) {
		print "no change has waited for its link" >"/dev/stderr"
		failed = 1
	}
	printf "%d %d %.1f/%.1f %d\n", NR, repeats, longest["failover"], longest["recovery"], waiters
	exit failed
}
