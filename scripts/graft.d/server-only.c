#else /* Another module is the client. */
int xprt_rdma_init(void)
{
	return xprt_register_transport(&xprt_rdma_bc);
}

void xprt_rdma_cleanup(void)
{
	xprt_unregister_transport(&xprt_rdma_bc);
}
#endif
