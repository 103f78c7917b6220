// SPDX-License-Identifier: GPL-2.0

//! The protocol's decisions, free of the kernel.
//!
//! Only `core` is used here, so `tools/testing/proto` tests these very files on the host. Its
//! search copies and compares states, which is what the `cfg_attr(test, ..)` derives are for.

pub(crate) mod awaited;
pub(crate) mod balance;
pub(crate) mod call;
pub(crate) mod credits;
pub(crate) mod holders;
pub(crate) mod limits;
pub(crate) mod path_list;
pub(crate) mod plan;
pub(crate) mod private_data;
pub(crate) mod reply;
pub(crate) mod send_budget;
pub(crate) mod watch;
pub(crate) mod wire;
