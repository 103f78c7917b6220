# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The host checks of what the project builds besides its x86-64 module, and of when it refuses to.

check_htmldocs() {
	in_root make htmldocs OUTPUT=/tmp
}

check_rustdoc() (
	local directory
	need_kernel stock
	directory=$(checkout_directory "module-$KERNEL")
	exec 9>"$CACHE/$directory.lock"
	flock 9
	rm -rf "${CACHE:?}/$directory/rustdoc"
	make_module "$directory" EXT_RUSTDOC=y &&
		test -s "$CACHE/$directory/rustdoc/kernel_ext/sunrpc/trait.Transport.html"
)

check_lintian() {
	with_built_crates sh -ec 'make install DESTDIR=/tmp/staged
		/tmp/staged/usr/bin/xprtrdmactl --version
		make deb OUTPUT=/tmp
		ls /tmp/xprtrdmactl_*.deb
		lintian --allow-root --info --display-info --pedantic --fail-on error,warning,info,pedantic /tmp/*.deb'
}

check_requirements() {
	need_kernel stock
	in_root tools/testing/install/requirements "/lab/cache/$LINUX"
}

# modpost resolves every symbol against those of Debian's arm64 kernel.
check_arm64() {
	need_kernel arm64
	build_module "$WORK" && in_root readelf -h /dev/stdin <"$WORK/xprtrdma_rust.ko" | grep AArch64
}

check_kunitconfig() {
	local directory
	need_kernel stock
	directory=$(checkout_directory "kunit-$KERNEL")
	mkdir -p "$CACHE/$directory"
	in_root scripts/lab.d/kernel kunit "/lab/cache/$directory" "/lab/cache/$LINUX" 2>&1 |
		tee "$WORK/kunit.log" && ! grep -q 'warning:' "$WORK/kunit.log"
}
