# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds the module for one of the lab's kernels, outside the source tree.

# Prints the name of a cache folder for PURPOSE that only this checkout uses.
checkout_folder() {
	echo "$1-$(digest <<<"$PROJECT")"
}

# make_module FOLDER [MAKE_ARGUMENT...]: builds for $KERNEL in the cache folder FOLDER.
make_module() {
	local folder=$1 flags
	shift
	case $KERNEL in
	stock-*) flags=(KERNELRELEASE="$(<"$CACHE/$LINUX/release")") ;;
	debug-*) flags=(LLVM=1 CONFIG_XPRTRDMA_RUST_KUNIT_TEST=y CONFIG_XPRTRDMA_RUST_PHYSICAL=y) ;;
	arm64-*) flags=(ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-) ;;
	esac
	mkdir -p "$CACHE/$folder"
	in_root make -C "/lab/cache/$KERNEL/build" -j"$(nproc)" M=/lab/src MO="/lab/cache/$folder" \
		"${flags[@]}" "$@" modules
}

# build_module DESTINATION: brings the module for $KERNEL up to date, and copies it out while no
# other build can touch it.
build_module() {
	local folder
	folder=$(checkout_folder "module-$KERNEL")
	(
		flock 9
		say "building the module for the ${KERNEL%-*} kernel"
		with_progress "$CACHE/$folder.log" make_module "$folder"
		cp "$CACHE/$folder/xprtrdma_rust.ko" "$1"
	) 9>"$CACHE/$folder.lock"
}
