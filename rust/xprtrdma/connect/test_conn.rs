// SPDX-License-Identifier: GPL-2.0

//! A connection that carries a path test's own calls, inline and one at a time.
//!
//! It uses `kernel_ext::ib` alone, with none of the requests and MRs of a transport's connection.

use super::{
    echo,
    establish::PACKET_RETRIES, //
};
use crate::{
    nfs::trunking::{
        encode_null,
        QueryResult,
        TrunkingQuery, //
    },
    policy::{
        path_list::Pair,
        path_probe::PATIENCE,
        resend::FULL_PACKET, //
    },
    proto::{
        client::{
            call::{
                Header,
                ProvisionedChunk, //
            },
            reply::{
                self,
                Body,
                Message, //
            }, //
        },
        header::{
            CallMode,
            Xid, //
        },
        private_data::{
            self,
            Thresholds, //
        },
        xdr::Writer, //
    },
    recovery::{
        attempt::{
            Target,
            WaitQueue, //
        },
        now, //
    }, //
};
use kernel::{
    new_mutex,
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        Mutex,
        SpinLock, //
    },
    try_pin_init, //
};
use kernel_ext::{
    ib::{
        self,
        CmEventHandler,
        CompletionContext,
        ConnectConfig,
        ConnectError,
        ConnectedId,
        ConnectingId,
        Endpoint,
        Invalidation,
        QueueConfig,
        QueuePair,
        RecvBuffer,
        ResolvedId,
        SendBuffer,
        WorkError, //
    },
    random, //
};

const THRESHOLDS: Thresholds = Thresholds {
    send: FULL_PACKET,
    recv: FULL_PACKET,
};

#[pin_data]
struct TestCompletions {
    #[pin]
    reply: Mutex<Option<RecvBuffer>>,
    /// The buffer for the next call. The queue pair has it until the last one has completed.
    #[pin]
    call: SpinLock<Option<SendBuffer>>,
    has_failed: AtomicFlag,
    wait_queue: Arc<WaitQueue>,
}

impl ib::Handler for TestCompletions {
    type SqState = ();
    type RecvState = ();
    type SendContext = SendBuffer;

    fn received(
        context: &mut CompletionContext<'_, Self>,
        buffer: RecvBuffer,
        _: Option<Invalidation<'_, Self>>,
    ) {
        // For the next call, which finds out if this has failed.
        let _ = context.post_receives(1);
        let qp = context.qp();
        *qp.reply.lock() = Some(buffer);
        qp.wait_queue.changed();
    }

    fn sent(qp: &QueuePair<Self>, (): &mut (), buffer: SendBuffer) {
        *qp.call.lock() = Some(buffer);
        qp.wait_queue.changed();
    }

    fn failed(qp: &QueuePair<Self>, _: WorkError) {
        qp.has_failed.store(true, Relaxed);
        qp.wait_queue.changed();
    }
}

pub(crate) struct TestConnection {
    endpoint: Endpoint<TestCompletions>,
    send_threshold: usize,
    roce_mtu: Option<usize>,
    /// The one credit of a new connection. A call that gets no reply keeps it.
    has_credit: bool,
}

/// There is none if the call has had no reply.
pub(super) struct TestReply(Option<RecvBuffer>);

impl TestReply {
    pub(super) fn answer(&self, query: &TrunkingQuery) -> QueryResult<'_> {
        let message = self.0.as_ref().map_or(&[][..], RecvBuffer::message);
        let Ok(Message::Reply(reply)) = reply::parse(message) else {
            return QueryResult::Unreadable;
        };
        let Ok(Body::Inline { len, .. }) = reply.check(ProvisionedChunk::NONE).map(|c| c.body)
        else {
            return QueryResult::Unreadable;
        };
        let start = message.len().saturating_sub(len);
        query.decode(message.get(start..).unwrap_or_default())
    }
}

impl TestConnection {
    pub(crate) fn request(route: ResolvedId) -> Result<ConnectingId, ConnectError> {
        route.connect(&ConnectConfig {
            send_depth: 1,
            recv_depth: 1,
            retries: PACKET_RETRIES,
            private_data: &private_data::encode(THRESHOLDS, false),
            #[cfg(CONFIG_XPRTRDMA_RUST_PHYSICAL)]
            expose_all_memory: false,
        })
    }

    #[inline(never)]
    pub(crate) fn new(conn: ConnectedId, wait_queue: &Arc<WaitQueue>) -> Result<Self> {
        let buffer = SendBuffer::new(conn.pd(), THRESHOLDS.send)?;
        let completions = try_pin_init!(TestCompletions {
            reply <- new_mutex!(None),
            call <- new_spinlock!(Some(buffer)),
            has_failed: AtomicFlag::new(false),
            wait_queue: wait_queue.clone(),
        });
        let config = QueueConfig {
            sends: 1,
            recv_buffer_len: THRESHOLDS.recv,
            receives: 1,
            receive_chain: 1,
        };
        Ok(Self {
            send_threshold: private_data::negotiate(THRESHOLDS, conn.private_data()).send,
            roce_mtu: conn.roce_mtu(),
            has_credit: true,
            endpoint: Endpoint::new(conn.into_queues(), &config, (), completions)?,
        })
    }

    pub(super) fn ask(&mut self, query: &TrunkingQuery) -> TestReply {
        let encode = |xid, out: &mut Writer<'_>| query.encode(xid, out);
        TestReply(self.call(None, encode).ok().flatten())
    }

    /// Sends a NULL call that is as long as the server takes, and says whether its device failed to
    /// get it. That needs nothing of nfsd, which may be slow. With `echo_over`, this also has the
    /// other side send packets of full size over that path.
    pub(crate) fn loses_large_packets(
        &mut self,
        target: &Target<'_>,
        query: Option<&TrunkingQuery>,
        echo_over: Option<Pair>,
    ) -> Result<bool> {
        let encode = |xid, out: &mut Writer<'_>| encode_null(query, xid, out);
        let has_reply = self.call(Some(self.send_threshold), encode)?.is_some();
        let has_arrived = has_reply || self.endpoint.queue_pair().call.lock().is_some();
        match echo_over.zip(self.roce_mtu) {
            Some((pair, mtu)) if has_arrived => echo::loses_large_packets(target, pair, mtu),
            _ => Ok(!has_arrived),
        }
    }

    fn call(
        &mut self,
        padded_len: Option<usize>,
        encode: impl FnOnce(Xid, &mut Writer<'_>) -> Option<()>,
    ) -> Result<Option<RecvBuffer>> {
        if !core::mem::take(&mut self.has_credit) {
            return Err(EBUSY);
        }
        let qp = self.endpoint.queue_pair();
        if qp.receives_posted() == 0 {
            return Err(ENOMEM);
        }
        *qp.reply.lock() = None;

        let mut buffer = qp.call.lock().take().ok_or(EBUSY)?;
        let bytes = buffer.bytes_mut();
        // Padding must not repeat the last call.
        bytes.fill(0);
        let (capacity, xid) = (bytes.len(), Xid(random::get_u64() as u32));
        let header = Header {
            xid,
            credits: 1,
            mode: CallMode::Inline,
            reads: &[],
            offer: ProvisionedChunk::NONE,
        };
        let mut out = Writer(header.encode(bytes).ok_or(EMSGSIZE)?);
        encode(xid, &mut out).ok_or(EMSGSIZE)?;
        let len = padded_len.unwrap_or(capacity - out.0.len());

        let posted = qp.lock_sq().post_send(buffer, len, true);
        posted.map_err(|_| EIO)?;

        let deadline = now() + PATIENCE;
        while let left @ 1.. = deadline.saturating_sub(now()) {
            // The Send Queue has room for the next call only after this one's completion.
            let is_acknowledged = qp.call.lock().is_some();
            self.has_credit = is_acknowledged && qp.reply.lock().is_some();
            if self.has_credit || qp.has_failed.load(Relaxed) {
                break;
            }
            qp.wait_queue.wait(left);
        }
        let reply = qp.reply.lock().take();
        Ok(reply)
    }
}
