// SPDX-License-Identifier: GPL-2.0

//! The Send Queue of a connection, and what each request has on it.

use crate::{
    cause::Cause,
    connection::Queues,
    proto::{
        awaited::Awaited,
        call::Offer,
        limits::{signal_batch, Limits},
        plan::{Registration, ReplyMode},
        private_data::MIN_THRESHOLD,
        send_budget::{FenceCharge, SendBudget, SendCharge},
        wire::{Segment, Xid},
    },
    transport::RdmaTransport,
};
use core::mem::{self, ManuallyDrop};
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{Arc, SpinLock},
    try_pin_init,
};
use kernel_ext::{
    compat::{ENOBUFS, ENOTCONN},
    ib::{Domain, MappedRegions, PostError, SendBuffer, SendWork},
    sunrpc::{Locked, Xprt},
};

/// Covers a call with a head, a payload and a tail in chunks, so that it needs no allocation.
const STOCKED_SEGMENTS: usize = 4;

/// A request's state on one connection.
struct Exchange {
    /// What the call offers for its reply.
    offer: KVec<Segment>,
    awaited: Awaited,
}

struct Ledger {
    budget: SendBudget,
    exchanges: KVVec<Exchange>,
    /// The buffers that are not posted.
    buffers: KVVec<SendBuffer>,
}

impl Ledger {
    fn new(domain: &Arc<Domain>, limits: Limits, requests: usize) -> Result<Self> {
        let mut exchanges = KVVec::with_capacity(requests, GFP_KERNEL)?;
        for _ in 0..requests {
            let exchange = Exchange {
                offer: KVec::with_capacity(STOCKED_SEGMENTS, GFP_KERNEL)?,
                awaited: Awaited::default(),
            };
            exchanges.push(exchange, GFP_KERNEL)?;
        }

        // If a batch of buffers is out, one of their Sends is signalled and will bring them back.
        let mut buffers = KVVec::with_capacity(limits.send_ring() as usize, GFP_KERNEL)?;
        for _ in 0..signal_batch(limits.max_calls) {
            buffers.push(SendBuffer::new(domain, MIN_THRESHOLD)?, GFP_KERNEL)?;
        }
        Ok(Self {
            budget: SendBudget::new(limits),
            exchanges,
            buffers,
        })
    }

    /// Gives `buffer` back if it does not fit, so that it can be dropped without the lock.
    fn keep(&mut self, buffer: SendBuffer) -> Option<SendBuffer> {
        Some(self.buffers.push_within_capacity(buffer).err()?.0)
    }
}

#[pin_data]
pub(crate) struct Sender {
    #[pin]
    ledger: SpinLock<Ledger>,
}

/// What a Send carries to its completion.
pub(crate) struct PostedSend {
    slot: usize,
    charge: SendCharge,
}

/// A Send in the making. Dropping it undoes everything.
pub(crate) struct Draft<'a> {
    qp: &'a Queues,
    slot: usize,
    buffer: Option<SendBuffer>,
    /// Goes back to the request. Dropping even an empty vector would call the allocator.
    pub(crate) segments: ManuallyDrop<KVec<Segment>>,
    pub(crate) regions: MappedRegions,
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

impl Sender {
    /// Makes the state of `requests` requests.
    pub(crate) fn new(
        domain: &Arc<Domain>,
        limits: Limits,
        requests: usize,
    ) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            ledger <- new_spinlock!(Ledger::new(domain, limits, requests)?),
        })
    }

    /// Changes the ledger, and lets a stalled task go on if that has made room.
    fn settle(&self, xprt: &Xprt<RdmaTransport>, change: impl FnOnce(&mut Ledger)) {
        let mut ledger = self.ledger.lock();
        change(&mut ledger);
        if ledger.budget.end_stall() {
            xprt.room_available();
        }
    }

    pub(crate) fn sent(&self, xprt: &Xprt<RdmaTransport>, buffer: SendBuffer, send: PostedSend) {
        let PostedSend { slot, charge } = send;
        let mut _surplus = None;
        self.settle(xprt, |ledger| {
            ledger.budget.swept(charge);
            _surplus = ledger.keep(buffer);
        });
        RdmaTransport::release_request(xprt, |requests| requests.send_done(slot));
    }

    pub(crate) fn fenced(&self, xprt: &Xprt<RdmaTransport>, charge: FenceCharge) {
        self.settle(xprt, |ledger| ledger.budget.fenced(charge));
    }

    /// The XID of the call in `slot` whose reply is awaited.
    pub(crate) fn awaited(&self, slot: usize) -> Option<Xid> {
        let ledger = self.ledger.lock();
        ledger.exchanges.get(slot)?.awaited.xid()
    }

    /// Stops awaiting the reply to the call in `slot`, after showing `f` what it offered.
    ///
    /// Only one caller gets a result, and it must then fence the call.
    pub(crate) fn conclude<R>(
        &self,
        slot: usize,
        f: impl FnOnce(Offer<'_>) -> R,
    ) -> Option<(FenceCharge, R)> {
        let mut ledger = self.ledger.lock();
        let exchange = ledger.exchanges.get_mut(slot)?;
        let (mode, fence) = exchange.awaited.conclude()?;
        let segments = &exchange.offer;
        Some((fence, f(Offer { mode, segments })))
    }
}

impl<'a> Draft<'a> {
    /// Starts the Send of the request in `slot`, or fails with `EAGAIN` until there is room.
    ///
    /// Only the holder of the transport lock takes room, so it is still there when the draft is
    /// posted.
    pub(crate) fn new(
        xprt: &Locked<'_, RdmaTransport>,
        qp: &'a Queues,
        slot: usize,
    ) -> Result<Self> {
        let mut ledger = qp.sender.ledger.lock();
        if ledger.budget.stall_if_full() {
            // Under the lock, so that no completion can slip in before the task waits.
            xprt.wait_for_room();
            xprt.stats.send_queue_full.add(1);
            return Err(EAGAIN);
        }

        let exchange = ledger.exchanges.get_mut(slot).ok_or(ENOTCONN)?;
        // A call that lent nothing can be abandoned without our hearing of it.
        exchange.awaited = Awaited::default();
        exchange.offer.clear();
        Ok(Self {
            qp,
            slot,
            segments: ManuallyDrop::new(mem::take(&mut exchange.offer)),
            buffer: ledger.buffers.pop(),
            regions: MappedRegions::default(),
        })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.buffer.as_ref().map_or(0, SendBuffer::capacity)
    }

    /// Makes the buffer hold `len` bytes.
    pub(crate) fn reserve(&mut self, len: usize) -> Result {
        if self.capacity() < len {
            let len = len.next_power_of_two().max(MIN_THRESHOLD);
            self.buffer = Some(SendBuffer::new(self.qp.domain(), len)?);
        }
        Ok(())
    }

    /// Has `write` fill the first `len` bytes of the buffer exactly, given the draft's segments.
    pub(crate) fn fill(
        &mut self,
        len: usize,
        write: impl for<'b> FnOnce(&[Segment], &'b mut [u8]) -> Option<&'b mut [u8]>,
    ) -> Result {
        let limits = &self.qp.terms;
        if len > limits.thresholds.send || self.registrations() > limits.limits.regions_per_call {
            return Err(EMSGSIZE);
        }
        self.reserve(len)?;
        let bytes = self
            .buffer
            .as_mut()
            .and_then(|b| b.bytes_mut().get_mut(..len));
        match bytes.and_then(|bytes| write(&self.segments, bytes)) {
            Some([]) => Ok(()),
            _ => Err(EINVAL),
        }
    }

    fn registrations(&self) -> u32 {
        match self.qp.terms.registration {
            Registration::Frwr { .. } => self.regions.count(),
            Registration::Physical => 0,
        }
    }

    /// Posts the `len` bytes that were filled in. `commit` runs just before, and no reply is looked
    /// at in between.
    ///
    /// If posting fails, so does the connection, and SUNRPC sends a call again on the next one.
    pub(crate) fn post(mut self, len: usize, purpose: Purpose, commit: impl FnOnce()) -> Result {
        let (qp, slot) = (self.qp, self.slot);
        let xprt = qp.xprt();
        // Nothing need follow a callback's reply, and its request must not wait for that.
        let urgent = matches!(purpose, Purpose::CallbackReply);

        let mut guard = qp.sender.ledger.lock();
        let ledger = &mut *guard;
        let exchange = ledger.exchanges.get_mut(slot).ok_or(ENOTCONN)?;
        let admission = ledger
            .budget
            .admit(self.registrations(), urgent)
            .ok_or(ENOBUFS)?;
        let buffer = self.buffer.take().ok_or(ENOBUFS)?;

        if let Purpose::Call { xid, mode, offered } = purpose {
            self.segments.truncate(offered);
            exchange.awaited = Awaited::new(xid, mode, admission.fence);
        }
        mem::swap(&mut exchange.offer, &mut self.segments);
        xprt.requests.lock().send_posted(slot);
        commit();
        let result = qp.post_send(SendWork {
            tag: slot,
            regions: mem::take(&mut self.regions),
            buffer,
            len,
            signalled: admission.signalled,
            context: PostedSend {
                slot,
                charge: admission.send,
            },
        });
        drop(guard);

        xprt.stats.sends.add(1);
        xprt.stats.sends_signalled.add(admission.signalled.into());
        match result {
            Ok(()) => {}
            Err(PostError::Failed(error)) => qp.health.fail(Cause::Post(error)),
            Err(PostError::Refused(work)) => {
                qp.health.fail(Cause::Post(ENOTCONN));
                qp.regions.put(work.regions.unmap());
                qp.sender.sent(xprt, work.buffer, work.context);
            }
        }
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.qp.regions.put(mem::take(&mut self.regions).unmap());
        if self.buffer.is_none() && self.segments.capacity() == 0 {
            return;
        }
        let mut ledger = self.qp.sender.ledger.lock();
        self.buffer = self.buffer.take().and_then(|buffer| ledger.keep(buffer));
        let segments = mem::take(&mut *self.segments);
        if let Some(exchange) = ledger.exchanges.get_mut(self.slot) {
            exchange.offer = segments;
        }
    }
}
