// SPDX-License-Identifier: GPL-2.0

//! The state of one connection.

use crate::{
    cause::Cause,
    health::Health,
    multipath::path::Path,
    proto::{
        credits::Credits,
        limits::{Limits, BACKCHANNEL_CREDITS},
        plan::{MemregMode, Thresholds},
        recovery::{path::Path as _, resend::FULL_PACKET, Delivered, Established},
    },
    send_queue::{PostedSend, SendQueue},
    verbs::{MrPool, RecvPool},
    xprt::RdmaTransport,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
    try_pin_init,
};
use kernel_ext::{
    ib::{ProtectionDomain, QueuePair, RecvBuffer, SendBuffer},
    sunrpc::Xprt,
};

/// A queue pair, and through it the [`ConnectionState`].
pub(crate) type Connection = QueuePair<ConnectionState>;

/// What the settings, the device and the server have settled for a connection.
#[derive(Clone, Copy)]
pub(crate) struct ConnParams {
    pub(crate) memreg: MemregMode,
    pub(crate) limits: Limits,
    pub(crate) thresholds: Thresholds,
    /// As large as we have offered: a server that sent no private data has heard nothing else.
    pub(crate) recv_buffer_len: usize,
    pub(crate) max_payload: usize,
}

#[pin_data]
pub(crate) struct ConnectionState {
    pub(crate) params: ConnParams,
    pub(crate) path: Arc<Path>,
    pub(crate) established: Established,
    pub(crate) health: Arc<Health<RdmaTransport>>,
    /// Whether any call has had a reply.
    answered: AtomicFlag,
    /// Whether any reply has filled a packet.
    had_full_packet: AtomicFlag,
    /// Whether the server has sent anything since the watchdog last looked.
    heard: AtomicFlag,
    #[pin]
    pub(crate) send_queue: SendQueue,
    #[pin]
    pub(crate) mrs: MrPool,
    #[pin]
    recv_pool: RecvPool,
}

/// Allocates what one call needs, so that writeback can go on when nothing more can be allocated.
pub(crate) fn preallocate(conn: &Connection) -> Result {
    for _ in 0..conn.params.limits.mrs_per_call.max(2) {
        conn.mrs
            .add_large(conn.pd(), &conn.xprt().stats.mrs_allocated)?;
    }
    let needed = conn.receives_for(Credits::ONE);
    match conn.recv_pool.refill(conn, None, needed)? > needed {
        true => Ok(()),
        false => Err(ENOMEM),
    }
}

/// Takes back `used`, and posts the Receives for `credits`. Returns the credits that they cover.
pub(crate) fn post_recvs(conn: &Connection, used: Option<RecvBuffer>, credits: Credits) -> Credits {
    if conn.health.has_ended() {
        return Credits::ONE;
    }
    let needed = conn.receives_for(credits);
    match conn.recv_pool.refill(conn, used, needed) {
        Ok(posted) => {
            let missing = needed.saturating_sub(posted);
            Credits::granted(credits.get().saturating_sub(missing), credits.get())
        }
        Err(error) => {
            conn.health.fail(Cause::Post(error));
            Credits::ONE
        }
    }
}

impl ConnectionState {
    /// Makes the state for a transport that has `requests` requests.
    pub(crate) fn new<'a>(
        pd: &'a Arc<ProtectionDomain>,
        params: ConnParams,
        requests: usize,
        path: &'a Arc<Path>,
        established: Established,
        health: &'a Arc<Health<RdmaTransport>>,
    ) -> impl PinInit<Self, Error> + 'a {
        let (limits, memreg, buffer_len) = (params.limits, params.memreg, params.recv_buffer_len);
        try_pin_init!(Self {
            params,
            path: path.clone(),
            established,
            health: health.clone(),
            answered: AtomicFlag::new(false),
            had_full_packet: AtomicFlag::new(false),
            heard: AtomicFlag::new(false),
            send_queue <- SendQueue::new(pd, limits, requests),
            mrs <- MrPool::new(memreg),
            recv_pool <- RecvPool::new(limits, buffer_len),
        })
    }

    pub(crate) fn xprt(&self) -> &Xprt<RdmaTransport> {
        self.health.xprt()
    }

    /// The device is done with a Send, which lets go of its request.
    pub(crate) fn retire_send(&self, buffer: SendBuffer, send: PostedSend) {
        let slot = self.send_queue.retire(self.xprt(), buffer, send);
        RdmaTransport::release_request(self.xprt(), |requests| requests.send_done(slot));
    }

    pub(crate) fn set_heard(&self) {
        self.heard.store(true, Relaxed);
    }

    /// Whether the server has sent anything since the last call.
    pub(crate) fn take_heard(&self) -> bool {
        self.heard.xchg(false, Relaxed)
    }

    pub(crate) fn set_answered(&self) {
        self.answered.store(true, Relaxed);
    }

    /// Adds `calls` and the `bytes` of RPC messages to the traffic of the connection's path.
    #[inline]
    pub(crate) fn count_traffic(&self, calls: usize, bytes: usize) {
        if !self.path.is_routed() {
            self.path.calls.add(calls);
            self.path.bytes.add(bytes);
        }
        if calls == 0 && bytes >= FULL_PACKET {
            self.had_full_packet.store(true, Relaxed);
        }
    }

    pub(crate) fn delivered(&self) -> Delivered {
        Delivered {
            any_reply: self.answered.load(Relaxed),
            full_packet: self.had_full_packet.load(Relaxed),
        }
    }

    fn receives_for(&self, credits: Credits) -> u32 {
        match self.xprt().serves_callbacks() {
            true => credits.get() + BACKCHANNEL_CREDITS,
            false => credits.get(),
        }
    }
}
