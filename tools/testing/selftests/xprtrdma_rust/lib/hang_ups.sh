# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Having the server end all its connections again and again, which works on any kernel.

# In the server, with a line for each hang-up but the first, which waits for no call.
HANG_UP_LOG=/tmp/hang-ups
# An order and a command for start_hang_ups. nfsd closes its connections to an address that any
# interface loses, though the link keeps its own copy.
# shellcheck disable=SC2034 # the tests use these
NFSD_HANG_UP=("address add $SERVER/32 dev lo"$'\n'"address delete $SERVER/32 dev lo" "ip -batch -")

# Runs in the server: sets CALLS3 and CALLS4 to how many calls of each version nfsd has taken.
count_calls() {
	local table pattern=$'proc3 [0-9]+ ([0-9 ]+)\nproc4 [0-9]+ ([0-9 ]+)'
	table=$(</proc/net/rpc/nfsd)
	[[ $table =~ $pattern ]]
	CALLS3=$((${BASH_REMATCH[1]// /+})) CALLS4=$((${BASH_REMATCH[2]// /+}))
}

# plan_hang_ups SEED CALLS ORDER VERSIONS: runs in the server, and prints ORDER whenever a hang-up is due.
plan_hang_ups() {
	local calls never due3=0 due4=0
	RANDOM=$1
	exec {never}<> <(:)
	while count_calls; do
		if ((CALLS3 >= due3 && CALLS4 >= due4)); then
			echo "$3"
			((due3 + due4 == 0)) || echo "$CALLS3 $CALLS4" >>"$HANG_UP_LOG"
			calls=$(($2 + RANDOM % $2))
			[[ $4 != *3* ]] || due3=$((CALLS3 + calls))
			[[ $4 != *4* ]] || due4=$((CALLS4 + calls))
		fi
		read -r -t 0.05 -u "$never"
	done
}

# start_hang_ups SEED CALLS ORDER COMMAND [VERSION]: COMMAND runs in the server, and hangs up each time
# that it reads ORDER. Between two hang-ups, NFS 3 and NFS 4, or only VERSION, each get from CALLS to
# twice as many calls through. So they come as fast as the guests allow, and starve neither.
start_hang_ups() {
	HANG_UPS=$(on_server "$(declare -f count_calls plan_hang_ups)
		HANG_UP_LOG=$HANG_UP_LOG && : >$HANG_UP_LOG
		renice -n -20 \$\$ >/dev/null
		plan_hang_ups $1 $2 ${3@Q} '${5:-3 4}' > >(exec &>/dev/null && exec $4) 2>/dev/null &
		echo \$!")
	defer stop_hang_ups
}

count_hang_ups() {
	on_server "wc -l <$HANG_UP_LOG"
}

stop_hang_ups() {
	[[ $HANG_UPS ]] || return 0
	on_server "kill $HANG_UPS"
	HANG_UPS=
}
