// SPDX-License-Identifier: GPL-2.0

//! The buffers in which SUNRPC encodes a call and decodes its reply.
//!
//! All slots share them, so a transport has only as many as it has used at once. When no more can
//! be allocated, a task gets those of the next task that finishes.

use crate::{bindings, buffer::Buffer};
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        SpinLock,
    },
};

pub(super) struct RpcBuffers {
    pub(super) call: Buffer,
    pub(super) reply: Buffer,
}

impl RpcBuffers {
    fn new(len: usize, gfp: bindings::gfp_t) -> Result<Self> {
        Ok(Self {
            call: Buffer::new(len, gfp)?,
            reply: Buffer::new(len, gfp)?,
        })
    }
}

#[pin_data]
pub(super) struct BufferPool {
    #[pin]
    spare: SpinLock<KVVec<RpcBuffers>>,
    least_len: usize,
    regrown: Atomic<u64>,
}

impl BufferPool {
    /// Makes a pool for `slots` users, with `count` pairs. No buffer is shorter than `least_len`.
    pub(super) fn new(slots: usize, least_len: usize, count: usize) -> Result<Pin<KBox<Self>>> {
        let mut spare = KVVec::with_capacity(slots.max(count), GFP_KERNEL)?;
        for _ in 0..count {
            let buffers = RpcBuffers::new(least_len, kernel::bindings::GFP_KERNEL)?;
            spare.push(buffers, GFP_KERNEL)?;
        }
        let buffer_pool = pin_init!(Self {
            spare <- new_spinlock!(spare),
            least_len,
            regrown: Atomic::new(0),
        });
        KBox::pin_init(buffer_pool, GFP_KERNEL)
    }

    /// Takes buffers of at least `call` and `reply` bytes.
    #[inline]
    pub(super) fn take(
        &self,
        call: usize,
        reply: usize,
        gfp: bindings::gfp_t,
    ) -> Result<RpcBuffers> {
        let spare = self.spare.lock().pop();
        let mut buffers = spare.map_or_else(|| RpcBuffers::new(self.least_len, gfp), Ok)?;
        let grown = self.grow(&mut buffers.call, call, gfp);
        match grown.and_then(|()| self.grow(&mut buffers.reply, reply, gfp)) {
            Ok(()) => Ok(buffers),
            Err(error) => {
                self.put(buffers);
                Err(error)
            }
        }
    }

    #[inline]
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

    /// Exchanges `buffer` for the shortest spare one that has `len` bytes.
    ///
    /// The pair that failed to grow is the next to be taken, so its task would never see the others.
    #[cold]
    fn exchange(&self, buffer: &mut Buffer, len: usize) -> Option<()> {
        let mut spare = self.spare.lock();
        let other = spare
            .iter_mut()
            .flat_map(|buffers| [&mut buffers.call, &mut buffers.reply])
            .filter(|other| other.len() >= len)
            .min_by_key(|other| other.len())?;
        core::mem::swap(buffer, other);
        Some(())
    }

    /// This does not sleep.
    #[inline]
    pub(super) fn put(&self, buffers: RpcBuffers) {
        // There is room for a pair from every slot.
        let _ = self.spare.lock().push_within_capacity(buffers);
    }

    /// The bytes that were asked for of buffers that had to be replaced.
    pub(super) fn regrown(&self) -> u64 {
        self.regrown.load(Relaxed)
    }
}
