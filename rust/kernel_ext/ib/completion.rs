// SPDX-License-Identifier: GPL-2.0

//! Turns completions into calls of a [`Handler`].

use super::{
    dma::{RecvBuffer, SendBuffer},
    mr::FreeMrs,
    qp::{QueuePair, State},
};
use crate::bindings;
use core::{marker::PhantomData, mem::offset_of};
use kernel::{prelude::*, sync::atomic::Relaxed, types::Opaque};

/// The user of a connection.
///
/// All calls are in process context, with no lock of the queue pair held. Those that come from
/// completions come one after another.
#[doc(alias = "ib_cqe")]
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

    /// The peer can no longer reach the memory that was fenced, and its loans are back. `mrs`
    /// is empty if that took destroying them.
    fn fenced(qp: &QueuePair<Self>, mrs: FreeMrs, context: Self::FenceContext);

    /// Work has failed, and the connection with it. This is called for all work that is flushed.
    fn failed(qp: &QueuePair<Self>, failure: Failure);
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

/// A completion that has failed.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    /// What was posted.
    pub work: Work,
    /// Why it failed.
    pub status: WcStatus,
    /// More of why, in a number that the device's maker knows, or zero.
    pub vendor_error: u32,
}

/// A kind of work request.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    /// A Receive.
    Receive,
    /// A Send.
    Send,
    /// The registration of a memory region.
    Registration,
    /// The local invalidation of a key.
    Invalidation,
    /// The RDMA Write of [`QueuePair::probe`].
    Probe,
}

/// Why work failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "ib_wc_status")]
pub struct WcStatus(bindings::ib_wc_status);

impl WcStatus {
    /// The queue pair had already stopped.
    pub const FLUSHED: Self = Self(bindings::IB_WC_WR_FLUSH_ERR);
    /// The peer acknowledged none of the attempts to send.
    pub const RETRIES_EXCEEDED: Self = Self(bindings::IB_WC_RETRY_EXC_ERR);
    /// A message was longer than its Receive.
    pub const TOO_LONG: Self = Self(bindings::IB_WC_LOC_LEN_ERR);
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
    // These three are heard of only when they fail, and a failed completion has no opcode.
    #[pin]
    pub(super) unsignalled_send: Opaque<bindings::ib_cqe>,
    #[pin]
    pub(super) registration: Opaque<bindings::ib_cqe>,
    #[pin]
    pub(super) invalidation: Opaque<bindings::ib_cqe>,
}

// SAFETY: The entries are function pointers that never change.
unsafe impl Send for Completions {}
// SAFETY: As above.
unsafe impl Sync for Completions {}

const RECEIVED: usize = offset_of!(Completions, received);
const SENT: usize = offset_of!(Completions, sent);
const FENCED: usize = offset_of!(Completions, fenced);
const PROBED: usize = offset_of!(Completions, probed);
const UNSIGNALLED_SEND: usize = offset_of!(Completions, unsignalled_send);
const REGISTRATION: usize = offset_of!(Completions, registration);
const INVALIDATION: usize = offset_of!(Completions, invalidation);

impl Completions {
    pub(super) fn new<H: Handler>() -> impl PinInit<Self> {
        type Done = unsafe extern "C" fn(*mut bindings::ib_cq, *mut bindings::ib_wc);
        let entry = |done: Done| Opaque::new(bindings::ib_cqe { done: Some(done) });
        // INVARIANT: The only caller is `Endpoint::<H>::new`, for that field.
        pin_init!(Self {
            received: entry(done::<H, RECEIVED>),
            sent: entry(done::<H, SENT>),
            fenced: entry(done::<H, FENCED>),
            probed: entry(done::<H, PROBED>),
            unsignalled_send: entry(done::<H, UNSIGNALLED_SEND>),
            registration: entry(done::<H, REGISTRATION>),
            invalidation: entry(done::<H, INVALIDATION>),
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
        let work = match KIND {
            RECEIVED => Work::Receive,
            SENT | UNSIGNALLED_SEND => Work::Send,
            REGISTRATION => Work::Registration,
            FENCED | INVALIDATION => Work::Invalidation,
            _ => Work::Probe,
        };
        let vendor_error = match qp.pd().device().sets_vendor_error() {
            // SAFETY: `wc` is valid, and such a device sets this field too.
            true => unsafe { (*wc).vendor_err },
            false => 0,
        };
        return failed(qp, work, status, vendor_error);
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

#[cold]
fn failed<H: Handler>(
    qp: &QueuePair<H>,
    work: Work,
    status: bindings::ib_wc_status,
    vendor_error: u32,
) {
    match work {
        Work::Receive => qp.recv.lock().state = State::Failed,
        _ => qp.send.lock().state = State::Failed,
    }
    let status = match (work, status) {
        // rxe says this of a Receive that is too short, and ours can have no other fault.
        (Work::Receive, bindings::IB_WC_LOC_QP_OP_ERR) => WcStatus::TOO_LONG,
        _ => WcStatus(status),
    };
    H::failed(
        qp,
        Failure {
            work,
            status,
            vendor_error,
        },
    );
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
    if let Some((mrs, context)) = fence {
        // SAFETY: The last invalidation of the oldest fence has succeeded, so all of them have.
        H::fenced(qp, unsafe { mrs.release() }, context);
    }
}
