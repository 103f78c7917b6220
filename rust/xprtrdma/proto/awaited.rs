// SPDX-License-Identifier: GPL-2.0

//! The reply that a request awaits on one connection.

use super::{plan::ReplyMode, sq_accounting::InvWrs, wire::Xid};

/// Set from when a call is posted until its reply, or its task, concludes it.
#[derive(Default)]
pub(crate) struct Awaited(Option<(Xid, ReplyMode, InvWrs)>);

impl Awaited {
    pub(crate) fn new(xid: Xid, mode: ReplyMode, fence: InvWrs) -> Self {
        Self(Some((xid, mode, fence)))
    }

    pub(crate) fn xid(&self) -> Option<Xid> {
        self.0.as_ref().map(|(xid, ..)| *xid)
    }

    /// Stops awaiting the reply. Only one caller gets a result, and it must then fence the call.
    pub(crate) fn take_pending(&mut self) -> Option<(ReplyMode, InvWrs)> {
        self.0.take().map(|(_, mode, fence)| (mode, fence))
    }
}
