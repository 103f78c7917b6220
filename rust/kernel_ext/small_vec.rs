// SPDX-License-Identifier: GPL-2.0

//! A vector that needs no allocation while it is short.

use crate::memalloc;
use core::{
    mem::MaybeUninit,
    ops::{
        Deref,
        DerefMut, //
    },
    slice, //
};
use kernel::prelude::*;

/// It has room for `N` items in itself. Allocating more does not recurse into a filesystem.
///
/// # Invariants
///
/// Unless `heap` has the items, they are the first `len` of `inline`, which are initialised.
pub struct SmallVec<T: Copy, const N: usize> {
    heap: Option<KVVec<T>>,
    len: usize,
    inline: [MaybeUninit<T>; N],
}

impl<T: Copy, const N: usize> Default for SmallVec<T, N> {
    #[inline]
    fn default() -> Self {
        // INVARIANT: It has no items.
        Self {
            heap: None,
            len: 0,
            inline: [const { MaybeUninit::uninit() }; N],
        }
    }
}

impl<T: Copy, const N: usize> SmallVec<T, N> {
    /// Makes room for `count` more items, so that adding them cannot fail.
    #[inline]
    pub fn reserve(&mut self, count: usize) -> Result {
        match self.heap.is_none() && count <= N.wrapping_sub(self.len) {
            true => Ok(()),
            false => self.reserve_on_heap(count),
        }
    }

    #[inline(never)]
    fn reserve_on_heap(&mut self, count: usize) -> Result {
        let flags = GFP_KERNEL | __GFP_NOWARN;
        memalloc::without_fs(|| {
            if let Some(heap) = &mut self.heap {
                return Ok(heap.reserve(count, flags)?);
            }
            let mut heap = KVVec::with_capacity(self.len.saturating_add(count), flags)?;
            heap.extend_from_slice(self, flags)?;
            // INVARIANT: It has all the items.
            self.heap = Some(heap);
            Ok(())
        })
    }

    /// Appends all of `items`, or none.
    #[inline]
    pub fn extend_from_slice(&mut self, items: &[T]) -> Result {
        self.reserve(items.len())?;
        if let Some(heap) = &mut self.heap {
            return Ok(heap.extend_from_slice(items, GFP_NOWAIT)?);
        }
        // SAFETY: `reserve` has found that room behind the first `len`, and `items` lies elsewhere.
        unsafe {
            let end = self.inline.as_mut_ptr().add(self.len).cast::<T>();
            end.copy_from_nonoverlapping(items.as_ptr(), items.len());
        }
        // INVARIANT: That many more have just been initialised.
        self.len = self.len.wrapping_add(items.len());
        Ok(())
    }

    /// Appends `item`.
    #[inline]
    pub fn push(&mut self, item: T) -> Result {
        self.extend_from_slice(&[item])
    }

    /// Appends `count` copies of `item`, or none.
    #[inline]
    pub fn extend_with(&mut self, count: usize, item: T) -> Result {
        self.reserve(count)?;
        match &mut self.heap {
            Some(heap) => Ok(heap.extend_with(count, item, GFP_NOWAIT)?),
            None => (0..count).try_for_each(|_| self.push(item)),
        }
    }

    /// Keeps no more than the first `len` items.
    pub fn truncate(&mut self, len: usize) {
        // INVARIANT: Fewer are initialised too.
        self.len = self.len.min(len);
        if let Some(heap) = &mut self.heap {
            heap.truncate(len);
        }
    }
}

impl<T: Copy, const N: usize> Deref for SmallVec<T, N> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match &self.heap {
            Some(heap) => heap,
            // SAFETY: These are initialised by the invariants.
            None => unsafe { slice::from_raw_parts(self.inline.as_ptr().cast(), self.len) },
        }
    }
}

impl<T: Copy, const N: usize> DerefMut for SmallVec<T, N> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.heap {
            Some(heap) => heap,
            // SAFETY: These are initialised by the invariants.
            None => unsafe { slice::from_raw_parts_mut(self.inline.as_mut_ptr().cast(), self.len) },
        }
    }
}
