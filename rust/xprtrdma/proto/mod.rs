// SPDX-License-Identifier: GPL-2.0

//! The protocol's decisions, free of the kernel.
//!
//! Only `core` is used here, so `tools/testing/proto` tests these very files on the host.

pub(crate) mod call;
pub(crate) mod credits;
pub(crate) mod identity;
pub(crate) mod limits;
pub(crate) mod path_list;
pub(crate) mod plan;
pub(crate) mod private_data;
pub(crate) mod recovery;
pub(crate) mod reply;
pub(crate) mod session;
pub(crate) mod sq_accounting;
pub(crate) mod wire;
