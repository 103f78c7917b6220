// SPDX-License-Identifier: GPL-2.0

//! Matching a reply with its call, and handing it to the task.

use super::{
    call::{
        fail_task,
        Procedure, //
    },
    rqst_buf::{
        is_ddp_eligible,
        resize_rcv_buf,
        VERIFIER_SLACK, //
    },
    sched::{
        has_flag,
        has_state, //
    },
    slot::{
        Phase,
        Slot, //
    },
    Xprt,
    XprtHandle, //
};
use crate::{
    bindings,
    rpcrdma::loan::XdrSegment,
    sunrpc::{
        xdr::XdrBuf,
        Transport, //
    }, //
};
use core::{
    ptr::NonNull,
    slice, //
};
use kernel::{
    prelude::*,
    time::Delta, //
};

impl<T: Transport> Xprt<T> {
    /// Pins the call with this XID, if it waits for a reply on the present connection and nobody
    /// else has. A connection is present until [`Transport::close`] has drained it.
    #[doc(alias = "xprt_lookup_rqst")]
    pub fn lookup_rqst(&self, xid: u32) -> Option<PinnedRqst<T>> {
        let raw = self.as_raw();
        let slot = self.with_queue_lock(|| {
            // SAFETY: We hold the queue lock.
            let rqst = NonNull::new(unsafe { bindings::xprt_lookup_rqst(raw, xid.to_be()) })?;
            // SAFETY: Every request of the transport is one of its slots.
            let slot = unsafe { Slot::from_raw(rqst.as_ptr()) };

            if slot.advance(Phase::Sent, Phase::Pinned) {
                if self.awaits_reply(slot) {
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
        // INVARIANT: We have advanced the slot, and pinned its request under `queue_lock`.
        Some(PinnedRqst {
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
/// `slot` belongs to `xprt` and is in `Phase::Pinned`. Its request is on the receive queue and
/// pinned by us, so its task can neither encode it again nor release it.
#[doc(alias = "xprt_pin_rqst")]
pub struct PinnedRqst<T: Transport> {
    pub(super) xprt: XprtHandle<T>,
    pub(super) slot: NonNull<Slot>,
    /// The length with which to complete the call.
    pub(super) outcome: Option<c_int>,
}

// SAFETY: Any thread may complete or unpin a request.
unsafe impl<T: Transport> Send for PinnedRqst<T> {}

impl<T: Transport> PinnedRqst<T> {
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

    /// Whether the task sleeps in `xprt_request_dequeue_xprt()` until this is dropped. No signal
    /// ends that sleep.
    pub fn blocks_task(&self) -> bool {
        // SAFETY: The pin keeps the task.
        unsafe { has_state(self.task(), bindings::RPC_TASK_MSG_PIN_WAIT) }
    }

    /// Sets the congestion window, and returns this call's part of it so that waiting tasks wake.
    pub fn set_cwnd(&self, cwnd: c_ulong) {
        self.xprt.with_transport_lock(|| {
            // SAFETY: `transport_lock` guards the window.
            unsafe { (*self.xprt.as_raw()).cwnd = cwnd };
            // SAFETY: We hold `transport_lock`, and the pin keeps the task.
            unsafe { bindings::xprt_release_rqst_cong(self.task()) };
        });
    }

    /// Whether some of the call's memory is on loan.
    pub fn has_loans(&self) -> bool {
        self.raw_slot().buf_refs.is_owed()
    }

    /// The right to complete the call, unless some of its memory is still on loan.
    pub fn into_completable(self) -> Option<CompletableRqst<T>> {
        if self.has_loans() {
            return None;
        }
        // INVARIANT: No loan is out.
        Some(CompletableRqst(self))
    }
}

impl<T: Transport> Drop for PinnedRqst<T> {
    fn drop(&mut self) {
        let (rqst, task) = (self.rqst(), self.task());
        let mut queue = None;
        self.xprt.with_queue_lock(|| {
            // A task that has timed out meanwhile will send the call again whatever we do, so that
            // has to stay in flight.
            let is_awaited = self.xprt.awaits_reply(self.raw_slot());
            if let Some(len) = self.outcome.filter(|_| is_awaited) {
                self.raw_slot().enter(Phase::Assigned);
                // SAFETY: We hold the queue lock and a pin.
                queue = unsafe { self.xprt.take_over(task) };
                // SAFETY: We hold the queue lock, and the pinned request is on the receive queue.
                unsafe { bindings::xprt_complete_rqst(task, len) };
            } else {
                self.raw_slot().enter(Phase::Sent);
            }
            // SAFETY: We hold the queue lock and a pin.
            unsafe { bindings::xprt_unpin_rqst(rqst) };
        });
        if let Some(queue) = queue {
            // SAFETY: We have taken the task over, and completed its call.
            unsafe { Xprt::<T>::execute_on(queue, task) };
        }
    }
}

/// Where the payload of a reply is.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// Here, to be copied.
    Inline(&'a [u8]),
    /// In the first so many bytes of its pages.
    Placed(usize),
}

/// A pinned call whose memory nothing else can reach.
///
/// # Invariants
///
/// The slot has no loans out. Only an `EncodedRqst` can make new ones, and the pin excludes that.
#[doc(alias = "xprt_complete_rqst")]
pub struct CompletableRqst<T: Transport>(PinnedRqst<T>);

impl<T: Transport> CompletableRqst<T> {
    /// The room for the reply, if it is within the request's memory and every page of it exists.
    #[inline(always)]
    fn rcv_buf(&self) -> Result<[XdrSegment<'_>; 3]> {
        // SAFETY: We hold the pin, and the segments are not lent on.
        let rcv_buf = unsafe { XdrBuf::incoming(self.0.raw_slot()) }.ok_or(EIO)?;
        // SAFETY: The pin keeps the buffer.
        let sparse = unsafe { (*self.0.rqst()).rq_rcv_buf.flags } & bindings::XDRBUF_SPARSE_PAGES;
        let mut pages = rcv_buf.pages;
        let mut extents = core::iter::from_fn(|| pages.next_extent());
        if sparse == 0 || extents.all(|part| !part.page.is_null()) {
            Ok(rcv_buf.parts())
        } else {
            Err(ENOMEM)
        }
    }

    /// Makes the room a head of `len` bytes, or as many as the longest verifier could account for.
    ///
    /// SUNRPC allows for the verifier that it saw last, or with RPCSEC_GSS first.
    #[cold]
    fn widen_head(&self, len: usize) -> Result<[XdrSegment<'_>; 3]> {
        let (slot, rqst) = (self.0.raw_slot(), self.0.rqst());
        // SAFETY: We hold the `PinnedRqst`.
        unsafe { XdrBuf::incoming(slot) }.ok_or(EIO)?;
        // SAFETY: We have pinned the request.
        let own = unsafe { slot.buffers() }.ok_or(EIO)?.reply.len();
        // SAFETY: The request is valid, and the field is fixed while it has buffers.
        let most = own.min(unsafe { (*rqst).rq_rcvsize } + VERIFIER_SLACK);
        // SAFETY: `incoming` has found the head at the start of the slot's buffer, which it still
        // fits.
        unsafe { resize_rcv_buf(rqst, [len.next_multiple_of(4).min(most), 0, 0]) };
        self.rcv_buf()
    }

    /// What the call asked for.
    pub fn procedure(&self) -> Procedure<'_> {
        // SAFETY: The pin keeps the task, which makes a call.
        unsafe { Procedure::of(self.0.task()) }
    }

    /// The time from the call's last transmission to its lookup.
    #[doc(alias = "rq_rtt")]
    pub fn round_trip(&self) -> Delta {
        // SAFETY: The request is valid. The lookup of a second reply may write this aligned
        // integer.
        Delta::from_nanos(unsafe { (&raw const (*self.0.rqst()).rq_rtt).read_volatile() })
    }

    /// What is in the room before the payload.
    pub fn head(&self) -> &[u8] {
        // SAFETY: We have pinned the request.
        let Some(own) = (unsafe { self.0.raw_slot().buffers() }).map(|both| &both.reply) else {
            return &[];
        };
        // SAFETY: The request is valid, and nobody else writes the field while we have pinned it.
        let head = unsafe { (*self.0.rqst()).rq_rcv_buf.head[0] };
        if head.iov_base.cast() != own.as_ptr() || head.iov_len > own.len() {
            return &[];
        }
        // SAFETY: The head is within the slot's reply buffer. That is initialised, and ours alone by
        // the invariants.
        unsafe { slice::from_raw_parts(own.as_ptr(), head.iov_len) }
    }

    /// Whether the reply's payload may travel on its own, as [`XdrBuf::ddp_eligible`] says.
    pub fn is_ddp_eligible(&self) -> bool {
        let rqst = self.0.rqst();
        // SAFETY: The request is a call that has been sent, and we have pinned it.
        unsafe { is_ddp_eligible(rqst, &raw const (*rqst).rq_rcv_buf, bindings::XDRBUF_READ) }
    }

    /// Completes the call with a copy of `message`, and zeros up to a whole number of XDR words. It
    /// is cut to the room, as on a socket. Returns how much of it went into the payload's pages.
    #[inline]
    pub fn complete_inline(self, message: &[u8]) -> usize {
        if message.len() % 4 == 0 && (1..=self.head().len()).contains(&message.len()) {
            // SAFETY: The head is at the start of the slot's buffer, and is ours alone. No slice of
            // it outlives `self`, so `message` lies elsewhere.
            unsafe {
                let head = (*self.0.rqst()).rq_rcv_buf.head[0].iov_base;
                head.cast::<u8>()
                    .copy_from_nonoverlapping(message.as_ptr(), message.len());
            }
            self.complete(Ok(message.len()));
            return 0;
        }
        self.scatter(message)
    }

    #[inline(never)]
    fn scatter(self, message: &[u8]) -> usize {
        let mut in_pages = 0;
        let rcv_buf = self.rcv_buf().and_then(|rcv_buf| match rcv_buf {
            [head, pages, tail]
                if message.len() > head.len() && pages.is_empty() && tail.is_empty() =>
            {
                self.widen_head(message.len())
            }
            _ => Ok(rcv_buf),
        });
        let len = rcv_buf.map(|rcv_buf| {
            let [head, pages, _] = rcv_buf;
            in_pages = pages.take(message.len().saturating_sub(head.len())).len();
            // SAFETY: The room is writable and whole, and ours alone by the invariants.
            let len = unsafe { fill(rcv_buf, 0, message) };
            match len % 4 {
                0 => len,
                // SAFETY: The room is still writable, whole and ours alone.
                odd => len + unsafe { fill(rcv_buf, len, &[0; 4][odd..]) },
            }
        });
        self.complete(len);
        in_pages
    }

    /// Completes the call with `head` and `payload`, behind which the decoder finds nothing.
    /// Returns how much of the payload there was room for.
    ///
    /// The room is given their exact lengths. `xdr_read_pages()` takes the end of the head for the
    /// payload's start, and cannot move the payload back if the real head is longer. It also counts
    /// the padding as data, up to the length of the pages.
    pub fn complete_around_payload(self, head: &[u8], payload: Payload<'_>) -> usize {
        let mut in_pages = 0;
        let len = self.rcv_buf().and_then(|[_, pages, _]| {
            // SAFETY: We have pinned the request.
            let own = &unsafe { self.0.raw_slot().buffers() }.ok_or(EIO)?.reply;
            if head.len() > own.len() {
                return Err(EIO);
            }
            in_pages = match payload {
                // SAFETY: The pages are writable, whole and ours alone.
                Payload::Inline(bytes) => bytes.len() - unsafe { pages.fill(bytes) }.len(),
                Payload::Placed(len) => pages.take(len).len(),
            };
            let start = own.as_ptr();
            // SAFETY: `head` fits the slot's buffer, which is ours alone. No slice from
            // `Self::head` outlives `self`, so `head` lies elsewhere.
            unsafe { start.copy_from_nonoverlapping(head.as_ptr(), head.len()) };
            // SAFETY: `rcv_buf` has found the head at the start of that buffer, which the new one
            // fits, and the payload does not grow.
            unsafe { resize_rcv_buf(self.0.rqst(), [head.len(), in_pages, 0]) };
            Ok(head.len() + in_pages.next_multiple_of(4))
        });
        self.complete(len);
        in_pages
    }

    /// Has SUNRPC treat the reply as garbage: it sends the call again, and the third time fails it.
    pub fn complete_as_garbage(self) {
        // SAFETY: The pin keeps the task.
        if unsafe { has_flag(self.0.task(), bindings::RPC_TASK_NO_RETRANS_TIMEOUT) } {
            // `call_decode()` would only ask for this close. Until that has changed the cookie,
            // `call_encode()` sends nothing, and the same garbage uses up the task's tries.
            self.0.xprt.force_disconnect();
            self.0.xprt.bump_connect_cookie();
        }
        // `rpc_decode_header()` reads nothing of a reply that is no whole number of words.
        self.complete(Ok(1));
    }

    /// Completes the call with the first `len` bytes of its room, or all of it if that is less.
    pub fn complete_in_place(self, len: usize) {
        let rcv_buf = self
            .rcv_buf()
            .map(|rcv_buf| rcv_buf.iter().map(XdrSegment::len).sum());
        self.complete(rcv_buf.map(|rcv_buf| len.min(rcv_buf)));
    }

    fn complete(mut self, len: Result<usize>) {
        match len.map(c_int::try_from) {
            // To SUNRPC a length of zero means that no reply has come.
            Ok(Ok(len @ 1..)) => self.0.outcome = Some(len),
            Ok(_) => self.fail(EIO),
            Err(error) => self.fail(error),
        }
    }

    /// Ends the RPC with `error`, without sending it again.
    pub fn fail(mut self, error: Error) {
        // SAFETY: The pin keeps the task.
        unsafe { fail_task(self.0.task(), error) };
        self.0.outcome = Some(0);
    }
}

/// Copies `bytes` to `offset` in `rcv_buf`, and returns how many of them fit.
///
/// # Safety
///
/// Each part of `rcv_buf` must meet the contract of [`XdrSegment::fill`].
#[inline]
unsafe fn fill(rcv_buf: [XdrSegment<'_>; 3], mut offset: usize, bytes: &[u8]) -> usize {
    let mut rest = bytes;
    for part in rcv_buf {
        // SAFETY: The contract is the same.
        rest = unsafe { part.skip(offset).fill(rest) };
        offset = offset.saturating_sub(part.len());
    }
    bytes.len() - rest.len()
}
