// SPDX-License-Identifier: GPL-2.0

#include <linux/proc_fs.h>
#include <linux/seq_file_net.h>
#include <net/net_namespace.h>

int rust_ext_proc_net_create(const char *name, struct net *net,
			     const struct seq_operations *ops)
{
#ifdef CONFIG_PROC_FS
	if (!proc_create_net(name, 0444, net->proc_net, ops,
			     sizeof(struct seq_net_private)))
		return -ENOMEM;
#endif
	return 0;
}

void rust_ext_proc_net_remove(const char *name, struct net *net)
{
	remove_proc_entry(name, net->proc_net);
}

struct net *rust_ext_seq_file_net(struct seq_file *file)
{
	return seq_file_net(file);
}
