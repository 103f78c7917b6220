// SPDX-License-Identifier: GPL-2.0

//! Posts transfers in order as the Send Queue has room, and gives them back when they are done.
//!
//! As in `qp/send_queue.rs`, a completion carries no pointer. It stands for the oldest signal of
//! its kind, and what fails stays here until the queue pair is dropped. So a device that flushes work
//! twice frees nothing twice.
//!
//! siw completes a Write or a Send before the Reads ahead of it, and can do so despite a fence. So on
//! iWARP each Read is signalled, as a kind of its own.

use super::{
    sink::{
        SinkMr,
        SINK_LEN, //
    },
    Local,
    Step,
    Transfer,
    MAX_ENTRIES, //
};
use crate::{
    bindings,
    compat::{
        ENOBUFS,
        ENOTCONN, //
    },
    ib::{
        qp::{
            completion::{
                CompletionContext,
                Handler,
                Succeeded,
                Work, //
            },
            send_queue::{
                work_request,
                SendQueueGuard, //
            }, //
        },
        queues::Queues, //
    },
    ring::Ring, //
};
use core::{
    mem,
    ptr, //
};
use kernel::prelude::*;

/// The most Reads, Writes and Sends that one call to the device posts. It covers 1 MiB of scattered
/// pages with a head, a tail and a Send.
const CHAIN_LEN: usize = 20;

/// The RDMA Reads that can be under way on iWARP.
const SINK_MRS: usize = 32;

/// Room for one Read, Write or Send.
#[derive(Clone, Copy)]
struct WorkRoom {
    registration: bindings::ib_reg_wr,
    work: bindings::ib_rdma_wr,
    entries: [bindings::ib_sge; MAX_ENTRIES],
}

// SAFETY: Its pointers mean nothing between two posts.
unsafe impl Send for WorkRoom {}

/// What a signalled work request's completion gives back.
#[derive(Clone, Copy, Default)]
struct Signal {
    requests: usize,
    transfers: usize,
    /// Whether the request is a Read into an MR.
    has_mr: bool,
}

/// How far the first transfer that is not wholly posted has got.
#[derive(Clone, Copy, Default)]
struct Progress {
    step: usize,
    bytes: u32,
}

/// The state of a Send Queue that carries [`Transfer`]s, with the user's own as `U`.
///
/// # Invariants
///
/// - The device may use each of `transfers`, except the first `done`. It has been given all of the
///   next `posted`, and `progress` of the one after those.
/// - `signals` has the signalled requests from the oldest that has not completed on, and `unsignalled`
///   what has been posted since. Their `transfers` add up to `posted`.
/// - Of the `signals` without an MR and with one, the first `succeeded[0]` and `succeeded[1]` are done.
/// - The `free_mrs` of `mrs` from `next_mr` on have no key that is or will be valid. The others come
///   back in turn with `signals`.
pub struct TransferQueue<C, U> {
    /// They are dropped before the memory that they may describe.
    mrs: KVec<SinkMr>,
    next_mr: usize,
    free_mrs: usize,
    transfers: Ring<KBox<Transfer<C>>>,
    done: usize,
    posted: usize,
    progress: Progress,
    signals: Ring<Signal>,
    succeeded: [usize; 2],
    unsignalled: Signal,
    completions: u64,
    depth: usize,
    room: usize,
    write_entries: usize,
    read_entries: usize,
    chain: KVVec<WorkRoom>,
    /// The domain of `mrs`, for comparing.
    pd: usize,
    user: U,
}

impl<C, U> TransferQueue<C, U> {
    /// Makes the state for `queues`, which keeps up to `capacity` transfers.
    pub fn new(queues: &Queues, capacity: usize, user: U) -> Result<Self> {
        let (pd, depth) = (queues.pd(), queues.send_depth);
        if depth < 4 {
            return Err(EINVAL);
        }
        let (write_entries, mut mrs) = (pd.device().gather_entries() as usize, KVec::new());
        let mut read_entries = write_entries.min(pd.device().scatter_entries());
        if pd.id.is_iwarp() {
            read_entries = MAX_ENTRIES;
            for _ in 0..SINK_MRS {
                mrs.push(SinkMr::new(pd)?, GFP_KERNEL)?;
            }
        }
        // SAFETY: It is integers and pointers, for which zero is valid.
        let unused: WorkRoom = unsafe { mem::zeroed() };
        // INVARIANT: Nothing has been posted, and all MRs are new.
        Ok(Self {
            next_mr: 0,
            free_mrs: mrs.len(),
            mrs,
            transfers: Ring::new(capacity)?,
            done: 0,
            posted: 0,
            progress: Progress::default(),
            signals: Ring::new(depth)?,
            succeeded: [0; 2],
            unsignalled: Signal::default(),
            completions: 0,
            depth,
            room: depth,
            write_entries,
            read_entries,
            chain: KVVec::from_elem(unused, CHAIN_LEN, GFP_KERNEL)?,
            pd: pd.as_raw().addr(),
            user,
        })
    }

    /// Fills `chain[place]` with the next request of the first unposted transfer, and counts that as
    /// posted. Returns whether the transfer needs a signal now, or `None` if nothing can be posted.
    fn build(&mut self, place: usize, cqe: *mut bindings::ib_cqe) -> Result<Option<bool>> {
        let transfer = self.transfers.get_mut(self.done + self.posted);
        // A Read may need a registration too.
        let (Some(transfer), Some(room), 2..) = (transfer, self.chain.get_mut(place), self.room)
        else {
            return Ok(None);
        };
        let (transfer, work, entries) = (&mut **transfer, &mut room.work, &mut room.entries);
        let new = |opcode| work_request(opcode, cqe, false, ptr::null_mut());
        let mut requests = 1;
        room.registration.mr = ptr::null_mut();

        let count = if let Some(&Step { local, remote }) = transfer.steps.get(self.progress.step) {
            let (sent, left) = (self.progress.bytes, remote.len - self.progress.bytes);
            work.wr = new(bindings::IB_WR_RDMA_WRITE);
            (work.rkey, work.remote_addr) = (remote.key, remote.address.wrapping_add(sent.into()));
            let (mut count, len) = match (local, &transfer.buffer, &mut transfer.pages) {
                _ if left == 0 => {
                    // `irdma_uk_rdma_write()` uses the first entry whatever their number.
                    (entries[0].addr, entries[0].length, entries[0].lkey) = (0, 0, 0);
                    (0, 0)
                }
                (Local::Buffer(offset), Some(buffer), _) => {
                    entries[0] = buffer.describe(offset, left as usize);
                    (1, left)
                }
                (Local::Pages(offset), _, Some(pages)) => {
                    let (mut left, mut most) = (left, self.write_entries);
                    if pages.is_sink {
                        (work.wr.opcode, most) = (bindings::IB_WR_RDMA_READ, self.read_entries);
                        if !self.mrs.is_empty() {
                            if self.free_mrs == 0 {
                                return Ok(None);
                            }
                            left = left.min(SINK_LEN);
                        }
                    }
                    match pages.describe(offset + sent as usize, left, &mut entries[..most]) {
                        (0, _) => return Err(EFAULT),
                        described => described,
                    }
                }
                _ => return Err(EFAULT),
            };
            if let (bindings::IB_WR_RDMA_READ, Some(mr)) =
                (work.wr.opcode, self.mrs.get_mut(self.next_mr))
            {
                // SAFETY: The MR is free by the invariants, and `describe` has filled that many entries.
                entries[0] = unsafe { mr.map(&entries[..count], &mut room.registration) }?;
                room.registration.wr = new(bindings::IB_WR_REG_MR);
                // The key is invalid again before the Read completes.
                work.wr.opcode = bindings::IB_WR_RDMA_READ_WITH_INV;
                work.wr.ex.invalidate_rkey = entries[0].lkey;
                // INVARIANT: It comes back with this request's signal.
                (self.next_mr, self.free_mrs) = ((self.next_mr + 1) % SINK_MRS, self.free_mrs - 1);
                self.unsignalled.has_mr = true;
                (count, requests) = (1, 2);
            }
            self.progress.bytes += len;
            if len == left {
                (self.progress.step, self.progress.bytes) = (self.progress.step + 1, 0);
            }
            count
        } else {
            let (message, buffer) = transfer
                .message
                .zip(transfer.buffer.as_ref())
                .ok_or(EFAULT)?;
            work.wr = new(bindings::IB_WR_SEND);
            if let Some(key) = message.invalidated {
                work.wr.opcode = bindings::IB_WR_SEND_WITH_INV;
                work.wr.ex.invalidate_rkey = key;
            }
            entries[0] = buffer.describe(0, message.len);
            self.progress.step += 1;
            1
        };
        work.wr.num_sge = count as c_int;

        self.room -= requests;
        self.unsignalled.requests += requests;
        let is_posted =
            self.progress.step == transfer.steps.len() + usize::from(transfer.message.is_some());
        if is_posted {
            // INVARIANT: It is counted in both places.
            (self.posted, self.progress) = (self.posted + 1, Progress::default());
            self.unsignalled.transfers += 1;
        }
        // So whenever room or MRs run out, a signal is under way that gives some back.
        let is_due = self.unsignalled.requests >= self.depth / 4 || self.unsignalled.has_mr;
        Ok(Some(is_due || (is_posted && transfer.is_signalled)))
    }

    /// Builds a chain, and returns its first request, or null.
    fn build_chain(
        &mut self,
        [cqe, signalled_cqes @ ..]: [*mut bindings::ib_cqe; 3],
    ) -> Result<*const bindings::ib_send_wr> {
        let mut len = 0;
        while let Some(is_signalled) = self.build(len, cqe)? {
            if is_signalled {
                let signal = mem::take(&mut self.unsignalled);
                let last = &mut self.chain[len].work.wr;
                last.__bindgen_anon_1.wr_cqe = signalled_cqes[usize::from(signal.has_mr)];
                last.send_flags = bindings::IB_SEND_SIGNALED as c_int;
                // INVARIANT: The ring has a place for each request of the Send Queue.
                self.signals.push(signal).map_err(|_| ENOBUFS)?;
            }
            len += 1;
        }
        let mut first = ptr::null_mut();
        for room in self.chain[..len].iter_mut().rev() {
            (room.work.wr.next, room.work.wr.sg_list) = (first, room.entries.as_mut_ptr());
            first = &raw mut room.work.wr;
            if !room.registration.mr.is_null() {
                room.registration.wr.next = first;
                first = &raw mut room.registration.wr;
            }
        }
        Ok(first)
    }
}

/// Why a transfer was not posted, and the transfer unless the queue keeps it. Dropping that may sleep.
pub type Refusal<C> = (Error, Option<KBox<Transfer<C>>>);

impl<C: 'static, U, H: Handler<SqState = TransferQueue<C, U>>> SendQueueGuard<'_, H> {
    /// The user's state.
    #[inline]
    pub fn user(&mut self) -> &mut U {
        &mut self.state_mut().user
    }

    /// Queues `transfer`, and posts what there is room for. It comes back if it is refused.
    ///
    /// That is with `ENOBUFS` if the queue is full, and `ENOTCONN` if the connection has failed. After
    /// any other error the connection is of no more use.
    pub fn post_transfer(&mut self, mut transfer: KBox<Transfer<C>>) -> Result<(), Refusal<C>> {
        let pd = self.qp().pd();
        let is_empty = transfer.steps.is_empty() && transfer.message.is_none();
        if !self.is_open() {
            return Err((ENOTCONN, Some(transfer)));
        } else if is_empty || !transfer.is_in(pd) || self.state().pd != pd.as_raw().addr() {
            return Err((EINVAL, Some(transfer)));
        }
        if let (touched @ 1.., Some(buffer)) = (transfer.touched, &mut transfer.buffer) {
            buffer.hand_over(touched);
        }
        // INVARIANT: It is behind all that have been posted.
        if let Err(transfer) = self.state_mut().transfers.push(transfer) {
            return Err((ENOBUFS, Some(transfer)));
        }
        self.post_waiting().map_err(|error| (error, None))
    }

    fn post_waiting(&mut self) -> Result {
        let completions = &self.qp().completions;
        let cqes = [
            completions.transfer.get(),
            completions.transferred.get(),
            completions.read.get(),
        ];
        while self.is_open() && self.is_stalled() {
            // What has been counted as posted now never will be, so nothing else may follow it.
            let chain = self
                .state_mut()
                .build_chain(cqes)
                .inspect_err(|_| self.close())?;
            if chain.is_null() {
                break;
            }
            // SAFETY: The chain is valid, and each request has the entry for whether it is signalled.
            // It names the MRs and the transfers of this state, which are in this domain. The state
            // keeps them until a signal behind them has succeeded, or the queue pair is destroyed.
            unsafe { self.post_work(chain) }?;
        }
        Ok(())
    }

    /// Whether a transfer waits for room.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        let queue = self.state();
        queue.transfers.len() > queue.done + queue.posted
    }

    /// The signals that have completed, if any is under way. It stands still while the peer does.
    pub fn progress(&self) -> Option<u64> {
        let queue = self.state();
        (!queue.signals.is_empty()).then_some(queue.completions)
    }

    /// Takes out the oldest transfer, if it is done.
    #[inline]
    pub fn take_done(&mut self) -> Option<KBox<Transfer<C>>> {
        let queue = self.state_mut();
        // INVARIANT: It is no longer counted as it leaves.
        queue.done = queue.done.checked_sub(1)?;
        queue.transfers.pop()
    }
}

/// Counts what `succeeded` shows to be done, for [`SendQueueGuard::take_done`], and posts more.
pub fn retire<C: 'static, U, H: Handler<SqState = TransferQueue<C, U>>>(
    context: &mut CompletionContext<'_, H>,
    succeeded: Succeeded<'_, H>,
) -> Result {
    let mut sq = context.qp().lock_sq();
    let queue = sq.state_mut();
    // INVARIANT: Only this state posts such work, and each kind completes in order.
    match succeeded.work() {
        Work::Transfer => queue.succeeded[0] += 1,
        Work::Read => queue.succeeded[1] += 1,
        _ => return Err(EINVAL),
    }
    queue.completions = queue.completions.wrapping_add(1);
    while let Some(&mut signal) = queue.signals.get_mut(0) {
        let succeeded = &mut queue.succeeded[usize::from(signal.has_mr)];
        if *succeeded == 0 {
            break;
        }
        // INVARIANT: The oldest signal has succeeded, as has all before it. A Read has invalidated
        // its key.
        *succeeded -= 1;
        queue.signals.pop();
        queue.done += signal.transfers;
        queue.posted -= signal.transfers;
        queue.room += signal.requests;
        queue.free_mrs += usize::from(signal.has_mr);
    }
    sq.post_waiting()
}
