// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions that the `kernel` crate does not have yet. All of the module's `unsafe` code
//! is here.
//!
//! - [`ib`] is the RDMA verbs and connection manager. It knows nothing of RPC.
//! - [`sunrpc`] is a SUNRPC client transport whose buffers a device may use.
//! - [`rpcrdma`] is this driver's own `unsafe` half: requests, MRs and fences on top of [`ib`].
//! - The other modules each wrap one small part of the kernel.

#[doc(hidden)]
pub use ext_bindings as bindings;

mod buffer;
pub mod compat;
#[cfg(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND)]
pub mod configfs;
pub mod debugfs;
pub mod ib;
pub mod icmp;
pub mod memalloc;
pub mod net;
#[cfg(CONFIG_XPRTRDMA_RUST_SERVER)]
pub mod pages;
mod pool;
pub mod proc_net;
pub mod random;
pub mod ratelimit;
pub mod ring;
pub mod rpcrdma;
pub mod rwsem;
mod seq_file;
#[cfg(CONFIG_XPRTRDMA_RUST_SERVER)]
pub mod small_vec;
#[cfg(CONFIG_XPRTRDMA_RUST_SERVER)]
pub mod sort;
pub mod static_arc;
pub mod sunrpc;
pub mod sysctl;
pub mod tracepoint;
pub mod wait_bit;
pub mod worker;
pub mod workqueue;
