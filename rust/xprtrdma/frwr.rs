// SPDX-License-Identifier: GPL-2.0

//! Lending a call's memory to the server as chunks, and taking it away again.

use crate::{
    cause::Cause,
    connection::{Completion, Connection, ConnectionState},
    deliver::{self, Reply},
    proto::{
        plan::MemregMode,
        sq_accounting::InvWrs,
        wire::{Rkey, Segment, Xid},
    },
    trace,
};
use kernel::prelude::*;
use kernel_ext::{
    ib::{Fencing, IdleRequest, Invalidation, LentRequest},
    loan::Spans,
};

/// Maps `parts` as one chunk, and appends its segments to the request's.
#[inline(never)]
#[doc(alias = "frwr_map")]
pub(crate) fn map_chunk(
    conn: &Connection,
    request: &mut IdleRequest<'_, ConnectionState>,
    kind: &CStr,
    parts: &mut Spans<'_>,
) -> Result {
    let xid = request.data().xid();
    while parts.has_more() {
        request.map(parts, xid.0, |chunks, segment| {
            trace::chunk(conn.xprt().id(), xid.0, kind, segment.key, segment.len);
            chunks.push(Segment {
                handle: Rkey(segment.key),
                length: segment.len,
                offset: segment.address,
            })
        })?;
    }
    Ok(())
}

/// What waits for a call's memory to be out of the server's reach.
pub(crate) struct Fence {
    wrs: InvWrs,
    /// `None` if the task has given up on the call.
    reply: Option<Reply>,
}

/// Takes the memory of `request` from the server, and then completes its call with `reply`.
#[inline]
pub(crate) fn unmap_async(
    completion: &mut Completion<'_>,
    mut request: LentRequest<'_, ConnectionState>,
    reply: Reply,
) {
    let conn = completion.qp();
    let wrs = request.data_mut().take_invalidations();
    match request.unmap() {
        Ok(()) => {
            end_fence(conn, wrs);
            deliver::complete(completion, reply);
        }
        Err(request) => {
            let reply = Some(reply);
            count_invalidations(conn, request.invalidate(Fence { wrs, reply }));
        }
    }
}

fn count_invalidations(conn: &Connection, posted: Result<u32>) {
    match posted {
        Ok(keys) => conn.xprt().stats().local_invalidations.add(keys as usize),
        Err(error) => fail_connection(conn, Cause::Post(error)),
    }
}

/// Fails a connection whose fences will not finish. The teardown fences by destroying the MRs, and
/// then delivers the replies that have waited for that.
pub(crate) fn fail_connection(conn: &Connection, cause: Cause) {
    conn.health().fail(cause);
    release_blocked_tasks(conn);
}

/// Drops the replies whose tasks have been killed, and wait for the pin. `buf_free` then waits for
/// the fence instead, and that wait has a limit.
///
/// Such a task may hold the send lock, which the teardown needs. Nothing tells us when a task begins
/// to wait, so this has to be repeated for as long as the connection has calls, also after its end.
pub(crate) fn release_blocked_tasks(conn: &Connection) {
    let blocking = |fence: &mut Fence| fence.reply.take_if(|reply| reply.rqst.blocks_task());
    // Each is dropped without the lock.
    let take = || conn.lock_sq().take_from_fence(blocking);
    core::iter::from_fn(take).for_each(drop);
}

/// Gives back the Send Queue entries that were kept for a call's invalidations.
#[inline(always)]
fn end_fence(conn: &Connection, wrs: InvWrs) {
    trace::completion(conn.xprt().id(), c"fence", c"done");
    if conn.sq_room().give_back(wrs) {
        let mut sq = conn.lock_sq();
        conn.sq_room().collect(&mut sq);
        conn.end_stall(&mut sq);
    }
}

pub(crate) fn fenced(completion: &mut Completion<'_>, fence: Fence) {
    end_fence(completion.qp(), fence.wrs);
    if let Some(reply) = fence.reply {
        deliver::complete(completion, reply);
    }
}

/// Takes back the memory of a call that will not wait for its reply.
pub(crate) fn unmap_abandoned(conn: &Connection, slot: usize) {
    if conn.params().memreg == MemregMode::Physical {
        // There is no key of the call's own to invalidate.
        return conn.health().fail(Cause::CannotFence);
    }
    let fencing = conn.invalidate(slot, |chunks| Fence {
        wrs: chunks.take_invalidations(),
        reply: None,
    });
    match fencing {
        Ok(Fencing::Needless) => {}
        Ok(Fencing::Done(fence)) => end_fence(conn, fence.wrs),
        Ok(Fencing::Posted(keys)) => count_invalidations(conn, Ok(keys)),
        Err(error) => count_invalidations(conn, Err(error)),
    }
}

/// Says whether an invalidation that came with a reply to no waiting call is harmless.
///
/// A server cannot know that a task was killed, and invalidates that call's key as usual. The call
/// may be about to be abandoned, or its key may be gone already.
pub(crate) fn accept_late_invalidation(
    completion: &Completion<'_>,
    xid: Xid,
    invalidation: Invalidation<'_, ConnectionState>,
) -> bool {
    let accepted = completion.with_invalidated(invalidation, |request, invalidation| {
        request.data_mut().xid() == xid && request.accept_invalidation(invalidation)
    });
    accepted.unwrap_or(true)
}
