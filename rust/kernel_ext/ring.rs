// SPDX-License-Identifier: GPL-2.0

//! A first-in, first-out queue that never allocates after it is made.

use kernel::prelude::*;

pub(crate) struct Ring<T> {
    cells: KVVec<Option<T>>,
    first: usize,
    len: usize,
}

impl<T> Ring<T> {
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        let mut cells = KVVec::with_capacity(capacity, GFP_KERNEL)?;
        for _ in 0..capacity {
            cells.push(None, GFP_KERNEL)?;
        }
        Ok(Self {
            cells,
            first: 0,
            len: 0,
        })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn room(&self) -> usize {
        self.cells.len() - self.len
    }

    fn wrap(&self, index: usize) -> usize {
        index.checked_sub(self.cells.len()).unwrap_or(index)
    }

    /// Appends `item` and returns where it now is, or gives it back if the ring is full.
    pub(crate) fn push(&mut self, item: T) -> Result<&mut T, T> {
        if self.room() == 0 {
            return Err(item);
        }
        let index = self.wrap(self.first + self.len);
        self.len += 1;
        Ok(self.cells[index].insert(item))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let (wrapped, oldest) = self.cells.split_at_mut(self.first);
        [oldest, wrapped]
            .into_iter()
            .flatten()
            .map_while(Option::as_mut)
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let item = self.cells.get_mut(self.first)?.take()?;
        self.first = self.wrap(self.first + 1);
        self.len -= 1;
        Some(item)
    }
}
