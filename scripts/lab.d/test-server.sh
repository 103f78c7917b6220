# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Builds the scripted server of tools/testing/server, outside the source tree.

# server_cargo COMMAND [ARGUMENT...]: Debian packages no RDMA crate, so cargo fetches those of
# Cargo.lock. For that it needs the host's resolver and certificates.
server_cargo() {
	local home=cargo-home certificates=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt} trust=()
	mkdir -p "$CACHE/$home"
	cp -L /etc/resolv.conf /etc/hosts "$CACHE/$ROOT/etc/"
	if [[ -r $certificates ]]; then
		cp -L "$certificates" "$CACHE/$home/host.crt"
		trust=(CARGO_HTTP_CAINFO="/lab/cache/$home/host.crt")
	fi
	in_root env CARGO_HOME="/lab/cache/$home" CARGO_TARGET_DIR="/lab/cache/$(server_folder)" \
		"${trust[@]}" ${https_proxy:+"https_proxy=$https_proxy"} \
		cargo "$1" --release --locked --manifest-path tools/testing/server/Cargo.toml "${@:2}"
}

server_folder() {
	checkout_folder "test-server-$ROOT"
}

# build_test_server DESTINATION
build_test_server() {
	local folder
	folder=$(server_folder)
	(
		flock 9
		say "building the test server (about 2 minutes the first time)"
		with_progress "$CACHE/$folder.log" server_cargo build
		cp "$CACHE/$folder/release/xprtrdma-test-server" "$1"
	) 9>"$CACHE/$folder.lock"
}
