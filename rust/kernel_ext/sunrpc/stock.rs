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

pub(super) struct Pair {
    pub(super) call: Buffer,
    pub(super) reply: Buffer,
}

impl Pair {
    fn new(len: usize, gfp: bindings::gfp_t) -> Result<Self> {
        Ok(Self {
            call: Buffer::new(len, gfp)?,
            reply: Buffer::new(len, gfp)?,
        })
    }
}

#[pin_data]
pub(super) struct Stock {
    #[pin]
    spare: SpinLock<KVVec<Pair>>,
    least_len: usize,
    regrown: Atomic<u64>,
}

impl Stock {
    /// Makes a stock for `slots` users, with `count` pairs. No buffer is shorter than `least_len`.
    pub(super) fn new(slots: usize, least_len: usize, count: usize) -> Result<Pin<KBox<Self>>> {
        let mut spare = KVVec::with_capacity(slots.max(count), GFP_KERNEL)?;
        for _ in 0..count {
            let pair = Pair::new(least_len, kernel::bindings::GFP_KERNEL)?;
            spare.push(pair, GFP_KERNEL)?;
        }
        let stock = pin_init!(Self {
            spare <- new_spinlock!(spare),
            least_len,
            regrown: Atomic::new(0),
        });
        KBox::pin_init(stock, GFP_KERNEL)
    }

    /// Takes buffers of at least `call` and `reply` bytes.
    #[inline]
    pub(super) fn take(&self, call: usize, reply: usize, gfp: bindings::gfp_t) -> Result<Pair> {
        let spare = self.spare.lock().pop();
        let mut pair = spare.map_or_else(|| Pair::new(self.least_len, gfp), Ok)?;
        let grown = self.grow(&mut pair.call, call, gfp);
        match grown.and_then(|()| self.grow(&mut pair.reply, reply, gfp)) {
            Ok(()) => Ok(pair),
            Err(error) => {
                self.put(pair);
                Err(error)
            }
        }
    }

    #[inline]
    fn grow(&self, buffer: &mut Buffer, len: usize, gfp: bindings::gfp_t) -> Result {
        if buffer.len() < len {
            *buffer = Buffer::new(len.checked_next_power_of_two().ok_or(ENOMEM)?, gfp)?;
            self.regrown.add(len as u64, Relaxed);
        }
        Ok(())
    }

    /// This does not sleep.
    #[inline]
    pub(super) fn put(&self, pair: Pair) {
        // There is room for a pair from every slot.
        let _ = self.spare.lock().push_within_capacity(pair);
    }

    /// The bytes that were asked for of buffers that had to be replaced.
    pub(super) fn regrown(&self) -> u64 {
        self.regrown.load(Relaxed)
    }
}
