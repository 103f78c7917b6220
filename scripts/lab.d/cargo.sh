# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds the crates under tools, outside the source tree.

cargo_directory() {
	checkout_directory "cargo-$ROOT"
}

# debian_cargo CRATE COMMAND [ARGUMENT...]: for those whose dependencies Debian packages.
debian_cargo() {
	local directory=tools/testing/$1
	[[ $1 != xprtrdmactl ]] || directory=tools/$1
	in_root env PROTO_SEED="${PROTO_SEED:-0}" \
		CARGO_TARGET_DIR="/lab/cache/$(cargo_directory)-$1" cargo "$2" \
		--config 'source.crates-io.replace-with="debian"' \
		--config 'source.debian.directory="/usr/share/cargo/registry"' \
		--offline --manifest-path "$directory/Cargo.toml" "${@:3}"
}

# build_load PROGRAM DESTINATION: a program of tools/testing/load.
build_load() {
	debian_cargo load build --quiet --release
	cp "$CACHE/$(cargo_directory)-load/release/$1" "$2"
}

# build_profile DESTINATION: the plugin for QEMU.
build_profile() {
	debian_cargo profile build --quiet --release
	cp "$CACHE/$(cargo_directory)-profile/release/libprofile.so" "$1"
}

# build_xprtrdmactl DESTINATION
build_xprtrdmactl() {
	local directory
	directory=$(cargo_directory)-xprtrdmactl
	(
		flock 9
		with_progress "$CACHE/$directory.log" debian_cargo xprtrdmactl build --release
		cp "$CACHE/$directory/release/xprtrdmactl" "$1"
	) 9>"$CACHE/$directory.lock"
}

# with_built_crates COMMAND...: runs a COMMAND in the root that builds xprtrdmactl again, and spares it
# the crates.
with_built_crates() {
	local directory
	directory=$(cargo_directory)-xprtrdmactl
	build_xprtrdmactl /dev/null
	{ flock 9 && in_root env CARGO_TARGET_DIR="/lab/cache/$directory" "$@" 9>&-; } 9>"$CACHE/$directory.lock"
}

# locked_cargo CRATE COMMAND [ARGUMENT...]: fetches the crates of its Cargo.lock, for which cargo needs
# the host's resolver and certificates.
locked_cargo() {
	local home=cargo-home certificates=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt} trust=()
	mkdir -p "$CACHE/$home"
	cp -L /etc/resolv.conf /etc/hosts "$CACHE/$ROOT/etc/"
	if [[ -r $certificates ]]; then
		cp -L "$certificates" "$CACHE/$home/host.crt"
		trust=(CARGO_HTTP_CAINFO="/lab/cache/$home/host.crt")
	fi
	in_root env CARGO_HOME="/lab/cache/$home" CARGO_TARGET_DIR="/lab/cache/$(cargo_directory)-$1" \
		"${trust[@]}" ${https_proxy:+"https_proxy=$https_proxy"} \
		cargo "$2" --release --locked --manifest-path "tools/testing/$1/Cargo.toml" "${@:3}"
}

# build_program CRATE PROGRAM DESTINATION
build_program() {
	local directory
	directory=$(cargo_directory)-$1
	(
		flock 9
		say "building $2 (a minute or two the first time)"
		with_progress "$CACHE/$directory.log" locked_cargo "$1" build
		cp "$CACHE/$directory/release/$2" "$3"
	) 9>"$CACHE/$directory.lock"
}
