// SPDX-License-Identifier: GPL-2.0

//! A model of the device, and of the rings that `kernel_ext::ib::QueuePair` keeps for it.
//!
//! A key is valid from the moment it is posted until its invalidation has completed, which is the
//! longest that a device could take.

use crate::proto::send_budget::{FenceCharge, SendCharge};
use crate::world::{Call, Slot, CALLS};

/// The valid keys of a call. A reply can invalidate only the first.
#[derive(Clone, Copy, Default, Hash)]
pub struct Keys {
    pub first: bool,
    pub others: bool,
}

impl Keys {
    pub fn any(self) -> bool {
        self.first || self.others
    }
}

#[derive(Clone, Hash)]
pub struct Fence {
    /// Whose memory the regions have on loan, if there are any.
    pub lender: Option<Call>,
    pub charge: FenceCharge,
    /// The call that a waiting reply has claimed.
    pub reply: Option<Call>,
}

#[derive(Clone, Hash)]
pub enum Work {
    Send {
        slot: Slot,
        charge: SendCharge,
        signalled: bool,
    },
    Fence(Fence),
}

impl Work {
    pub fn is_signalled(&self) -> bool {
        !matches!(
            self,
            Self::Send {
                signalled: false,
                ..
            }
        )
    }
}

#[derive(Clone, Default, Hash)]
pub struct QueuePair {
    /// What the server can really reach, by call.
    pub valid: [Keys; CALLS],
    /// The regions that are not yet being fenced: whose they are, and the keys thought to be valid.
    pub registered: [Option<(Call, Keys)>; CALLS],
    pub send_queue: Vec<Work>,
    pub receives: u32,
    /// Whether the device has stopped, and flushes all work.
    pub stopped: bool,
    pub flush_due: bool,
    /// Whether `kernel_ext` refuses to post.
    pub closed: bool,
}

impl QueuePair {
    pub fn stop(&mut self) {
        (self.stopped, self.flush_due) = (true, true);
    }

    pub fn flush(&mut self) {
        (self.closed, self.flush_due) = (true, false);
    }

    pub fn close(&mut self) {
        self.closed = true;
        self.stop();
    }

    pub fn can_complete(&self) -> bool {
        !self.stopped && self.send_queue.iter().any(Work::is_signalled)
    }

    /// Takes the work that the next completion finishes. Only a Send's sweeps up earlier Sends.
    pub fn take_completed(&mut self) -> Vec<Work> {
        let at = self.send_queue.iter().position(Work::is_signalled).unwrap();
        let Work::Fence(fence) = &self.send_queue[at] else {
            return self.send_queue.drain(..=at).collect();
        };
        self.valid[fence.lender.unwrap()] = Keys::default();
        vec![self.send_queue.remove(at)]
    }

    /// Searches for the tag under which the first key of `owner` is registered.
    pub fn tag_of(&self, owner: Call) -> Option<Slot> {
        let has_key = |(call, keys): (Call, Keys)| call == owner && keys.first;
        let mut tags = self.registered.iter();
        tags.position(|regions| regions.is_some_and(has_key))
    }

    pub fn accept_invalidation(&mut self, tag: Slot, owner: Call) -> bool {
        match &mut self.registered[tag] {
            Some((call, keys)) if *call == owner => std::mem::take(&mut keys.first),
            _ => false,
        }
    }
}
