# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Takes the C client out of the kernel's rpcrdma, in the source tree that is the current directory.

C_ONLY="#ifdef CONFIG_SUNRPC_XPRT_RDMA_CLIENT_C"
declare -A EDITED

# edit FILE SED_COMMAND...: prepares a new FILE. Every command must change it.
edit() {
	local file=$1 command before
	EDITED[$file]=$(<"$file")
	for command in "${@:2}"; do
		before=${EDITED[$file]}
		EDITED[$file]=$(sed -E "$command" <<<"$before")
		[[ ${EDITED[$file]} != "$before" ]] ||
			refuse "$file is not as in Linux ${SUPPORTED[*]}: nothing matches ${command%%$'\n'*}" \
				"Nothing was changed. Use an unmodified source."
	done
}

# The server's backchannel shares the address and statistics functions of the client's transport.c,
# and is registered from there. All else in that file is the client's.
separate_client_from_server() {
	edit net/sunrpc/xprtrdma/transport.c \
		"s/^static unsigned int xprt_rdma_slot_table_entries .*/$C_ONLY\n&\n#endif/" \
		"/^unsigned int xprt_rdma_max_inline_write /i $C_ONLY" \
		"/^static const struct rpc_xprt_ops xprt_rdma_procs;/a #endif" \
		"/^xprt_rdma_free_addresses/,/^}/ s/^}/&\n\n$C_ONLY/" \
		"/^void xprt_rdma_print_stats/i #endif" \
		"/^void xprt_rdma_print_stats/,/^}/ s/^}/&\n\n$C_ONLY/" \
		"\$r $PROJECT/scripts/graft.d/server-only.c"
	# xprt_class_find_by_netid_locked() reads every class's netids, and this one has not even the empty
	# one that ends them. In rpcrdma, the search for "rdma" stops at the C client's class before it.
	edit net/sunrpc/xprtrdma/svc_rdma_backchannel.c \
		's/^\t\.setup\t+= xprt_setup_rdma_bc,/&\n\t.netid\t\t\t= { "" },/'
	# Some of the C client's trace events have the same names as ours.
	edit include/trace/events/rpcrdma.h \
		"/^DECLARE_EVENT_CLASS\(rpcrdma_(mr_|receive_)?completion_class,/,/^\);/ {s/^DECL/$C_ONLY\n&/; s/^\);/&\n#endif/}" \
		"/^DECLARE_EVENT_CLASS\(xprtrdma_reply_class,/i $C_ONLY" \
		"/^ \*\* Server-side RPC/,/\*\// s|\*/|&\n#endif|"
	# SUNRPC asks for a client by the name rpcrdma.
	edit net/sunrpc/xprtrdma/module.c \
		"s/^MODULE_ALIAS\(\"(xprtrdma|rpcrdma6)\"\);/$C_ONLY\n&\n#endif/" \
		"/^MODULE_LICENSE/a #ifdef CONFIG_XPRTRDMA_RUST_MODULE\nMODULE_SOFTDEP(\"pre: xprtrdma_rust\");\n#endif"
	edit net/sunrpc/xprtrdma/Makefile \
		"s/ (rpc_rdma|verbs|frwr_ops)\.o//g" \
		"s/^(rpcrdma-.*) backchannel\.o/ifdef CONFIG_SUNRPC_XPRT_RDMA_CLIENT_C\nrpcrdma-y += rpc_rdma.o verbs.o frwr_ops.o\n&\nendif/"
}

write_edits() {
	local file
	for file in "${!EDITED[@]}"; do
		# A new file, as the tree may share its files with another through hard links.
		rm "$file"
		printf '%s\n' "${EDITED[$file]}" >"$file"
	done
}
