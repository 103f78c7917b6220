// SPDX-License-Identifier: GPL-2.0

//! Completions: matching each reply with its call, and applying the credits that it grants.

use crate::{
    backchannel,
    cause::Cause,
    connection::{post_recvs, Connection, ConnectionState},
    deliver::{complete, CheckedReply, Reply},
    frwr::{self, Fence},
    proto::{
        credits::new_credits,
        reply::{self, Checked, Unchecked},
        sq_accounting::InvWrs,
    },
    send_queue::PostedSend,
    trace,
    xprt::{cwnd, RdmaTransport},
};
use kernel::prelude::*;
use kernel_ext::{
    ib::{self, Failure, FreeMrs, Invalidation, RecvBuffer, SendBuffer},
    sunrpc::PinnedRqst,
};

impl ib::Handler for ConnectionState {
    type SendContext = PostedSend;
    type FenceContext = Fence;

    fn received(
        conn: &Connection,
        buffer: RecvBuffer,
        invalidation: Option<Invalidation<'_, Self>>,
    ) {
        trace::completion(conn.xprt().id, c"receive", c"done");
        conn.set_heard();
        reply_handler(conn, buffer, invalidation);
    }

    fn sent(conn: &Connection, buffer: SendBuffer, send: PostedSend) {
        trace::completion(conn.xprt().id, c"send", c"done");
        conn.retire_send(buffer, send);
    }

    fn fenced(conn: &Connection, mrs: FreeMrs, fence: Fence) {
        frwr::fenced(conn, mrs, fence);
    }

    fn failed(conn: &Connection, failure: Failure) {
        trace::completion(conn.xprt().id, c"failed", failure.status.text());
        frwr::fail_connection(conn, Cause::Work(failure));
    }
}

/// Handles a Send from the server.
fn reply_handler(
    conn: &Connection,
    buffer: RecvBuffer,
    invalidation: Option<Invalidation<'_, ConnectionState>>,
) {
    if conn.health.has_ended() {
        return;
    }
    let xprt = conn.xprt();

    let mut reply_xid = None;
    let matched = match reply::parse(buffer.message()) {
        Ok(reply::Message::Reply(reply)) => {
            reply_xid = Some(reply.xid);
            match_call(conn, reply)
        }
        Ok(reply::Message::Callback { xid, call }) => {
            post_recvs(conn, None, xprt.credits());
            backchannel::receive_call(conn, xid, Some(call));
            None
        }
        Ok(reply::Message::ChunkedCallback(xid)) => {
            post_recvs(conn, None, xprt.credits());
            backchannel::receive_call(conn, xid, None);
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
            (Some((rqst, ..)), _) => conn.accept_invalidation(rqst.slot(), invalidation),
            (None, Some(xid)) => frwr::accept_late_invalidation(conn, xid, invalidation),
            (None, None) => false,
        };
        if !is_proper {
            // Some other call's key may be gone, and there is no telling what else is amiss.
            xprt.stats.bad_replies.add(1);
            return conn.health.fail(Cause::ForeignInvalidation);
        }
        xprt.stats.remote_invalidations.add(1);
    }
    let Some((rqst, wrs, checked_reply)) = matched else {
        post_recvs(conn, Some(buffer), xprt.credits());
        return;
    };

    // Only a reply that passed its checks changes the credits, and Receives come first.
    let (current, max) = (xprt.credits(), conn.params.limits.max_calls);
    let credits = new_credits(current, max, &checked_reply.outcome, |c| {
        post_recvs(conn, None, c)
    });
    // Not for every reply, which would use up the rate limit and hide other messages.
    if matches!(checked_reply.outcome, Ok(Checked { grant: 0, .. }))
        && (credits.is_some() || !conn.delivered().any_reply)
    {
        xprt.reporter.bad_message(
            Some(checked_reply.xid),
            fmt!("sending one call at a time"),
            c"the server grants 0 credits, which RFC 8166 forbids",
        );
    }
    conn.set_answered();

    if let Some(credits) = credits {
        xprt.set_credits(credits);
        rqst.set_cwnd(cwnd(credits));
    }
    let reply = Reply {
        rqst,
        checked_reply,
        buffer,
    };
    finish(conn, wrs, reply);
}

/// Completes a call, after fencing whatever it has lent.
fn finish(conn: &Connection, wrs: InvWrs, reply: Reply) {
    match reply.rqst.has_loans() {
        true => frwr::unmap_async(conn, reply.rqst.slot(), wrs, Some(reply)),
        false => complete(conn, reply),
    }
}

type Match = (PinnedRqst<RdmaTransport>, InvWrs, CheckedReply);

/// Finds the call that `reply` answers, and checks it against what that call offered.
fn match_call(conn: &Connection, reply: Unchecked<'_>) -> Option<Match> {
    let xid = reply.xid;
    let Some(rqst) = conn.xprt().lookup_rqst(xid.0) else {
        // This is no fault of the server's if the call's task was killed.
        conn.xprt().reporter.bad_message(
            Some(xid),
            fmt!("dropped a reply with XID {:#010x}", xid.0),
            c"no call is waiting for it",
        );
        return None;
    };
    let (wrs, checked_reply) = conn
        .send_queue
        .take_pending(rqst.slot(), |offer| CheckedReply {
            xid,
            outcome: reply.check(offer),
            offered_bytes: offer.segments.iter().map(|s| s.length as usize).sum(),
        })?;
    Some((rqst, wrs, checked_reply))
}
