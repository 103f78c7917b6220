// SPDX-License-Identifier: GPL-2.0

//! RPC-over-RDMA version 1 client transport.
//!
//! `Documentation/architecture.rst` follows a call through these modules.

#![forbid(unsafe_code)]
#![warn(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod backchannel;
mod binding;
mod cause;
mod connection;
mod debugfs;
mod frwr;
mod health;
mod proto;
mod rpc_rdma;
mod sender;
mod settings;
mod stats;
#[cfg(CONFIG_XPRTRDMA_RUST_KUNIT_TEST)]
mod tests;
mod trace;
mod transport;
mod verbs;

use kernel::prelude::*;
use kernel_ext::{sunrpc, sysctl};

module! {
    type: XprtRdma,
    name: "xprtrdma_rust",
    description: "RPC-over-RDMA client transport",
    license: "GPL",
    alias: ["rpcrdma", "rpcrdma6", "xprtrdma"],
    params: {
        rdma_slot_table_entries: i32 {
            default: 128,
            description: "Most calls outstanding on a transport (4-16384)",
        },
        rdma_max_inline_read: i32 {
            default: 4096,
            description: "Largest Send from the server, in bytes (1024-65536)",
        },
        rdma_max_inline_write: i32 {
            default: 4096,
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
        rdma_inline_write_padding: i32 {
            default: 0,
            description: "Ignored",
        },
        rdma_pad_optimize: i32 {
            default: 0,
            description: "Ignored",
        },
    },
}

struct XprtRdma {
    _sysctls: sysctl::Registration,
    _class: sunrpc::Registration<transport::RdmaTransport>,
}

impl kernel::Module for XprtRdma {
    fn init(module: &'static ThisModule) -> Result<Self> {
        settings::load_parameters()?;

        let shared = debugfs::Root::new()?;
        let class = sunrpc::Registration::new(module, shared).inspect_err(|&error| {
            if error == EEXIST {
                pr_err!(
                    "the C client, rpcrdma, is loaded: unmount its NFS/RDMA mounts, run \
                     'modprobe -r rpcrdma' and load this module again\n"
                );
            }
        })?;
        Ok(Self {
            _sysctls: settings::register_sysctls()?,
            _class: class,
        })
    }
}
