# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# The emulated adapter. Its traffic passes no qdisc, so what shapes a link has to tell it too.

has_adapter() {
	[[ $PROVIDER == pvrdma ]]
}

# tell_adapter COMMAND...: does nothing in a lab with soft devices.
tell_adapter() {
	! has_adapter || adapter "$@"
}

# set_adapter NAME SETTING VALUE...: for this case only.
set_adapter() {
	defer tell_adapter defaults "$1"
	tell_adapter set "$@"
}

# A server cannot know that a call was abandoned, and goes on to use its keys.
allow_stale_keys() {
	tell_adapter expect stale_key
	defer forbid_stale_keys
}

forbid_stale_keys() {
	tell_adapter forbid stale_key >/dev/null
}

# bind_adapter bind|unbind LINK
bind_adapter() {
	echo "0000:00:1$(($2 + 1)).1" >"/sys/bus/pci/drivers/vmw_pvrdma/$1"
	[[ $1 == unbind ]] || rdma dev set vmw_pvrdma0 name "rdma$2"
}

reload_adapter() {
	bind_adapter unbind 0
	bind_adapter bind 0
}

# limit_adapter SETTING VALUE...: the client's first adapter has them for this case.
limit_adapter() {
	defer reload_adapter
	set_adapter client0 "$@"
	reload_adapter
}

# expect_adapter COUNTER OPERATOR WANTED: what the client's first adapter has counted since
# note_adapter.
expect_adapter() {
	expect "the adapter's $1" $(($(adapter count client0 "$1") - NOTED[$1])) "$2" "$3"
}

# note_adapter COUNTER...
note_adapter() {
	local counter
	declare -gA NOTED
	for counter; do
		NOTED[$counter]=$(adapter count client0 "$counter")
	done
}
