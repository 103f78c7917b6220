// SPDX-License-Identifier: GPL-2.0

//! A connection's completions, and a call's way from its Receive to nfsd: the C server's
//! `svc_rdma_recvfrom.c`.

use super::{
    backchannel,
    connection::{
        Call,
        Completion,
        Completions,
        Connection,
        QueuePair, //
    },
    fetch,
    reply::refuse,
    report::End,
    send::{
        self,
        Purpose,
        SendState, //
    }, //
};
use crate::{
    proto::server::{
        assemble::{
            Layout,
            Parts,
            Piece, //
        },
        call::{
            self,
            check_rpc_prefix,
            CallFault,
            Header,
            Message, //
        },
        window::Window, //
    },
    trace, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::Relaxed, //
};
use kernel_ext::{
    compat::ENOTCONN,
    ib::{
        self,
        transfer::{
            self,
            TransferQueue, //
        },
        Invalidation,
        RecvBuffer,
        Succeeded,
        WorkError, //
    },
    memalloc,
    sort::sort,
    sunrpc::svc::Arg, //
};

impl ib::Handler for Completions {
    type SqState = TransferQueue<Purpose, SendState>;
    type RecvState = Option<Window>;
    type SendContext = ();

    // The peer could invalidate only a key that a Read of ours is using, which then fails.
    fn received(
        completion: &mut Completion<'_>,
        buffer: RecvBuffer,
        _: Option<Invalidation<'_, Self>>,
    ) {
        let qp = completion.qp();
        if !qp.has_ended() {
            match receive(completion, buffer) {
                Ok(()) | Err(ENOTCONN) => {}
                Err(error) => qp.end(error.into()),
            }
        }
    }

    fn sent(_: &QueuePair, _: &mut Self::SqState, (): ()) {}

    fn failed(qp: &QueuePair, failure: WorkError) {
        qp.end(End::Work(failure));
    }

    fn succeeded(completion: &mut Completion<'_>, succeeded: Succeeded<'_, Self>) {
        let result = transfer::retire(completion, succeeded);
        finish_transfers(completion);
        match result {
            Ok(()) | Err(ENOTCONN) => {}
            Err(error) => completion.qp().end(error.into()),
        }
    }
}

fn window<'a>(completion: &'a mut Completion<'_>) -> &'a mut Window {
    let credits = completion.qp().params.credits;
    completion
        .state()
        .get_or_insert_with(|| Window::new(credits))
}

/// Takes back any `buffer`, posts the Receives that the window needs, and then opens it.
fn replenish(completion: &mut Completion<'_>, buffer: Option<RecvBuffer>) -> Result {
    let (posted, spare) = (completion.receives_posted(), completion.spare_receives());
    let (keeps, missing) = window(completion).replenish(posted as u32, spare as u32);
    if let Some(buffer) = buffer.filter(|_| keeps) {
        completion.recycle(buffer);
    }
    completion.post_receives(missing as usize)?;
    let posted = completion.receives_posted() as u32;
    let limit = window(completion).open(posted);
    completion.qp().limit.store(limit, Relaxed);
    Ok(())
}

/// Handles a Send from the client.
#[doc(alias = "svc_rdma_wc_receive")]
fn receive(completion: &mut Completion<'_>, buffer: RecvBuffer) -> Result {
    let (qp, bytes) = (completion.qp(), buffer.message());
    let outcome = match call::parse(bytes) {
        Message::Call(header) => {
            Ok(copy_call(qp, bytes, &header)?.map_err(|fault| (header.xid, fault)))
        }
        Message::Refused(xid, fault) => Ok(Err((xid, fault))),
        Message::CallbackReply { xid, grant, reply } => {
            // The next callback may go at once, and its reply needs a Receive.
            replenish(completion, None)?;
            backchannel::receive_reply(qp, xid, grant, reply);
            return replenish(completion, Some(buffer));
        }
        Message::Runt => Err(c"the message is truncated"),
        Message::Ignored => Err(c"it is RDMA_DONE or RDMA_ERROR"),
    };
    qp.stats.calls.add(1);
    window(completion).count_call();
    replenish(completion, Some(buffer))?;
    match outcome {
        Ok(Ok(call)) => fetch::add(qp, call),
        Ok(Err((xid, fault))) => refuse(qp, xid, fault),
        Err(why) => qp.bad_message(format_args!("dropped a message"), why),
    }
    Ok(())
}

/// Checks the call in `bytes`, and takes it out of its Receive.
#[inline]
fn copy_call(
    conn: &Connection,
    bytes: &[u8],
    header: &Header<'_>,
) -> Result<Result<KBox<Call>, CallFault>> {
    // The filesystem into which reclaim would recurse may be a mount of this very server.
    let allocate = || memalloc::without_fs(|| Ok(KBox::new_uninit(GFP_KERNEL | __GFP_NOWARN)?));
    let mut call = conn.patiently(allocate)?.write(Call::default());
    conn.patiently(|| call.reads.reserve(header.reads().len()))?;
    header.reads().try_for_each(|read| call.reads.push(read))?;
    sort(&mut call.reads);
    let parts = Parts {
        inline: header.inline,
        reads: &call.reads,
    };
    call.layout = match Layout::new(parts, conn.params.max_len, PAGE_SIZE) {
        Ok(layout) => layout,
        Err(fault) => return Ok(Err(fault)),
    };
    let (len, reads) = (call.layout.len as u32, call.reads.len() as u32);
    trace::svc_call(conn.id, header.xid.0, len, reads);

    let write_chunks = header.offer.write_chunks().count();
    conn.patiently(|| call.payloads.reserve(write_chunks))?;
    conn.patiently(|| call.message.extend_from_slice(bytes))?;
    (call.xid, call.write_chunks) = (header.xid, write_chunks);
    (call.offer_start, call.inline_len) = (header.offer_start(), header.inline.len());
    if conn.params.request.takes_invalidation {
        call.invalidated = header.only_key();
    }
    Ok(Ok(call))
}

/// Gives back what the device is done with.
fn finish_transfers(completion: &mut Completion<'_>) {
    let (qp, mut spare, mut sent, mut has_fetched) = (completion.qp(), None, 0, false);
    loop {
        let mut sq = qp.lock_sq();
        let unwanted = spare.take().and_then(|spare| sq.user().recycle(spare));
        let done = sq.take_done();
        drop((sq, unwanted));
        let Some(mut transfer) = done else {
            break;
        };
        let finished = (
            core::mem::replace(&mut transfer.context, Purpose::Other),
            transfer.reset(),
        );
        spare = Some(transfer).filter(|transfer| transfer.capacity() != 0);
        match finished {
            (Purpose::Fetch(mut call, charge), Some(pages)) => {
                fetch::completed(qp, &charge);
                (call.fetched, has_fetched) = (Some((pages, charge)), true);
                qp.make_ready(call);
            }
            (Purpose::Reply { weight, sample }, _) => {
                sent += weight;
                if let Some(sample) = sample {
                    let elapsed = sample.since.elapsed().as_nanos() as u64;
                    window(completion).sample(sample.calls, elapsed, sample.was_first);
                }
            }
            _ => {}
        }
    }
    send::sent(qp, sent);
    if has_fetched {
        fetch::start(qp);
    }
}

/// Puts a whole call into the pages of an nfsd thread.
#[doc(alias = "svc_rdma_recvfrom")]
pub(super) fn hand_over(conn: &Connection, call: &mut Call, mut arg: Arg<'_>) {
    let fill = || {
        if let Some((pages, charge)) = call.fetched.take() {
            fetch::taken(conn, charge);
            arg.exchange(call.layout.fetched.start, pages)?;
        }
        let layout = &call.layout;
        layout.pieces(call.parts(), |offset, piece| match piece {
            Piece::Bytes(bytes) => arg.write(offset, bytes),
            Piece::Remote(_) => Ok(()),
        })?;
        let prefix = arg.prefix()?;
        match check_rpc_prefix(prefix.get(..layout.len).unwrap_or(&prefix), call.xid) {
            Ok(()) => arg.finish(layout.head_len, layout.len)?,
            Err(fault) => _ = conn.while_open(|qp| refuse(qp, call.xid, fault)),
        }
        Ok(())
    };
    fill().unwrap_or_else(|error: Error| conn.end(error.into()));
}
