# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What --server needs besides the lab's own root and kernels. Each part is made on first use.

# fill_server_part PART-KEY
fill_server_part() {
	cp -L /etc/resolv.conf /etc/hosts "$CACHE/$ROOT/etc/"
	in_root scripts/lab.d/server-part "${1%-*}" "/lab/cache/$1"
}

# need_server_part PART DESCRIPTION: sets PART to its directory in the cache.
need_server_part() {
	PART=$1-$({ echo "$ROOT"; cat "$PROJECT/scripts/lab.d/server-part"; } | digest)
	cached "$PART" "$2" fill_server_part
}

# prepare_other_server KIND: adds it to RUN. An older Linux takes the place of KERNEL.
prepare_other_server() {
	need_server_part ext4 "making an ext4 file system to export"
	setting SERVER_DISK "$PART/ext4.img"
	if [[ $1 == ganesha ]]; then
		need_server_part ganesha "building NFS-Ganesha from Debian's source (about 3 minutes)"
		cp "$CACHE/$PART/ganesha.tar" "$RUN/"
		say "the server is NFS-Ganesha $(<"$CACHE/$PART/version")"
	else
		need_server_part "$1" "fetching Debian's Linux ${1#linux-} (about a minute)"
		# shellcheck disable=SC2034 # for prepare_run
		KERNEL=$PART
		say "the server is Linux $(<"$CACHE/$PART/version")"
	fi
}
