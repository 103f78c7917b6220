# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds the crates under tools/testing, outside the source tree.

cargo_directory() {
	checkout_directory "cargo-$ROOT"
}

# debian_cargo CRATE COMMAND [ARGUMENT...]: for those whose dependencies Debian packages.
debian_cargo() {
	in_root env PROTO_SEED="${PROTO_SEED:-0}" \
		CARGO_TARGET_DIR="/lab/cache/$(cargo_directory)-$1" cargo "$2" \
		--config 'source.crates-io.replace-with="debian"' \
		--config 'source.debian.directory="/usr/share/cargo/registry"' \
		--offline --manifest-path "tools/testing/$1/Cargo.toml" "${@:3}"
}

# build_load PROGRAM DESTINATION: a program of tools/testing/load.
build_load() {
	debian_cargo load build --quiet --release
	cp "$CACHE/$(cargo_directory)-load/release/$1" "$2"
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
