// SPDX-License-Identifier: GPL-2.0

//! Matching a reply with its call, and handing it to the task.

use super::{
    call::{fail_task, Message, Procedure},
    slot::{Phase, Slot},
    xprt::{Xprt, XprtHandle},
    Transport,
};
use crate::{
    bindings,
    loan::{Access, Span},
};
use core::{ptr::NonNull, slice};
use kernel::{prelude::*, sync::atomic::Relaxed};

impl<T: Transport> Xprt<T> {
    /// Claims the call with this XID, if it was sent on the present connection and nobody else has.
    pub fn claim(&self, xid: u32) -> Option<Claim<T>> {
        let raw = self.as_raw();
        let slot = self.with_queue_lock(|| {
            // SAFETY: We hold the queue lock.
            let rqst = NonNull::new(unsafe { bindings::xprt_lookup_rqst(raw, xid.to_be()) })?;
            // SAFETY: Every request of the transport is one of its slots.
            let slot = unsafe { Slot::from_raw(rqst.as_ptr()) };

            if slot.advance(Phase::Sent, Phase::Claimed) {
                // Once the connection starts to close, the task may have encoded the call anew.
                if slot.connection.load(Relaxed) == self.connection() {
                    // SAFETY: We hold the queue lock, and the request is on the receive queue.
                    unsafe { bindings::xprt_pin_rqst(rqst.as_ptr()) };
                    return Some(NonNull::from(slot));
                }
                slot.enter(Phase::Sent);
            }
            // SAFETY: The queue lock guards the counter.
            unsafe { (*raw).stat.bad_xids = (*raw).stat.bad_xids.wrapping_add(1) };
            None
        })?;
        Some(Claim {
            xprt: self.handle(),
            slot,
            outcome: None,
        })
    }
}

/// A call for which a reply has come. Dropping it leaves the call waiting.
///
/// # Invariants
///
/// `slot` belongs to `xprt` and is in `Phase::Claimed`. Its request is on the receive queue and
/// pinned by us, so its task can neither encode it again nor release it.
pub struct Claim<T: Transport> {
    xprt: XprtHandle<T>,
    slot: NonNull<Slot>,
    /// The length with which to complete the call.
    outcome: Option<c_int>,
}

// SAFETY: Any thread may complete or unpin a request.
unsafe impl<T: Transport> Send for Claim<T> {}

impl<T: Transport> Claim<T> {
    fn raw_slot(&self) -> &Slot {
        // SAFETY: The handle keeps the transport's slots.
        unsafe { self.slot.as_ref() }
    }

    fn rqst(&self) -> *mut bindings::rpc_rqst {
        self.raw_slot().as_raw()
    }

    fn task(&self) -> *mut bindings::rpc_task {
        // SAFETY: The request is valid, and keeps its task while it is pinned.
        unsafe { (*self.rqst()).rq_task }
    }

    /// The number of the call's slot.
    pub fn slot(&self) -> usize {
        self.raw_slot().index
    }

    /// The room for what comes before the reply's payload.
    pub fn head_room(&self) -> usize {
        // SAFETY: The request is valid, and the pin keeps its buffer as it is.
        unsafe { (*self.rqst()).rq_rcv_buf.head[0].iov_len }
    }

    /// Sets the congestion window, and returns this call's part of it so that waiting tasks wake.
    pub fn set_window(&self, window: c_ulong) {
        // SAFETY: The lock guards the window and is what the release needs. The pin keeps the task.
        self.xprt.with_transport_lock(|| unsafe {
            (*self.xprt.as_raw()).cwnd = window;
            bindings::xprt_release_rqst_cong(self.task());
        });
    }

    /// Whether some of the call's memory is on loan.
    pub fn has_loans(&self) -> bool {
        self.raw_slot().lender.is_owed()
    }

    /// The right to complete the call, unless some of its memory is still on loan.
    pub fn into_answer(self) -> Option<Answer<T>> {
        (!self.has_loans()).then_some(Answer(self))
    }
}

impl<T: Transport> Drop for Claim<T> {
    fn drop(&mut self) {
        let (rqst, task) = (self.rqst(), self.task());
        self.xprt.with_queue_lock(|| {
            if let Some(len) = self.outcome {
                self.raw_slot().enter(Phase::Assigned);
                // SAFETY: We hold the queue lock, and the pinned request is on the receive queue.
                unsafe { bindings::xprt_complete_rqst(task, len) };
            } else {
                self.raw_slot().enter(Phase::Sent);
            }
            // SAFETY: We hold the queue lock and a pin.
            unsafe { bindings::xprt_unpin_rqst(rqst) };
        });
    }
}

/// A claimed call whose memory nothing else can reach.
///
/// # Invariants
///
/// The slot has no loans out. Only a `Call` can make new ones, and the claim excludes that.
pub struct Answer<T: Transport>(Claim<T>);

impl<T: Transport> Answer<T> {
    fn room(&self) -> [Span<'_>; 3] {
        // SAFETY: The pin keeps the buffer and its memory, and the spans are not lent on.
        unsafe {
            let buf = &raw const (*self.0.rqst()).rq_rcv_buf;
            Message::new(buf, Access::Write, &self.0.raw_slot().lender).parts()
        }
    }

    /// Whether every page of the room exists.
    fn is_whole(&self) -> bool {
        // SAFETY: The pin keeps the buffer, and its array covers its payload.
        let sparse = unsafe { (*self.0.rqst()).rq_rcv_buf.flags } & bindings::XDRBUF_SPARSE_PAGES;
        let [_, mut pages, _] = self.room();
        sparse == 0 || core::iter::from_fn(|| pages.next_extent()).all(|part| !part.page.is_null())
    }

    /// What the call asked for.
    pub fn procedure(&self) -> Procedure<'_> {
        // SAFETY: The pin keeps the task, which makes a call.
        unsafe { Procedure::of(self.0.task()) }
    }

    /// What is in the room before the payload.
    pub fn head(&self) -> &[u8] {
        // SAFETY: The head lies in the slot's reply buffer, which is initialised and ours alone.
        unsafe {
            let head = (*self.0.rqst()).rq_rcv_buf.head[0];
            slice::from_raw_parts(head.iov_base.cast(), head.iov_len)
        }
    }

    /// Completes the call with a copy of `message`, cut to the room as on a socket. Returns the
    /// number of bytes that went into the payload's pages.
    pub fn complete_inline(self, message: &[u8]) -> usize {
        if !self.is_whole() {
            self.fail(ENOMEM);
            return 0;
        }
        let [head, pages, _] = self.room();
        let in_pages = pages.take(message.len().saturating_sub(head.len())).len();
        let mut rest = message;
        for part in self.room() {
            // SAFETY: The room is writable and whole, and ours alone by the invariants.
            rest = unsafe { part.fill(rest) };
        }
        self.complete_in_place(message.len());
        in_pages
    }

    /// Completes the call with `head`, and the `placed` bytes that are in the payload's pages.
    pub fn complete_around_payload(self, head: &[u8], placed: usize) {
        let [room, ..] = self.room();
        let Some(spare) = room.len().checked_sub(head.len()) else {
            return self.fail(EIO);
        };
        let rqst = self.0.rqst();
        // SAFETY: The room is writable and ours alone. Shortening the head keeps it in its buffer.
        unsafe {
            room.fill(head);
            // The decoder would otherwise take the unused end of the head for the payload's start.
            // It also insists that both copies of the buffer agree.
            for buf in [&raw mut (*rqst).rq_rcv_buf, &raw mut (*rqst).rq_private_buf] {
                (*buf).head[0].iov_len = head.len();
                (*buf).buflen = (*buf).buflen.saturating_sub(spare as u32);
            }
        }
        let padded = placed.checked_next_multiple_of(4).unwrap_or(usize::MAX);
        self.complete_in_place(head.len().saturating_add(padded));
    }

    /// Completes the call with the first `len` bytes of its room, or all of it if that is less.
    pub fn complete_in_place(mut self, len: usize) {
        let room = self.room().iter().map(|part| part.len()).sum();
        match c_int::try_from(len.min(room)) {
            // To SUNRPC a length of zero means that no reply has come.
            Ok(len @ 1..) if self.is_whole() => self.0.outcome = Some(len),
            _ => self.fail(EIO),
        }
    }

    /// Ends the RPC with `error`, without sending it again.
    pub fn fail(mut self, error: Error) {
        // SAFETY: The pin keeps the task.
        unsafe { fail_task(self.0.task(), error) };
        self.0.outcome = Some(0);
    }
}
