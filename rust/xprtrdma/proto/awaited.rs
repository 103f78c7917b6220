// SPDX-License-Identifier: GPL-2.0

//! The reply that a request awaits on one connection.

use super::{plan::ReplyMode, send_budget::FenceCharge, wire::Xid};

/// Set from when a call is posted until its reply, or its task, concludes it.
#[derive(Default)]
#[cfg_attr(test, derive(Clone, Hash))]
pub(crate) struct Awaited(Option<(Xid, ReplyMode, FenceCharge)>);

impl Awaited {
    pub(crate) fn new(xid: Xid, mode: ReplyMode, fence: FenceCharge) -> Self {
        Self(Some((xid, mode, fence)))
    }

    pub(crate) fn xid(&self) -> Option<Xid> {
        self.0.as_ref().map(|(xid, ..)| *xid)
    }

    /// Stops awaiting the reply. Only one caller gets a result, and it must then fence the call.
    pub(crate) fn conclude(&mut self) -> Option<(ReplyMode, FenceCharge)> {
        self.0.take().map(|(_, mode, fence)| (mode, fence))
    }
}
