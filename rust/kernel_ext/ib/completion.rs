// SPDX-License-Identifier: GPL-2.0

//! Turns completions into calls of a [`Handler`].

use super::{
    dma::{RecvBuffer, SendBuffer},
    mr::FreeRegions,
    qp::{QueuePair, State},
};
use crate::bindings;
use core::{marker::PhantomData, mem::offset_of};
use kernel::{prelude::*, sync::atomic::Relaxed, types::Opaque};

/// The user of a connection.
///
/// All calls are in process context, with no lock of the queue pair held. Those that come from
/// completions come one after another.
pub trait Handler: Sized + Send + Sync + 'static {
    /// What a Send carries until it is finished.
    type SendContext: Send + Unpin;
    /// What a fence carries until it is finished.
    type FenceContext: Send + Unpin;

    /// A message has arrived. Its Send may have invalidated one of our keys.
    fn received(
        qp: &QueuePair<Self>,
        buffer: RecvBuffer,
        invalidation: Option<Invalidation<'_, Self>>,
    );

    /// The device is done with a Send, whether or not it arrived.
    fn sent(qp: &QueuePair<Self>, buffer: SendBuffer, context: Self::SendContext);

    /// The peer can no longer reach the memory that was fenced, and its loans are back. `regions`
    /// is empty if that took destroying them.
    fn fenced(qp: &QueuePair<Self>, regions: FreeRegions, context: Self::FenceContext);

    /// Work has failed, and the connection with it. This is called for all work that is flushed.
    fn failed(qp: &QueuePair<Self>, status: Status);
}

/// Proof that the peer has invalidated a key.
///
/// It cannot leave the completion that brought it. A key comes round again only after 256
/// registrations, which would take other completions, so it cannot be mistaken for a later use.
pub struct Invalidation<'a, H: Handler> {
    key: u32,
    qp: &'a QueuePair<H>,
    _not_send: PhantomData<*const ()>,
}

impl<H: Handler> Invalidation<'_, H> {
    pub(super) fn key_on(&self, qp: &QueuePair<H>) -> Option<u32> {
        core::ptr::eq(self.qp, qp).then_some(self.key)
    }
}

/// Why work failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(bindings::ib_wc_status);

impl Status {
    /// The queue pair had already stopped.
    pub const FLUSHED: Self = Self(bindings::IB_WC_WR_FLUSH_ERR);
    /// The peer acknowledged none of the attempts to send.
    pub const RETRIES_EXCEEDED: Self = Self(bindings::IB_WC_RETRY_EXC_ERR);
    /// The peer had no Receive posted.
    pub const RECEIVER_NOT_READY: Self = Self(bindings::IB_WC_RNR_RETRY_EXC_ERR);

    /// The RDMA core's words for it.
    pub fn text(self) -> &'static CStr {
        // SAFETY: For any value, this returns a static C string of the RDMA core, a dependency.
        unsafe { CStr::from_char_ptr(bindings::ib_wc_status_msg(self.0)) }
    }
}

/// One completion entry for each kind of work.
///
/// # Invariants
///
/// It is the field `completions` of the `QueuePair<H>` that it was made for.
#[pin_data]
pub(super) struct Completions {
    #[pin]
    pub(super) received: Opaque<bindings::ib_cqe>,
    #[pin]
    pub(super) sent: Opaque<bindings::ib_cqe>,
    #[pin]
    pub(super) fenced: Opaque<bindings::ib_cqe>,
    #[pin]
    pub(super) probed: Opaque<bindings::ib_cqe>,
    /// Heard of only when it fails.
    #[pin]
    pub(super) unsignalled: Opaque<bindings::ib_cqe>,
}

// SAFETY: The entries are function pointers that never change.
unsafe impl Send for Completions {}
// SAFETY: As above.
unsafe impl Sync for Completions {}

const RECEIVED: usize = offset_of!(Completions, received);
const SENT: usize = offset_of!(Completions, sent);
const FENCED: usize = offset_of!(Completions, fenced);
const PROBED: usize = offset_of!(Completions, probed);
const UNSIGNALLED: usize = offset_of!(Completions, unsignalled);

impl Completions {
    pub(super) fn new<H: Handler>() -> impl PinInit<Self> {
        pin_init!(Self {
            received: Opaque::new(bindings::ib_cqe {
                done: Some(done::<H, RECEIVED>)
            }),
            sent: Opaque::new(bindings::ib_cqe {
                done: Some(done::<H, SENT>)
            }),
            fenced: Opaque::new(bindings::ib_cqe {
                done: Some(done::<H, FENCED>)
            }),
            probed: Opaque::new(bindings::ib_cqe {
                done: Some(done::<H, PROBED>)
            }),
            unsignalled: Opaque::new(bindings::ib_cqe {
                done: Some(done::<H, UNSIGNALLED>)
            }),
        })
    }
}

/// # Safety
///
/// `wc` must be valid, and its entry must be the one at offset `KIND` of a `QueuePair<H>`'s
/// [`Completions`].
unsafe extern "C" fn done<H: Handler, const KIND: usize>(
    _: *mut bindings::ib_cq,
    wc: *mut bindings::ib_wc,
) {
    // SAFETY: `wc` is valid. Its entry and its status are set even when the work has failed.
    let (cqe, status) = unsafe { ((*wc).__bindgen_anon_1.wr_cqe, (*wc).status) };
    let offset = offset_of!(QueuePair<H>, completions) + KIND;
    // SAFETY: The entry is that far into a queue pair, which its `Endpoint` keeps alive until the
    // completion queue is freed.
    let qp = unsafe { &*cqe.byte_sub(offset).cast::<QueuePair<H>>() };

    if status != bindings::IB_WC_SUCCESS {
        match KIND {
            RECEIVED => qp.recv.lock().state = State::Failed,
            _ => qp.send.lock().state = State::Failed,
        }
        return H::failed(qp, Status(status));
    }
    match KIND {
        // SAFETY: `wc` is valid, and all of it is set on success.
        RECEIVED => received(qp, unsafe { &*wc }),
        SENT => sent(qp),
        FENCED => fenced(qp),
        PROBED => qp.send.lock().probing = false,
        _ => {}
    }
}

fn received<H: Handler>(qp: &QueuePair<H>, wc: &bindings::ib_wc) {
    let mut queue = qp.recv.lock();
    let buffer = match queue.state {
        State::Failed => None,
        _ => queue.buffers.pop(),
    };
    qp.receives.store(queue.buffers.len(), Relaxed);
    drop(queue);
    let Some(mut buffer) = buffer else {
        return;
    };
    buffer.take_back(wc.byte_len as usize);

    let invalidates = wc.wc_flags & bindings::IB_WC_WITH_INVALIDATE as c_int != 0;
    let invalidation = invalidates.then_some(Invalidation {
        // SAFETY: Both members of the union are integers of the same size.
        key: unsafe { wc.ex.invalidate_rkey },
        qp,
        _not_send: PhantomData,
    });
    H::received(qp, buffer, invalidation);
}

/// Finishes the oldest signalled Send, and the unsignalled ones ahead of it.
fn sent<H: Handler>(qp: &QueuePair<H>) {
    let next = || {
        let mut queue = qp.send.lock();
        match queue.state {
            State::Failed => None,
            _ => queue.sends.pop(),
        }
    };
    while let Some(send) = next() {
        H::sent(qp, send.buffer, send.context);
        if send.signalled {
            break;
        }
    }
}

fn fenced<H: Handler>(qp: &QueuePair<H>) {
    let mut queue = qp.send.lock();
    let fence = match queue.state {
        State::Failed => None,
        _ => queue.fences.pop(),
    };
    drop(queue);
    if let Some((regions, context)) = fence {
        // SAFETY: The last invalidation of the oldest fence has succeeded, so all of them have.
        H::fenced(qp, unsafe { regions.release() }, context);
    }
}
