# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The Debian root that holds the toolchain and QEMU, and that the guests boot from.

SUITE=trixie

root_packages() {
	sed -e '/^#/d' -e '/^$/d' "$PROJECT/scripts/lab.d/packages" | paste -sd,
}

# bootstrap DIRECTORY PACKAGES [OPTION...]: going through tar leaves every file to the calling user,
# who need not be root.
bootstrap() {
	mmdebstrap --variant=apt --include="$2" "${@:3}" \
		--dpkgopt='path-exclude=/usr/share/doc/*' \
		--dpkgopt='path-exclude=/usr/share/man/*' \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--verbose "$SUITE" - |
		tar -xp --no-same-owner --exclude='./dev/*' -C "$CACHE/$1" &&
		mkdir -p "$CACHE/$1"/lab/{cache,src,script}
}

fill_root() {
	bootstrap "$1" "$(root_packages)" --setup-hook="sed -n '1s/ $SUITE / $SUITE-backports /p' \
		\"\$1/etc/apt/sources.list\" >\"\$1/etc/apt/sources.list.d/backports.list\""
}

install_mmdebstrap() {
	local sudo=()
	((EUID == 0)) || sudo=(sudo)
	say "installing mmdebstrap with apt-get; the lab adds nothing else to this host"
	"${sudo[@]}" apt-get -qq update
	"${sudo[@]}" apt-get -qq install mmdebstrap >/dev/null
}

# need_debian NAME DESCRIPTION FUNCTION
need_debian() {
	[[ -e $CACHE/$1.done ]] || command -v mmdebstrap >/dev/null || install_mmdebstrap
	cached "$1" "$2 (about 4 minutes)" "$3"
}

# Sets ROOT.
need_root() {
	ROOT=root-$({ echo "$SUITE"; root_packages; declare -f bootstrap fill_root; } | digest)
	need_debian "$ROOT" "making a Debian $SUITE root with the toolchain and QEMU" fill_root
}

# in_root COMMAND...: runs COMMAND in the root, which sees the project at /lab/src, the cache at
# /lab/cache and, if it is set, the directory SCRIPT_DIR at /lab/script.
in_root() {
	local user=()
	((EUID == 0)) || user=(--map-root-user)
	unshare "${user[@]}" --mount "$PROJECT/scripts/lab.d/enter" \
		"$CACHE/$ROOT" "$CACHE" "$PROJECT" "${SCRIPT_DIR:-}" "$@"
}
