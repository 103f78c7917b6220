// SPDX-License-Identifier: GPL-2.0

//! Posting work, and what the queues own while it is in flight.
//!
//! A queue completes its work in the order it was posted, so each keeps a ring, and a successful
//! completion stands for the oldest entries of that ring. No completion carries a pointer to an
//! entry. What fails or is flushed stays in its ring until the connection is gone.

use super::{
    completion::{Completions, Handler, Invalidation},
    connect::ConnectedId,
    dma::{RecvBuffer, SendBuffer},
    mr::{work_request, FreeMrs, MappedMrs, PostedMrs},
    pd::ProtectionDomain,
};
use crate::{bindings, compat::ENOTCONN, ring::Ring};
use core::{mem, ops::Deref, ptr};
use kernel::{
    error::to_result,
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLock,
    },
    try_pin_init,
};

/// The most Receives in one call to the device.
const RECEIVE_CHAIN: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum State {
    /// The queue pair is valid for as long as the queue's lock is held.
    Open(*mut bindings::ib_qp),
    /// Nothing more is posted.
    Closed,
    /// A completion has failed, so later ones no longer match the ring either.
    Failed,
}

// SAFETY: Any thread may post to a queue pair.
unsafe impl Send for State {}

impl State {
    fn close(&mut self) {
        if let Self::Open(_) = self {
            *self = Self::Closed;
        }
    }

    /// Closes the queue if a post has failed: part of its chain may be in the queue all the same.
    fn check(&mut self, status: c_int) -> Result {
        to_result(status).inspect_err(|_| self.close())
    }
}

pub(super) struct PostedSend<H: Handler> {
    pub(super) buffer: SendBuffer,
    pub(super) signalled: bool,
    pub(super) context: H::SendContext,
}

pub(super) struct SendQueue<H: Handler> {
    pub(super) state: State,
    pub(super) sends: Ring<PostedSend<H>>,
    pub(super) fences: Ring<(PostedMrs, H::FenceContext)>,
    /// The MRs that the peer can reach, by slot.
    registered: KVVec<PostedMrs>,
    /// Whether the entry that is kept for a probe is taken.
    pub(super) probing: bool,
}

pub(super) struct RecvQueue {
    pub(super) state: State,
    pub(super) buffers: Ring<RecvBuffer>,
}

/// A Send, and the registrations that go ahead of it.
pub struct SendWork<H: Handler> {
    /// The slot under which the queue pair keeps `mrs`.
    pub slot: usize,
    /// The MRs to register.
    pub mrs: MappedMrs,
    /// The message.
    pub buffer: SendBuffer,
    /// Its length.
    pub len: usize,
    /// Whether to ask for a completion. Without one, the Send is done when a later one completes.
    pub signalled: bool,
    /// What [`Handler::sent`] will get.
    pub context: H::SendContext,
}

/// Why work was not posted.
pub enum PostError<W> {
    /// The queue is closed or full, or the work is not for it.
    Refused(W),
    /// The device has failed. The queue is closed, and keeps the work until it is torn down.
    Failed(Error),
}

/// The queues of a connection, with their [`Handler`], which this dereferences to.
///
/// It may outlive the connection, and then refuses all work.
#[pin_data]
#[doc(alias = "ib_qp")]
pub struct QueuePair<H: Handler> {
    #[pin]
    pub(super) completions: Completions,
    #[pin]
    pub(super) send: SpinLock<SendQueue<H>>,
    #[pin]
    pub(super) recv: SpinLock<RecvQueue>,
    /// The length of the ring in `recv`, for reading without its lock.
    pub(super) receives: Atomic<usize>,
    #[pin]
    handler: H,
    pd: Arc<ProtectionDomain>,
    checks_invalidations: bool,
}

impl<H: Handler> Deref for QueuePair<H> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.handler
    }
}

impl<H: Handler> QueuePair<H> {
    /// The domain in which to make buffers and MRs for this connection.
    pub fn pd(&self) -> &Arc<ProtectionDomain> {
        &self.pd
    }

    /// Posts a Send and its registrations as one chain.
    ///
    /// The caller keeps count of the Send Queue's depth. Overrunning it fails the connection.
    #[doc(alias = "ib_post_send")]
    pub fn post_send(&self, mut work: SendWork<H>) -> Result<(), PostError<SendWork<H>>> {
        if !work.buffer.0.is_in(&self.pd) || !work.mrs.are_in(&self.pd) {
            return Err(PostError::Refused(work));
        }
        let mut guard = self.send.lock();
        let queue = &mut *guard;
        let registered = queue.registered.get_mut(work.slot);
        let (State::Open(qp), Some(registered)) = (queue.state, registered) else {
            return Err(PostError::Refused(work));
        };
        if !registered.is_empty() {
            return Err(PostError::Refused(work));
        }

        let posted = PostedSend {
            buffer: work.buffer,
            signalled: work.signalled,
            context: work.context,
        };
        let mut data = match queue.sends.push(posted) {
            Ok(posted) => posted.buffer.hand_over(work.len),
            Err(PostedSend {
                buffer, context, ..
            }) => {
                return Err(PostError::Refused(SendWork {
                    buffer,
                    context,
                    ..work
                }));
            }
        };

        let cqe = match work.signalled {
            true => self.completions.sent.get(),
            false => self.completions.unsignalled_send.get(),
        };
        let mut send = work_request(bindings::IB_WR_SEND, cqe, work.signalled, ptr::null_mut());
        send.sg_list = &raw mut data;
        send.num_sge = 1;
        let cqe = self.completions.registration.get();
        let chain = registered.register(work.mrs, cqe, &raw mut send);

        // SAFETY: The queue is open and locked. The chain is copied by the call. Its buffer and its
        // regions are of this domain, and the queue keeps them until the device is done with them.
        let status = unsafe { bindings::ib_post_send(qp, chain) };
        queue.state.check(status).map_err(PostError::Failed)
    }

    /// Posts an RDMA Write of no bytes, unless the last one is unfinished, and says whether it did.
    ///
    /// It needs no key and no Receive, and the peer's software does not see it. If the peer's device
    /// does not acknowledge it, [`Handler::failed`] is called.
    pub fn probe(&self) -> Result<bool> {
        let mut queue = self.send.lock();
        let (State::Open(qp), false) = (queue.state, queue.probing) else {
            return Ok(false);
        };
        queue.probing = true;
        let cqe = self.completions.probed.get();
        let write = bindings::ib_rdma_wr {
            wr: work_request(bindings::IB_WR_RDMA_WRITE, cqe, true, ptr::null_mut()),
            remote_addr: 0,
            // No device looks the key up, but Chelsio's refuse 0.
            rkey: 1,
        };
        // SAFETY: The queue is open and locked. The request names no memory, and is copied.
        let status = unsafe { bindings::ib_post_send(qp, (&raw const write).cast()) };
        queue.state.check(status).map(|()| true)
    }

    /// Searches for the slot under which the invalidated key was still registered.
    pub fn slot_of(&self, invalidation: &Invalidation<'_, H>) -> Option<usize> {
        let key = invalidation.key_on(self)?;
        let mut queue = self.send.lock();
        let mut slots = queue.registered.iter_mut();
        slots.position(|mrs| mrs.have(key))
    }

    /// Credits a remote invalidation to the MRs under `slot`, if its key is one of theirs.
    ///
    /// On a device that does not check them, the fence invalidates the key all the same.
    pub fn accept_invalidation(&self, slot: usize, invalidation: Invalidation<'_, H>) -> bool {
        let Some(key) = invalidation.key_on(self) else {
            return false;
        };
        let mut queue = self.send.lock();
        let mrs = queue.registered.get_mut(slot);
        mrs.is_some_and(|mrs| match self.checks_invalidations {
            true => mrs.invalidated(key),
            false => mrs.have(key),
        })
    }

    /// Takes the MRs under `slot` away from the peer, and then calls [`Handler::fenced`]: from
    /// within this call if no key is left valid. Returns the number of keys that were.
    #[doc(alias = "IB_WR_LOCAL_INV")]
    pub fn invalidate(
        &self,
        slot: usize,
        context: H::FenceContext,
    ) -> Result<u32, PostError<H::FenceContext>> {
        let mut guard = self.send.lock();
        let queue = &mut *guard;
        let Some(registered) = queue.registered.get_mut(slot) else {
            return Err(PostError::Refused(context));
        };
        let mut mrs = mem::take(registered);
        let (cqe, last_cqe) = (&self.completions.invalidation, &self.completions.fenced);
        let (chain, keys) = mrs.invalidations(cqe.get(), last_cqe.get());

        if keys == 0 {
            drop(guard);
            // SAFETY: No key is marked as registered. Only a completion clears that mark, and only on
            // a device that refuses to invalidate a key before it is registered.
            H::fenced(self, unsafe { mrs.release() }, context);
            return Ok(0);
        }

        if let Err((mrs, context)) = queue.fences.push((mrs, context)) {
            *registered = mrs;
            return Err(PostError::Refused(context));
        }
        let State::Open(qp) = queue.state else {
            return Err(PostError::Failed(ENOTCONN));
        };
        // SAFETY: The queue is open and locked. The chain lies in the MRs' heap allocations,
        // which have not moved, and is copied by the call.
        let status = unsafe { bindings::ib_post_send(qp, chain) };
        queue.state.check(status).map_err(PostError::Failed)?;
        Ok(keys)
    }

    /// Returns the first thing that `take` gets out of the context of an unfinished fence. `take`
    /// must not sleep.
    pub fn take_from_fence<R>(
        &self,
        mut take: impl FnMut(&mut H::FenceContext) -> Option<R>,
    ) -> Option<R> {
        let mut queue = self.send.lock();
        let mut fences = queue.fences.iter_mut();
        fences.find_map(|(_, context)| take(context))
    }

    /// The number of Receives that are posted.
    #[inline]
    pub fn receives_posted(&self) -> usize {
        self.receives.load(Relaxed)
    }

    /// Posts up to `count` buffers from the end of `spare`: fewer if the queue fills up.
    #[doc(alias = "ib_post_recv")]
    pub fn post_receives(&self, spare: &mut KVVec<RecvBuffer>, count: usize) -> Result {
        if !spare
            .iter()
            .rev()
            .take(count)
            .all(|buffer| buffer.mapped.is_in(&self.pd))
        {
            return Err(EINVAL);
        }
        let mut queue = self.recv.lock();
        let mut left = count.min(spare.len()).min(queue.buffers.room());

        while left != 0 {
            let State::Open(qp) = queue.state else {
                return Err(ENOTCONN);
            };
            let len = left.min(RECEIVE_CHAIN);
            left -= len;

            // SAFETY: Both types are integers and pointers, for which zero is valid.
            let mut chain: [(bindings::ib_recv_wr, bindings::ib_sge); RECEIVE_CHAIN] =
                unsafe { mem::zeroed() };
            for (_, data) in &mut chain[..len] {
                // Neither step can fail, as `left` is within both bounds.
                let posted = spare
                    .pop()
                    .and_then(|buffer| queue.buffers.push(buffer).ok());
                *data = posted.ok_or(EINVAL)?.hand_over();
            }
            self.receives.store(queue.buffers.len(), Relaxed);
            let mut first = ptr::null_mut();
            for (work, data) in chain[..len].iter_mut().rev() {
                work.next = first;
                work.__bindgen_anon_1.wr_cqe = self.completions.received.get();
                work.sg_list = data;
                work.num_sge = 1;
                first = work;
            }

            // SAFETY: The queue is open and locked. The chain is copied by the call. Its buffers are
            // of this domain, and the ring keeps them, in the chain's order, until they complete.
            let status = unsafe { bindings::ib_post_recv(qp, first) };
            queue.state.check(status)?;
        }
        Ok(())
    }
}

/// The one owner of a connection in use.
///
/// Dropping it stops all posting, disconnects, drains both queues and destroys them. Then it
/// destroys the MRs that the peer could still reach, and finishes every Send and every fence
/// through the [`Handler`]. This waits for the handler, so it must not happen there.
#[doc(alias = "rpcrdma_ep")]
pub struct Endpoint<H: Handler> {
    connected: Option<ConnectedId>,
    qp: Arc<QueuePair<H>>,
}

impl<H: Handler> Endpoint<H> {
    /// Puts `connected` to use, for up to `sends` unfinished Sends and with slots below `slots`.
    pub fn new(
        connected: ConnectedId,
        sends: usize,
        slots: usize,
        handler: impl PinInit<H, Error>,
    ) -> Result<Self> {
        let mut registered = KVVec::with_capacity(slots, GFP_KERNEL)?;
        for _ in 0..slots {
            registered.push(PostedMrs::default(), GFP_KERNEL)?;
        }
        let state = State::Open(connected.queue_pair());
        let send = SendQueue {
            state,
            sends: Ring::new(sends.min(connected.send_depth))?,
            fences: Ring::new(slots)?,
            registered,
            probing: false,
        };
        let recv = RecvQueue {
            state,
            buffers: Ring::new(connected.recv_depth)?,
        };
        let pd = connected.pd.clone();
        let checks_invalidations = pd.device().checks_invalidations();
        let qp = try_pin_init!(QueuePair {
            completions <- Completions::new::<H>(),
            send <- new_spinlock!(send),
            recv <- new_spinlock!(recv),
            receives: Atomic::new(0),
            handler <- handler,
            pd,
            checks_invalidations,
        });
        Ok(Self {
            qp: Arc::pin_init(qp, GFP_KERNEL)?,
            connected: Some(connected),
        })
    }

    /// The queues.
    pub fn queue_pair(&self) -> &Arc<QueuePair<H>> {
        &self.qp
    }
}

impl<H: Handler> Drop for Endpoint<H> {
    fn drop(&mut self) {
        let qp = &*self.qp;
        qp.send.lock().state.close();
        qp.recv.lock().state.close();
        drop(self.connected.take());

        // Each item leaves the lock's scope before it is dropped or handed on, as either may sleep.
        let take_slot = |slot| qp.send.lock().registered.get_mut(slot).map(mem::take);
        (0..).map_while(take_slot).for_each(drop);

        for (mrs, context) in core::iter::from_fn(|| qp.send.lock().fences.pop()) {
            drop(mrs);
            H::fenced(qp, FreeMrs::default(), context);
        }
        for send in core::iter::from_fn(|| qp.send.lock().sends.pop()) {
            H::sent(qp, send.buffer, send.context);
        }
        core::iter::from_fn(|| qp.recv.lock().buffers.pop()).for_each(drop);
        qp.receives.store(0, Relaxed);
    }
}
