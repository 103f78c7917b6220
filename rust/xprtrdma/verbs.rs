// SPDX-License-Identifier: GPL-2.0

//! The pools: requests, which last as long as the transport, and the reply buffers and memory
//! MRs of one connection.

use crate::{
    proto::{
        credits::receives_to_post,
        holders::SendHold,
        limits::{signal_batch, Limits, BACKCHANNEL_CREDITS},
        plan::{MemregMode, MAX_PAYLOAD},
    },
    stats::Counter,
};
use kernel::{
    new_mutex, new_spinlock,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex, SpinLock},
    try_pin_init,
};
use kernel_ext::{
    ib::{FreeMrs, Handler, ProtectionDomain, QueuePair, RecvBuffer},
    memalloc,
    sunrpc::{FreeSlot, Slots},
};

/// The server may use a credit again as soon as it has our reply, which can be before the reply's
/// Send has completed here.
const CALLBACK_REQUESTS: usize = 2 * BACKCHANNEL_CREDITS as usize;

/// The requests that neither the RPC layer nor a Send holds.
///
/// Those for calls are numbered first, then those for callbacks.
pub(crate) struct Requests {
    calls: KVVec<FreeSlot>,
    callbacks: KVVec<FreeSlot>,
    call_count: usize,
    holds: KVVec<SendHold<FreeSlot>>,
}

/// Makes the requests of a transport that has up to `max_reqs` calls outstanding.
///
/// A finished call's request stays out until a signalled Send retires its own. Less than a
/// signalling batch of them can be waiting like that, so that much slack keeps every call that the
/// window admits from waiting for a request, even when no further Send comes.
pub(crate) fn buffer_create(slots: &mut Slots, max_reqs: u32) -> Result<Requests> {
    let call_count = (max_reqs + signal_batch(max_reqs)) as usize;
    let count = call_count + CALLBACK_REQUESTS;
    slots.reserve(count)?;

    let mut requests = Requests {
        calls: KVVec::with_capacity(call_count, GFP_KERNEL)?,
        callbacks: KVVec::with_capacity(CALLBACK_REQUESTS, GFP_KERNEL)?,
        call_count,
        holds: KVVec::with_capacity(count, GFP_KERNEL)?,
    };
    for _ in 0..count {
        requests.holds.push(SendHold::None, GFP_KERNEL)?;
        requests.put(slots.add()?);
    }
    Ok(requests)
}

impl Requests {
    /// The number of requests for calls and callbacks together.
    pub(crate) fn count(&self) -> usize {
        self.holds.len()
    }

    /// The number of requests for calls, and how many of them are free.
    pub(crate) fn counts(&self) -> (usize, usize) {
        (self.call_count, self.calls.len())
    }

    pub(crate) fn is_for_calls(&self, slot: &FreeSlot) -> bool {
        slot.index() < self.call_count
    }

    pub(crate) fn take_for_call(&mut self) -> Option<FreeSlot> {
        self.calls.pop()
    }

    pub(crate) fn take_for_callback(&mut self) -> Option<FreeSlot> {
        self.callbacks.pop()
    }

    pub(crate) fn put(&mut self, slot: FreeSlot) {
        let pool = match self.is_for_calls(&slot) {
            true => &mut self.calls,
            false => &mut self.callbacks,
        };
        // Each pool has room for all of its requests.
        let _ = pool.push_within_capacity(slot);
    }

    pub(crate) fn send_posted(&mut self, index: usize) {
        if let Some(hold) = self.holds.get_mut(index) {
            hold.send_posted();
        }
    }

    /// Returns the request if the RPC layer has let go of it already.
    pub(crate) fn send_done(&mut self, index: usize) -> Option<FreeSlot> {
        self.holds.get_mut(index)?.send_done()
    }

    /// Returns the request unless its Send still holds it.
    pub(crate) fn rpc_done(&mut self, slot: FreeSlot) -> Option<FreeSlot> {
        match self.holds.get_mut(slot.index()) {
            Some(hold) => hold.rpc_done(slot),
            None => Some(slot),
        }
    }
}

/// The reply buffers that are not posted. There are only as many as the server's grant has needed.
#[pin_data]
pub(crate) struct RecvPool {
    #[pin]
    spare: Mutex<KVVec<RecvBuffer>>,
    buffer_len: usize,
    batch: u32,
}

impl RecvPool {
    pub(crate) fn new(limits: Limits, buffer_len: usize) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            // One more for the buffer that is being read.
            spare <- new_mutex!(KVVec::with_capacity(limits.recv_depth() as usize + 1, GFP_KERNEL)?),
            buffer_len,
            batch: limits.receive_batch(),
        })
    }

    /// Takes back `used`, and posts until `needed` Receives are. Returns how many are, which is
    /// fewer only if memory is short.
    #[inline]
    pub(crate) fn refill(
        &self,
        qp: &QueuePair<impl Handler>,
        used: Option<RecvBuffer>,
        needed: u32,
    ) -> Result<u32> {
        if let Some(buffer) = used {
            // What does not fit could never be posted.
            let _ = self.spare.lock().push_within_capacity(buffer);
        }
        match qp.receives_posted() as u32 {
            posted if posted >= needed => Ok(posted),
            _ => self.post_batch(qp, needed),
        }
    }

    #[inline(never)]
    fn post_batch(&self, qp: &QueuePair<impl Handler>, needed: u32) -> Result<u32> {
        let mut spare = self.spare.lock();
        // Another thread may have posted while we waited for the lock.
        let posted = qp.receives_posted() as u32;
        let wanted = receives_to_post(posted, needed, self.batch) as usize;
        while spare.len() < wanted {
            let buffer = RecvBuffer::new(qp.pd(), self.buffer_len);
            if !buffer.is_ok_and(|buffer| spare.push_within_capacity(buffer).is_ok()) {
                break;
            }
        }
        qp.post_receives(&mut spare, wanted)?;
        Ok(qp.receives_posted() as u32)
    }
}

/// The largest payload off page alignment, with a head and a tail.
pub(crate) const CHUNK_PAGES: u32 = (MAX_PAYLOAD / PAGE_SIZE + 4) as u32;
/// Most chunks fit an MR of this size, whose page lists take far less memory and setting up.
const SMALL_MR_PAGES: u32 = 16;

#[derive(Default)]
struct FreeLists {
    small: FreeMrs,
    large: FreeMrs,
    allocated: u32,
}

/// The memory regions. The pool grows to what the calls in flight need.
#[pin_data]
pub(crate) struct MrPool {
    #[pin]
    lists: SpinLock<FreeLists>,
    pages: u32,
    memreg: MemregMode,
}

impl MrPool {
    pub(crate) fn new(memreg: MemregMode) -> impl PinInit<Self> {
        let pages = match memreg {
            MemregMode::Frwr { mr_pages, .. } => mr_pages as u32,
            MemregMode::Physical => CHUNK_PAGES,
        };
        pin_init!(Self {
            lists <- new_spinlock!(FreeLists::default()),
            pages,
            memreg,
        })
    }

    /// The number of MRs, and how many of them are free.
    pub(crate) fn counts(&self) -> (u32, u32) {
        let lists = self.lists.lock();
        let free = lists.small.count() + lists.large.count();
        (lists.allocated, free.min(lists.allocated))
    }

    /// Adds an MR that will do for any chunk.
    pub(crate) fn add_large(&self, pd: &Arc<ProtectionDomain>, allocated: &Counter) -> Result {
        self.put(self.allocate(pd, self.pages, allocated)?);
        Ok(())
    }

    fn allocate(
        &self,
        pd: &Arc<ProtectionDomain>,
        pages: u32,
        allocated: &Counter,
    ) -> Result<FreeMrs> {
        // Whatever the device calls it, it is out of something that other calls will give back.
        let mr = memalloc::without_fs(|| FreeMrs::new(pd, pages));
        let mr = mr.map_err(|_| ENOMEM)?;
        // With physical addressing this is only a scatterlist, and the device knows nothing of it.
        if self.memreg != MemregMode::Physical {
            self.lists.lock().allocated += 1;
            allocated.add(1);
        }
        Ok(mr)
    }

    /// Takes an MR for `pages` pages, or for as many as an MR can have.
    pub(crate) fn take(
        &self,
        pd: &Arc<ProtectionDomain>,
        pages: usize,
        allocated: &Counter,
    ) -> Result<FreeMrs> {
        let is_small = pages <= SMALL_MR_PAGES as usize && SMALL_MR_PAGES < self.pages;
        let mut lists = self.lists.lock();
        let small = is_small.then(|| lists.small.take_one()).flatten();
        let mr = small.or_else(|| lists.large.take_one());
        drop(lists);
        let pages = if is_small { SMALL_MR_PAGES } else { self.pages };
        mr.map_or_else(|| self.allocate(pd, pages, allocated), Ok)
    }

    #[inline]
    pub(crate) fn put(&self, mut mrs: FreeMrs) {
        while let Some(mr) = mrs.take_one() {
            let mut lists = self.lists.lock();
            match mr.pages() < self.pages as usize {
                true => lists.small.append(mr),
                false => lists.large.append(mr),
            }
        }
    }
}
