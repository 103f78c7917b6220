// SPDX-License-Identifier: GPL-2.0

//! The active side of a reliable RDMA connection.
//!
//! A connection goes [`Route`] → [`Link`] → [`Endpoint`]. Dropping any of them tears down what
//! exists so far. Posting moves memory into the [`QueuePair`], and a completion or the teardown
//! hands it back through the [`Handler`].
//!
//! C headers: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h) and
//! [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

mod census;
mod cm;
mod completion;
mod dma;
mod domain;
mod link;
mod mr;
mod poller;
mod qp;

pub use census::{census, Census};
pub use cm::{ConnectError, Loss, Observer, Rejection};
pub use completion::{Handler, Invalidation, Status};
pub use dma::{RecvBuffer, SendBuffer};
pub use domain::{Device, Domain};
pub use link::{Link, LinkConfig, Route, RouteConfig};
pub use mr::{FreeRegions, MappedRegions, RemoteSegment};
pub use poller::Poller;
pub use qp::{Endpoint, PostError, QueuePair, SendWork};
