// SPDX-License-Identifier: GPL-2.0

#include <linux/in.h>
#include <linux/in6.h>
#include <linux/net.h>
#include <linux/socket.h>

/* These take a whole address, whatever its family. */
int rust_ext_kernel_bind(struct socket *sock, struct sockaddr_storage *addr)
{
	return kernel_bind(sock, (void *)addr, sizeof(*addr));
}

int rust_ext_kernel_connect(struct socket *sock, struct sockaddr_storage *addr)
{
	return kernel_connect(sock, (void *)addr, sizeof(*addr), 0);
}

/* Sends packets whole, whatever has been learned of the path's MTU. */
int rust_ext_sock_set_pmtudisc_probe(struct socket *sock, bool ipv6)
{
	int mode = ipv6 ? IPV6_PMTUDISC_PROBE : IP_PMTUDISC_PROBE;

	return sock->ops->setsockopt(sock, ipv6 ? SOL_IPV6 : SOL_IP,
				     ipv6 ? IPV6_MTU_DISCOVER : IP_MTU_DISCOVER,
				     KERNEL_SOCKPTR(&mode), sizeof(mode));
}

int rust_ext_kernel_send_nowait(struct socket *sock, const void *data,
				size_t len)
{
	struct kvec vec = { .iov_base = (void *)data, .iov_len = len };
	struct msghdr msg = { .msg_flags = MSG_DONTWAIT };

	return kernel_sendmsg(sock, &msg, &vec, 1, len);
}

int rust_ext_kernel_recv_nowait(struct socket *sock, void *data, size_t len)
{
	struct kvec vec = { .iov_base = data, .iov_len = len };
	struct msghdr msg = {};

	return kernel_recvmsg(sock, &msg, &vec, 1, len, MSG_DONTWAIT);
}
