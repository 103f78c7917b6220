// SPDX-License-Identifier: GPL-2.0

//! Lending a call's memory to the server as chunks, and taking it away again.

use crate::{
    cause::Cause,
    connection::{Connection, Queues},
    proto::{
        plan::Registration,
        send_budget::FenceCharge,
        wire::{Rkey, Segment, Xid},
    },
    rpc_rdma::{self, Reply},
    sender::Draft,
    trace,
};
use kernel::prelude::*;
use kernel_ext::{
    ib::{FreeRegions, Invalidation, PostError},
    loan::Span,
    memalloc,
};

/// The most segments that a chunk of `parts` can have.
pub(crate) fn segments(registration: Registration, parts: &[Span<'_>]) -> usize {
    parts
        .iter()
        .map(|part| registration.segments(part.pages()))
        .sum()
}

/// Maps `parts` as one chunk, and appends its segments to the draft's.
pub(crate) fn lend(
    qp: &Queues,
    draft: &mut Draft<'_>,
    xid: Xid,
    kind: &CStr,
    parts: &mut [Span<'_>],
) -> Result {
    let most = segments(qp.terms.registration, parts);
    if draft.segments.capacity() - draft.segments.len() < most {
        memalloc::without_fs(|| draft.segments.reserve(most, GFP_KERNEL | __GFP_NOWARN))?;
    }

    let mut complete = true;
    while parts.iter().any(|part| !part.is_empty()) {
        let mut region = qp.regions.take(qp, parts.iter().map(Span::pages).sum())?;
        let mapped = draft.regions.map(&mut region, parts, xid.0, |segment| {
            trace::chunk(qp.xprt().id, xid.0, kind, segment.key, segment.len);
            let segment = Segment {
                handle: Rkey(segment.key),
                length: segment.len,
                offset: segment.address,
            };
            complete &= draft.segments.push_within_capacity(segment).is_ok();
        });
        qp.regions.put(region);
        mapped?;
    }
    complete.then_some(()).ok_or(EMSGSIZE)
}

/// What waits for a call's memory to be out of the server's reach.
pub(crate) struct Fence {
    charge: FenceCharge,
    /// `None` if the task has given up on the call.
    reply: Option<Reply>,
}

/// Takes the memory of the call in `slot` from the server, and then completes it with `reply`.
pub(crate) fn fence(qp: &Queues, slot: usize, charge: FenceCharge, reply: Option<Reply>) {
    match qp.fence(slot, Fence { charge, reply }) {
        Ok(keys) => qp.xprt().stats.local_invalidations.add(keys as usize),
        Err(PostError::Failed(error)) => give_up(qp, Cause::Post(error)),
        Err(PostError::Refused(_)) => qp.health.fail(Cause::CannotFence),
    }
}

/// Fails a connection whose fences will not finish. The teardown fences by destroying the regions.
///
/// The replies that wait for those fences are dropped now. Each pins its request, and a killed task
/// waits for that pin before it lets go of the transport lock, which the teardown needs.
pub(crate) fn give_up(qp: &Queues, cause: Cause) {
    qp.health.fail(cause);
    while qp.take_from_fence(|fence| fence.reply.take()).is_some() {}
}

pub(crate) fn fenced(qp: &Queues, regions: FreeRegions, fence: Fence) {
    if regions.count() != 0 {
        trace::completion(qp.xprt().id, c"fence", c"done");
        qp.regions.put(regions);
        qp.sender.fenced(qp.xprt(), fence.charge);
    }
    if let Some(reply) = fence.reply {
        rpc_rdma::complete(qp, reply);
    }
}

/// Takes back the memory of a call that will not wait for its reply.
pub(crate) fn abandon(qp: &Queues, slot: usize) {
    if qp.terms.registration == Registration::Physical {
        // There is no key of the call's own to invalidate.
        qp.health.fail(Cause::CannotFence);
    } else if let Some((charge, ())) = qp.sender.conclude(slot, |_| ()) {
        fence(qp, slot, charge, None);
    }
}

/// Says whether an invalidation that came with a reply to no waiting call is harmless.
///
/// A server cannot know that a task was killed, and invalidates that call's key as usual. The call
/// may be about to be abandoned, or its key may be gone already.
pub(crate) fn accept_late_invalidation(
    qp: &Queues,
    xid: Xid,
    invalidation: Invalidation<'_, Connection>,
) -> bool {
    let Some(slot) = qp.tag_of(&invalidation) else {
        return true;
    };
    if qp.sender.awaited(slot).is_some_and(|owner| owner != xid) {
        return false;
    }
    // It finds nothing if the call has been fenced meanwhile.
    qp.accept_invalidation(slot, invalidation);
    true
}
