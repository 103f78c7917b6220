// SPDX-License-Identifier: GPL-2.0

//! The Receive Queue. Only completions use it, and those come one after another.
//!
//! Receives complete in the order they were posted, so a successful completion stands for the oldest
//! buffer of a ring. What fails or is flushed stays there until the connection is gone.

use super::{dma::RecvBuffer, pd::ProtectionDomain};
use crate::{bindings, ring::Ring};
use core::{mem, ptr};
use kernel::{prelude::*, sync::Arc};

/// The work request of one Receive.
#[derive(Clone, Copy)]
pub(super) struct RecvWork(bindings::ib_recv_wr, bindings::ib_sge);

impl RecvWork {
    // SAFETY: Both types are integers and pointers, for which zero is valid.
    pub(super) const UNUSED: Self = unsafe { mem::zeroed() };
}

/// # Invariants
///
/// All buffers are in the domain `pd`.
pub(super) struct RecvQueue {
    posted: Ring<RecvBuffer>,
    spare: KVVec<RecvBuffer>,
    buffer_len: usize,
    /// A Receive has failed, so later completions no longer match `posted`.
    pub(super) has_failed: bool,
    pd: Arc<ProtectionDomain>,
}

impl RecvQueue {
    pub(super) fn new(pd: &Arc<ProtectionDomain>, depth: usize, buffer_len: usize) -> Result<Self> {
        // INVARIANT: There are no buffers yet.
        Ok(Self {
            posted: Ring::new(depth)?,
            // One more for the buffer that is being read.
            spare: KVVec::with_capacity(depth + 1, GFP_KERNEL)?,
            buffer_len,
            has_failed: false,
            pd: pd.clone(),
        })
    }

    #[inline]
    pub(super) fn posted(&self) -> usize {
        self.posted.len()
    }

    /// Takes out the oldest buffer that was posted.
    ///
    /// # Safety
    ///
    /// The device must be done with it.
    #[inline]
    pub(super) unsafe fn pop(&mut self) -> Option<RecvBuffer> {
        self.posted.pop()
    }

    /// Keeps `buffer` for a later Receive. What does not fit could never be posted.
    #[inline]
    pub(super) fn recycle(&mut self, buffer: RecvBuffer) {
        // INVARIANT: A buffer of another domain is dropped.
        if buffer.is_in(&self.pd) {
            let _ = self.spare.push_within_capacity(buffer);
        }
    }

    /// Counts a buffer as posted for each entry of `works`, or fewer if memory is short or the queue
    /// is full. Returns the chain in `works` that the caller must now post, or null.
    pub(super) fn prepare(
        &mut self,
        works: &mut [RecvWork],
        cqe: *mut bindings::ib_cqe,
    ) -> *mut bindings::ib_recv_wr {
        let mut count = 0;
        for RecvWork(_, data) in works.iter_mut().take(self.posted.room()) {
            // INVARIANT: A new buffer is made in `pd`.
            let new = || RecvBuffer::new(&self.pd, self.buffer_len).ok();
            let buffer = self.spare.pop().or_else(new);
            let Some(Ok(buffer)) = buffer.map(|buffer| self.posted.push(buffer)) else {
                break;
            };
            *data = buffer.hand_over();
            count += 1;
        }
        let mut first = ptr::null_mut();
        for RecvWork(work, data) in works.iter_mut().take(count).rev() {
            work.next = first;
            work.__bindgen_anon_1.wr_cqe = cqe;
            work.sg_list = data;
            work.num_sge = 1;
            first = work;
        }
        first
    }
}
