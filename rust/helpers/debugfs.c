// SPDX-License-Identifier: GPL-2.0

#include <linux/debugfs.h>
#include <linux/module.h>
#include <linux/seq_file.h>

static int show_open(struct inode *inode, struct file *file)
{
#ifdef MODULE
	/* A module whose init fails is freed, whatever references it has. */
	if (module_is_coming(THIS_MODULE))
		return -ENXIO;
#endif
	return single_open(file, debugfs_get_aux(file), inode->i_private);
}

static const struct file_operations show_operations = {
	.owner = THIS_MODULE,
	.open = show_open,
	.read = seq_read,
	.llseek = seq_lseek,
	.release = single_release,
};

struct dentry *rust_ext_debugfs_create_show(const char *name,
					    struct dentry *parent, void *data,
					    int (*show)(struct seq_file *, void *))
{
	return debugfs_create_file_aux(name, 0400, parent, data, show,
				       &show_operations);
}

struct dentry *rust_ext_debugfs_create_dir(const char *name)
{
	return debugfs_create_dir(name, NULL);
}

void rust_ext_debugfs_remove(struct dentry *dentry)
{
	debugfs_remove(dentry);
}
