# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Debian's headers lack the metadata of the kernel's Rust crates, so it is made from the source.

# Options that only say which tools were found. Any other may change a structure's layout.
TOOL_OPTIONS='_VERSION(_TEXT)?=|OPENSSL_SUPPORTS_|CC_CAN_LINK|COMPAT_VDSO='

settings() {
	grep ^CONFIG_ "$1" | grep -vE "$TOOL_OPTIONS"
}

# make_metadata HEADERS SOURCE OUT RELEASE [MAKE_ARGUMENT...]: makes OUT a tree that Rust modules
# for the kernel of HEADERS can be built against.
make_metadata() {
	local headers=$1 out=$3 changed
	local make=(make -C "$2" O="$out" -j"$(nproc)" KERNELRELEASE="$4" "${@:5}")
	mkdir -p "$out"
	cp "$headers/.config" "$headers/Module.symvers" "$out"
	"${make[@]}" olddefconfig
	changed=$(diff <(settings "$headers/.config") <(settings "$out/.config") |
		sed -n 's/^. \(CONFIG_[^=]*\).*/\1/p' | sort -u | paste -sd ' ') ||
		refuse "with this machine's tools, kernel $4 would be configured otherwise in: $changed" \
			"Install the tools that built it; the top of $headers/.config gives their versions."
	"${make[@]}" modules_prepare
}
