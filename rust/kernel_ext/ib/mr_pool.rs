// SPDX-License-Identifier: GPL-2.0

//! The memory regions of a connection that describe no memory. The pool grows to what is lent at once.

use super::{mr::Mr, pd::ProtectionDomain};
use crate::{memalloc, pool::Pool};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// Most chunks fit an MR of this size, whose page lists take far less memory and setting up.
const SMALL_MR_PAGES: usize = 16;
/// How many of those [`MrPool::shrink`] leaves.
const KEPT_SMALL_MRS: usize = 4;

/// The memory regions of a connection.
#[derive(Clone, Copy, Default)]
pub struct MrConfig {
    /// The most pages in one.
    pub pages: usize,
    /// The most that one Send registers.
    pub per_send: usize,
    /// How many of the full size exist at all times, so that they need no allocation.
    pub reserved: usize,
}

/// # Invariants
///
/// An MR of fewer than `config.pages` pages belongs to `small`, and any other to `large`. It has
/// the number of its place there, and is in the domain `pd`.
pub(super) struct MrPool {
    small: Pool<KBox<Mr>>,
    large: Pool<KBox<Mr>>,
    config: MrConfig,
    allocated: Atomic<usize>,
    pd: Arc<ProtectionDomain>,
}

impl MrPool {
    /// Makes a pool for up to `most` MRs of each size.
    pub(super) fn new(pd: &Arc<ProtectionDomain>, config: MrConfig, most: usize) -> Result<Self> {
        let reserve = |place| (place < config.reserved).then(|| allocate(pd, config.pages, place));
        // INVARIANT: `reserve` makes only large MRs, each for its place.
        Ok(Self {
            small: Pool::new(most, |_| Ok(None))?,
            large: Pool::new(most.max(config.reserved), |place| {
                reserve(place).transpose()
            })?,
            config,
            allocated: Atomic::new(config.reserved),
            pd: pd.clone(),
        })
    }

    /// Takes an MR for `pages` pages, or for as many as an MR can have. It calls `on_allocation`
    /// if it had to make one, which may sleep.
    #[inline(always)]
    pub(super) fn take(&self, pages: usize, on_allocation: impl Fn()) -> Result<KBox<Mr>> {
        let take = |pool: &Pool<_>, pages| match pool.take()? {
            (_, Some(mr)) => Some(mr),
            // SAFETY: We have just taken the place, and the callers name the size of that pool.
            (place, None) => unsafe { self.fill(pool, place, pages, &on_allocation) },
        };
        let is_small = pages <= SMALL_MR_PAGES && SMALL_MR_PAGES < self.config.pages;
        let small = is_small.then(|| take(&self.small, SMALL_MR_PAGES));
        let mr = small.flatten();
        // Whatever the device calls it, it is out of something that other requests will give back.
        mr.or_else(|| take(&self.large, self.config.pages))
            .ok_or(ENOMEM)
    }

    /// Makes the MR of an empty place. If that fails, the place is free again.
    ///
    /// # Safety
    ///
    /// The caller must have taken `place` from `pool`, which is ours for MRs of `pages` pages.
    #[cold]
    #[inline(never)]
    unsafe fn fill(
        &self,
        pool: &Pool<KBox<Mr>>,
        place: usize,
        pages: usize,
        on_allocation: &dyn Fn(),
    ) -> Option<KBox<Mr>> {
        // INVARIANT: The contract gives the MR the size of its pool.
        let Ok(mr) = allocate(&self.pd, pages, place) else {
            // SAFETY: The place is ours by the contract.
            unsafe { pool.put(place, None) };
            return None;
        };
        self.allocated.add(1usize, Relaxed);
        on_allocation();
        Some(mr)
    }

    /// Unmaps `mr`, and takes it back. This does not sleep.
    ///
    /// # Safety
    ///
    /// It must have come from [`Self::take`] of this pool, and have no key that is or will be valid.
    #[inline]
    pub(super) unsafe fn put(&self, mut mr: KBox<Mr>) {
        // SAFETY: That is the contract.
        let loan = unsafe { mr.unmap() };
        let pool = if mr.capacity() < self.config.pages {
            &self.small
        } else {
            &self.large
        };
        // SAFETY: By the invariants, that place has been taken for as long as the MR has been out.
        unsafe { pool.put(mr.place(), Some(mr)) };
        // Last, so that a task which it wakes finds the MR free.
        drop(loan);
    }

    /// Destroys the MRs that are neither in use nor reserved. This sleeps.
    pub(super) fn shrink(&self) {
        let destroyed = self.small.shrink(KEPT_SMALL_MRS) + self.large.shrink(self.config.reserved);
        self.allocated.fetch_sub(destroyed, Relaxed);
    }

    /// The number of MRs, and how many of them are free.
    pub(super) fn counts(&self) -> (usize, usize) {
        let allocated = self.allocated.load(Relaxed);
        let taken = self.small.count_taken() + self.large.count_taken();
        (allocated, allocated.saturating_sub(taken))
    }
}

fn allocate(pd: &Arc<ProtectionDomain>, pages: usize, place: usize) -> Result<KBox<Mr>> {
    memalloc::without_fs(|| Mr::new(pd, pages, place)).map_err(|_| ENOMEM)
}
