# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The checks that need no guest. Each is a function check_NAME whose status is its result,
# and is listed in HOST_CHECKS in scripts/check.

# sources TEST...: lists the project's files that pass find's TESTs, but none that a build made.
sources() {
	in_root find . \( -name .git -o -name .kernels -o -name target -o -name '*generated*' \) -prune -o \
		-type f \( "$@" \) -print
}

check_rustfmt() {
	local files
	mapfile -t files < <(sources -name '*.rs')
	((${#files[@]})) && in_root rustfmt --check "${files[@]}"
}

check_shellcheck() {
	local files
	mapfile -t files < <(sources -name '*.sh' -o -executable -exec \
		awk '{ exit !/^#!.*sh$/ }' {} \;)
	in_root shellcheck "${files[@]}"
}

# Make would not repeat the warnings of a file that is up to date, so a failed build is not kept.
check_clippy() (
	local folder
	need_kernel debug
	folder=$(checkout_folder "clippy-$KERNEL")
	exec 9>"$CACHE/$folder.lock"
	flock 9
	rm "$CACHE/$folder/clean" 2>/dev/null || rm -rf "${CACHE:?}/$folder"
	make_module "$folder" CLIPPY=1 2>&1 | tee "$CACHE/$folder.log" &&
		! grep -qi 'warning' "$CACHE/$folder.log" &&
		touch "$CACHE/$folder/clean"
)

check_server_clippy() {
	server_cargo clippy -- -D warnings
}

check_proto_clippy() {
	debian_cargo proto clippy --all-targets -- -D warnings
}

check_load_clippy() {
	debian_cargo load clippy -- -D warnings
}

check_proto() {
	debian_cargo proto test 2>&1 | tee "$WORK/proto.log" &&
		grep -q '^test result: ok\. [1-9]' "$WORK/proto.log"
}

run_host_check() {
	local start=$SECONDS
	echo "# $1"
	if "check_$1" </dev/null 2>&1 | sed -u 's/^/#   /'; then
		echo "ok $1 # $((SECONDS - start)) s"
		record pass "$1"
	else
		echo "not ok $1"
		record fail "$1"
	fi
}
