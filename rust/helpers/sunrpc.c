// SPDX-License-Identifier: GPL-2.0

#include <linux/module.h>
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

bool rust_ext_rpc_test_and_set_running(struct rpc_task *task)
{
	return rpc_test_and_set_running(task);
}

void rust_ext_rpc_clear_running(struct rpc_task *task)
{
	rpc_clear_running(task);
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

long rust_ext_rpc_clnt_queuelen(struct rpc_clnt *clnt)
{
	guard(rcu)();
	return atomic_long_read(&rcu_dereference(clnt->cl_xpi.xpi_xpswitch)->xps_queuelen);
}

unsigned int rust_ext_rpc_clnt_switch_id(struct rpc_clnt *clnt)
{
	guard(rcu)();
	return rcu_dereference(clnt->cl_xpi.xpi_xpswitch)->xps_id;
}

static void encode_bytes(struct rpc_rqst *rqst, struct xdr_stream *xdr,
			 const void *data)
{
	const struct kvec *bytes = data;

	xdr_stream_encode_opaque_fixed(xdr, bytes->iov_base, bytes->iov_len);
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

/* rpc_call_sync() cannot be given a transport. This ignores results of up to 256 bytes. */
int rust_ext_rpc_call_on(struct rpc_clnt *clnt, struct rpc_xprt *xprt,
			 u32 number, const char *name, const void *data,
			 size_t len)
{
	static const struct rpc_call_ops ops = {
		.rpc_call_prepare = start_with_timeout,
	};
	const struct rpc_procinfo procedure = {
		.p_proc = number,
		.p_encode = encode_bytes,
		.p_decode = decode_nothing,
		.p_arglen = XDR_QUADLEN(len),
		.p_replen = XDR_QUADLEN(256),
		.p_name = name,
	};
	struct kvec arguments = { .iov_base = (void *)data, .iov_len = len };
	const struct rpc_message message = {
		.rpc_proc = &procedure,
		.rpc_argp = &arguments,
		.rpc_cred = number ? rpc_machine_cred() : NULL,
	};
	struct rpc_task *task;
	int status;

	task = rpc_run_task(&(struct rpc_task_setup){
		.rpc_client = clnt,
		.rpc_xprt = xprt,
		.rpc_message = &message,
		.callback_ops = &ops,
		.flags = RPC_TASK_SOFT | RPC_TASK_SOFTCONN | RPC_TASK_NULLCREDS,
	});
	if (IS_ERR(task))
		return PTR_ERR(task);
	status = task->tk_status;
	rpc_put_task(task);
	return status;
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

/* Takes the arguments of a module's notifier. */
bool rust_ext_is_nfs_going(unsigned long state, struct module *module)
{
	return state == MODULE_STATE_GOING && !strcmp(module_name(module), "nfs");
}
