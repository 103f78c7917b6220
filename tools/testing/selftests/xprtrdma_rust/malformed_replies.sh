#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# A reply that is unreadable, or leaves doubt about where its bytes are, fails that one call with
# EIO, is counted and is explained in the log. The connection stays.
# labs: debug
source "$(dirname "$0")/lib.sh"
source "$LIB/scripted.sh"

# Each line has a call, a bend and the reason that is logged. A transport logs ten a minute.
WRITE_CHUNKS="read handle a segment's handle or offset differs from the offer
read offset a segment's handle or offset differs from the offer
read longer a segment is longer than offered
read wrap a segment is longer than offered
read gap a chunk was filled with a gap
read extra-write-chunk the reply returns a chunk that was not offered
read filled-reply-chunk the reply returns a chunk that was not offered
last-read overwrite the inline part would overwrite the payload"

REPLY_CHUNKS="readdir handle a segment's handle or offset differs from the offer
readdir longer a segment is longer than offered
readdir filled-write-chunk the reply returns a chunk that was not offered
readdir rpc-xid the transport and RPC XIDs differ
readdir other-procedure the procedure and the Reply chunk disagree
readdir err-chunk the server found a chunk too small or unusable (ERR_CHUNK)
fsstat filled-write-chunk the reply returns a chunk that was not offered
fsstat rpc-xid the transport and RPC XIDs differ"

HEADERS="read read-list the reply has a Read list
read rpc-xid the transport and RPC XIDs differ
read other-procedure the procedure and the Reply chunk disagree
read unknown-procedure the transport procedure is unknown
read err-chunk the server found a chunk too small or unusable (ERR_CHUNK)
read err-vers the server does not speak RPC-over-RDMA version 1
read err-unknown the transport procedure is unknown
fsstat err-vers the server does not speak RPC-over-RDMA version 1"

# refusals TABLE: tries every line before it fails, so that one run shows all outcomes.
refusals() {
	local call bend reason reasons="" number=0 accepted=0 line logged=""
	scripted_mount
	while read -r call bend reason; do
		tell "on 1 ${call#last-} $bend"
		case $call in
		# An odd length gives the Write chunk a second segment, for the padding.
		read) try_read 8191 ;;
		# What the server adds is longer than the data, so it could be the data.
		last-read) try_last_read 301 ;;
		readdir) try_listing "$number" ;;
		fsstat) judge nfs stat -f -c %T "$MNT" ;;
		esac
		number=$((number + 1)) reasons+="$reason; "
		get_counter bad_replies
		echo "$call, $bend: $OUTCOME; $REPLY bad replies so far"
		[[ $OUTCOME == EIO && $REPLY == "$number" ]] || accepted=$((accepted + 1))
	done <<<"$1"
	expect "replies that were not refused and counted" "$accepted" -eq 0

	while read -r line; do
		[[ $line != *"$ABOUT_SERVER failed "* ]] || logged+="${line##*: }; "
	done < <(dmesg --notime)
	! is_rust || expect "the logged reasons" "$logged" = "$reasons"
	right_read 8191
	try_listing 0
	expect_right_data "a listing"
	scripted_unmount
}

# cut_each CALL COUNT: cuts the next COUNT replies at 0 bytes, 1 byte and so on.
cut_each() {
	local length commands=
	for ((length = 0; length < $2; length++)); do
		commands+="on 1 $1 cut $length;"
	done
	tell "$commands"
}

# Less than the 16 fixed bytes is dropped, and the server follows it with the whole reply. The
# transport needs its header, and counts a reply without 8 bytes of RPC message. A cut RPC message is
# for SUNRPC to deal with, which sends the call again if the RPC header is incomplete.
truncated() {
	local inline=$((28 + 8)) chunked=$((52 + 8)) whole=$((52 + 128)) paths=() outcomes=""
	local length got wanted failed=()
	SLOTS=4 scripted_mount "set threshold 1024"

	cut_each fsstat "$inline"
	while ((${#paths[@]} < inline)); do paths+=("$MNT"); done
	stat -f -c %T "${paths[@]}" &>"$SCRATCH/statfs" || true
	while read -r got; do
		case $got in
		nfs) outcomes+=r ;;
		*": Input/output error") outcomes+=e ;;
		*) outcomes+=X ;;
		esac
	done <"$SCRATCH/statfs"
	echo "FSSTAT by length (r: right, e: EIO): $outcomes"
	[[ $outcomes =~ ^r{16}e{12}r{8}$ ]] || fail "a truncated inline reply was mishandled"
	expect_counter bad_replies -eq "$inline"
	expect_counter connects -eq $((1 + 8))
	expect_logged "$ABOUT_SERVER dropped a message: the message is truncated" -ge 1

	cut_each read "$whole"
	dd if="$MNT/fixture/data" of="$SCRATCH/blocks" iflag=direct bs=1024 count="$whole" \
		conv=noerror,sync 2>"$SCRATCH/dd"
	# After each error, dd says how many blocks came before it.
	while read -r got; do
		[[ $got != *": Input/output error" ]] || { read -r got && failed[${got%% *}]=yes; }
	done <"$SCRATCH/dd"
	outcomes=
	for ((length = 0; length < whole; length++)); do
		read -r -N 1024 got
		read -r -N 1024 -u 3 wanted
		if [[ -v failed[length] ]]; then
			outcomes+=e
		elif [[ $got == "$wanted" ]]; then
			outcomes+=r
		else
			outcomes+=X
		fi
	done < <(tr '\0' 0 <"$SCRATCH/blocks") 3<"$FIXTURE_DATA"
	echo "READ by length (r: right, e: EIO, X: wrong data): $outcomes"
	[[ $outcomes =~ ^r{16}e{36}r{8}[re]{120}$ ]] || fail "a truncated READ reply was mishandled"
	expect_counter bad_replies -eq $((inline + chunked))
	right_read 8191
	scripted_unmount reconnected
}

# The server's next answer is right, and NFS never sees the first.
garbage() {
	scripted_mount
	tell "on 1 read direction; on 1 readdir direction; on 1 fsstat direction"
	right_read 8191
	try_listing 0
	expect_right_data "a listing"
	judge nfs stat -f -c %T "$MNT"
	expect_right_data FSSTAT
	expect_logged "$ABOUT_SERVER cannot use the reply to" -eq 3
	! is_rust || expect_counter bad_replies -eq 3
	scripted_unmount reconnected
}

add_case "a Write chunk that differs from the offer" refusals "$WRITE_CHUNKS"
add_case "a Reply chunk or an inline reply that differs from the offer" refusals "$REPLY_CHUNKS"
add_case "a wrong header, and RDMA_ERROR" refusals "$HEADERS"
add_case "a reply that is marked as a call has its call sent again" garbage
add_case "replies cut at every length" truncated
run_cases
