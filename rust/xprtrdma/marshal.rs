// SPDX-License-Identifier: GPL-2.0

//! Marshalling a call: its chunks, its header and its Send.

use crate::{
    cause::Cause,
    connection::Connection,
    frwr, nfs_ulb,
    proto::{
        call::{header_len, Header},
        plan::{self, CallMode, ReplyMode, XdrLengths},
        wire::{xdr_pad, Xid},
    },
    recovery::Decision,
    send_builder::{Purpose, SendBuilder},
    trace,
    xprt::RdmaTransport,
};
use kernel::{prelude::*, time::Msecs};
use kernel_ext::{
    compat::{ENOBUFS, ENOTCONN},
    loan::Span,
    memalloc,
    sunrpc::{SendLocked, SendingRqst},
};

pub(crate) fn send_call(
    xprt: &SendLocked<'_, RdmaTransport>,
    conn: &Connection,
    mut call: SendingRqst<'_, RdmaTransport>,
) -> Result {
    // The server may still be working on the first transmission, which keeps its credit.
    if call.was_sent_here() {
        conn.health().fail(Cause::Retransmission);
        return Err(ENOTCONN);
    }
    let terms = match xprt
        .supervisor()
        .admit(xprt, conn.path(), conn.health(), &call)?
    {
        Decision::Send(terms) => terms,
        Decision::Hold(time) => {
            xprt.stats().holds.add(1);
            call.hold(time as Msecs);
            return Ok(());
        }
    };

    xprt.sampler().call(&call);
    let mut builder = SendBuilder::new(xprt, conn, call.slot(), Xid(call.xid()))?;
    match marshal(conn, &mut builder, &mut call, terms.in_chunk) {
        Ok(len) => {
            let expects_reply = call.expects_reply();
            let commit = || call.commit(terms.shortest_wait as Msecs);
            builder.post(len, Purpose::Call, commit)?;
            if !expects_reply {
                conn.health().fail(Cause::NoReplyExpected);
            }
            Ok(())
        }
        Err(error) => {
            drop(builder);
            xprt.stats().failed_marshals.add(1);
            let why = match error {
                ENOMEM => return Err(ENOBUFS),
                EMSGSIZE => c"its chunk lists exceed the inline threshold; lower rsize and wsize",
                EFAULT => c"SUNRPC has placed it outside its buffers",
                _ => c"the device cannot register its memory",
            };
            xprt.reporter().bad_message(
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
fn offer_reply_chunks(
    conn: &Connection,
    builder: &mut SendBuilder<'_>,
    call: &mut SendingRqst<'_, RdmaTransport>,
) -> Result<ReplyMode> {
    let overflow = match call.reply_payload_len() {
        0 => 0,
        payload => nfs_ulb::reply_overflow(call.procedure(), payload),
    };
    if overflow != 0 {
        memalloc::without_fs(|| call.reserve_overflow(overflow))?;
    }

    let (rcv_buf, overflow) = (call.rcv_buf()?, call.overflow());
    // RFC 8166 forbids the server to write the padding, but some older ones do.
    let mut payload = [
        rcv_buf.pages,
        rcv_buf.tail.take(xdr_pad(rcv_buf.pages.len())),
    ];
    let lengths = XdrLengths {
        head: rcv_buf.head.len(),
        payload: rcv_buf.pages.len(),
        tail: rcv_buf.tail.len() + overflow.len(),
        ddp_eligible: rcv_buf.ddp_eligible,
        payload_segments: frwr::segments(conn.params().memreg, &payload),
    };

    let mode = plan::reply_mode(&lengths, conn.params().thresholds.recv);
    let (kind, parts): (_, &mut [_]) = match mode {
        ReplyMode::Inline => return Ok(mode),
        ReplyMode::WriteChunk => (c"write", &mut payload),
        ReplyMode::ReplyChunk => (
            c"reply",
            &mut [rcv_buf.head, rcv_buf.pages, rcv_buf.tail, overflow],
        ),
    };
    frwr::map_chunk(conn, builder.request(), kind, parts)?;
    builder.request().data_mut().end_offer(mode);

    if header_len(0, mode, builder.chunks().offer().segments.len()) > conn.params().thresholds.recv
    {
        return Err(EMSGSIZE);
    }
    Ok(mode)
}

/// Builds the Send for `call`, and returns its length. With `in_chunk`, the server cannot run the
/// call without reading from us.
fn marshal(
    conn: &Connection,
    builder: &mut SendBuilder<'_>,
    call: &mut SendingRqst<'_, RdmaTransport>,
    in_chunk: bool,
) -> Result<usize> {
    let xid = Xid(call.xid());
    let reply = offer_reply_chunks(conn, builder, call)?;
    let offered = builder.chunks().offer().segments.len();

    let message = call.snd_buf()?;
    let lengths = XdrLengths {
        head: message.head.len(),
        payload: message.pages.len(),
        tail: message.tail.len(),
        ddp_eligible: message.ddp_eligible,
        payload_segments: frwr::segments(conn.params().memreg, &[message.pages]),
    };
    let mut mode = plan::call_mode(&lengths, reply, offered, conn.params().thresholds.send);
    if in_chunk && mode == CallMode::Inline {
        mode = plan::chunked_call_mode(&lengths, reply, offered, conn.params().thresholds.send);
    }
    let message_len = lengths.head + lengths.payload + lengths.tail;
    let whole_len = header_len(0, reply, offered) + message_len;
    if mode == CallMode::Inline && builder.reserve(whole_len).is_err() {
        // Without memory for a larger buffer, a chunk still gets the call out.
        mode = plan::call_mode(&lengths, reply, offered, builder.request().capacity());
    }

    let (inline, read): (&[_], &mut [_]) = match mode {
        CallMode::Inline => (&message.parts(), &mut []),
        // The padding goes nowhere: the server puts it back.
        CallMode::ReadChunk { .. } => (
            &[message.head, message.tail.skip(xdr_pad(lengths.payload))],
            &mut [message.pages],
        ),
        CallMode::Long => (&[], &mut message.parts()),
    };
    if !read.is_empty() {
        frwr::map_chunk(conn, builder.request(), c"read", read)?;
    }

    let reads = builder.chunks().reads().len();
    let len = header_len(reads, reply, offered) + total_len(inline);
    builder.fill(len, |chunks, bytes| {
        let header = Header {
            xid,
            credits: conn.params().limits.max_calls,
            mode,
            reads: chunks.reads(),
            offer: chunks.offer(),
        };
        let body = header.encode(bytes)?;
        inline
            .iter()
            .try_fold(body, |rest, part| part.copy_to(rest))
    })?;

    let stats = conn.xprt().stats();
    let call_name = match mode {
        CallMode::Inline => {
            stats.pulled_up_bytes.add(lengths.payload + lengths.tail);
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
    stats.offered_bytes.add(builder.chunks().offer().bytes());
    trace::marshal(conn.xprt().id(), xid.0, len as u32, call_name, reply_name);
    conn.count_call(message_len);
    Ok(len)
}
