# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The tests that need another machine or kernel than the selftests do. Each is a function
# start_NAME, and is listed in SCENARIOS in scripts/check.

# boot_machine TEST [OPTION...]: boots FOLDER's disk, for a test of tools/testing/install.
boot_machine() {
	cp "$PROJECT"/tools/testing/install/*.sh "$FOLDER/"
	echo "$1 3000" >"$FOLDER/plan"
	lab_run --disk "$DISK" --cpus 1 "${@:2}" "$FOLDER/runner"
}

# with_machine COMMAND...: runs COMMAND with a new machine at DISK, which has the package in /root.
with_machine() {
	local name=disk-$$-${FOLDER##*/} status=0
	DISK=$CACHE/$name
	new_machine "$DISK" && in_root make -s deb OUTPUT="/lab/cache/$name/root" >/dev/null && "$@" ||
		status=$?
	rm -rf "$DISK"
	return "$status"
}

on_machine() {
	ROOT=${DISK##*/} in_root "$@"
}

# The repository gets the files as they are now, committed or not.
install_twice() {
	on_machine sh -ec 'git init -q --bare /srv/project.git
		export GIT_DIR=/srv/project.git GIT_WORK_TREE=/lab/src
		git add --all
		git -c user.name=lab -c user.email=lab@client commit -qm "The project"' &&
		boot_machine package && boot_machine rebooted
}

start_install() {
	new_boot
	launch "package rebooted" "" in_turn with_machine install_twice
}

# apt runs on the host here, where it can fetch.
change_kernel() {
	local packages
	# shellcheck disable=SC2034 # for need_kernel
	packages=$(SERIES=7.2 && need_kernel stock && kernel_packages) || return
	cp -L /etc/resolv.conf /etc/hosts "$DISK/etc/"
	# shellcheck disable=SC2086 # a list of names
	on_machine tools/testing/install/change-kernel $packages && boot_machine new_kernel --linux 7.2
}

start_upgrade() {
	new_boot
	launch new_kernel "" in_turn with_machine change_kernel
}

boot_linux_7_2() {
	boot_selftests boot_linux_7_2 "--linux 7.2 --cpus 1 --links 2" "$@"
}

# Those that need no debug kernel.
start_linux_7_2() {
	boot_linux_7_2 mount io padding directories symlinks long_calls restart signals settings loading \
		monitoring tracing configfs multipath
}

start_in_tree() {
	local tests=(loopback kunit mount)
	new_boot
	need_kernel in-tree
	in_root scripts/lab.d/kernel kselftest "/lab/cache/$KERNEL" ""
	cp -r "$CACHE/$KERNEL/kselftest" "$FOLDER/"
	tests=("${tests[@]/%/.sh}")
	echo "kselftest/run_kselftest.sh ${tests[*]/#/--test xprtrdma_rust:} || exit 3" >"$FOLDER/start"
	launch "${tests[*]%.sh}" "" in_turn lab_run --kernel in-tree --cpus 1 "$FOLDER/start"
}
