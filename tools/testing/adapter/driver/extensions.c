// SPDX-License-Identifier: GPL-2.0
/*
 * Lets vmw_pvrdma show what other drivers have, when the emulated adapter asks
 * for it. Kbuild puts these functions in the driver's table of operations. With
 * the adapter's default settings, each only calls the driver's own.
 */

#include "pvrdma.h"

/* Capabilities that the driver does not read. abi.rs names them. */
#define POSE_AS_DRIVER(dev) ((dev)->dsr->caps.ex_comp_mask)
#define HAS_SG_GAPS(dev) ((dev)->dsr->caps.device_cap_flags2)

/* An MR with gaps has a page shift of 0, and a length above each address. */
#define EXTENT_ADDRESS_BITS 40
/* The entries of the one page table that every MR has. */
#define MAX_EXTENTS (PAGE_SIZE / sizeof(u64))

typeof(pvrdma_query_device) extended_query_device;
typeof(pvrdma_alloc_mr) extended_alloc_mr;
typeof(pvrdma_map_mr_sg) extended_map_mr_sg;

int extended_query_device(struct ib_device *device, struct ib_device_attr *attr,
			  struct ib_udata *udata)
{
	struct pvrdma_dev *dev = to_vdev(device);

	device->ops.driver_id = POSE_AS_DRIVER(dev);
	if (HAS_SG_GAPS(dev))
		attr->kernel_cap_flags |= IBK_SG_GAPS_REG;
	return pvrdma_query_device(device, attr, udata);
}

struct ib_mr *extended_alloc_mr(struct ib_pd *pd, enum ib_mr_type type,
				u32 entries)
{
	struct pvrdma_dev *dev = to_vdev(pd->device);
	struct pvrdma_user_mr *mr;
	struct ib_mr *ibmr;
	u64 *list;

	if (POSE_AS_DRIVER(dev) == RDMA_DRIVER_IRDMA)
		entries *= DIV_ROUND_UP(PAGE_SIZE, dev->dsr->caps.page_size_cap);
	if (type != IB_MR_TYPE_SG_GAPS || !HAS_SG_GAPS(dev))
		return pvrdma_alloc_mr(pd, type, entries);
	if (entries > MAX_EXTENTS)
		return ERR_PTR(-EINVAL);

	list = kcalloc(entries, sizeof(*list), GFP_KERNEL);
	if (!list)
		return ERR_PTR(-ENOMEM);
	ibmr = pvrdma_alloc_mr(pd, IB_MR_TYPE_MEM_REG, 1);
	if (!IS_ERR(ibmr)) {
		mr = to_vmr(ibmr);
		swap(mr->pages, list);
		mr->max_pages = entries;
		mr->pdir.npages = entries;
		mr->page_shift = 0;
	}
	kfree(list);
	return ibmr;
}

int extended_map_mr_sg(struct ib_mr *ibmr, struct scatterlist *list, int count,
		       unsigned int *offset)
{
	struct pvrdma_user_mr *mr = to_vmr(ibmr);
	struct scatterlist *entry;
	int i;

	if (ibmr->type != IB_MR_TYPE_SG_GAPS) {
		/* The driver would tell the device PAGE_SHIFT, whatever is asked. */
		mr->page_shift = ilog2(ibmr->page_size);
		return pvrdma_map_mr_sg(ibmr, list, count, offset);
	}
	if (offset && *offset)
		return -EINVAL;

	mr->npages = min_t(u32, count, mr->max_pages);
	ibmr->iova = sg_dma_address(list);
	ibmr->length = 0;
	for_each_sg(list, entry, mr->npages, i) {
		if (sg_dma_address(entry) >> EXTENT_ADDRESS_BITS)
			return -EINVAL;
		mr->pages[i] = (u64)sg_dma_len(entry) << EXTENT_ADDRESS_BITS |
			       sg_dma_address(entry);
		ibmr->length += sg_dma_len(entry);
	}
	return mr->npages;
}
