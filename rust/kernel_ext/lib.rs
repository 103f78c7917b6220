// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions that the `kernel` crate does not have yet: SUNRPC transports, RDMA verbs and
//! a few smaller things.
//!
//! All of the module's `unsafe` code is here. None of it knows about RPC-over-RDMA.

#[doc(hidden)]
pub use ext_bindings as bindings;

mod buffer;
pub mod compat;
#[cfg(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND)]
pub mod configfs;
pub mod debugfs;
pub mod ib;
pub mod icmp;
pub mod loan;
pub mod memalloc;
pub mod net;
mod pool;
pub mod proc_net;
pub mod random;
pub mod ratelimit;
mod ring;
mod seq_file;
pub mod static_arc;
pub mod sunrpc;
pub mod sysctl;
pub mod tracepoint;
pub mod worker;
