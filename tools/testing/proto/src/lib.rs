// SPDX-License-Identifier: GPL-2.0

//! Property tests of `rust/xprtrdma/proto`, the very files that the module is built from.

#![cfg(test)]

#[allow(dead_code)]
#[path = "../../../../rust/xprtrdma/proto/mod.rs"]
mod proto;

mod calls;
mod flow;
mod negotiation;
mod planning;
mod reference;
mod replies;
mod support;
