// SPDX-License-Identifier: GPL-2.0

//! Pools that need no lock, and hand out their lowest free entry.
//!
//! What is in use so stays at the front, and the entries behind it show what a burst has left.

use core::cell::UnsafeCell;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full, Relaxed},
};

const WORD_BITS: usize = u64::BITS as usize;

/// The numbers below a limit. A bit is set for each that is free.
pub(crate) struct IndexPool(KVVec<Atomic<u64>>);

impl IndexPool {
    pub(crate) fn new(count: usize) -> Result<Self> {
        let mut words = KVVec::with_capacity(count.div_ceil(WORD_BITS), GFP_KERNEL)?;
        for first in (0..count).step_by(WORD_BITS) {
            let unused = WORD_BITS.saturating_sub(count - first);
            words.push(Atomic::new(u64::MAX >> unused), GFP_KERNEL)?;
        }
        Ok(Self(words))
    }

    /// Takes the lowest free number. Success is a full barrier.
    #[inline(always)]
    pub(crate) fn take(&self) -> Option<usize> {
        let mut first = 0;
        for word in &self.0 {
            if let Some(bit) = take_bit(word, u64::MAX) {
                return Some(first | bit);
            }
            first = first.wrapping_add(WORD_BITS);
        }
        None
    }

    /// Takes `index` if it is free.
    fn take_at(&self, index: usize) -> bool {
        let word = self.0.get(index / WORD_BITS);
        word.is_some_and(|word| take_bit(word, 1 << (index % WORD_BITS)).is_some())
    }

    /// Frees `index`, which must have been taken. This is a full barrier.
    #[inline]
    pub(crate) fn put(&self, index: usize) {
        if let Some(word) = self.0.get(index / WORD_BITS) {
            word.fetch_add(1u64 << (index % WORD_BITS), Full);
        }
    }

    pub(crate) fn count_free(&self) -> usize {
        let words = self.0.iter().map(|word| word.load(Relaxed));
        words.map(|bits| bits.count_ones() as usize).sum()
    }
}

/// Clears the lowest bit of `mask` that is set in `word`, and returns its position.
#[inline(always)]
fn take_bit(word: &Atomic<u64>, mask: u64) -> Option<usize> {
    let mut bits = word.load(Relaxed);
    while bits & mask != 0 {
        let bit = (bits & mask) & (bits & mask).wrapping_neg();
        match word.cmpxchg(bits, bits ^ bit, Full) {
            Ok(_) => return Some(bit.trailing_zeros() as usize),
            Err(current) => bits = current,
        }
    }
    None
}

/// Places for values. A place is empty until its first user leaves a value there.
///
/// # Invariants
///
/// `free` has a number for each of `places`. Only whoever has taken that number uses the place.
pub(crate) struct Pool<T> {
    free: IndexPool,
    places: KVVec<UnsafeCell<Option<T>>>,
}

// SAFETY: By the invariants, sharing the pool only moves values between threads.
unsafe impl<T: Send> Sync for Pool<T> {}

impl<T> Pool<T> {
    /// Makes `count` places, and has `fill` give each its value.
    pub(crate) fn new(
        count: usize,
        mut fill: impl FnMut(usize) -> Result<Option<T>>,
    ) -> Result<Self> {
        let mut places = KVVec::with_capacity(count, GFP_KERNEL)?;
        for index in 0..count {
            places.push(UnsafeCell::new(fill(index)?), GFP_KERNEL)?;
        }
        // INVARIANT: There are `count` of both, and none is taken.
        Ok(Self {
            free: IndexPool::new(count)?,
            places,
        })
    }

    /// Takes the lowest free place. Returns its number, and what was there.
    #[inline]
    pub(crate) fn take(&self) -> Option<(usize, Option<T>)> {
        let index = self.free.take()?;
        // SAFETY: We have just taken the number.
        Some((index, unsafe { &mut *self.places.get(index)?.get() }.take()))
    }

    /// Leaves `value` in a place, and frees that.
    ///
    /// # Safety
    ///
    /// `index` must have come from [`Self::take`] of this pool, and not have been put back since.
    #[inline]
    pub(crate) unsafe fn put(&self, index: usize, value: Option<T>) {
        if let Some(place) = self.places.get(index) {
            // SAFETY: The place is the caller's by the contract. `take` has left it empty.
            unsafe { place.get().write(value) };
            self.free.put(index);
        }
    }

    /// Calls `f` with place `index`, unless that is taken. Nobody can take it meanwhile.
    pub(crate) fn with_free<R>(
        &self,
        index: usize,
        f: impl FnOnce(&mut Option<T>) -> R,
    ) -> Option<R> {
        let place = self.places.get(index)?;
        self.free.take_at(index).then(|| {
            // SAFETY: We have just taken the number.
            let result = f(unsafe { &mut *place.get() });
            self.free.put(index);
            result
        })
    }

    /// Drops the values in all free places but the first `keep`, and returns their number.
    pub(crate) fn shrink(&self, keep: usize) -> usize {
        let places = keep..self.len();
        let values = places.filter_map(|index| self.with_free(index, Option::take)?);
        values.count()
    }

    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn count_taken(&self) -> usize {
        self.len().saturating_sub(self.free.count_free())
    }
}
