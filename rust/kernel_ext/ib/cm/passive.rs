// SPDX-License-Identifier: GPL-2.0

//! The passive side of a connection: listening, and accepting a request.
//!
//! A [`Listener`] keeps each [`ConnectRequest`] until a worker takes it. That makes the [`Queues`],
//! posts Receives through an [`Endpoint`], and only then has an [`Acceptance`] answer the peer.

use super::id::{
    CmEventHandler,
    CmId,
    ConnectError,
    Stage, //
};
use crate::{
    bindings,
    ib::{
        pd::{
            Device,
            ProtectionDomain, //
        },
        qp::{
            completion::Handler,
            Endpoint, //
        },
        queues::Queues, //
    },
    net::{
        raw_address,
        read_address,
        Namespace, //
    },
    ring::Ring,
    worker::assert_worker, //
};
use core::{
    net::SocketAddr,
    ptr::NonNull, //
};
use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};

/// What has the peer's device repeat a message that found no Receive for as long as it takes.
const ENDLESS_RNR_RETRIES: u8 = 7;

#[pin_data]
struct Backlog {
    #[pin]
    requests: Mutex<Ring<ConnectRequest>>,
    is_lost: AtomicFlag,
    cm_handler: Arc<dyn CmEventHandler>,
}

/// An identifier that listens. Dropping it frees the port, and rejects the requests that wait.
///
/// # Invariants
///
/// `raw` is valid, and its context is `backlog`.
#[doc(alias = "rdma_listen")]
pub struct Listener {
    raw: NonNull<bindings::rdma_cm_id>,
    backlog: Pin<KBox<Backlog>>,
}

// SAFETY: Any thread may destroy the identifier.
unsafe impl Send for Listener {}

impl Listener {
    /// Listens on `address`, and keeps up to `backlog` requests. `cm_handler` hears of each request
    /// and its events, and of the listener's loss, through [`CmEventHandler::changed`].
    pub fn new(
        net: &Namespace,
        address: SocketAddr,
        backlog: u16,
        cm_handler: Arc<dyn CmEventHandler>,
    ) -> Result<Self> {
        assert_worker();
        let requests = Ring::new(backlog.into())?;
        let shared = pin_init!(Backlog {
            requests <- new_mutex!(requests),
            is_lost: AtomicFlag::new(false),
            cm_handler,
        });
        let shared = KBox::pin_init(shared, GFP_KERNEL)?;
        let context = (&raw const *shared).cast_mut().cast();
        // SAFETY: The identifier takes its own reference to `net`. `shared` is pinned, and is dropped
        // only after the identifier is destroyed.
        let raw = unsafe { bindings::rdma_create_id(net.0.get(), Some(handle_event), context) };
        // INVARIANT: `raw` has just been made with that context.
        let listener = Self {
            raw: NonNull::new(from_err_ptr(raw)?).ok_or(ENOMEM)?,
            backlog: shared,
        };

        let mut address = raw_address(address);
        // SAFETY: The identifier is valid, and the address is copied. With `afonly`, the wildcards of
        // IPv4 and IPv6 can have one port.
        unsafe {
            to_result(bindings::rdma_set_afonly(raw, 1))?;
            to_result(bindings::rdma_bind_addr(raw, (&raw mut address).cast()))?;
            to_result(bindings::rdma_listen(raw, backlog.into()))?;
        }
        Ok(listener)
    }

    /// The address, with the port that was chosen if none was asked for.
    pub fn address(&self) -> Result<SocketAddr> {
        // SAFETY: The identifier is valid. Its address was fixed when it was bound.
        unsafe { read_address(&raw const (*self.raw.as_ptr()).route.addr.src_addr) }
    }

    /// Whether its device is going away, which waits for the listener, or its address has moved to
    /// another port. That never happens to a wildcard.
    pub fn is_lost(&self) -> bool {
        self.backlog.is_lost.load(Relaxed)
    }

    /// The oldest request.
    pub fn take(&self) -> Option<ConnectRequest> {
        self.backlog.requests.lock().pop()
    }

    /// Whether a request is older than `limit`, or half of the backlog is taken.
    pub fn is_behind(&self, limit: Delta) -> bool {
        let mut requests = self.backlog.requests.lock();
        requests.len() > requests.room()
            || requests
                .get_mut(0)
                .is_some_and(|oldest| oldest.since.elapsed() > limit)
    }

    /// Rejects the requests that have failed or are older than `limit`. Returns how many are left.
    pub fn expire(&self, limit: Delta) -> usize {
        let is_over =
            |request: &ConnectRequest| request.has_failed() || request.since.elapsed() > limit;
        // Dropping a request can wait for the listener's handler, so these outlive the lock.
        let mut expired = KVVec::new();
        let mut requests = self.backlog.requests.lock();
        // One turn of the ring keeps the order of the others. Each has a place to go to.
        for _ in 0..requests.len() {
            let Some(request) = requests.pop() else { break };
            let _ = match is_over(&request) && expired.reserve(1, GFP_KERNEL).is_ok() {
                true => expired.push_within_capacity(request).is_ok(),
                false => requests.push(request).is_ok(),
            };
        }
        requests.len()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        assert_worker();
        // SAFETY: The handler never has `rdma_cm` destroy the listener, so it is still valid. The call
        // waits for a running handler, and no other follows.
        unsafe { bindings::rdma_destroy_id(self.raw.as_ptr()) };
    }
}

/// # Safety
///
/// `id` must be the identifier of a [`Listener`], or with a request a new one that has its context.
/// `event` must be valid for the call.
unsafe extern "C" fn handle_event(
    id: *mut bindings::rdma_cm_id,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: Both are valid by the contract, and the context outlives the listener.
    let (backlog, event) = unsafe { (&*(*id).context.cast::<Backlog>(), &*event) };
    match event.event {
        bindings::RDMA_CM_EVENT_CONNECT_REQUEST => {
            let mut requests = backlog.requests.lock();
            if requests.room() == 0 {
                // This has `rdma_cm` reject the request, and destroy its identifier.
                return ENOMEM.to_errno();
            }
            // SAFETY: On a connected queue pair type, this event has connection parameters.
            let peer = unsafe { event.param.conn };
            // SAFETY: We are the handler of this new identifier, and return 0 if this succeeds.
            let Ok(id) = (unsafe { CmId::adopt(id, &peer, backlog.cm_handler.clone()) }) else {
                return ENOMEM.to_errno();
            };
            // There is room, so the request is not dropped in its own handler.
            // INVARIANT: `rdma_cm` has bound the identifier to the request's device.
            let _ = requests.push(ConnectRequest {
                id,
                reads: peer.initiator_depth,
                since: Instant::now(),
            });
        }
        bindings::RDMA_CM_EVENT_ADDR_CHANGE | bindings::RDMA_CM_EVENT_DEVICE_REMOVAL => {
            backlog.is_lost.store(true, Relaxed)
        }
        _ => return 0,
    }
    backlog.cm_handler.changed();
    0
}

/// A peer's request for a connection. Dropping it rejects the request.
///
/// # Invariants
///
/// The identifier has a device and a route, and no queue pair.
pub struct ConnectRequest {
    id: CmId,
    reads: u8,
    since: Instant<Monotonic>,
}

/// What [`ConnectRequest::make_queues`] makes.
pub struct AcceptConfig {
    /// Work requests in the Send Queue, not counting its drain and one to spare.
    pub send_depth: u32,
    /// Work requests in the Receive Queue, not counting its drain.
    pub recv_depth: u32,
}

impl ConnectRequest {
    /// The device that it has come through.
    pub fn device(&self) -> &Device {
        // SAFETY: The identifier has a device by the invariants.
        unsafe { Device::of(&self.id) }
    }

    /// The local and the remote address.
    pub fn addresses(&self) -> Result<[SocketAddr; 2]> {
        // SAFETY: The identifier is valid, and its addresses were fixed before it was handed to us.
        unsafe {
            let both = &raw const (*self.id.as_raw()).route.addr;
            Ok([
                read_address(&raw const (*both).src_addr)?,
                read_address(&raw const (*both).dst_addr)?,
            ])
        }
    }

    /// Calls `f` with what the peer has sent along. The fabric may have padded it.
    pub fn with_private_data<R>(&self, f: impl FnOnce(&[u8]) -> R) -> R {
        f(self.id.private_data().as_bytes())
    }

    /// Whether the fabric is iWARP, where a message that finds no Receive ends the connection.
    pub fn is_iwarp(&self) -> bool {
        self.id.is_iwarp()
    }

    /// The RDMA Reads that both devices allow us to have outstanding.
    pub fn read_depth(&self) -> u8 {
        let ours = self.device().attributes().max_qp_init_rd_atom;
        self.reads.min(ours.try_into().unwrap_or(u8::MAX))
    }

    /// Whether the peer has withdrawn it, or its device is going away.
    pub fn has_failed(&self) -> bool {
        self.id.has_reached(Stage::Created).is_err()
    }

    /// Makes the connection's queues. `cm_handler` hears of its events from now on.
    pub fn make_queues(
        self,
        config: &AcceptConfig,
        cm_handler: Arc<dyn CmEventHandler>,
    ) -> Result<(Queues, Acceptance), ConnectError> {
        let (read_depth, entries) = (self.read_depth(), self.device().gather_entries());
        self.id.set_handler(cm_handler);
        self.id.has_reached(Stage::Created)?;
        // The default has the peer wait for 655 ms.
        let pause = bindings::IB_RNR_TIMER_000_64 as u8;
        // SAFETY: The identifier is valid, and for a connected queue pair.
        to_result(unsafe { bindings::rdma_set_min_rnr_timer(self.id.as_raw(), pause) })?;
        // SAFETY: The identifier has a route by the invariants.
        let pd = unsafe { ProtectionDomain::new(self.id, 0) }?;
        let pd = Arc::new(pd, GFP_KERNEL).map_err(Error::from)?;
        let queues = Queues::new(pd, config.send_depth, config.recv_depth, entries)?;
        Ok((queues, Acceptance { read_depth }))
    }
}

impl<H: Handler> Endpoint<H> {
    /// Whether the peer has yet to confirm an acceptance, and nothing has failed.
    pub fn is_unconfirmed(&self) -> bool {
        let id = &self.queue_pair().pd().id;
        matches!(id.has_reached(Stage::Established), Ok(false))
    }
}

/// The answer that a request still lacks.
#[doc(alias = "rdma_accept")]
pub struct Acceptance {
    read_depth: u8,
}

impl Acceptance {
    /// Accepts the request whose queues `endpoint` has. Messages may arrive before this returns.
    pub fn send<H: Handler>(self, endpoint: &Endpoint<H>, private_data: &[u8]) -> Result {
        let id = &endpoint.queue_pair().pd().id;
        // SAFETY: The parameters are integers and a pointer, for which zero is valid.
        let mut parameters: bindings::rdma_conn_param = unsafe { core::mem::zeroed() };
        parameters.private_data = private_data.as_ptr().cast();
        parameters.private_data_len = private_data.len().try_into()?;
        parameters.initiator_depth = self.read_depth;
        parameters.rnr_retry_count = ENDLESS_RNR_RETRIES;
        // SAFETY: The endpoint keeps the identifier and its queue pair. The call needs the handler's lock,
        // copies the private data, and fails unless a request waits for it.
        unsafe {
            bindings::rdma_lock_handler(id.as_raw());
            let status = bindings::rdma_accept(id.as_raw(), &raw mut parameters);
            bindings::rdma_unlock_handler(id.as_raw());
            to_result(status)
        }
    }
}
