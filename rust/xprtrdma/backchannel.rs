// SPDX-License-Identifier: GPL-2.0

//! NFSv4.1 callbacks on the forward connection (RFC 8167). They and their replies go inline.

use crate::{
    cause::Cause,
    connection::Queues,
    proto::{
        call::{Header, Offer},
        limits::BACKCHANNEL_CREDITS,
        plan::{CallMode, ReplyMode, Thresholds},
        private_data::MIN_THRESHOLD,
        wire::{Xid, FIXED_HEADER_LEN},
    },
    sender::{Draft, Purpose},
    transport::RdmaTransport,
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::atomic::Relaxed};
use kernel_ext::{
    compat::ENOBUFS,
    sunrpc::{CallbackReply, Locked},
};

/// The longest callback or reply. Between connections, it is what any connection can carry.
pub(crate) fn max_len(thresholds: Option<Thresholds>) -> usize {
    let threshold = thresholds.map_or(MIN_THRESHOLD, |both| both.send.min(both.recv));
    threshold.min(PAGE_SIZE) - FIXED_HEADER_LEN
}

pub(crate) fn receive_call(qp: &Queues, xid: Xid, call: &[u8]) {
    let xprt = qp.xprt();
    let dropped = |why| {
        xprt.reporter
            .bad_message(Some(xid), fmt!("dropped a callback"), why);
    };

    if !xprt.serves_callbacks.load(Relaxed) {
        xprt.stats.bad_replies.add(1);
        return dropped(c"this mount has no backchannel");
    }
    let Some(slot) = xprt.requests.lock().take_for_callback() else {
        return qp.health.fail(Cause::TooManyCallbacks);
    };
    match xprt.deliver_callback(slot, call) {
        Ok(()) => xprt.stats.callbacks.add(1),
        // The server sends a callback again only on a new connection.
        Err(ENOMEM) => qp.health.fail(ENOMEM.into()),
        Err(_) => dropped(c"the mount is going away"),
    }
}

/// Sends a reply. It uses up no forward credit, though SUNRPC queues it behind calls that lack one.
pub(crate) fn send_reply(
    xprt: &Locked<'_, RdmaTransport>,
    qp: &Queues,
    reply: CallbackReply<'_>,
) -> Result {
    let header = Header {
        xid: Xid(reply.xid()),
        credits: BACKCHANNEL_CREDITS,
        mode: CallMode::Inline,
        reads: &[],
        offer: Offer {
            mode: ReplyMode::Inline,
            segments: &[],
        },
    };
    let len = header.len() + reply.size();

    let mut draft = Draft::new(xprt, qp, reply.slot())?;
    match draft.fill(len, |_, bytes| reply.copy_to(header.encode(bytes)?)) {
        Ok(()) => draft.post(len, Purpose::CallbackReply, || ()),
        Err(ENOMEM) => Err(ENOBUFS),
        Err(_) => {
            xprt.stats.failed_marshals.add(1);
            xprt.reporter.bad_message(
                Some(header.xid),
                fmt!("dropped a {len}-byte reply to a callback"),
                c"it does not fit inline",
            );
            Ok(())
        }
    }
}
