#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Extended attributes and ACLs, small and large. The server sets those that are read, so that the
# client has nothing cached.
# labs: stock
# more labs: debug
source "$(dirname "$0")/lib.sh"
source "$LIB/acls.sh"

# Python asks with 128 bytes first, and after ERANGE with 64 KiB.
# getxattr FILE NAME: prints the value, or fails with the errno's name.
getxattr() {
	python3 -IS -c 'import errno, os, sys
try: sys.stdout.buffer.write(os.getxattr(*sys.argv[1:]))
except OSError as error: sys.exit(errno.errorcode[error.errno])' "$@"
}

# The server's count of an NFS 4 operation, by its number.
server_operations() {
	on_server "awk '/^proc4ops/ { print \$($1 + 3) }' /proc/net/rpc/nfsd"
}

# server_xattr SIZE: gives a new file a value of that size, and prints the value's checksum.
server_xattr() {
	on_server "cd $REMOTE && touch file && value=\$(base64 -w 0 /dev/urandom | head -c $1) &&
		setfattr -n user.value -v \"\\\"\$value\\\"\" file && printf %s \"\$value\" | cksum"
}

# read_past_c_fault NAME: reads the attribute into SCRATCH/value. The C client must fail at that.
read_past_c_fault() {
	if is_rust; then
		getxattr "$DIR/file" "$1" >"$SCRATCH/value"
		return
	fi
	expect "the C client's error" "$(getxattr "$DIR/file" "$1" 2>&1 >/dev/null || true)" = EIO
	skip "the C client gives EIO for a reply that outgrows the caller's buffer"
}

# small_buffer_first SIZE
small_buffer_first() {
	local sum before
	nfs_mount 4.2
	sum=$(server_xattr "$1")
	before=$(server_operations 72)
	read_past_c_fault user.value
	expect "checksum of the value" "$(cksum <"$SCRATCH/value")" = "$sum"
	expect_counter GETXATTR -eq 2
	expect "GETXATTRs that the server ran" $(($(server_operations 72) - before)) -eq 2
	nfs_unmount
}

set_and_get() {
	local size value sum
	nfs_mount 4.2
	sum=$(server_xattr 20001)
	expect "checksum of the server's value" \
		"$(getfattr --absolute-names --only-values -n user.value "$DIR/file" | cksum)" = "$sum"
	for size in 1 3001 65536; do
		printf -v value "%0${size}d" 7
		setfattr -n "user.$size" -v "\"$value\"" "$DIR/file"
		expect "checksum of $size bytes in the server" \
			"$(on_server "cd $REMOTE && getfattr --only-values -n user.$size file | cksum")" = \
			"$(printf %s "$value" | cksum)"
	done
	nfs_unmount
}

list() {
	local count
	nfs_mount 4.2
	for count in 1 150; do
		on_server "cd $REMOTE && touch $count && { echo '# file: $count';
			seq -f 'user.%0200g=\"v\"' $count; } | setfattr --restore=-"
		expect "names listed" "$(getfattr --absolute-names "$DIR/$count" | grep -c ^user)" -eq "$count"
	done
	nfs_unmount
}

# NFS 3 has the transport allocate the pages for this reply.
read_acls() {
	local count tool=(nfs4_getfacl) most=1000
	# nfsd cannot encode an NFS 3 ACL that crosses a page.
	[[ $1 != 3 ]] || tool=(getfacl -np) most=300
	nfs_mount "$1"
	for count in 1 "$most"; do
		server_acl "$count" "$count"
		expect "entries" "$("${tool[@]}" "$DIR/$count" | grep -cE '^(user:|A::)100....:r')" -eq "$count"
	done
	nfs_unmount
}

acl_into_small_buffer() {
	nfs_mount 4.1
	server_acl file 1000
	read_past_c_fault system.nfs4_acl
	expect "entries" "$(grep -aoE '1000[0-9]{3}' "$SCRATCH/value" | sort -u | wc -l)" -eq 1000
	nfs_unmount
}

add_case "setfattr and getfattr, 1 byte to 64 KiB" set_and_get
add_case "short and long lists of names" list
add_case "os.getxattr of 20,001 bytes" small_buffer_first 20001
add_case "os.getxattr of 65,533 bytes" small_buffer_first 65533
VERSIONS="3 4.2" for_versions "small and large ACLs" read_acls
add_case "os.getxattr of a large NFS 4 ACL" acl_into_small_buffer
run_cases
