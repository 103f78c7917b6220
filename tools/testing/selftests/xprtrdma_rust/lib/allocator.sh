# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Failing the allocations that the client makes, or that others make while it calls them.

declare -A INJECTOR=([slab]=/sys/kernel/debug/failslab [page]=/sys/kernel/debug/fail_page_alloc)
PLENTY=1000000000
# shellcheck disable=SC2034 # for spare: the function that connects, in either client
CONNECT_WORK='[[:alnum:]_]*connect_work[[:alnum:]_.]*'

# Sets CODE to the lines of kallsyms that matter here, by address. Reading them takes seconds.
read_symbols() {
	CODE=$(grep -A 1 -e ' vmalloc_user_noprof$' -e "\[$OUR_MODULE\]$" /proc/kallsyms |
		grep -i '^[0-9a-f]* t ' | sort)
}

# configure slab|page KEY=VALUE...
configure() {
	local setting
	for setting in "${@:2}"; do
		write_value "${INJECTOR[$1]}/${setting%=*}" "${setting#*=}"
	done
}

aim_at_module() {
	configure "$1" task-filter=N "require-start=0x$MODULE_START" "require-end=0x$MODULE_END"
}

# The marks do nothing without cache-filter, so they stay for the next case. kmemleak's records and
# the network's packets are not the client's, though its code may be on the stack when they are made.
mark_caches() {
	local cache
	[[ $(</sys/kernel/slab/kmalloc-8/failslab) == 0 ]] || return 0
	for cache in /sys/kernel/slab/*; do
		[[ $cache == */@(kmemleak|skbuff)* ]] || echo 1 >"$cache/failslab"
	done
}

# Prepares both injectors for this case. Nothing fails yet.
allow_allocation_failures() {
	local kind setting
	[[ $CODE =~ ([0-9a-f]{16})[^$'\n']*"[$OUR_MODULE]"(.*$'\n'([0-9a-f]{16}).*"[$OUR_MODULE]") ]] ||
		fail "kallsyms has no code of $OUR_MODULE"
	# The last function's length is not listed.
	printf -v MODULE_END %x $((0x${BASH_REMATCH[3]} | 0xfff))
	MODULE_START=${BASH_REMATCH[1]}

	for kind in slab page; do
		for setting in times=0 verbose=0 interval=1 ignore-gfp-wait=N stacktrace-depth=32 \
			task-filter=N require-start=0 require-end=0 reject-start=0 reject-end=0 probability=100; do
			set_value "${INJECTOR[$kind]}/${setting%=*}" "${setting#*=}"
		done
		aim_at_module "$kind"
	done
	set_value "${INJECTOR[page]}/min-order" 0
	set_value "${INJECTOR[page]}/ignore-gfp-highmem" N
	set_value "${INJECTOR[slab]}/cache-filter" Y
	mark_caches
}

# spare PATTERN: nothing fails beneath the one function whose name matches.
spare() {
	local kind pattern="([0-9a-f]{16}) . ($1)("$'\t[^\n]*)?\n([0-9a-f]{16})'
	[[ $CODE =~ $pattern ]] || fail "kallsyms has no function $1"
	for kind in slab page; do
		configure "$kind" "reject-start=0x${BASH_REMATCH[1]}" "reject-end=0x${BASH_REMATCH[-1]}"
	done
}

fail_all_allocations() {
	configure slab "times=$PLENTY"
	configure page "times=$PLENTY"
}

# Sets REPLY to how many have failed since fail_all_allocations.
get_failures() {
	REPLY=$((2 * PLENTY - $(<"${INJECTOR[slab]}/times") - $(<"${INJECTOR[page]}/times")))
}

stop_failing() {
	configure slab times=0
	configure page times=0
}

# has_fired slab|page
has_fired() {
	local left
	read -r left <"${INJECTOR[$1]}/times" && ((left == 0))
}

# fail_nth slab|page N: fails the client's Nth allocation from now.
#
# An injector fires when its count is a multiple of its interval, and that count can be neither read
# nor reset. So this shell first runs it up to such a multiple with allocations of its own.
fail_nth() {
	write_value /proc/self/make-it-fail 1
	configure "$1" "interval=$2" task-filter=Y require-start=0 require-end=0xffffffffffffffff
	{
		configure "$1" times=1
		until has_fired "$1"; do
			echo >"$SCRATCH/.allocation" || true
		done
	} 2>/dev/null
	write_value /proc/self/make-it-fail 0
	aim_at_module "$1"
	configure "$1" times=1
}
