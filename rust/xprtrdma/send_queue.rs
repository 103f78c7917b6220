// SPDX-License-Identifier: GPL-2.0

//! The Send Queue of a connection, and what each request has on it.

use crate::proto::{
    awaited::Awaited,
    call::Offer,
    limits::{signal_batch, Limits},
    plan::ReplyMode,
    private_data::MIN_THRESHOLD,
    sq_accounting::{InvWrs, SendWrs, SqAccounting},
    wire::{Segment, Xid},
};
use core::mem;
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{Arc, SpinLock},
    try_pin_init,
};
use kernel_ext::{
    compat::{ENOBUFS, ENOTCONN},
    ib::{ProtectionDomain, SendBuffer},
    sunrpc::{Transport, Xprt},
};

/// Covers a call with a head, a payload and a tail in chunks, so that it needs no allocation.
const RESERVED_SEGMENTS: usize = 4;

/// A request's state on one connection.
struct PendingCall {
    /// What the call offers for its reply.
    offer: KVec<Segment>,
    awaited: Awaited,
}

struct SqState {
    accounting: SqAccounting,
    pending: KVVec<PendingCall>,
    /// The buffers that are not posted.
    buffers: KVVec<SendBuffer>,
}

impl SqState {
    fn new(pd: &Arc<ProtectionDomain>, limits: Limits, requests: usize) -> Result<Self> {
        let mut pending = KVVec::with_capacity(requests, GFP_KERNEL)?;
        for _ in 0..requests {
            let call = PendingCall {
                offer: KVec::with_capacity(RESERVED_SEGMENTS, GFP_KERNEL)?,
                awaited: Awaited::default(),
            };
            pending.push(call, GFP_KERNEL)?;
        }

        // If a batch of buffers is out, one of their Sends is signalled and will bring them back.
        let mut buffers = KVVec::with_capacity(limits.send_ring() as usize, GFP_KERNEL)?;
        for _ in 0..signal_batch(limits.max_calls) {
            buffers.push(SendBuffer::new(pd, MIN_THRESHOLD)?, GFP_KERNEL)?;
        }
        Ok(Self {
            accounting: SqAccounting::new(limits),
            pending,
            buffers,
        })
    }

    /// Gives `buffer` back if it does not fit, so that it can be dropped without the lock.
    fn keep(&mut self, buffer: SendBuffer) -> Option<SendBuffer> {
        Some(self.buffers.push_within_capacity(buffer).err()?.0)
    }
}

#[pin_data]
pub(crate) struct SendQueue {
    #[pin]
    state: SpinLock<SqState>,
}

/// What a Send carries to its completion.
pub(crate) struct PostedSend {
    slot: usize,
    wrs: SendWrs,
}

/// What a Send is, as far as its bookkeeping goes.
pub(crate) enum Purpose {
    /// A call whose first `offered` segments are for its reply.
    Call {
        xid: Xid,
        mode: ReplyMode,
        offered: usize,
    },
    CallbackReply,
}

impl SendQueue {
    /// Makes the state of `requests` requests.
    pub(crate) fn new(
        pd: &Arc<ProtectionDomain>,
        limits: Limits,
        requests: usize,
    ) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            state <- new_spinlock!(SqState::new(pd, limits, requests)?),
        })
    }

    /// Takes the memory for the next Send of `slot`: its empty list of segments, and a buffer.
    ///
    /// If the queue is full, this fails with `EAGAIN`. It first calls `wait` under the lock, so that
    /// no completion can come between the test and `xprt_wait_for_buffer_space()`.
    #[inline]
    pub(crate) fn start(
        &self,
        slot: usize,
        wait: impl FnOnce(),
    ) -> Result<(KVec<Segment>, Option<SendBuffer>)> {
        let mut state = self.state.lock();
        if state.accounting.stall_if_full() {
            wait();
            return Err(EAGAIN);
        }

        let pending = state.pending.get_mut(slot).ok_or(ENOTCONN)?;
        // A call that lent nothing can be abandoned without our hearing of it.
        pending.awaited = Awaited::default();
        pending.offer.clear();
        Ok((mem::take(&mut pending.offer), state.buffers.pop()))
    }

    /// Takes back what [`Self::start`] gave out. Returns the buffer if there is no place for it.
    pub(crate) fn cancel(
        &self,
        slot: usize,
        segments: KVec<Segment>,
        buffer: Option<SendBuffer>,
    ) -> Option<SendBuffer> {
        let mut state = self.state.lock();
        if let Some(pending) = state.pending.get_mut(slot) {
            pending.offer = segments;
        }
        buffer.and_then(|buffer| state.keep(buffer))
    }

    /// Accounts for a Send with `mrs` registrations, and takes its `segments` and its `buffer`.
    ///
    /// `post` is told whether to signal the Send. It runs under the lock, which keeps
    /// [`Self::take_pending`] from a call that is not posted yet.
    #[inline]
    pub(crate) fn post<R>(
        &self,
        slot: usize,
        mrs: u32,
        purpose: Purpose,
        segments: &mut KVec<Segment>,
        buffer: &mut Option<SendBuffer>,
        post: impl FnOnce(SendBuffer, bool, PostedSend) -> R,
    ) -> Result<R> {
        // No later Send need come to retire this one, and the next callback needs its request.
        let force_signal = matches!(purpose, Purpose::CallbackReply);

        let mut guard = self.state.lock();
        let state = &mut *guard;
        let pending = state.pending.get_mut(slot).ok_or(ENOTCONN)?;
        let admission = state.accounting.admit(mrs, force_signal).ok_or(ENOBUFS)?;
        let buffer = buffer.take().ok_or(ENOBUFS)?;

        if let Purpose::Call { xid, mode, offered } = purpose {
            segments.truncate(offered);
            pending.awaited = Awaited::new(xid, mode, admission.fence);
        }
        mem::swap(&mut pending.offer, segments);
        let wrs = admission.send;
        Ok(post(buffer, admission.signalled, PostedSend { slot, wrs }))
    }

    /// Changes the state, and lets a stalled task go on if that has made room.
    fn update_and_wake(&self, xprt: &Xprt<impl Transport>, change: impl FnOnce(&mut SqState)) {
        let mut state = self.state.lock();
        change(&mut state);
        if state.accounting.end_stall() {
            xprt.write_space();
        }
    }

    /// The device is done with a Send. Returns its slot.
    pub(crate) fn retire(
        &self,
        xprt: &Xprt<impl Transport>,
        buffer: SendBuffer,
        send: PostedSend,
    ) -> usize {
        let PostedSend { slot, wrs } = send;
        let mut _surplus = None;
        self.update_and_wake(xprt, |state| {
            state.accounting.retired(wrs);
            _surplus = state.keep(buffer);
        });
        slot
    }

    pub(crate) fn fenced(&self, xprt: &Xprt<impl Transport>, wrs: InvWrs) {
        self.update_and_wake(xprt, |state| state.accounting.fenced(wrs));
    }

    /// The XID of the call in `slot` whose reply is awaited.
    pub(crate) fn awaited(&self, slot: usize) -> Option<Xid> {
        let state = self.state.lock();
        state.pending.get(slot)?.awaited.xid()
    }

    /// Stops awaiting the reply to the call in `slot`, after showing `f` what it offered.
    ///
    /// Only one caller gets a result, and it must then fence the call.
    pub(crate) fn take_pending<R>(
        &self,
        slot: usize,
        f: impl FnOnce(Offer<'_>) -> R,
    ) -> Option<(InvWrs, R)> {
        let mut state = self.state.lock();
        let pending = state.pending.get_mut(slot)?;
        let (mode, fence) = pending.awaited.take_pending()?;
        let segments = &pending.offer;
        Some((fence, f(Offer { mode, segments })))
    }
}
