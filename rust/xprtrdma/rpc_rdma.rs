// SPDX-License-Identifier: GPL-2.0

//! Marshalling calls, and handling replies and the credits that they grant.

use crate::{
    backchannel, binding,
    cause::Cause,
    connection::{cover, Connection, Queues},
    frwr,
    proto::{
        call::{header_len, Header, Offer},
        credits::new_credits,
        plan::{self, CallMode, ReplyMode, Shape},
        reply::{self, check_rpc_prefix, Body, Checked, Fault, Refusal, Unchecked},
        send_budget::FenceCharge,
        wire::{xdr_pad, Xid},
    },
    sender::{Draft, Purpose},
    trace,
    transport::{window, RdmaTransport},
};
use kernel::{prelude::*, sync::atomic::Relaxed};
use kernel_ext::{
    compat::{ENOBUFS, ENOTCONN},
    ib::{Invalidation, RecvBuffer},
    loan::Span,
    memalloc,
    sunrpc::{Answer, Call, Claim, Locked},
};

pub(crate) fn send_call(
    xprt: &Locked<'_, RdmaTransport>,
    qp: &Queues,
    mut call: Call<'_, RdmaTransport>,
) -> Result {
    // The server may still be working on the first transmission, which keeps its credit.
    if call.was_sent_here() {
        qp.health.fail(Cause::Retransmission);
        return Err(ENOTCONN);
    }
    if !call.has_credit() {
        xprt.departure.admit(xprt, qp, &call)?;
    }

    let mut draft = Draft::new(xprt, qp, call.slot())?;
    match marshal(qp, &mut draft, &mut call) {
        Ok((len, purpose)) => {
            let expects_reply = call.expects_reply();
            draft.post(len, purpose, || call.commit())?;
            if !expects_reply {
                qp.health.fail(Cause::NoReplyExpected);
            }
            Ok(())
        }
        Err(error) => {
            drop(draft);
            xprt.stats.failed_marshals.add(1);
            let why = match error {
                ENOMEM => return Err(ENOBUFS),
                EMSGSIZE => c"its chunk lists exceed the inline threshold; lower rsize and wsize",
                _ => c"the device cannot register its memory",
            };
            xprt.reporter.bad_message(
                Some(Xid(call.xid())),
                fmt!("cannot send {}", call.procedure().name),
                why,
            );
            call.fail(EIO);
            Ok(())
        }
    }
}

fn total_len(parts: &[Span<'_>]) -> usize {
    parts.iter().map(Span::len).sum()
}

/// Lends the server what it needs for the reply, if that will not come inline.
fn offer_reply_room(
    qp: &Queues,
    draft: &mut Draft<'_>,
    call: &mut Call<'_, RdmaTransport>,
) -> Result<ReplyMode> {
    let overflow = match call.reply_payload_len() {
        0 => 0,
        payload => binding::reply_overflow(call.procedure(), payload),
    };
    if overflow != 0 {
        memalloc::without_fs(|| call.reserve_overflow(overflow))?;
    }

    let (room, overflow) = (call.reply_room()?, call.overflow());
    // RFC 8166 forbids the server to write the padding, but some older ones do.
    let mut payload = [room.pages, room.tail.take(xdr_pad(room.pages.len()))];
    let shape = Shape {
        head: room.head.len(),
        payload: room.pages.len(),
        tail: room.tail.len() + overflow.len(),
        direct: room.direct,
        payload_segments: frwr::segments(qp.terms.registration, &payload),
    };

    let mode = plan::reply_mode(&shape, qp.terms.thresholds.recv);
    let (kind, parts): (_, &mut [_]) = match mode {
        ReplyMode::Inline => return Ok(mode),
        ReplyMode::WriteChunk => (c"write", &mut payload),
        ReplyMode::ReplyChunk => (c"reply", &mut [room.head, room.pages, room.tail, overflow]),
    };
    frwr::lend(qp, draft, Xid(call.xid()), kind, parts)?;

    if header_len(0, mode, draft.segments.len()) > qp.terms.thresholds.recv {
        return Err(EMSGSIZE);
    }
    Ok(mode)
}

/// Builds the Send for `call`, and returns its length.
fn marshal(
    qp: &Queues,
    draft: &mut Draft<'_>,
    call: &mut Call<'_, RdmaTransport>,
) -> Result<(usize, Purpose)> {
    let xid = Xid(call.xid());
    let reply = offer_reply_room(qp, draft, call)?;
    let offered = draft.segments.len();

    let message = call.message();
    let shape = Shape {
        head: message.head.len(),
        payload: message.pages.len(),
        tail: message.tail.len(),
        direct: message.direct,
        payload_segments: frwr::segments(qp.terms.registration, &[message.pages]),
    };
    let mut mode = plan::call_mode(&shape, reply, offered, qp.terms.thresholds.send);
    let message_len = shape.head + shape.payload + shape.tail;
    let whole_len = header_len(0, reply, offered) + message_len;
    if mode == CallMode::Inline && draft.reserve(whole_len).is_err() {
        // Without memory for a larger buffer, a chunk still gets the call out.
        mode = plan::call_mode(&shape, reply, offered, draft.capacity());
    }

    let (inline, read): (&[_], &mut [_]) = match mode {
        CallMode::Inline => (&message.parts(), &mut []),
        // The padding goes nowhere: the server puts it back.
        CallMode::ReadChunk { .. } => (
            &[message.head, message.tail.skip(xdr_pad(shape.payload))],
            &mut [message.pages],
        ),
        CallMode::Long => (&[], &mut message.parts()),
    };
    if !read.is_empty() {
        frwr::lend(qp, draft, xid, c"read", read)?;
    }

    let reads = draft.segments.len() - offered;
    let len = header_len(reads, reply, offered) + total_len(inline);
    draft.fill(len, |segments, bytes| {
        let (offer, reads) = segments.split_at_checked(offered)?;
        let header = Header {
            xid,
            credits: qp.terms.limits.max_calls,
            mode,
            reads,
            offer: Offer {
                mode: reply,
                segments: offer,
            },
        };
        let body = header.encode(bytes)?;
        inline
            .iter()
            .try_fold(body, |rest, part| part.copy_to(rest))
    })?;

    let stats = &qp.xprt().stats;
    let call_name = match mode {
        CallMode::Inline => {
            stats.pulled_up_bytes.add(shape.payload + shape.tail);
            c"inline"
        }
        CallMode::ReadChunk { .. } => c"read-chunk",
        CallMode::Long => {
            stats.long_calls.add(1);
            c"long"
        }
    };
    let (reply_name, offered_segments) = match reply {
        ReplyMode::Inline => (c"inline", &stats.write_segments),
        ReplyMode::WriteChunk => (c"write-chunk", &stats.write_segments),
        ReplyMode::ReplyChunk => (c"reply-chunk", &stats.reply_segments),
    };
    offered_segments.add(offered);
    stats.read_segments.add(reads);
    let offer = draft.segments.iter().take(offered);
    stats
        .offered_bytes
        .add(offer.map(|segment| segment.length as usize).sum());
    trace::marshal(qp.xprt().id, xid.0, len as u32, call_name, reply_name);

    qp.count_traffic(1, message_len);

    let mode = reply;
    Ok((len, Purpose::Call { xid, mode, offered }))
}

/// A reply that has been held against its call.
struct Verdict {
    xid: Xid,
    outcome: Result<Checked, Fault>,
    offered_bytes: usize,
}

/// A reply that waits for its call's memory to be fenced.
pub(crate) struct Reply {
    claim: Claim<RdmaTransport>,
    verdict: Verdict,
    buffer: RecvBuffer,
}

/// Handles a Send from the server.
pub(crate) fn reply_handler(
    qp: &Queues,
    buffer: RecvBuffer,
    invalidation: Option<Invalidation<'_, Connection>>,
) {
    if qp.health.has_ended() {
        return;
    }
    let xprt = qp.xprt();

    let mut reply_xid = None;
    let matched = match reply::parse(buffer.message()) {
        Ok(reply::Message::Reply(reply)) => {
            reply_xid = Some(reply.xid);
            match_call(qp, reply)
        }
        Ok(reply::Message::Callback { xid, call }) => {
            cover(qp, None, xprt.credits());
            backchannel::receive_call(qp, xid, call);
            None
        }
        Err(fault) => {
            xprt.stats.bad_replies.add(1);
            xprt.reporter
                .bad_message(None, fmt!("dropped a message"), fault.text());
            None
        }
    };

    if let Some(invalidation) = invalidation {
        let is_proper = match (&matched, reply_xid) {
            (Some((claim, ..)), _) => qp.accept_invalidation(claim.slot(), invalidation),
            (None, Some(xid)) => frwr::accept_late_invalidation(qp, xid, invalidation),
            (None, None) => false,
        };
        if !is_proper {
            // Some other call's key may be gone, and there is no telling what else is amiss.
            xprt.stats.bad_replies.add(1);
            return qp.health.fail(Cause::ForeignInvalidation);
        }
        xprt.stats.remote_invalidations.add(1);
    }
    let Some((claim, charge, verdict)) = matched else {
        cover(qp, Some(buffer), xprt.credits());
        return;
    };

    // Core rule 2: only a reply that passed its checks changes the credits, and Receives come first.
    let (current, max) = (xprt.credits(), qp.terms.limits.max_calls);
    let credits = new_credits(current, max, &verdict.outcome, |c| cover(qp, None, c));
    qp.answered.store(true, Relaxed);

    let reply = Reply {
        claim,
        verdict,
        buffer,
    };
    match credits {
        None => finish(qp, charge, reply),
        Some(credits) => xprt.departure.hold(|| {
            xprt.set_credits(credits);
            reply.claim.set_window(window(credits));
            finish(qp, charge, reply);
        }),
    }
}

/// Completes a call, after fencing whatever it has lent.
fn finish(qp: &Queues, charge: FenceCharge, reply: Reply) {
    match reply.claim.has_loans() {
        true => frwr::fence(qp, reply.claim.slot(), charge, Some(reply)),
        false => complete(qp, reply),
    }
}

type Match = (Claim<RdmaTransport>, FenceCharge, Verdict);

/// Finds the call that `reply` answers, and checks it against what that call offered.
fn match_call(qp: &Queues, reply: Unchecked<'_>) -> Option<Match> {
    let xid = reply.xid;
    let Some(claim) = qp.xprt().claim(xid.0) else {
        // This is no fault of the server's if the call's task was killed.
        qp.xprt().reporter.bad_message(
            Some(xid),
            fmt!("dropped a reply with XID {:#010x}", xid.0),
            c"no call is waiting for it",
        );
        return None;
    };
    let (charge, verdict) = qp.sender.conclude(claim.slot(), |offer| Verdict {
        xid,
        outcome: reply.check(offer, claim.head_room()),
        offered_bytes: offer.segments.iter().map(|s| s.length as usize).sum(),
    })?;
    Some((claim, charge, verdict))
}

/// Hands a reply to its task, now that the server can no longer reach the call's memory.
pub(crate) fn complete(qp: &Queues, reply: Reply) {
    match reply.claim.into_answer() {
        Some(answer) => deliver(qp, answer, &reply.verdict, reply.buffer.message()),
        None => qp.health.fail(Cause::CannotFence),
    }
    cover(qp, Some(reply.buffer), qp.xprt().credits());
}

fn deliver(qp: &Queues, answer: Answer<RdmaTransport>, verdict: &Verdict, message: &[u8]) {
    let (xprt, xid) = (qp.xprt(), verdict.xid);
    let refuse = |answer: Answer<_>, why| {
        xprt.stats.bad_replies.add(1);
        let (name, offered) = (answer.procedure().name, verdict.offered_bytes);
        xprt.reporter.bad_message(
            Some(xid),
            fmt!("failed {name}, which offered {offered} bytes for its reply"),
            why,
        );
        answer.fail(EIO);
    };
    let Checked { grant, body } = match verdict.outcome {
        Ok(checked) => checked,
        Err(fault) => return refuse(answer, fault.text()),
    };

    match body {
        Body::Inline { len, placed } => {
            let total = len.saturating_add(placed);
            trace::reply(xprt.id, xid.0, grant, total as u32);
            qp.count_traffic(0, total);
            let inline = message.get(message.len().saturating_sub(len)..);
            let inline = inline.unwrap_or_default();
            if placed == 0 {
                xprt.stats
                    .fixed_up_bytes
                    .add(answer.complete_inline(inline));
            } else {
                xprt.stats.placed_bytes.add(placed);
                answer.complete_around_payload(inline, placed);
            }
        }
        Body::Long { len } => {
            if let Err(fault) = check_rpc_prefix(answer.head(), xid) {
                return refuse(answer, fault.text());
            }
            trace::reply(xprt.id, xid.0, grant, len as u32);
            qp.count_traffic(0, len);
            xprt.stats.placed_bytes.add(len);
            answer.complete_in_place(len);
        }
        Body::Refused(Refusal::Version) => {
            refuse(answer, c"the server does not speak RPC-over-RDMA version 1")
        }
        Body::Refused(Refusal::Chunk) => refuse(
            answer,
            c"the server found a chunk too small or unusable (ERR_CHUNK)",
        ),
    }
}
