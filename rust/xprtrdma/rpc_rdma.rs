// SPDX-License-Identifier: GPL-2.0

//! RPC-over-RDMA messages, from a call's credit to its reply: the C client's `rpc_rdma.c`.
//!
//! [`marshal_req`] chooses the chunks and writes the header, if possible in [`prepare_call`], before
//! the call waits for the send lock. [`send_call`] takes a credit and posts the call.
//! [`reply_handler`] matches a reply with its call by the XID, and [`update_cwnd`] applies the
//! credits that it grants. Once the server can no longer reach the call's memory, [`complete_rqst`]
//! wakes the task.

use crate::{
    backchannel,
    cause::Cause,
    frwr_ops,
    nfs::{
        layout::{
            self,
            Layout, //
        },
        ulb, //
    },
    policy::resend::HOLD,
    proto::{
        client::{
            call::{
                header_len,
                Header,
                ProvisionedChunk, //
            },
            credits::{
                new_credits,
                Credits, //
            },
            plan::{
                self,
                XdrLengths, //
            },
            reply::{
                self,
                check_rpc_prefix,
                Body,
                Checked,
                Message,
                RdmaError,
                ReplyFault, //
            },
            sq::SqAccounting, //
        },
        header::{
            CallMode,
            ReplyMode,
            Xid, //
        },
        private_data::MIN_THRESHOLD,
        xdr::xdr_pad, //
    },
    recovery::supervisor::procedure,
    trace,
    verbs::{
        self,
        post_recvs,
        recycle,
        Purpose,
        SendBuilder, //
    },
    xprt_rdma::{
        cwnd,
        CheckedReply,
        Completion,
        Connection,
        ConnectionState,
        Fence,
        PostedSend,
        RdmaTransport,
        Receives,
        Reply,
        Req, //
    }, //
};
use kernel::{
    prelude::*,
    time::Msecs, //
};
use kernel_ext::{
    compat::{
        EBADSLT,
        ENOBUFS,
        ENOTCONN, //
    },
    ib::{
        RecvBuffer,
        WcStatus,
        WorkError, //
    },
    memalloc,
    rpcrdma::{
        self,
        XdrSegment,
        XdrSegments, //
    },
    sunrpc::{
        CompletableRqst,
        EncodedRqst,
        Payload,
        PinnedRqst,
        SendLocked,
        SendingRqst,
        XdrBuf, //
    }, //
};

type Call<'a> = EncodedRqst<'a, RdmaTransport>;

/// Marshals `call` without the send lock, so that many CPUs can do that at once. If anything is in
/// the way, [`send_call`] marshals it instead.
#[inline]
pub(crate) fn prepare_call(conn: &Connection, call: &mut Call<'_>) {
    // `close` waits for this, and so must not wait for the vmalloc of an overflow area.
    if call.was_sent() || reply_overflow(call) != 0 {
        return;
    }
    // This also discards what was prepared for the slot's last encoding.
    let Some(mut builder) = SendBuilder::try_new(conn, call.slot(), Xid(call.xid())) else {
        return;
    };
    // No more memory is mapped at once than the server's credits allow calls.
    if !conn.xprt().has_spare_credit() || conn.is_short_of_mrs() {
        return;
    }
    conn.xprt().supervisor.prepare(call);
    let is_marshalled = marshal_req(conn, &mut builder, call).is_ok();
    let may_have_had_mrs = !is_marshalled || builder.request().mrs() != 0;
    match is_marshalled {
        true => builder.keep(),
        false => drop(builder),
    }
    // The first call in line can take back what is kept, but not what was being mapped as it looked.
    if may_have_had_mrs {
        conn.wake_mr_waiters();
    }
}

/// Takes a credit for `call`, and posts it.
pub(crate) fn send_call(
    xprt: &SendLocked<'_, RdmaTransport>,
    conn: &Connection,
    mut call: SendingRqst<'_, RdmaTransport>,
) -> Result {
    // A task polls only for its own reply. The first makes the Receives, for which it has to sleep.
    let polls = xprt.has_one_task() && call.is_synchronous() && conn.is_answered();
    if !polls {
        conn.poller().revoke();
    }
    // The server may still be working on the first transmission, which keeps its credit.
    if call.was_sent_here() {
        verbs::force_disconnect(conn, Cause::Retransmission);
        return Err(ENOTCONN);
    }
    let slot = call.slot();
    let discard = || _ = conn.discard_prepared(slot);
    let Some(admitted) =
        (xprt.supervisor).admit(xprt, &conn.path, &conn.first_error, &mut call, discard)?
    else {
        xprt.stats.holds.add(1);
        call.hold(HOLD as Msecs);
        return Ok(());
    };
    // The credit. A call that finds none stays first in the queue, until a reply opens the window.
    let needs_credit = !call.has_cong();
    if needs_credit && !call.get_cong() {
        return Err(EBADSLT);
    }
    let shortest_wait = admitted.sending(needs_credit);

    xprt.sampler.call(&call);
    verbs::need_room(xprt, conn)?;
    let builder = match SendBuilder::prepared(conn, slot, Xid(call.xid())) {
        Some(builder) => builder,
        None => match marshal_in_turn(xprt, conn, &mut call) {
            Ok(builder) => builder,
            Err(error @ (EAGAIN | ENOTCONN)) => return Err(error),
            Err(error) => return fail_call(xprt, call, error),
        },
    };
    // A prepared call may have been discarded, and sent over another path.
    conn.count_call(call.size());
    let expects_reply = call.expects_reply();
    builder.post(Purpose::Call, || call.commit(shortest_wait as Msecs, polls))?;
    if !expects_reply {
        verbs::force_disconnect(conn, Cause::NoReplyExpected);
    }
    Ok(())
}

/// Marshals a call that has not been prepared on this connection.
#[inline(never)]
fn marshal_in_turn<'a>(
    xprt: &SendLocked<'_, RdmaTransport>,
    conn: &'a Connection,
    call: &mut Call<'_>,
) -> Result<SendBuilder<'a>> {
    frwr_ops::with_mrs(xprt, conn, || {
        let mut builder = SendBuilder::new(conn, call.slot(), Xid(call.xid()))?;
        marshal_req(conn, &mut builder, call).map(|()| builder)
    })
}

#[cold]
fn fail_call(xprt: &RdmaTransport, call: SendingRqst<'_, RdmaTransport>, error: Error) -> Result {
    xprt.stats.failed_marshals.add(1);
    let why = match error {
        ENOMEM => return Err(ENOBUFS),
        EMSGSIZE => c"its chunk lists exceed the inline threshold; lower rsize and wsize",
        EFAULT => c"SUNRPC has placed it outside its buffers",
        _ => c"the device cannot register its memory",
    };
    xprt.reporter.bad_message(
        Some(Xid(call.xid())),
        fmt!("cannot send {}", call.procedure().name()),
        why,
    );
    call.fail(EIO);
    Ok(())
}

/// The lengths of `buf`, whose payload would travel with `pad`.
#[inline(always)]
fn lengths(conn: &Connection, buf: &XdrBuf<'_>, pad: XdrSegment<'_>) -> XdrLengths {
    let segments = |part: XdrSegment<'_>| conn.params.memreg.segments(part.pages());
    XdrLengths {
        head: buf.head.len(),
        payload: buf.pages.len(),
        tail: buf.tail.len(),
        ddp_eligible: buf.ddp_eligible,
        payload_segments: match (buf.ddp_eligible, pad.is_empty()) {
            (false, _) => 0,
            (true, true) => segments(buf.pages),
            (true, false) => segments(buf.pages) + segments(pad),
        },
    }
}

/// Whether the reply to `call`, which has no payload, will come inline.
///
/// NFS makes room for operations that most GETATTRs and OPENs lack. If leaving that out proves wrong,
/// the call is sent again, and then offers all of it.
#[inline]
fn reply_fits_inline(conn: &Connection, call: &Call<'_>) -> bool {
    let fits = |len| plan::fits_inline(len, conn.params.thresholds.recv);
    fits(call.reply_head_len())
        || (!call.was_sent()
            && !conn.xprt().has_long_replies()
            && ulb::longest_reply(procedure(call), call.head()).is_some_and(fits))
}

/// As [`ulb::reply_overflow`].
#[inline(always)]
fn reply_overflow(call: &Call<'_>) -> usize {
    match call.reply_payload_len() {
        0 => 0,
        _ if call.is_read() => 0,
        payload => ulb::reply_overflow(procedure(call), payload),
    }
}

/// Lends the server what it needs for the reply, if that will not come inline.
#[inline(always)]
fn offer_reply_chunks(
    conn: &Connection,
    builder: &mut SendBuilder<'_>,
    call: &mut Call<'_>,
) -> Result<ReplyMode> {
    if call.reply_payload_len() == 0 && reply_fits_inline(conn, call) {
        return Ok(ReplyMode::Inline);
    }
    let overflow = reply_overflow(call);
    if overflow != 0 {
        memalloc::without_fs(|| call.reserve_overflow(overflow))?;
    }

    let (rcv_buf, overflow) = (call.rcv_buf()?, call.overflow());
    // RFC 8166 forbids the server to write the padding, but some older ones do.
    let pad = rcv_buf.tail.take(xdr_pad(rcv_buf.pages.len()));
    let mut lengths = lengths(conn, &rcv_buf, pad);
    lengths.tail += overflow.len();

    let threshold = conn.params.thresholds.recv;
    let (mode, request) = (plan::reply_mode(&lengths, threshold), builder.request());
    let mut map = |kind, first, rest| {
        frwr_ops::map_chunk(conn, request, kind, &mut XdrSegments::new(first, rest))
    };
    match mode {
        ReplyMode::Inline => return Ok(mode),
        ReplyMode::WriteChunk if pad.is_empty() => map(c"write", rcv_buf.pages, &[]),
        ReplyMode::WriteChunk => map(c"write", rcv_buf.pages, &[pad]),
        ReplyMode::ReplyChunk if lengths.len() == lengths.head => map(c"reply", rcv_buf.head, &[]),
        ReplyMode::ReplyChunk => map(
            c"reply",
            rcv_buf.head,
            &[rcv_buf.pages, rcv_buf.tail, overflow],
        ),
    }?;
    request.data_mut().end_offer(mode);

    if header_len(0, mode, request.data().offered()) > threshold {
        return Err(EMSGSIZE);
    }
    Ok(mode)
}

/// Builds the Send for `call`. Fails with `EAGAIN` if no MR is free.
#[inline(never)]
#[doc(alias = "rpcrdma_marshal_req")]
fn marshal_req(conn: &Connection, builder: &mut SendBuilder<'_>, call: &mut Call<'_>) -> Result {
    let reply = offer_reply_chunks(conn, builder, call)?;
    let offered = builder.chunks().offered();

    // Most calls have nothing but a head, which fits any threshold and any Send buffer.
    if let Some(head) = call.head().filter(|head| head.len() == call.size()) {
        let len = header_len(0, reply, offered).saturating_add(head.len());
        if len <= MIN_THRESHOLD {
            builder.fill(len, |chunks, bytes| {
                let body = header(conn, chunks, CallMode::Inline).encode(bytes)?;
                let (body, rest) = body.split_at_mut_checked(head.len())?;
                body.copy_from_slice(head);
                Some(rest)
            })?;
            count(conn, builder.chunks(), CallMode::Inline);
            return Ok(());
        }
    }
    marshal_parts(conn, builder, call, reply)
}

#[inline]
fn header<'a>(conn: &Connection, chunks: &'a Req, mode: CallMode) -> Header<'a> {
    Header {
        xid: chunks.xid(),
        credits: conn.params.limits.max_calls,
        mode,
        reads: chunks.reads(),
        offer: chunks.offer(),
    }
}

/// The rest of [`marshal_req`], for a call that is long or has a payload.
#[inline(never)]
fn marshal_parts(
    conn: &Connection,
    builder: &mut SendBuilder<'_>,
    call: &Call<'_>,
    reply: ReplyMode,
) -> Result {
    let (message, offered) = (call.snd_buf()?, builder.chunks().offered());
    let lengths = lengths(conn, &message, message.tail.take(0));
    let threshold = conn.params.thresholds.send;
    let mut len = plan::inline_len(&lengths, reply, offered);
    let mut mode = plan::call_mode(&lengths, reply, offered, threshold);
    if mode == CallMode::Inline && builder.reserve(len).is_err() {
        // Without memory for a larger buffer, a chunk still gets the call out.
        mode = plan::call_mode(&lengths, reply, offered, builder.request().capacity());
    }

    // What goes behind the header.
    let [mut head, mut pages, mut tail] = message.parts();
    if mode != CallMode::Inline {
        let request = builder.request();
        let mut map = |first, rest| {
            frwr_ops::map_chunk(conn, request, c"read", &mut XdrSegments::new(first, rest))
        };
        if mode == CallMode::Long {
            map(head, &[pages, tail])?;
            (head, tail) = (head.take(0), tail.take(0));
        } else {
            map(pages, &[])?;
            // The padding goes nowhere: the server puts it back.
            tail = tail.skip(xdr_pad(pages.len()));
        }
        pages = pages.take(0);
        len = header_len(request.data().reads().len(), reply, offered) + head.len() + tail.len();
    }

    builder.fill(len, |chunks, bytes| {
        let body = header(conn, chunks, mode).encode(bytes)?;
        tail.copy_to(pages.copy_to(head.copy_to(body)?)?)
    })?;
    let stats = &conn.xprt().stats;
    match mode {
        CallMode::Inline => stats.pulled_up_bytes.add(lengths.len() - lengths.head),
        CallMode::ReadChunk { .. } => {}
        CallMode::Long => stats.long_calls.add(1),
    }
    stats.read_segments.add(builder.chunks().reads().len());
    count(conn, builder.chunks(), mode);
    Ok(())
}

/// Counts and traces a call that has been marshalled.
#[inline(always)]
fn count(conn: &Connection, chunks: &Req, mode: CallMode) {
    let (stats, reply) = (&conn.xprt().stats, chunks.offer().mode);
    match reply {
        ReplyMode::Inline => {}
        ReplyMode::WriteChunk => stats.write_segments.add(chunks.offered()),
        ReplyMode::ReplyChunk => stats.reply_segments.add(chunks.offered()),
    }
    stats.offered_bytes.add(chunks.offered_bytes());
    trace::marshal(
        conn.xprt().id,
        chunks.xid().0,
        chunks.len as u32,
        mode.name(),
        reply.name(),
    );
}

type Invalidation<'a> = rpcrdma::Invalidation<'a, ConnectionState>;

impl rpcrdma::Handler for ConnectionState {
    type RequestData = Req;
    type SqState = SqAccounting;
    type RecvState = Receives;
    type SendContext = PostedSend;
    type FenceContext = Fence;

    fn request_data() -> Result<Req> {
        Req::new()
    }

    #[inline]
    fn received(
        completion: &mut Completion<'_>,
        buffer: RecvBuffer,
        invalidation: Option<Invalidation<'_>>,
    ) {
        let conn = completion.qp();
        trace::completion(conn.xprt().id, c"receive", c"done");
        conn.set_heard();
        // Also after the connection's end: a call whose reply is dropped would run twice.
        reply_handler(completion, buffer, invalidation);
    }

    #[inline]
    fn sent(conn: &Connection, accounting: &mut SqAccounting, send: PostedSend) {
        trace::completion(conn.xprt().id, c"send", c"done");
        verbs::complete_send(conn.xprt(), &conn.xprt().buffer, accounting, send);
    }

    fn fenced(completion: &mut Completion<'_>, fence: Fence) {
        if let Some(reply) = frwr_ops::fenced(completion.qp(), fence) {
            complete_rqst(completion, reply);
        }
    }

    fn failed(conn: &Connection, failure: WorkError) {
        trace::completion(conn.xprt().id, c"failed", failure.status.text());
        if failure.status == WcStatus::TOO_LONG {
            conn.xprt().set_long_replies();
        }
        verbs::force_disconnect(conn, Cause::Work(failure));
    }
}

/// Handles a Send from the server.
#[inline]
#[doc(alias = "rpcrdma_reply_handler")]
fn reply_handler(
    completion: &mut Completion<'_>,
    buffer: RecvBuffer,
    invalidation: Option<Invalidation<'_>>,
) {
    let conn = completion.qp();
    let reply = match reply::parse(buffer.message()) {
        Ok(Message::Reply(reply)) => reply,
        other => {
            receive_other(completion, other);
            return end_unmatched(completion, None, buffer, invalidation);
        }
    };
    let xid = reply.xid;
    let Some(rqst) = conn.xprt().lookup_rqst(xid.0) else {
        // A call that has timed out has ended the connection, and takes no reply.
        if !conn.first_error.has_ended() {
            report_stray(conn, xid);
        }
        return end_unmatched(completion, Some(xid), buffer, invalidation);
    };

    // A call that has lent nothing has offered nothing, and its request has no part in the reply.
    let mut request = None;
    if rqst.has_loans() {
        request = completion.lent_request(rqst.slot());
        if request.is_none() {
            // Its task is taking the memory back, or its Send is still being posted.
            drop(rqst);
            return end_unmatched(completion, Some(xid), buffer, invalidation);
        }
    }
    let chunks = request.as_mut().map(|request| &*request.data_mut());
    let offer = chunks.map_or(ProvisionedChunk::NONE, Req::offer);
    let checked_reply = CheckedReply {
        xid,
        offered_bytes: chunks.map_or(0, Req::offered_bytes),
        outcome: reply.check(offer),
    };

    if let Some(invalidation) = invalidation {
        let request = request.as_mut();
        if !request.is_some_and(|request| request.accept_invalidation(invalidation)) {
            return refuse_invalidation(conn);
        }
        conn.xprt().stats.remote_invalidations.add(1);
    }
    apply_grant(completion, &rqst, &checked_reply);

    let reply = Reply {
        rqst,
        checked_reply,
        buffer,
    };
    let fenced = match request {
        Some(request) => frwr_ops::unmap_async(conn, request, reply),
        None => Some(reply),
    };
    if let Some(reply) = fenced {
        complete_rqst(completion, reply);
    }
}

/// Posts the Receives for the credits that `reply` grants, and applies those.
#[inline]
fn apply_grant(
    completion: &mut Completion<'_>,
    rqst: &PinnedRqst<RdmaTransport>,
    reply: &CheckedReply,
) {
    let conn = completion.qp();
    let is_first = conn.set_answered();
    if conn.first_error.has_ended() {
        return;
    }
    let (max, post_recvs) = (conn.params.limits.max_calls, |credits| {
        post_recvs(completion, credits)
    });
    let has_changed = update_cwnd(conn.xprt(), rqst, &reply.outcome, max, post_recvs);
    // Not for every reply, which would use up the rate limit and hide other messages.
    if matches!(reply.outcome, Ok(Checked { grant: 0, .. })) && (has_changed || is_first) {
        report_no_credits(conn, reply.xid);
    }
}

/// Sets the credits and SUNRPC's congestion window to a reply's grant, up to `max`. Returns whether
/// they have changed.
///
/// Only a reply that has passed its checks changes them. `post_recvs` comes first, and the window
/// opens only as far as it says that Receives are posted.
#[inline]
#[doc(alias = "rpcrdma_update_cwnd")]
pub(crate) fn update_cwnd(
    xprt: &RdmaTransport,
    rqst: &PinnedRqst<RdmaTransport>,
    outcome: &Result<Checked, ReplyFault>,
    max: u32,
    post_recvs: impl FnOnce(Credits) -> Credits,
) -> bool {
    let Some(credits) = new_credits(xprt.credits(), max, outcome, post_recvs) else {
        return false;
    };
    xprt.set_credits(credits);
    rqst.set_cwnd(cwnd(credits));
    true
}

/// Handles a message that is no reply.
#[inline(never)]
fn receive_other(completion: &mut Completion<'_>, message: Result<Message<'_>, ReplyFault>) {
    let (conn, xprt) = (completion.qp(), completion.qp().xprt());
    // No reply to a callback could be sent any more.
    if conn.first_error.has_ended() {
        return;
    }
    let (xid, call) = match message {
        Ok(Message::Callback { xid, call }) => (xid, Some(call)),
        Ok(Message::ChunkedCallback(xid)) => (xid, None),
        Ok(Message::Reply(_)) => return,
        Err(fault) => {
            xprt.stats.bad_replies.add(1);
            return (xprt.reporter).bad_message(None, fmt!("dropped a message"), fault.text());
        }
    };
    post_recvs(completion, xprt.credits());
    backchannel::receive_call(conn, xid, call, completion.allocations_wait());
}

/// Finishes with a message that answers no call. It has an `xid` if it was meant to.
#[inline(never)]
fn end_unmatched(
    completion: &mut Completion<'_>,
    xid: Option<Xid>,
    buffer: RecvBuffer,
    invalidation: Option<Invalidation<'_>>,
) {
    let conn = completion.qp();
    if let Some(invalidation) = invalidation {
        if !xid.is_some_and(|xid| frwr_ops::accept_late_invalidation(completion, xid, invalidation))
        {
            return refuse_invalidation(conn);
        }
        conn.xprt().stats.remote_invalidations.add(1);
    }
    recycle(completion, buffer);
    post_recvs(completion, conn.xprt().credits());
}

/// Some other call's key may be gone, and there is no telling what else is amiss.
#[cold]
fn refuse_invalidation(conn: &Connection) {
    conn.xprt().stats.bad_replies.add(1);
    verbs::force_disconnect(conn, Cause::ForeignInvalidation);
}

/// This is no fault of the server's if the call's task was killed.
#[cold]
fn report_stray(conn: &Connection, xid: Xid) {
    conn.xprt().reporter.bad_message(
        Some(xid),
        fmt!("dropped a reply with XID {:#010x}", xid.0),
        c"no call is waiting for it",
    );
}

#[cold]
fn report_no_credits(conn: &Connection, xid: Xid) {
    conn.xprt().reporter.bad_message(
        Some(xid),
        fmt!("sending one call at a time"),
        c"the server grants 0 credits, which RFC 8166 forbids",
    );
}

/// Hands a reply to its task, now that the server can no longer reach the call's memory.
#[doc(alias = "rpcrdma_complete_rqst")]
fn complete_rqst(completion: &mut Completion<'_>, reply: Reply) {
    let conn = completion.qp();
    match reply.rqst.into_completable() {
        Some(rqst) => deliver(conn, rqst, &reply.checked_reply, reply.buffer.message()),
        None => verbs::force_disconnect(conn, Cause::CannotFence),
    }
    recycle(completion, reply.buffer);
}

fn deliver(
    conn: &Connection,
    rqst: CompletableRqst<RdmaTransport>,
    checked_reply: &CheckedReply,
    message: &[u8],
) {
    let (xprt, xid) = (conn.xprt(), checked_reply.xid);
    let refuse = |rqst: CompletableRqst<_>, why| {
        xprt.stats.bad_replies.add(1);
        let (name, offered) = (rqst.procedure().name(), checked_reply.offered_bytes);
        xprt.reporter.bad_message(
            Some(xid),
            fmt!("failed {name}, which offered {offered} bytes for its reply"),
            why,
        );
        rqst.fail(EIO);
    };
    let reject = |rqst: CompletableRqst<_>, fault: ReplyFault| {
        if !fault.is_rpc_garbage() {
            return refuse(rqst, fault.text());
        }
        xprt.stats.bad_replies.add(1);
        let name = rqst.procedure().name();
        xprt.reporter.bad_message(
            Some(xid),
            fmt!("cannot use the reply to {name}"),
            fault.text(),
        );
        rqst.complete_as_garbage();
    };
    let Checked { grant, body } = match checked_reply.outcome {
        Ok(checked) => checked,
        Err(fault) => return reject(rqst, fault),
    };

    match body {
        Body::Inline { len, placed } => {
            let inline = message.get(message.len().saturating_sub(len)..);
            // Only NFS marks a reply's payload as DDP-eligible, and only that of a READ.
            let read = rqst.is_ddp_eligible().then(|| rqst.procedure().version);
            let layout = match layout::of(inline.unwrap_or_default(), placed, read) {
                Ok(layout) => layout,
                Err(fault) => return reject(rqst, fault),
            };
            let total = len.saturating_add(placed);
            trace::reply(xprt.id, xid.0, grant, total as u32);
            conn.count_reply(total);
            xprt.sampler
                .reply(&conn.path, &rqst, inline.unwrap_or_default());

            let copied = &xprt.stats.fixed_up_bytes;
            match layout {
                Layout::Whole(reply) => copied.add(rqst.complete_inline(reply)),
                Layout::Inline { head, data } => {
                    copied.add(rqst.complete_around_payload(head, Payload::Inline(data)));
                }
                Layout::Placed { head, len } => {
                    xprt.stats.placed_bytes.add(placed);
                    rqst.complete_around_payload(head, Payload::Placed(len));
                }
            }
        }
        Body::Long { len } => {
            if let Err(fault) = check_rpc_prefix(rqst.head(), xid) {
                return reject(rqst, fault);
            }
            trace::reply(xprt.id, xid.0, grant, len as u32);
            conn.count_reply(len);
            xprt.sampler.reply(&conn.path, &rqst, rqst.head());
            xprt.stats.placed_bytes.add(len);
            rqst.complete_in_place(len);
        }
        Body::Refused(RdmaError::Version) => {
            refuse(rqst, c"the server does not speak RPC-over-RDMA version 1")
        }
        // `reply_fits_inline` was wrong about this server.
        Body::Refused(RdmaError::Chunk)
            if checked_reply.offered_bytes == 0
                && !plan::fits_inline(rqst.head().len(), conn.params.thresholds.recv) =>
        {
            xprt.set_long_replies();
            let name = rqst.procedure().name();
            xprt.reporter.bad_message(
                Some(xid),
                fmt!("sending {name} again with a Reply chunk"),
                c"its reply does not fit inline",
            );
            rqst.complete_as_garbage();
        }
        Body::Refused(RdmaError::Chunk) => refuse(
            rqst,
            c"the server found a chunk too small or unusable (ERR_CHUNK)",
        ),
    }
}
