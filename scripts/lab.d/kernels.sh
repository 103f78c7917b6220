# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The lab's kernels. Each one's cache folder holds:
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

fill_stock() {
	in_root scripts/lab.d/kernel stock "/lab/cache/$1" "/lab/cache/$LINUX"
}

fill_debug() {
	in_root scripts/lab.d/kernel debug "/lab/cache/$1" "/lab/cache/$LINUX"
}

# need_kernel stock|debug: sets KERNEL to that kernel's cache folder.
need_kernel() {
	local key
	LINUX=linux-$SERIES
	cached "$LINUX" "fetching Debian's Linux $SERIES and its source (about a minute)" fill_packages
	key=$(toolchain; cat "$CACHE/$LINUX/version")
	case $1 in
	stock)
		KERNEL=stock-$(digest <<<"$key")
		cached "$KERNEL" "making Rust metadata for the stock kernel (about 2 minutes)" fill_stock
		;;
	debug)
		key+=$(grep -E '^(# )?CONFIG_' "$PROJECT/scripts/lab.d/debug.config" | sort)
		KERNEL=debug-$(digest <<<"$key")
		cached "$KERNEL" "building the debug kernel (about 30 minutes on 2 cores)" fill_debug
		;;
	esac
}
