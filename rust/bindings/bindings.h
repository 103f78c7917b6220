/* SPDX-License-Identifier: GPL-2.0 */
/* What bindgen reads. The file "parameters" says what it keeps. */

#include <linux/dim.h>
#include <linux/sort.h>
#include <linux/sunrpc/addr.h>
#include <linux/sunrpc/bc_xprt.h>
#include <linux/sunrpc/clnt.h>
#include <linux/sunrpc/xprt.h>
#include <linux/sysctl.h>
#include <linux/vmalloc.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

#include "../helpers/events.h"
#include "../helpers/helpers.c"

/* Macros that bindgen cannot evaluate. */
const gfp_t RUST_EXT_GFP_ATOMIC_QUIET = GFP_ATOMIC | __GFP_NOWARN;
const gfp_t RUST_EXT_GFP_NOFS_QUIET = GFP_NOFS | __GFP_NOWARN;
const gfp_t RUST_EXT_GFP_NOFS_BRIEF = GFP_NOFS | __GFP_NORETRY | __GFP_NOWARN;
const gfp_t RUST_EXT_GFP_NOFS_BRIEF_ZERO = GFP_NOFS | __GFP_NORETRY | __GFP_NOWARN | __GFP_ZERO;
const unsigned int RUST_EXT_MIN_ACTIVE = WQ_DFL_MIN_ACTIVE;
const unsigned long RUST_EXT_HZ = HZ;
const int RUST_EXT_XPRT_TRANSPORT_BC = XPRT_TRANSPORT_BC;
