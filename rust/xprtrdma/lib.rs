// SPDX-License-Identifier: GPL-2.0

//! RPC-over-RDMA version 1 transport, for the client and the server.
//!
//! `Documentation/architecture.rst` follows a call through these modules.

#![forbid(unsafe_code)]
#![warn(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod admin;
mod backchannel;
mod cause;
mod connect;
mod frwr_ops;
mod multipath;
mod nfs;
mod policy;
#[cfg_attr(not(CONFIG_XPRTRDMA_RUST_SERVER), expect(dead_code))]
mod proto;
mod recovery;
mod rpc_rdma;
mod settings;
mod stats;
#[cfg(CONFIG_XPRTRDMA_RUST_SERVER)]
mod svc;
#[cfg(CONFIG_XPRTRDMA_RUST_KUNIT_TEST)]
mod tests;
mod trace;
mod transport;
mod verbs;
mod xprt_rdma;

/// The examples in the documentation of `kernel_ext`, so that they are known to compile.
#[cfg(clippy)]
#[expect(dead_code)]
#[path = "../samples"]
mod samples {
    mod null_transport;
    mod send_message;
}

use crate::admin::{
    configfs,
    debugfs,
    status, //
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::Arc, //
};
use kernel_ext::{
    proc_net,
    sunrpc,
    sysctl, //
};

module! {
    type: XprtRdma,
    name: "xprtrdma_rust",
    description: "RPC-over-RDMA transport",
    license: "GPL",
    alias: ["rpcrdma", "rpcrdma6", "svcrdma", "xprtrdma"],
    params: {
        rdma_slot_table_entries: i32 {
            default: 128,
            description: "Most calls outstanding on a transport (4-16384)",
        },
        rdma_max_inline_read: i32 {
            default: 16384,
            description: "Largest Send from the server, in bytes (1024-65536)",
        },
        rdma_max_inline_write: i32 {
            default: 16384,
            description: "Largest Send to the server, in bytes (1024-65536)",
        },
        rdma_memreg_strategy: i32 {
            default: 5,
            description: "5 for FRWR, 6 for physical addressing if built in (0-6)",
        },
        rdma_max_mr_pages: i32 {
            default: 512,
            description: "Most pages in one memory region (16-512)",
        },
        rdma_probe_seconds: i32 {
            default: 1,
            description: "Silence after which a connection with calls is probed (1-3600, 0: never)",
        },
        rdma_ack_timeout: i32 {
            default: 17,
            description: "Resend a packet after 4.096 us * 2^N (1-24; 0 and 17: as the fabric says)",
        },
        rdma_poll_usecs: i32 {
            default: 0,
            description: "How long a lone synchronous call spins for its reply (0-100000 us)",
        },
        server: i32 {
            default: 1,
            description: "0 to be a client only, so that nfsd cannot listen on RDMA",
        },
    },
}

struct XprtRdma {
    #[cfg(CONFIG_XPRTRDMA_RUST_SERVER)]
    _server: Option<svc::Server>,
    _configfs: configfs::Registration,
    _status: proc_net::Registration<status::Status>,
    _sysctls: Option<sysctl::Registration>,
    _class: sunrpc::Registration<xprt_rdma::RdmaTransport>,
}

impl kernel::Module for XprtRdma {
    fn init(module: &'static ThisModule) -> Result<Self> {
        settings::load_parameters()?;

        let table = multipath::table::Table::new()?;
        let transports = Arc::pin_init(new_mutex!(RBTree::new()), GFP_KERNEL)?;
        let shared = transport::Shared {
            debugfs: debugfs::Root::new(table.clone())?,
            table: table.clone(),
            transports: transports.clone(),
        };
        let shared = Arc::new(shared, GFP_KERNEL)?;
        let status = status::Status {
            table: table.clone(),
            transports,
        };
        let status = proc_net::Registration::new(Arc::new(status, GFP_KERNEL)?)?;
        let configfs = configfs::register(table)?;
        let class = sunrpc::Registration::new(module, shared).inspect_err(|&error| {
            if error == EEXIST {
                pr_err!(
                    "the C client, rpcrdma, is loaded: unmount its NFS/RDMA mounts, run \
                     'modprobe -r rpcrdma' and load this module again\n"
                );
            }
        })?;
        // The C client has the same sysctls, so they come after the class. By then a mount may have
        // a transport, and loading must not fail any more.
        let sysctls = settings::register_sysctls()
            .inspect_err(|error| pr_err!("no sysctls ({error:?}): the parameters apply\n"));
        Ok(Self {
            #[cfg(CONFIG_XPRTRDMA_RUST_SERVER)]
            _server: svc::Server::new(module),
            _sysctls: sysctls.ok(),
            _configfs: configfs,
            _status: status,
            _class: class,
        })
    }
}
