# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# What the installed programs share.

PATH=$PATH:/usr/sbin:/sbin
# While this file exists, the C client stays in charge.
DISABLED=/etc/xprtrdma_rust.disabled
CLIENT_SETTINGS='^sunrpc\.rdma_'
SERVER_SETTINGS='^sunrpc\.svc_rdma\.max_'
# Together they take the place of rpcrdma, and neither can be loaded beside it.
OUR_MODULES="xprtrdma_rust rpcrdma_server"
NO_SERVER="rpcrdma_server is not built for this kernel"

say() {
	echo "xprtrdma_rust: $*" >&2
}

is_loaded() {
	[[ -e /sys/module/$1/refcnt ]]
}

# loaded_of "MODULE...": prints those that are loaded.
loaded_of() {
	local module
	for module in $1; do
		! is_loaded "$module" || echo "$module"
	done
}

is_chroot() {
	[[ ! / -ef /proc/1/root ]]
}

has_server_module() {
	is_loaded rpcrdma_server || modinfo rpcrdma_server &>/dev/null
}

nfs_conf_has_rdma() {
	local rdma
	rdma=$(nfsconf --get nfsd rdma 2>/dev/null) || true
	[[ ! ${rdma,,} =~ ^(|0|f|false|n|no|off)$ ]]
}

# Prints why the C client must stay, or fails.
reason_for_c() {
	if [[ -e $DISABLED ]]; then
		echo "$DISABLED exists"
	elif nfs_conf_has_rdma && ! has_server_module; then
		echo "nfs.conf has this machine serve NFS over RDMA, and $NO_SERVER"
	else
		/usr/libexec/xprtrdma_rust/vendor-ib-core
	fi
}

# apply_sysctl_d PATTERN: at boot, sysctl.d may have been read before there were such sysctls.
apply_sysctl_d() {
	sysctl --quiet --ignore --system --pattern "$1" || true
}

# swap "OLD..." MODPROBE_ARGUMENT...: replaces those that are loaded and passes their settings on, or
# fails if one is in use.
swap() {
	local old module settings
	mapfile -t old < <(loaded_of "$1")
	((${#old[@]})) || return 0
	for module in "${old[@]}"; do
		grep -qx 0 "/sys/module/$module/refcnt" || return
	done
	settings=$(sysctl --all --pattern "$CLIENT_SETTINGS|$SERVER_SETTINGS" 2>/dev/null) || true
	rmmod "${old[@]}" 2>/dev/null || return
	modprobe "${@:2}" || true
	sysctl --quiet --ignore --load=- <<<"$settings" || true
}
