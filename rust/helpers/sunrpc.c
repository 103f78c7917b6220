// SPDX-License-Identifier: GPL-2.0

#include <linux/sunrpc/addr.h>
#include <linux/sunrpc/clnt.h>
#include <linux/sunrpc/xprt.h>

int rust_ext_xprt_connected(struct rpc_xprt *xprt)
{
	return xprt_connected(xprt);
}

void rust_ext_xprt_set_connected(struct rpc_xprt *xprt)
{
	xprt_set_connected(xprt);
}

void rust_ext_xprt_clear_connecting(struct rpc_xprt *xprt)
{
	xprt_clear_connecting(xprt);
}

void rust_ext_xprt_set_bound(struct rpc_xprt *xprt)
{
	xprt_set_bound(xprt);
}

bool rust_ext_xprt_put_unless_last(struct rpc_xprt *xprt)
{
	return refcount_dec_not_one(&xprt->kref.refcount);
}

int rust_ext_rpc_reply_expected(struct rpc_task *task)
{
	return rpc_reply_expected(task);
}

void rust_ext_rpc_set_port(struct sockaddr *addr, unsigned short port)
{
	rpc_set_port(addr, port);
}
