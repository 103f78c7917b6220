# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds the crates under tools/testing whose dependencies Debian packages.

cargo_folder() {
	checkout_folder "cargo-$ROOT"
}

# debian_cargo CRATE COMMAND [ARGUMENT...]
debian_cargo() {
	in_root env PROTO_SEED="${PROTO_SEED:-0}" PROTO_MORE_FAULTS="${PROTO_MORE_FAULTS:-0}" \
		CARGO_TARGET_DIR="/lab/cache/$(cargo_folder)" cargo "$2" \
		--config 'source.crates-io.replace-with="debian"' \
		--config 'source.debian.directory="/usr/share/cargo/registry"' \
		--offline --manifest-path "tools/testing/$1/Cargo.toml" "${@:3}"
}
