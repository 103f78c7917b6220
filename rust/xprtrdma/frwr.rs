// SPDX-License-Identifier: GPL-2.0

//! Lending a call's memory to the server as chunks, and taking it away again.

use crate::{
    cause::Cause,
    connection::{Connection, ConnectionState},
    deliver::{self, Reply},
    proto::{
        plan::MemregMode,
        sq_accounting::InvWrs,
        wire::{Rkey, Segment, Xid},
    },
    send_builder::SendBuilder,
    trace,
};
use kernel::prelude::*;
use kernel_ext::{
    ib::{FreeMrs, Invalidation, PostError},
    loan::Span,
    memalloc,
};

/// The most segments that a chunk of `parts` can have.
pub(crate) fn segments(memreg: MemregMode, parts: &[Span<'_>]) -> usize {
    parts.iter().map(|part| memreg.segments(part.pages())).sum()
}

/// Maps `parts` as one chunk, and appends its segments to the builder's.
pub(crate) fn map_chunk(
    conn: &Connection,
    builder: &mut SendBuilder<'_>,
    xid: Xid,
    kind: &CStr,
    parts: &mut [Span<'_>],
) -> Result {
    let mut complete = true;
    while parts.iter().any(|part| !part.is_empty()) {
        // For each MR, as arm64 bounces small mappings on a device that does not say so.
        let most = segments(conn.params.memreg, parts);
        if builder.segments.capacity() - builder.segments.len() < most {
            memalloc::without_fs(|| builder.segments.reserve(most, GFP_KERNEL | __GFP_NOWARN))?;
        }
        let pages = parts.iter().map(Span::pages).sum();
        let mut mr = conn
            .mrs
            .take(conn.pd(), pages, &conn.xprt().stats.mrs_allocated)?;
        let mapped = builder.mrs.map(&mut mr, parts, xid.0, |segment| {
            trace::chunk(conn.xprt().id, xid.0, kind, segment.key, segment.len);
            let segment = Segment {
                handle: Rkey(segment.key),
                length: segment.len,
                offset: segment.address,
            };
            complete &= builder.segments.push_within_capacity(segment).is_ok();
        });
        conn.mrs.put(mr);
        mapped?;
    }
    complete.then_some(()).ok_or(EMSGSIZE)
}

/// What waits for a call's memory to be out of the server's reach.
pub(crate) struct Fence {
    wrs: InvWrs,
    /// `None` if the task has given up on the call.
    reply: Option<Reply>,
}

/// Takes the memory of the call in `slot` from the server, and then completes it with `reply`.
pub(crate) fn unmap_async(conn: &Connection, slot: usize, wrs: InvWrs, reply: Option<Reply>) {
    match conn.invalidate(slot, Fence { wrs, reply }) {
        Ok(keys) => conn.xprt().stats.local_invalidations.add(keys as usize),
        Err(PostError::Failed(error)) => fail_connection(conn, Cause::Post(error)),
        Err(PostError::Refused(_)) => conn.health.fail(Cause::CannotFence),
    }
}

/// Fails a connection whose fences will not finish. The teardown fences by destroying the MRs.
///
/// The replies that wait for those fences are dropped now. Each pins its request, and a killed task
/// waits for that pin before it lets go of the send lock, which the teardown needs.
pub(crate) fn fail_connection(conn: &Connection, cause: Cause) {
    conn.health.fail(cause);
    while conn.take_from_fence(|fence| fence.reply.take()).is_some() {}
}

/// Drops the replies whose tasks have been killed, and wait for the pin. `buf_free` then waits for
/// the fence instead, and that wait has a limit.
pub(crate) fn release_blocked_tasks(conn: &Connection) {
    let take = |fence: &mut Fence| fence.reply.take_if(|reply| reply.rqst.blocks_task());
    while conn.take_from_fence(take).is_some() {}
}

pub(crate) fn fenced(conn: &Connection, mrs: FreeMrs, fence: Fence) {
    if mrs.count() != 0 {
        trace::completion(conn.xprt().id, c"fence", c"done");
        conn.mrs.put(mrs);
        conn.send_queue.fenced(conn.xprt(), fence.wrs);
    }
    if let Some(reply) = fence.reply {
        deliver::complete(conn, reply);
    }
}

/// Takes back the memory of a call that will not wait for its reply.
pub(crate) fn unmap_abandoned(conn: &Connection, slot: usize) {
    if conn.params.memreg == MemregMode::Physical {
        // There is no key of the call's own to invalidate.
        conn.health.fail(Cause::CannotFence);
    } else if let Some((wrs, ())) = conn.send_queue.take_pending(slot, |_| ()) {
        unmap_async(conn, slot, wrs, None);
    }
}

/// Says whether an invalidation that came with a reply to no waiting call is harmless.
///
/// A server cannot know that a task was killed, and invalidates that call's key as usual. The call
/// may be about to be abandoned, or its key may be gone already.
pub(crate) fn accept_late_invalidation(
    conn: &Connection,
    xid: Xid,
    invalidation: Invalidation<'_, ConnectionState>,
) -> bool {
    let Some(slot) = conn.slot_of(&invalidation) else {
        return true;
    };
    if conn
        .send_queue
        .awaited(slot)
        .is_some_and(|owner| owner != xid)
    {
        return false;
    }
    // It finds nothing if the call has been fenced meanwhile.
    conn.accept_invalidation(slot, invalidation);
    true
}
