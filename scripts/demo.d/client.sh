# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The demo, as the client guest runs it.
set -euo pipefail

# Shows a command, then runs it.
show() {
	printf '\n# %s\n' "$*"
	"$@"
}

give_up() {
	echo "demo: $*" >&2
	exit 1
}

# The lab has loaded the module already. Do it again where it can be seen.
rmmod xprtrdma_rust
show uname -r
show insmod "$MODULE"
show mount -o rdma "$SERVER:$EXPORT" /mnt
show grep ' /mnt .*proto=rdma' /proc/mounts
show grep -E '^(xprtrdma_rust|rpcrdma) ' /proc/modules
[[ ! -e /sys/module/rpcrdma ]] || give_up "the C client is loaded"

head -c 32M /dev/urandom >/tmp/original
show cp /tmp/original /mnt/copy
show dd if=/mnt/copy of=/tmp/read-back iflag=direct bs=1M status=none
sums=$(sha256sum /tmp/original /tmp/read-back && on_server "sha256sum $EXPORT/copy")
printf '\n# sha256sum, in the client and in the server\n%s\n' "$sums"
(($(cut -c 1-64 <<<"$sums" | sort -u | wc -l) == 1)) || give_up "the data differs"

show grep xprt: /proc/self/mountstats
show cat /sys/kernel/debug/xprtrdma_rust/xprt-*
show umount /mnt
printf '\n32 MiB went to the server and back over RDMA, through xprtrdma_rust, and match.\n'
