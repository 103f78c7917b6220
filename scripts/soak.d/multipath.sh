# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The multipath soak: journalled work on NFS 3 and 4.2 through one fault after another. Each case
# is a round, which has each kind of fault once. scripts/soak puts this directory into a copy of the
# selftests.
HERE=$(realpath "$(dirname "$0")")
# shellcheck source=tools/testing/selftests/xprtrdma_rust/lib.sh
source "$HERE/../lib.sh"
source "$LIB/links.sh"
source "$LIB/nfsd.sh"
source "$LIB/outages.sh"
source "$LIB/paths.sh"
source "$LIB/seed.sh"
source "$LIB/tasks.sh"
source "$LIB/xprts.sh"
source "$HERE/faults.sh"
source "$HERE/promises.sh"
source "$HERE/workers.sh"

VERSIONS=(3 4.2)
# With an entry each that writes "transports", both mounts have a transport on each link.
declare -A ADDRESS=([3]=$SERVER [4.2]=$SERVER2) MOUNT DIRECTORY ON_DISK
# The major time-out is 10 s.
OPTIONS=rdma,hard,timeo=50,retrans=1

# tmpfs cannot be frozen. NFS 4 state keeps the file system busy, so it stays until the guest ends.
# Without fsid=, the handles and so the replies are as long as a usual export's.
export_disk() {
	EXPORT=$EXPORT/disk
	on_server "modprobe -a loop ext4 && truncate -s 256M /tmp/disk &&
		busybox mke2fs -F -i 8192 /tmp/disk >/dev/null &&
		mount --mkdir -t ext4 -o loop /tmp/disk /srv$EXPORT && mount --bind /srv$EXPORT $EXPORT &&
		exportfs -o rw,insecure,no_root_squash,no_subtree_check '*:$EXPORT'"
}

mount_both() {
	local version address=$SERVER
	for version in "${VERSIONS[@]}"; do
		if is_rust; then
			address=${ADDRESS[$version]}
			new_entry "$address" "$PATH1" "$PATH2"
		fi
		nfs_mount_several "$version" 2 "$OPTIONS" "$address"
		MOUNT[$version]=$MNT DIRECTORY[$version]=$DIR ON_DISK[$version]=$REMOTE
	done
}

# A fault on a link that carries nothing would show nothing.
await_both_paths() {
	is_rust || return 0
	await_connections 2 "$PATH1"
	await_connections 2 "$PATH2"
}

# survive NUMBER FAULT: a broken promise is counted, so that the round can go on.
survive() {
	local version figures operations repeats seconds waiters
	start_workers "$1"
	await_both_paths
	stamp ONSET
	"fault_$2"
	echo "$1. $2: $STORY"
	# The server needs a moment to run a late call.
	pause 2
	stop_workers "$1"
	for version in "${VERSIONS[@]}"; do
		figures=$(judge "$version" "$SCRATCH/$1-$version") || BROKEN+=("$1 (NFS $version, journal)")
		compare_with_disk "$1" "$version" || BROKEN+=("$1 (NFS $version, disk)")
		read -r operations repeats seconds waiters <<<"$figures"
		echo "   NFS $version: $operations operations, $repeats repeated, longest wait $seconds s," \
			"$waiters waited for the fault's end"
	done
}

count_reconnects() {
	awk '$1 == "xprt:" && $2 == "rdma" && $5 { sum += $5 - 1 } END { print sum + 0 }' \
		/proc/self/mountstats
}

# round SEED FIRST_NUMBER COUNT
round() {
	local faults=("${FAULTS[@]}") numbers=() fault number version
	RANDOM=$1 BROKEN=() JOURNALS=$OUT/journals-$2
	mkdir "$JOURNALS"
	prepare_links
	mount_both
	for ((number = $2; number < $2 + $3; number++)); do
		roll 0 $((${#faults[@]} - 1))
		fault=${faults[REPLY]}
		faults=("${faults[@]:0:REPLY}" "${faults[@]:REPLY+1}")
		survive "$number" "$fault"
		numbers+=("$number")
	done
	echo "reconnects in this round: $(count_reconnects)"
	for MNT in "${MOUNT[@]}"; do
		nfs_unmount reconnected
	done

	# A call may have come later still.
	for number in "${numbers[@]}"; do
		for version in "${VERSIONS[@]}"; do
			compare_with_disk "$number" "$version" || BROKEN+=("$number (NFS $version, at the end)")
		done
	done
	expect "the faults that broke a promise" "${BROKEN[*]}" = ""
	rm -r "$JOURNALS"
	on_server "rm -r ${ON_DISK[*]}"
}

plan_rounds() {
	local first count
	read -ra FAULTS <<<"$SOAK_FAULTS"
	RANDOM=$SOAK_SEED
	for ((first = 1; first <= SOAK_COUNT; first += count)); do
		count=$((SOAK_COUNT - first + 1))
		((count <= ${#FAULTS[@]})) || count=${#FAULTS[@]}
		add_case "faults $first to $((first + count - 1))" round "$RANDOM" "$first" "$count"
	done
}

export_disk || exit
plan_rounds
run_cases
