# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2034
#
# What the installed programs share.

PATH=$PATH:/usr/sbin:/sbin
# While this file exists, the C client stays in charge.
DISABLED=/etc/xprtrdma_rust.disabled
SETTINGS='^sunrpc\.rdma_'

say() {
	echo "xprtrdma_rust: $*" >&2
}

is_loaded() {
	[[ -e /sys/module/$1/refcnt ]]
}

# Prints why the C client must stay, or fails. The server comes only in one module with it.
reason_for_c() {
	local rdma
	rdma=$(nfsconf --get nfsd rdma 2>/dev/null) || true
	if [[ -e $DISABLED ]]; then
		echo "$DISABLED exists"
	elif [[ ! ${rdma,,} =~ ^(|0|f|false|n|no|off)$ ]]; then
		echo "nfs.conf has this machine serve NFS over RDMA"
	else
		/usr/libexec/xprtrdma_rust/vendor-ib-core
	fi
}

# apply_sysctl_d PATTERN: at boot, sysctl.d may have been read before there were such sysctls.
apply_sysctl_d() {
	sysctl --quiet --ignore --system --pattern "$1" || true
}

# swap OLD MODPROBE_ARGUMENT...: replaces a loaded client and passes its settings on, or fails if it
# is in use.
swap() {
	local settings
	is_loaded "$1" || return 0
	settings=$(sysctl --all --pattern "$SETTINGS" 2>/dev/null) || true
	rmmod "$1" 2>/dev/null || return
	modprobe "${@:2}" || true
	sysctl --quiet --ignore --load=- <<<"$settings" || true
}
