// SPDX-License-Identifier: GPL-2.0

//! Fetches the Read chunks of calls, within a budget of memory.
//!
//! That happens before nfsd has checked anything. So each connection may always have one call's chunks,
//! and more only once its client has shown a valid file handle, and while all connections together are
//! within the budget. A call that has to wait goes on when nfsd takes an earlier one.
//!
//! No call passes one that waits. RPCSEC_GSS drops a call that 128 later ones have overtaken. Once its Reads
//! are queued, the replies to later calls are behind them, and the credits set the limit.

use super::{
    connection::{
        Call,
        Charge,
        Connection,
        Fetches,
        QueuePair, //
    },
    reply::remote,
    report::End,
    send::{
        self,
        Purpose,
        Transfer, //
    }, //
};
use crate::proto::server::assemble::Piece;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::SpinLockGuard,
    time::Msecs, //
};
use kernel_ext::{
    ib::transfer::Local,
    pages::{
        self,
        NewPages, //
    }, //
};

/// The budget is this fraction of the machine's memory.
const BUDGET_DIVISOR: usize = 8;

/// How soon a call that has found no memory tries again.
const RETRY_PAUSE: Msecs = 50;

/// How far beyond its grant a client may go before it has shown a valid file handle.
const STRANGERS_EXCESS: usize = 32;

/// Passes a new call on in its turn, once any chunks of it are fetched.
#[inline]
pub(super) fn add(qp: &QueuePair, call: KBox<Call>) {
    let mut fetches = qp.fetches.lock();
    if call.layout.fetched.is_empty() && fetches.waiting.is_empty() && !fetches.is_starting {
        drop(fetches);
        return qp.make_ready(call);
    }
    let is_excessive = fetches.waiting.len() >= qp.params.credits.most as usize + STRANGERS_EXCESS;
    let refused = match is_excessive && !qp.ready.is_peer_valid() {
        true => Err(call),
        false => fetches.waiting.push(call).map(drop),
    };
    if refused.is_ok() {
        return start_locked(qp, fetches);
    }
    drop(fetches);
    qp.end(End::TooManyCalls);
}

/// Passes on as many waiting calls as may have memory, unless another thread is doing that.
#[inline]
pub(super) fn start(qp: &QueuePair) {
    start_locked(qp, qp.fetches.lock());
}

#[inline]
fn start_locked<'a>(qp: &'a QueuePair, fetches: SpinLockGuard<'a, Fetches>) {
    if !fetches.is_starting && !fetches.waiting.is_empty() {
        start_waiting(qp, fetches);
    }
}

fn start_waiting<'a>(qp: &'a QueuePair, fetches: SpinLockGuard<'a, Fetches>) {
    let mut first = Some(fetches);
    while let Some((call, charge)) = next(qp, first.take().unwrap_or_else(|| qp.fetches.lock())) {
        let Some(charge) = charge else {
            qp.make_ready(call);
            continue;
        };
        match build(qp, &call) {
            Ok(mut transfer) => {
                qp.stats.read_segments.add(call.reads.len());
                (transfer.context, transfer.is_signalled) = (Purpose::Fetch(call, charge), true);
                let _ = send::post(qp, transfer, |_, _| {});
            }
            Err(ENOMEM) => return put_back(qp, call, charge.bytes()),
            Err(error) => return qp.end(error.into()),
        }
    }
}

/// Takes the oldest waiting call if it may go on, with the charge for any pages that it needs.
fn next(
    conn: &Connection,
    mut fetches: SpinLockGuard<'_, Fetches>,
) -> Option<(KBox<Call>, Option<Charge>)> {
    let next = admit(conn, &mut fetches).and_then(|charge| Some((fetches.waiting.pop()?, charge)));
    fetches.is_starting = next.is_some();
    next
}

fn admit(conn: &Connection, fetches: &mut Fetches) -> Option<Option<Charge>> {
    let pages = fetches.waiting.get_mut(0)?.layout.fetched.len();
    let limit = match fetches.calls {
        _ if conn.has_ended() => return None,
        _ if pages == 0 => return Some(None),
        0 => usize::MAX,
        calls if calls >= conn.params.credits.most => return None,
        _ if fetches.mapped_bytes >= conn.params.mapped_limit => return None,
        _ if !conn.ready.is_peer_valid() => return None,
        _ => pages::total() / BUDGET_DIVISOR,
    };
    let charge = Charge::new(pages, limit)?;
    fetches.calls += 1;
    fetches.bytes += charge.bytes();
    fetches.mapped_bytes += charge.bytes();
    Some(Some(charge))
}

fn build(qp: &QueuePair, call: &Call) -> Result<KBox<Transfer>> {
    let spare = qp.lock_sq().user().take_spare();
    let mut transfer = spare.map_or_else(|| send::new_transfer(None), Ok)?;
    let Err(error) = fill(qp, call, &mut transfer) else {
        return Ok(transfer);
    };
    // Replies need the spare buffers most when memory is short.
    transfer.reset();
    if transfer.capacity() != 0 {
        let _unwanted = qp.lock_sq().user().recycle(transfer);
    }
    Err(error)
}

#[inline]
fn fill(qp: &QueuePair, call: &Call, transfer: &mut Transfer) -> Result {
    let fetched = &call.layout.fetched;
    transfer.set_sink(NewPages::new(fetched.len())?)?;
    transfer.map(qp.pd())?;
    call.layout
        .pieces(call.parts(), |offset, piece| match piece {
            Piece::Bytes(_) => Ok(()),
            Piece::Remote(segment) => {
                let offset = offset.wrapping_sub(fetched.start * PAGE_SIZE);
                transfer.add(Local::Pages(offset), remote(segment))
            }
        })
}

/// Undoes [`next`]. Waiting here would hold up the completions that give memory back.
#[cold]
fn put_back(conn: &Connection, call: KBox<Call>, bytes: usize) {
    let mut fetches = conn.fetches.lock();
    fetches.calls -= 1;
    fetches.bytes -= bytes;
    fetches.mapped_bytes -= bytes;
    fetches.is_starting = false;
    let refused = fetches.waiting.push_front(call);
    drop(fetches);
    match refused {
        Ok(()) => conn.shared.retrier.schedule(RETRY_PAUSE),
        Err(_) => conn.end(End::TooManyCalls),
    }
}

/// The Reads of a call with this `charge` have completed.
pub(super) fn completed(qp: &QueuePair, charge: &Charge) {
    qp.fetches.lock().mapped_bytes -= charge.bytes();
}

/// nfsd has taken the pages of a call with this `charge`.
pub(super) fn taken(conn: &Connection, charge: Charge) {
    let mut fetches = conn.fetches.lock();
    fetches.calls -= 1;
    fetches.bytes -= charge.bytes();
    let has_waiting = !fetches.waiting.is_empty();
    drop((fetches, charge));
    if has_waiting {
        conn.while_open(start);
    }
}
