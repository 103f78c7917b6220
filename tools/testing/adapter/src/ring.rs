// SPDX-License-Identifier: GPL-2.0

//! A queue in the guest's memory, with the driver at one end and the device at the other.

use crate::{
    abi::PAGE,
    memory::Memory,
    violation::{require, Result},
};

/// Where the indices lie in the first page: a Send Queue has the first pair, every other ring the
/// second.
pub const SEND_INDICES: u64 = 0;
pub const RECEIVE_INDICES: u64 = 8;

/// The indices count to twice the number of entries. The driver masks them even in the two rings
/// whose size is no power of two, so the model does too.
pub struct Ring {
    tail_at: u64,
    pages: Vec<u64>,
    entries: u32,
    entry_len: u64,
}

impl Ring {
    pub fn new(indices: u64, pages: &[u64], entries: u32, entry_len: usize) -> Self {
        Self {
            tail_at: indices,
            pages: pages.to_vec(),
            entries,
            entry_len: entry_len as u64,
        }
    }

    pub fn entries(&self) -> u32 {
        self.entries
    }

    fn head_at(&self) -> u64 {
        self.tail_at + 4
    }

    fn address(&self, index: u32) -> u64 {
        let offset = u64::from(index & (self.entries - 1)) * self.entry_len;
        self.pages[(offset / PAGE) as usize] + offset % PAGE
    }

    fn wrap(&self, index: u32) -> u32 {
        index & (2 * self.entries - 1)
    }

    /// The entries that the consumer has yet to take.
    pub fn backlog(&self, memory: &Memory) -> Result<u32> {
        let (tail, head) = (memory.load(self.tail_at)?, memory.load(self.head_at())?);
        Ok(self.wrap(tail.wrapping_sub(head)))
    }

    pub fn push(&self, memory: &Memory, entry: &[u8]) -> Result {
        let entries = self.entries;
        require!(
            self.backlog(memory)? != entries,
            Overrun,
            "a completion queue of {entries} entries is full"
        );
        let tail = memory.load(self.tail_at)?;
        memory.write(self.address(tail), entry)?;
        memory.store(self.tail_at, self.wrap(tail + 1))
    }

    pub fn pop(&self, memory: &Memory) -> Result<Option<Vec<u8>>> {
        if self.backlog(memory)? == 0 {
            return Ok(None);
        }
        let head = memory.load(self.head_at())?;
        let entry = memory.read_bytes(self.address(head), self.entry_len)?;
        memory.store(self.head_at(), self.wrap(head + 1))?;
        Ok(Some(entry))
    }
}
