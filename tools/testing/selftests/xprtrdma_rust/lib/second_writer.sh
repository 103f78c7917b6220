# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Programs in the server that make a second copy of a WRITE do harm. Each ends with the case.

# in_server_until_end NAME FUNCTION ARGUMENT: returns once FUNCTION has made the file /tmp/NAME.ready.
in_server_until_end() {
	defer on_server "kill \$(</tmp/$1.pid) 2>/dev/null; tail -s 0.1 -f --pid=\$(</tmp/$1.pid) /dev/null
		cat /tmp/$1.log && rm /tmp/$1.*"
	on_server "$(declare -f "$2")
		$2 $3 &>/tmp/$1.log &
		echo \$! >/tmp/$1.pid
		until [[ -e /tmp/$1.ready ]]; do kill -0 \$! && sleep 0.1 || exit; done"
}

# await_server_file NAME
await_server_file() {
	on_server "until [[ -e $1 ]]; do ((SECONDS < 30)) && sleep 0.1 || exit; done" ||
		fail "waited 30 s in vain for the server's $1"
}

# It keeps the file open for writing, so nfsd grants no delegation.
replace_old_with_new() {
	printf ___ >"$1"
	exec 3<>"$1"
	: >/tmp/writer.ready
	until [[ $(<"$1") == OLD ]]; do read -r -t 0.02 <>/run/never || true; done
	printf NEW >&3
	sync "$1" && : >/tmp/writer.done
	exec sleep 600
}

# start_second_writer NAME: makes the file. As soon as that holds OLD, it writes and syncs NEW.
start_second_writer() {
	in_server_until_end writer replace_old_with_new "$REMOTE/$1"
}

await_second_writer() {
	await_server_file /tmp/writer.done
}

# As tiered storage does, with FAN_CLASS_PRE_CONTENT and FAN_PRE_ACCESS. Only the first access waits.
delay_first_access() {
	printf ___ >"$1"
	exec python3 -IS -c 'import ctypes, os, signal, struct, sys
libc = ctypes.CDLL(None)
group = libc.fanotify_init(8, os.O_RDONLY)
assert libc.fanotify_mark(group, 1, ctypes.c_uint64(1 << 20), -100, sys.argv[1].encode()) == 0
def allow(file):
    os.write(group, struct.pack("iI", file, 1))
first = None
signal.signal(signal.SIGUSR1, lambda *_: allow(first))
open("/tmp/storage.ready", "w")
while events := os.read(group, 4096):
    while events:
        size, file = struct.unpack_from("I12xi", events)
        events = events[size:]
        if first is None:
            first = file
        else:
            allow(file)' "$1"
}

# start_slow_storage NAME: makes the file, on ext4. Its first READ or WRITE lasts until finish_slow_access.
start_slow_storage() {
	in_server_until_end storage delay_first_access "$REMOTE/$1"
}

finish_slow_access() {
	on_server "kill -USR1 \$(</tmp/storage.pid)"
}

# write_synced DESCRIPTOR TEXT: one stable WRITE at the start of the file.
write_synced() {
	printf %s "$2" | dd bs="${#2}" iflag=fullblock oflag=direct,sync status=none >&"$1"
}
