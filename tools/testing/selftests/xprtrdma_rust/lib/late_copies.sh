# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Calls whose first copies arrive after newer changes. It needs outages.sh and paths.sh.

# change_twice SECONDS: has link 1 hold what the client sends for that long, and meanwhile changes
# four files twice. The first changes are a WRITE, a truncation, a REMOVE and a RENAME. Prints the
# seconds that this took, and returns once the held packets have arrived.
change_twice() {
	python3 -IS - "$DIR" "$1" "parent $ALL_PACKETS netem $QUEUE_LIMIT" <<-'END'
		import os, sys, time
		from concurrent.futures import ThreadPoolExecutor
		os.chdir(sys.argv[1])
		hold = int(sys.argv[2])
		def create(name, data):
		    file = os.open(name, os.O_RDWR | os.O_CREAT | os.O_DIRECT | os.O_SYNC)
		    os.pwrite(file, data, 0)
		    return file
		def delay(seconds):
		    assert not os.system(f"tc qdisc change dev eth0 {sys.argv[3]} delay {seconds}s")
		written, truncated = create("written", b"---"), create("truncated", b"OLD")
		for name in "removed", "renamed":
		    os.mkdir(name)
		    os.close(create(name + "/file", b"OLD"))
		changes = [
		    lambda: (os.pwrite(written, b"OLD", 0), os.pwrite(written, b"NEW", 0)),
		    lambda: (os.ftruncate(truncated, 0), os.pwrite(truncated, b"NEW", 0)),
		    lambda: (os.unlink("removed/file"), create("removed/file", b"NEW")),
		    lambda: (os.rename("renamed/file", "renamed/old"), create("renamed/file", b"NEW")),
		]
		delay(hold)
		start = time.monotonic()
		with ThreadPoolExecutor(5) as pool:
		    pool.submit(lambda: (time.sleep(hold - 2), delay(0)))
		    list(pool.map(lambda change: change(), changes))
		    print(round(time.monotonic() - start))
		time.sleep(5)
	END
}

# late_copies VERSION SECONDS
late_copies() {
	local took
	new_entry "$SERVER" "$PATH1" "$PATH2"
	allow_cut 0
	nfs_mount "$1" rdma,actimeo=3600
	await_tested "$PATH2"
	took=$(change_twice "$2")
	echo "the changes took $took s"
	expect "the server's files" "$(on_server "cd $REMOTE &&
		cat written truncated removed/file renamed/file renamed/old")" = NEWNEWNEWNEWOLD
	# Without a session, the changes wait for their own path.
	[[ $1 == @(3|4.0) ]] || expect "seconds until all changes were acknowledged" "$took" -lt $(($2 - 2))
	nfs_unmount reconnected
}
