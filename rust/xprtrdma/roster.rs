// SPDX-License-Identifier: GPL-2.0

//! A list in which a reader can find its place again, whatever was added or removed meanwhile.

use kernel::prelude::*;

/// # Invariants
///
/// The serial numbers ascend, and are below `next`.
pub(crate) struct Roster<T> {
    items: KVVec<(u64, T)>,
    next: u64,
}

impl<T> Roster<T> {
    pub(crate) const fn new() -> Self {
        Self {
            items: KVVec::new(),
            next: 0,
        }
    }

    /// Returns the item's serial number.
    pub(crate) fn add(&mut self, item: T) -> Result<u64> {
        let serial = self.next;
        self.items.push((serial, item), GFP_KERNEL)?;
        self.next += 1;
        Ok(serial)
    }

    pub(crate) fn remove(&mut self, serial: u64) {
        self.items.retain(|(other, _)| *other != serial);
    }

    pub(crate) fn get_mut(&mut self, serial: u64) -> Option<&mut T> {
        let index = self.items.binary_search_by_key(&serial, |item| item.0);
        Some(&mut self.items.get_mut(index.ok()?)?.1)
    }

    /// The items from `serial` on, with their numbers.
    pub(crate) fn starting_at(&self, serial: u64) -> impl Iterator<Item = (u64, &T)> {
        let start = self.items.partition_point(|(other, _)| *other < serial);
        let rest = self.items.get(start..).unwrap_or_default();
        rest.iter().map(|(serial, item)| (*serial, item))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter().map(|(_, item)| item)
    }
}
