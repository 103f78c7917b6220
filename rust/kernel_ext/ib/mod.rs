// SPDX-License-Identifier: GPL-2.0

//! The active side of a reliable RDMA connection.
//!
//! A connection goes [`ResolvingId`] → [`ResolvedId`] → [`ConnectingId`] → [`ConnectedId`] → [`Endpoint`].
//! Dropping any of them tears down what exists so far.
//!
//! Posting moves memory into the [`QueuePair`], and a completion or the teardown
//! hands it back through the [`Handler`].
//!
//! # Examples
//!
//! ```ignore
#![doc = include_str!("../../samples/send_message.rs")]
//! ```
//!
//! C headers: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h) and
//! [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

mod cm;
mod completion;
mod connect;
mod counts;
mod cq_workqueue;
mod dma;
mod mr;
mod pd;
mod qp;

pub use cm::{CmEvent, CmEventHandler, ConnectError, Rejection};
pub use completion::{Failure, Handler, Invalidation, WcStatus, Work};
pub use connect::{
    ConnectConfig, ConnectedId, ConnectingId, Poll, ResolvedId, ResolvingId, RouteConfig,
};
pub use counts::{counts, ResourceCounts};
pub use cq_workqueue::CqWorkqueue;
pub use dma::{RecvBuffer, SendBuffer};
pub use mr::{FreeMrs, MappedMrs, RemoteSegment};
pub use pd::{Device, ProtectionDomain};
pub use qp::{Endpoint, PostError, QueuePair, SendWork};
