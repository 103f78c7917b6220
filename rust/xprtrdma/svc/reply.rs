// SPDX-License-Identifier: GPL-2.0

//! Turns nfsd's reply, or a fault, into a transfer: the C server's `svc_rdma_sendto.c`.

use super::{
    connection::{
        Call,
        Connection,
        QueuePair, //
    },
    send, //
};
use crate::{
    proto::{
        header::{
            Segment,
            Xid, //
        },
        server::{
            call::{
                CallFault,
                Offer, //
            },
            reply::{
                check_payloads,
                encode_error,
                Payload,
                Plan,
                MAX_ERROR_LEN, //
            }, //
        },
        xdr::Reader, //
    },
    trace, //
};
use kernel::{
    prelude::*,
    time::Delta, //
};
use kernel_ext::{
    compat::ENOTCONN,
    ib::{
        transfer::Local,
        RemoteSegment, //
    },
    sunrpc::svc::Res, //
};

/// A reply up to this size is copied whole. It then needs no mapping and no completion of its own, and
/// its thread needs no new pages.
const COPY_LIMIT: usize = 16384;

/// Slow clients can hold all bounce buffers, and a thread must not wait for those.
const MAPPING_WAIT: Delta = Delta::from_millis(500);

pub(super) fn remote(segment: Segment) -> RemoteSegment {
    RemoteSegment {
        key: segment.handle.0,
        len: segment.length,
        address: segment.offset,
    }
}

/// Notes a result for the next Write chunk, if the call has one left.
pub(super) fn mark_payload(call: &mut Call, offset: usize, len: usize) {
    if call.payloads.len() < call.write_chunks {
        let _ = call.payloads.push(Payload { offset, len });
    }
}

#[doc(alias = "svc_rdma_sendto")]
pub(super) fn send_reply(conn: &Connection, call: &mut Call, mut res: Res<'_>) {
    let lists = call.message.get(call.offer_start..).unwrap_or_default();
    let Some(offer) = Offer::read(&mut Reader(lists)) else {
        return;
    };
    let (reply, max_send_len) = (res.message(), conn.params.request.send_len);
    check_payloads(&mut call.payloads, reply.size(), |offset| {
        let mut word = [0; 4];
        reply.read(offset, &mut word).ok()?;
        Some(u32::from_be_bytes(word))
    });
    let plan = Plan::new(offer, &call.payloads, reply.size(), max_send_len);
    conn.while_open(|qp| match plan {
        Ok(plan) => end_on_error(qp, post(qp, call, &plan, &mut res)),
        Err(fault) => refuse(qp, call.xid, fault),
    });
}

/// nfsd ignores a reply's fate, and the client would wait for it until it timed out.
fn end_on_error(conn: &Connection, result: Result) {
    match result {
        Ok(()) | Err(ENOTCONN) => {}
        Err(error) => conn.end(error.into()),
    }
}

#[inline]
fn post(qp: &QueuePair, call: &Call, plan: &Plan<'_>, res: &mut Res<'_>) -> Result {
    let (send_len, written) = (plan.send_len(), plan.written());
    trace::svc_reply(qp.id, call.xid.0, send_len as u32, written as u32);
    // What is written from the reply's own pages. The head and the tail are always copied.
    let mapped = match written != 0 && send_len + written > COPY_LIMIT {
        true => res.message().paged(),
        false => 0..0,
    };
    let copied = written.min(res.message().size().saturating_sub(mapped.len()));
    let mut transfer = qp.patiently(|| send::with_buffer(qp, send_len + copied))?;

    let message = transfer.bytes_mut().get_mut(..send_len);
    let mut rest = message
        .and_then(|bytes| plan.encode(call.xid, bytes))
        .ok_or(EFAULT)?;
    for range in plan.inline() {
        let part;
        (part, rest) = rest.split_at_mut_checked(range.len()).ok_or(EFAULT)?;
        res.message().read(range.start, part)?;
    }
    transfer.set_message(send_len, call.invalidated.map(|key| key.0))?;

    if !mapped.is_empty() {
        transfer.set_source(qp.patiently(|| res.take_pages())?)?;
        qp.retry_for(MAPPING_WAIT, || transfer.map(qp.pd()))?;
    }
    let (mut used, mut segments) = (send_len, 0);
    plan.writes(|mut from, mut segment| {
        segments += 1;
        while segment.length != 0 {
            let is_mapped = mapped.contains(&from);
            let end = [mapped.start, mapped.end]
                .into_iter()
                .find(|&end| end > from);
            let part = segment.take(end.map_or(usize::MAX, |end| end - from));
            let len = part.length as usize;
            let local = if is_mapped {
                Local::Pages(from - mapped.start)
            } else {
                let room = transfer.bytes_mut().get_mut(used..used + len);
                res.message().read(from, room.ok_or(EFAULT)?)?;
                used += len;
                Local::Buffer(used - len)
            };
            qp.patiently(|| transfer.add(local, remote(part)))?;
            from += len;
        }
        Ok::<_, Error>(())
    })?;
    qp.stats.write_segments.add(segments);
    send::post_reply(qp, transfer, mapped.len())
}

/// Answers the call `xid` with RDMA_ERROR.
#[cold]
pub(super) fn refuse(qp: &QueuePair, xid: Xid, fault: CallFault) {
    qp.bad_message(
        format_args!("refused the call with XID {:#010x}", xid.0),
        fault.text(),
    );
    let post = || {
        let mut transfer = qp.patiently(|| send::with_buffer(qp, MAX_ERROR_LEN))?;
        let len = encode_error(xid, fault, transfer.bytes_mut()).ok_or(EFAULT)?;
        transfer.set_message(len, None)?;
        send::post_reply(qp, transfer, 0)
    };
    end_on_error(qp, post());
}
