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

/* rpc_hold_client() is not exported. */
void rust_ext_rpc_clnt_get(struct rpc_clnt *clnt)
{
	refcount_inc(&clnt->cl_count);
}

struct rpc_xprt *rust_ext_rpc_clnt_main_xprt(struct rpc_clnt *clnt)
{
	return rcu_access_pointer(clnt->cl_xprt);
}

unsigned int rust_ext_rpc_clnt_nxprts(struct rpc_clnt *clnt)
{
	guard(rcu)();
	return READ_ONCE(rcu_dereference(clnt->cl_xpi.xpi_xpswitch)->xps_nxprts);
}

unsigned int rust_ext_rpc_clnt_switch_id(struct rpc_clnt *clnt)
{
	guard(rcu)();
	return rcu_dereference(clnt->cl_xpi.xpi_xpswitch)->xps_id;
}

static void encode_nothing(struct rpc_rqst *rqst, struct xdr_stream *xdr,
			   const void *data)
{
}

static int decode_nothing(struct rpc_rqst *rqst, struct xdr_stream *xdr,
			  void *data)
{
	return 0;
}

/* A task of an NFSv4 client would otherwise wait for as long as it is connected. */
static void start_with_timeout(struct rpc_task *task, void *data)
{
	task->tk_flags &= ~RPC_TASK_NO_RETRANS_TIMEOUT;
	rpc_call_start(task);
}

/* rpc_call_null() cannot be given a transport. This returns a task that has ended. */
struct rpc_task *rust_ext_rpc_call_null_on(struct rpc_clnt *clnt,
					   struct rpc_xprt *xprt)
{
	static const struct rpc_procinfo null = {
		.p_encode = encode_nothing,
		.p_decode = decode_nothing,
	};
	static const struct rpc_call_ops ops = {
		.rpc_call_prepare = start_with_timeout,
	};

	return rpc_run_task(&(struct rpc_task_setup){
		.rpc_client = clnt,
		.rpc_xprt = xprt,
		.rpc_message = &(struct rpc_message){ .rpc_proc = &null },
		.callback_ops = &ops,
		.flags = RPC_TASK_SOFT | RPC_TASK_SOFTCONN | RPC_TASK_NULLCREDS,
	});
}

void rust_ext_rpc_clnt_inc_queuelen(struct rpc_clnt *clnt)
{
	guard(rcu)();
	atomic_long_inc(&rcu_dereference(clnt->cl_xpi.xpi_xpswitch)->xps_queuelen);
}

void rust_ext_xprt_stop_idle_timer(struct rpc_xprt *xprt)
{
	guard(spinlock)(&xprt->transport_lock);
	xprt->idle_timeout = 0;
	timer_delete(&xprt->timer);
}
