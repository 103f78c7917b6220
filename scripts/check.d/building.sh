# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The host checks of what the project builds besides its x86-64 module, and of when it refuses to.

check_htmldocs() {
	in_root make htmldocs OUTPUT=/tmp
}

check_rustdoc() (
	local folder
	need_kernel stock
	folder=$(checkout_folder "module-$KERNEL")
	exec 9>"$CACHE/$folder.lock"
	flock 9
	rm -rf "${CACHE:?}/$folder/rustdoc"
	make_module "$folder" EXT_RUSTDOC=y &&
		test -s "$CACHE/$folder/rustdoc/kernel_ext/sunrpc/trait.Transport.html"
)

check_lintian() {
	in_root sh -ec 'make deb OUTPUT=/tmp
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
	local folder
	need_kernel stock
	folder=$(checkout_folder "kunit-$KERNEL")
	mkdir -p "$CACHE/$folder"
	in_root scripts/lab.d/kernel kunit "/lab/cache/$folder" "/lab/cache/$LINUX" 2>&1 |
		tee "$WORK/kunit.log" && ! grep -q 'warning:' "$WORK/kunit.log"
}
