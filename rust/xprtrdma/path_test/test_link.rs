// SPDX-License-Identifier: GPL-2.0

//! A connection that carries a path test's own calls, inline and one at a time.

use crate::{
    attempt::Signal,
    multipath::table::Table,
    proto::{
        call::{Header, Offer},
        identity::{Answer, Question},
        plan::{CallMode, ReplyMode, Thresholds},
        private_data::{self, MIN_THRESHOLD},
        recovery::{path_test::PATIENCE, resend::FULL_PACKET},
        reply::{self, Body, Message},
        wire::{Writer, Xid},
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc, Mutex,
    },
    try_pin_init,
};
use kernel_ext::{
    ib::{
        self, CmEventHandler, ConnectConfig, ConnectError, ConnectedId, ConnectingId, CqWorkqueue,
        Endpoint, Failure, FreeMrs, Invalidation, MappedMrs, QueuePair, RecvBuffer, ResolvedId,
        SendBuffer, SendWork,
    },
    random,
};

const THRESHOLDS: Thresholds = Thresholds {
    send: FULL_PACKET,
    recv: FULL_PACKET,
};
const NO_OFFER: Offer<'_> = Offer {
    mode: ReplyMode::Inline,
    segments: &[],
};

#[pin_data]
struct Mailbox {
    #[pin]
    reply: Mutex<Option<RecvBuffer>>,
    is_acknowledged: AtomicFlag,
    has_failed: AtomicFlag,
    signal: Arc<Signal>,
}

impl ib::Handler for Mailbox {
    type SendContext = ();
    type FenceContext = ();

    fn received(qp: &QueuePair<Self>, buffer: RecvBuffer, _: Option<Invalidation<'_, Self>>) {
        *qp.reply.lock() = Some(buffer);
        qp.signal.changed();
    }

    fn sent(qp: &QueuePair<Self>, _: SendBuffer, (): ()) {
        qp.is_acknowledged.store(true, Relaxed);
        qp.signal.changed();
    }

    fn fenced(_: &QueuePair<Self>, _: FreeMrs, (): ()) {}

    fn failed(qp: &QueuePair<Self>, _: Failure) {
        qp.has_failed.store(true, Relaxed);
        qp.signal.changed();
    }
}

pub(crate) struct TestLink {
    endpoint: Endpoint<Mailbox>,
    send_threshold: usize,
    pub(crate) roce_mtu: Option<usize>,
    /// The one credit of a new connection. A call that gets no reply keeps it.
    has_credit: bool,
}

pub(super) struct Reply(RecvBuffer);

impl Reply {
    pub(super) fn answer(&self, question: &Question) -> Answer<'_> {
        let message = self.0.message();
        let body = match reply::parse(message) {
            Ok(Message::Reply(reply)) => reply.check(NO_OFFER).map(|checked| checked.body).ok(),
            _ => None,
        };
        match body {
            Some(Body::Inline { len, .. }) => {
                let start = message.len().saturating_sub(len);
                question.decode(message.get(start..).unwrap_or_default())
            }
            _ => Answer::Unreadable,
        }
    }
}

impl TestLink {
    pub(crate) fn request(
        cq_workqueue: &Arc<CqWorkqueue>,
        route: ResolvedId,
        retries: u8,
    ) -> Result<ConnectingId, ConnectError> {
        route.connect(&ConnectConfig {
            send_depth: 1,
            recv_depth: 1,
            cq_workqueue,
            retries,
            private_data: &private_data::encode(THRESHOLDS, false),
            #[cfg(CONFIG_XPRTRDMA_RUST_PHYSICAL)]
            expose_all_memory: false,
        })
    }

    pub(crate) fn new(link: ConnectedId, signal: &Arc<Signal>) -> Result<Self> {
        let mailbox = try_pin_init!(Mailbox {
            reply <- new_mutex!(None),
            is_acknowledged: AtomicFlag::new(false),
            has_failed: AtomicFlag::new(false),
            signal: signal.clone(),
        });
        Ok(Self {
            send_threshold: private_data::negotiate(THRESHOLDS, link.private_data()).send,
            roce_mtu: link.roce_mtu(),
            has_credit: true,
            endpoint: Endpoint::new(link, 1, 1, mailbox)?,
        })
    }

    pub(super) fn ask(&mut self, table: &Table, question: &Question) -> Option<Reply> {
        let encode = |xid, out: &mut Writer<'_>| question.encode(xid, out);
        self.call(table, None, encode).ok()?
    }

    /// Sends a NULL call that is as long as the server takes, and says whether its device got it.
    /// That needs nothing of nfsd, which may be slow.
    pub(crate) fn send_full_size(&mut self, table: &Table, question: &Question) -> Result<bool> {
        let encode = |xid, out: &mut Writer<'_>| question.encode_null(xid, out);
        let reply = self.call(table, Some(self.send_threshold), encode)?;
        Ok(reply.is_some() || self.endpoint.queue_pair().is_acknowledged.load(Relaxed))
    }

    fn call(
        &mut self,
        table: &Table,
        padded_len: Option<usize>,
        encode: impl FnOnce(Xid, &mut Writer<'_>) -> Option<()>,
    ) -> Result<Option<Reply>> {
        core::mem::take(&mut self.has_credit)
            .then_some(())
            .ok_or(EBUSY)?;
        let qp = self.endpoint.queue_pair();
        let mut receive = KVVec::new();
        receive.push(RecvBuffer::new(qp.pd(), THRESHOLDS.recv)?, GFP_KERNEL)?;
        qp.post_receives(&mut receive, 1)?;

        let mut buffer = SendBuffer::new(qp.pd(), padded_len.unwrap_or(MIN_THRESHOLD))?;
        let (capacity, xid) = (buffer.capacity(), Xid(random::get_u64() as u32));
        let header = Header {
            xid,
            credits: 1,
            mode: CallMode::Inline,
            reads: &[],
            offer: NO_OFFER,
        };
        let mut out = Writer(header.encode(buffer.bytes_mut()).ok_or(EMSGSIZE)?);
        encode(xid, &mut out).ok_or(EMSGSIZE)?;
        let len = padded_len.unwrap_or(capacity - out.0.len());

        qp.is_acknowledged.store(false, Relaxed);
        let work = SendWork {
            slot: 0,
            mrs: MappedMrs::default(),
            buffer,
            len,
            signalled: true,
            context: (),
        };
        qp.post_send(work).map_err(|_| EIO)?;

        let deadline = table.now() + PATIENCE;
        while let left @ 1.. = deadline.saturating_sub(table.now()) {
            // The Send Queue has room for the next call only after this one's completion.
            self.has_credit = qp.is_acknowledged.load(Relaxed) && qp.reply.lock().is_some();
            if self.has_credit || qp.has_failed.load(Relaxed) {
                break;
            }
            qp.signal.wait(left)?;
        }
        let reply = qp.reply.lock().take();
        Ok(reply.map(Reply))
    }
}
