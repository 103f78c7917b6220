# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The lab's kernels. Each one's cache directory holds:
#   build/                 a tree that modules can be built against
#   vmlinuz, lib/modules/  what a guest runs

SERIES=7.3

toolchain() {
	dpkg-query --admindir="$CACHE/$ROOT/var/lib/dpkg" --show bindgen clang gcc rustc
}

fill_packages() {
	cp -L /etc/resolv.conf /etc/hosts "$CACHE/$ROOT/etc/"
	in_root scripts/lab.d/kernel fetch "/lab/cache/$1" "$SERIES"
}

# fill_kernel KIND-KEY
fill_kernel() {
	in_root scripts/lab.d/kernel "${1%-*}" "/lab/cache/$1" "/lab/cache/$LINUX"
}

fill_in_tree() {
	cp -a "$CACHE/$DEBUG_KERNEL/build" "$CACHE/$1/"
}

need_in_tree() {
	need_kernel debug
	DEBUG_KERNEL=$KERNEL
	KERNEL=in-tree-$(digest <<<"$KERNEL $PROJECT")
	cached "$KERNEL" "copying the debug kernel" fill_in_tree
	(
		flock 9
		say "grafting the project into it (about 5 minutes the first time)"
		with_progress "$CACHE/$KERNEL.log" fill_kernel "$KERNEL"
	) 9>"$CACHE/$KERNEL.lock"
}

kernel_key() {
	toolchain
	cat "$CACHE/linux-$SERIES/version"
}

# debug_kernel KEY: prints its cache directory.
debug_kernel() {
	echo "debug-$(digest <<<"$1$(grep -E '^(# )?CONFIG_' "$PROJECT/scripts/lab.d/debug.config" | sort)")"
}

# The same, but prints nothing unless it is built.
built_debug_kernel() {
	local name
	[[ -e $CACHE/linux-$SERIES.done ]] || return 0
	name=$(debug_kernel "$(kernel_key)")
	[[ ! -e $CACHE/$name.done ]] || echo "$name"
}

# need_kernel stock|debug|in-tree|arm64: sets KERNEL to that kernel's cache directory.
need_kernel() {
	local key
	LINUX=linux-$SERIES
	cached "$LINUX" "fetching Debian's Linux $SERIES and its source (about a minute)" fill_packages
	key=$(kernel_key)
	case $1 in
	stock | arm64)
		KERNEL=$1-$(digest <<<"$key")
		cached "$KERNEL" "making Rust metadata for the $1 kernel (about 2 minutes)" fill_kernel
		;;
	in-tree) need_in_tree ;;
	debug)
		KERNEL=$(debug_kernel "$key")
		cached "$KERNEL" "building the debug kernel (about 20 minutes on 2 cores)" fill_kernel
		;;
	esac
}
