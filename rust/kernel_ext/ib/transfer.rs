// SPDX-License-Identifier: GPL-2.0

//! RDMA Reads and Writes, and a Send behind them, that own the memory which they name.
//!
//! A [`Transfer`] may need more work requests than the Send Queue has. The [`TransferQueue`] posts
//! them as room comes, so nobody waits for the peer.
//!
//! The RDMA core's `rdma_rw` does not fit here. It allocates for each segment, needs the queue pair in
//! order to unmap, and cannot post a part of its chain.

mod mapping;
mod queue;
mod sink;

pub use queue::{
    retire,
    Refusal,
    TransferQueue, //
};

use self::mapping::Mapping;
use super::{
    dma::SendBuffer,
    pd::ProtectionDomain,
    RemoteSegment, //
};
use crate::{
    bindings,
    pages::{
        NewPages,
        SharedPages, //
    },
    small_vec::SmallVec, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Where in a [`Transfer`] the bytes of a Read or Write start.
#[derive(Clone, Copy)]
pub enum Local {
    /// At this offset in its buffer, from which they are written.
    Buffer(usize),
    /// At this offset in its pages. They are read into [`NewPages`], and written from [`SharedPages`].
    Pages(usize),
}

#[derive(Clone, Copy)]
struct Step {
    local: Local,
    remote: RemoteSegment,
}

#[derive(Clone, Copy)]
struct Message {
    len: usize,
    invalidated: Option<u32>,
}

/// Work for a Send Queue, and the `context` that comes back with it.
///
/// # Invariants
///
/// Each of `steps` is within `buffer` or `pages`, or has no bytes. `message` is within `buffer`.
pub struct Transfer<C> {
    buffer: Option<SendBuffer>,
    pages: Option<Mapping>,
    steps: SmallVec<Step, 3>,
    message: Option<Message>,
    /// How much of `buffer` the device reads.
    touched: usize,
    /// Whether it is to come back as soon as it is done, and not with a later one.
    pub is_signalled: bool,
    /// The user's data.
    pub context: C,
}

impl<C> Transfer<C> {
    /// One that does nothing yet.
    #[inline]
    pub fn new(buffer: Option<SendBuffer>, context: C) -> Self {
        // INVARIANT: It has no work.
        Self {
            buffer,
            pages: None,
            steps: SmallVec::default(),
            message: None,
            touched: 0,
            is_signalled: false,
            context,
        }
    }

    /// The size of its buffer.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.buffer.as_ref().map_or(0, SendBuffer::capacity)
    }

    /// The whole buffer.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.buffer.as_mut().map_or(&mut [], SendBuffer::bytes_mut)
    }

    /// Gives it pages to read into. It can have pages only once.
    pub fn set_sink(&mut self, pages: NewPages) -> Result {
        self.set_pages(Mapping::of_sink(pages))
    }

    /// Gives it pages to write from.
    pub fn set_source(&mut self, pages: SharedPages) -> Result {
        self.set_pages(Mapping::of_source(pages))
    }

    fn set_pages(&mut self, pages: Mapping) -> Result {
        // INVARIANT: No step can be in pages that it did not have.
        self.pages
            .is_none()
            .then(|| self.pages = Some(pages))
            .ok_or(EBUSY)
    }

    /// Maps its pages, which it needs before it is queued. After `ENOMEM`, this may be tried again.
    pub fn map(&mut self, pd: &Arc<ProtectionDomain>) -> Result {
        self.pages.as_mut().map_or(Ok(()), |pages| pages.map(pd))
    }

    /// Appends a Read or a Write. Fails with `EFAULT` if `local` has not that many bytes.
    #[inline]
    pub fn add(&mut self, local: Local, remote: RemoteSegment) -> Result {
        let (offset, room) = match local {
            Local::Buffer(offset) => (offset, self.capacity()),
            Local::Pages(offset) => (offset, self.pages.as_ref().map_or(0, Mapping::len)),
        };
        let end = offset.saturating_add(remote.len as usize);
        if end > room {
            return Err(EFAULT);
        }
        if let Local::Buffer(_) = local {
            self.touched = self.touched.max(end);
        }
        // INVARIANT: It has just been checked.
        self.steps.push(Step { local, remote })
    }

    /// Appends a Write of no bytes. It needs no key and no Receive, and only the peer's device sees it.
    pub fn add_probe(&mut self) -> Result {
        // No device looks the key up, but Chelsio's refuse 0.
        let (key, len, address) = (1, 0, 0);
        self.add(Local::Buffer(0), RemoteSegment { key, len, address })
    }

    /// Ends it with a Send of the buffer's first `len` bytes, which may invalidate a key of the peer's.
    #[inline]
    pub fn set_message(&mut self, len: usize, invalidated: Option<u32>) -> Result {
        if !(1..=self.capacity()).contains(&len) {
            return Err(EFAULT);
        }
        self.touched = self.touched.max(len);
        // INVARIANT: It has just been checked.
        self.message = Some(Message { len, invalidated });
        Ok(())
    }

    /// Leaves it with only its buffer, for other work. Its pages are unmapped, and returned if they were
    /// [`NewPages`].
    #[inline]
    pub fn reset(&mut self) -> Option<NewPages> {
        // INVARIANT: It has no work. The peer chooses the number of steps, so room for many is freed.
        self.steps = SmallVec::default();
        (self.message, self.touched, self.is_signalled) = (None, 0, false);
        self.pages.take().and_then(Mapping::into_sink)
    }

    fn is_in(&self, pd: &Arc<ProtectionDomain>) -> bool {
        self.buffer.as_ref().is_none_or(|buffer| buffer.is_in(pd))
            && self.pages.as_ref().is_none_or(|pages| pages.is_in(pd))
    }
}

/// The most scatter entries of one work request.
pub(super) const MAX_ENTRIES: usize = bindings::MAX_SGES as usize;
