// SPDX-License-Identifier: GPL-2.0

//! The buffers in which SUNRPC encodes a call and decodes its reply.
//!
//! All slots share them, so a transport has only as many as it has used at once. When no more can
//! be allocated, a task gets those of the next task that finishes.

use crate::{bindings, buffer::Buffer, pool::Pool};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

pub(super) struct RpcBuffers {
    pub(super) call: Buffer,
    pub(super) reply: Buffer,
    /// Its place in the pool.
    place: usize,
}

impl RpcBuffers {
    #[cold]
    fn new(place: usize, len: usize, gfp: bindings::gfp_t) -> Result<Self> {
        Ok(Self {
            call: Buffer::new(len, gfp)?,
            reply: Buffer::new(len, gfp)?,
            place,
        })
    }
}

/// # Invariants
///
/// A pair in `pairs` has the number of its place.
pub(super) struct BufferPool {
    pairs: Pool<RpcBuffers>,
    least_len: usize,
    reserved: usize,
    regrown: Atomic<u64>,
}

impl BufferPool {
    /// Makes a pool for `slots` users, which never has fewer than `reserved` pairs. No buffer is
    /// shorter than `least_len`.
    pub(super) fn new(slots: usize, least_len: usize, reserved: usize) -> Result<Self> {
        let gfp = kernel::bindings::GFP_KERNEL;
        let fill = |place| (place < reserved).then(|| RpcBuffers::new(place, least_len, gfp));
        // INVARIANT: `fill` gives each pair its place.
        Ok(Self {
            // One more for `shrink`.
            pairs: Pool::new(slots.max(reserved) + 1, |place| fill(place).transpose())?,
            least_len,
            reserved,
            regrown: Atomic::new(0),
        })
    }

    /// Takes buffers of at least `call` and `reply` bytes.
    #[inline(always)]
    pub(super) fn take(
        &self,
        call: usize,
        reply: usize,
        gfp: bindings::gfp_t,
    ) -> Result<RpcBuffers> {
        match self.pairs.take().ok_or(ENOMEM)? {
            (_, Some(pair)) if pair.call.len() >= call && pair.reply.len() >= reply => Ok(pair),
            // SAFETY: We have just taken the place, and the pair from it.
            (place, pair) => unsafe { self.provide(place, pair, [call, reply], gfp) },
        }
    }

    /// Makes `pair`, or enlarges it. On an error its place is free again.
    ///
    /// # Safety
    ///
    /// The caller must have taken `place` from `pairs`, and found `pair` there.
    #[cold]
    #[inline(never)]
    unsafe fn provide(
        &self,
        place: usize,
        pair: Option<RpcBuffers>,
        [call, reply]: [usize; 2],
        gfp: bindings::gfp_t,
    ) -> Result<RpcBuffers> {
        let new = || RpcBuffers::new(place, self.least_len, gfp);
        // SAFETY: The place is ours by the contract.
        let free_place = |pair| unsafe { self.pairs.put(place, pair) };
        let mut pair = pair
            .map_or_else(new, Ok)
            .inspect_err(|_| free_place(None))?;

        let grown = self.grow(&mut pair.call, call, gfp);
        match grown.and_then(|()| self.grow(&mut pair.reply, reply, gfp)) {
            Ok(()) => Ok(pair),
            Err(error) => {
                free_place(Some(pair));
                Err(error)
            }
        }
    }

    fn grow(&self, buffer: &mut Buffer, len: usize, gfp: bindings::gfp_t) -> Result {
        if buffer.len() >= len {
            return Ok(());
        }
        match Buffer::new(len.checked_next_power_of_two().ok_or(ENOMEM)?, gfp) {
            Ok(grown) => *buffer = grown,
            Err(error) => return self.exchange(buffer, len).ok_or(error),
        }
        self.regrown.add(len as u64, Relaxed);
        Ok(())
    }

    /// Exchanges `buffer` for a spare one that has `len` bytes.
    ///
    /// The pair that failed to grow is the next to be taken, so its task would never see the others.
    fn exchange(&self, buffer: &mut Buffer, len: usize) -> Option<()> {
        let mut exchange = |pair: &mut Option<RpcBuffers>| {
            let RpcBuffers { call, reply, .. } = pair.as_mut()?;
            let others = [call, reply].into_iter().filter(|other| other.len() >= len);
            core::mem::swap(buffer, others.min_by_key(|other| other.len())?);
            Some(())
        };
        (0..self.pairs.len()).find_map(|place| self.pairs.with_free(place, &mut exchange)?)
    }

    /// This does not sleep.
    ///
    /// # Safety
    ///
    /// `pair` must have come from [`Self::take`] of this pool.
    #[inline]
    pub(super) unsafe fn put(&self, pair: RpcBuffers) {
        // INVARIANT: The pair goes to the place whose number it has.
        // SAFETY: That place has been taken for as long as the pair has been out.
        unsafe { self.pairs.put(pair.place, Some(pair)) };
    }

    /// Frees the pairs that are neither in use nor reserved.
    pub(super) fn shrink(&self) {
        self.pairs.shrink(self.reserved);
    }

    /// The bytes that were asked for of buffers that had to be replaced.
    pub(super) fn regrown(&self) -> u64 {
        self.regrown.load(Relaxed)
    }
}
