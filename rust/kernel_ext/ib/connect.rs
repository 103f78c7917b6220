// SPDX-License-Identifier: GPL-2.0

//! Making a connection, and tearing it down.

use super::{
    cm::{CmEventHandler, CmId, ConnectError, PrivateData, Stage},
    cq::CompletionQueue,
    pd::{Device, ProtectionDomain},
};
use crate::{
    bindings,
    compat::{ECONNREFUSED, EOPNOTSUPP},
    net::{raw_address, Namespace},
    worker::assert_worker,
};
use core::{net::SocketAddr, ptr};
use kernel::{error::to_result, prelude::*, sync::Arc, time::Msecs};

/// What polling has found.
pub enum Poll<P, D> {
    /// Poll again after [`CmEventHandler::changed`]. Dropping this gives up.
    Pending(P),
    /// The step is done.
    Done(D),
}

/// A [`ResolvedId`] that is being looked for.
///
/// # Invariants
///
/// The identifier has no queue pair.
#[doc(alias("rdma_cm_id", "rdma_resolve_addr"))]
pub struct ResolvingId {
    id: CmId,
    /// The time for the route, until that has been asked for.
    route_timeout: Option<Msecs>,
}

/// A [`ConnectedId`] that the peer has yet to accept.
#[doc(alias = "rdma_connect")]
pub struct ConnectingId(ConnectedId);

/// A way to a peer through a local device.
///
/// # Invariants
///
/// The route of the identifier is resolved, and it has no queue pair.
#[doc(alias = "rdma_resolve_route")]
pub struct ResolvedId(CmId);

/// A connection request without a queue pair, which can only show whether the peer answers.
/// Dropping it withdraws the request.
pub struct UnboundRequest(CmId);

/// What [`ResolvingId::start`] looks for.
pub struct RouteConfig {
    /// Without it, the routing table chooses.
    pub local: Option<SocketAddr>,
    /// The peer.
    pub remote: SocketAddr,
    /// How long the address may take.
    pub address_timeout: Msecs,
    /// How long the route may take after that.
    pub route_timeout: Msecs,
    /// The traffic class, if not the port's default.
    pub tos: Option<u8>,
    /// A packet is sent again after 4.096 µs times two to this power, and not when the fabric says.
    pub ack_timeout: Option<u8>,
}

/// What [`ResolvedId::connect`] makes.
#[doc(alias = "rdma_conn_param")]
pub struct ConnectConfig<'a> {
    /// Work requests in the Send Queue, not counting its drain and a probe.
    pub send_depth: u32,
    /// Work requests in the Receive Queue, not counting its drain.
    pub recv_depth: u32,
    /// How often the device resends an unacknowledged packet, up to 7.
    pub retries: u8,
    /// Data for the peer's connection manager.
    pub private_data: &'a [u8],
    /// Gives the peer all of memory instead of MRs, and with it every safety guarantee.
    #[cfg(CONFIG_XPRTRDMA_RUST_PHYSICAL)]
    pub expose_all_memory: bool,
}

impl ConnectConfig<'_> {
    fn pd_flags(&self) -> u32 {
        #[cfg(CONFIG_XPRTRDMA_RUST_PHYSICAL)]
        if self.expose_all_memory {
            return bindings::IB_PD_UNSAFE_GLOBAL_RKEY;
        }
        0
    }
}

impl ResolvingId {
    /// Starts to look for the way to a peer. `cm_handler` hears of its events from now on.
    pub fn start(
        net: &Namespace,
        config: &RouteConfig,
        cm_handler: Arc<dyn CmEventHandler>,
    ) -> Result<Self, ConnectError> {
        let id = CmId::new(net, cm_handler)?;
        if let Some(tos) = config.tos {
            // SAFETY: `id` is valid.
            unsafe { bindings::rdma_set_service_type(id.as_raw(), tos.into()) };
        }
        if let Some(exponent) = config.ack_timeout {
            // SAFETY: `id` is valid.
            to_result(unsafe { bindings::rdma_set_ack_timeout(id.as_raw(), exponent) })?;
        }

        let mut local = config.local.map(raw_address);
        let local = local.as_mut().map_or(ptr::null_mut(), ptr::from_mut).cast();
        let remote = raw_address(config.remote);
        let remote = (&raw const remote).cast();
        let timeout = config.address_timeout as usize;
        // SAFETY: `id` is valid. The addresses are valid or, for `local`, null, and are copied.
        let status = unsafe { bindings::rdma_resolve_addr(id.as_raw(), local, remote, timeout) };
        to_result(status).map_err(ConnectError::Address)?;
        // INVARIANT: The identifier is new.
        Ok(Self {
            id,
            route_timeout: Some(config.route_timeout),
        })
    }

    /// Takes the next step, if there is one to take. `rdma_cm` reports a time-out as a failure.
    pub fn poll(mut self) -> Result<Poll<Self, ResolvedId>, ConnectError> {
        if !self.id.has_reached(Stage::AddressResolved)? {
            return Ok(Poll::Pending(self));
        }
        if let Some(timeout) = self.route_timeout.take() {
            // SAFETY: The identifier is valid, and its address is resolved.
            let status =
                unsafe { bindings::rdma_resolve_route(self.id.as_raw(), timeout as usize) };
            to_result(status).map_err(|error| match error {
                ENOMEM => ConnectError::Local(error),
                _ => ConnectError::Route,
            })?;
        }
        if !self.id.has_reached(Stage::RouteResolved)? {
            return Ok(Poll::Pending(self));
        }
        // INVARIANT: The route is resolved, and there is no queue pair by our own invariants.
        Ok(Poll::Done(ResolvedId(self.id)))
    }
}

impl ResolvedId {
    /// The device that the route goes through.
    pub fn device(&self) -> &Device {
        // SAFETY: The identifier is resolved by the invariants.
        unsafe { Device::of(&self.0) }
    }

    /// A number for the local device and port.
    pub fn port(&self) -> u32 {
        // SAFETY: The identifier is resolved by the invariants, so it has a device.
        unsafe { bindings::rdma_id_port(self.0.as_raw()) }
    }

    /// Sends the connection request. On siw, this sleeps until TCP has connected or given up.
    pub fn connect(self, config: &ConnectConfig<'_>) -> Result<ConnectingId, ConnectError> {
        // SAFETY: The identifier is resolved by the invariants.
        let pd = unsafe { ProtectionDomain::new(self.0, config.pd_flags()) }?;
        let pd = Arc::new(pd, GFP_KERNEL).map_err(Error::from)?;
        let connected = ConnectedId::new(pd, config)?;
        let id = &connected.pd.id;

        // SAFETY: The parameters are integers and a pointer, for which zero is valid.
        let mut parameters: bindings::rdma_conn_param = unsafe { core::mem::zeroed() };
        parameters.private_data = config.private_data.as_ptr().cast();
        parameters.private_data_len = config.private_data.len().try_into().map_err(Error::from)?;
        let concurrent_reads = connected.pd.device().attributes().max_qp_rd_atom;
        parameters.responder_resources = concurrent_reads.try_into().unwrap_or(u8::MAX);
        parameters.retry_count = config.retries;

        // SAFETY: `id` has a route and a queue pair. The private data is copied.
        match to_result(unsafe { bindings::rdma_connect(id.as_raw(), &raw mut parameters) }) {
            Ok(()) => Ok(ConnectingId(connected)),
            // iWARP makes its TCP connection within the call.
            Err(ECONNREFUSED) => Err(ConnectError::Rejected(super::Rejection::NoListener)),
            Err(ENOMEM) => Err(ENOMEM.into()),
            Err(error) => Err(ConnectError::Handshake(error.to_errno())),
        }
    }

    /// Sends a connection request that needs nothing on the device. It is meant for a closed port.
    ///
    /// iWARP cannot do that, and fails with `EOPNOTSUPP` before it has sent anything.
    pub fn request_without_qp(self) -> Result<UnboundRequest, ConnectError> {
        let id = self.0.as_raw();
        // SAFETY: The identifier is resolved by the invariants, so it is bound to a port.
        if !unsafe { bindings::rdma_id_has_ib_cm(id) } {
            return Err(EOPNOTSUPP.into());
        }
        // SAFETY: The parameters are integers and a pointer, for which zero is valid.
        let mut parameters: bindings::rdma_conn_param = unsafe { core::mem::zeroed() };
        // No connection has this number. The peer's `cm_match_req()` would end one that had.
        parameters.qp_num = 1;
        // SAFETY: The identifier has a route. Without a queue pair, it takes the number given here.
        match to_result(unsafe { bindings::rdma_connect(id, &raw mut parameters) }) {
            Ok(()) => Ok(UnboundRequest(self.0)),
            Err(ENOMEM) => Err(ENOMEM.into()),
            Err(error) => Err(ConnectError::Handshake(error.to_errno())),
        }
    }
}

impl UnboundRequest {
    /// Succeeds while there is no answer. Any answer is [`ConnectError::Rejected`]: an acceptance,
    /// which cannot be followed up, has the reason 0.
    pub fn poll(&self) -> Result<(), ConnectError> {
        self.0.has_reached(Stage::Established).map(drop)
    }
}

impl ConnectingId {
    /// Whether dropping it waits for the peer or a time-out, as `iw_cm_disconnect()` does on iWARP.
    pub fn is_slow_to_drop(&self) -> bool {
        self.0.is_iwarp()
    }

    /// Looks for the peer's answer. InfiniBand and RoCE repeat the request every 4.6 s for about
    /// 70 s, and wait longer if the peer asks for time.
    pub fn poll(mut self) -> Result<Poll<Self, ConnectedId>, ConnectError> {
        let id = &self.0.pd.id;
        if !id.has_reached(Stage::Established)? {
            return Ok(Poll::Pending(self));
        }
        *self.0.private_data = id.private_data();
        Ok(Poll::Done(self.0))
    }
}

/// An established connection on which nothing has been posted.
///
/// Once it is dropped, the device is done with all work, and no completion handler is running.
///
/// # Invariants
///
/// The identifier in `pd` has a queue pair, whose two queues complete to `_completions`.
/// Beyond `send_depth` and `recv_depth`, each has an entry for its drain, and one is for a probe.
pub struct ConnectedId {
    _completions: CompletionQueue,
    pub(super) pd: Arc<ProtectionDomain>,
    pub(super) send_depth: usize,
    pub(super) recv_depth: usize,
    /// On the heap, as this type is moved through several frames of the stack.
    private_data: KBox<PrivateData>,
}

// SAFETY: Any thread may tear the connection down.
unsafe impl Send for ConnectedId {}

impl ConnectedId {
    fn new(pd: Arc<ProtectionDomain>, config: &ConnectConfig<'_>) -> Result<Self> {
        let sends = config.send_depth.checked_add(2).ok_or(EINVAL)?;
        let receives = config.recv_depth.checked_add(1).ok_or(EINVAL)?;
        let entries = c_int::try_from(sends.checked_add(receives).ok_or(EINVAL)?)?;
        let private_data = KBox::new(pd.id.private_data(), GFP_KERNEL)?;

        // SAFETY: Here and in a `ConnectedId`, it is dropped after the queue pair and before `pd`.
        let completions = unsafe { CompletionQueue::new(pd.device(), entries) }?;
        let cq = completions.as_raw();

        // SAFETY: The attributes are integers and optional pointers, for which zero is valid.
        let mut attributes: bindings::ib_qp_init_attr = unsafe { core::mem::zeroed() };
        attributes.send_cq = cq;
        attributes.recv_cq = cq;
        attributes.cap.max_send_wr = sends;
        attributes.cap.max_recv_wr = receives;
        attributes.cap.max_send_sge = 1;
        attributes.cap.max_recv_sge = 1;
        attributes.sq_sig_type = bindings::IB_SIGNAL_REQ_WR;
        attributes.qp_type = bindings::IB_QPT_RC;
        // SAFETY: The identifier, the domain and the queue are valid and on one device.
        to_result(unsafe {
            bindings::rdma_create_qp(pd.id.as_raw(), pd.as_raw(), &raw mut attributes)
        })?;

        // INVARIANT: The queue pair has just been made, with those entries to spare.
        Ok(Self {
            _completions: completions,
            private_data,
            pd,
            send_depth: config.send_depth as usize,
            recv_depth: config.recv_depth as usize,
        })
    }

    /// The domain in which to make buffers and MRs for this connection.
    pub fn pd(&self) -> &Arc<ProtectionDomain> {
        &self.pd
    }

    /// What the peer sent when it accepted. The fabric may have padded it.
    pub fn private_data(&self) -> &[u8] {
        self.private_data.as_bytes()
    }

    /// The fabric's description of the path. iWARP has none.
    fn path_record(&self) -> Option<&bindings::sa_path_rec> {
        // SAFETY: The identifier is valid. Its record is null, or was filled in when the route was
        // resolved and is freed with the identifier.
        unsafe { (*self.pd.id.as_raw()).route.path_rec.as_ref() }
    }

    /// The payload of the largest packet, on RoCE.
    pub fn roce_mtu(&self) -> Option<usize> {
        // SAFETY: The identifier is valid, and bound to a port of its device.
        let is_roce = unsafe { bindings::rdma_id_is_roce(self.pd.id.as_raw()) };
        let record = self.path_record().filter(|_| is_roce)?;
        // SAFETY: This only converts a number.
        usize::try_from(unsafe { bindings::ib_mtu_enum_to_int(record.mtu.into()) }).ok()
    }

    /// Whether TCP carries the connection, and decides when to give up.
    pub fn is_iwarp(&self) -> bool {
        self.path_record().is_none()
    }

    pub(super) fn queue_pair(&self) -> *mut bindings::ib_qp {
        // SAFETY: The identifier is valid, and only `drop` changes its queue pair.
        unsafe { (*self.pd.id.as_raw()).qp }
    }
}

impl Drop for ConnectedId {
    fn drop(&mut self) {
        assert_worker();
        let (id, qp) = (self.pd.id.as_raw(), self.queue_pair());
        // SAFETY: The identifier is valid. This fails harmlessly if there is no connection to end.
        unsafe { bindings::rdma_disconnect(id) };
        // SAFETY: By the invariants the queue pair is valid, and has a Receive entry for its drain.
        unsafe { bindings::ib_drain_rq(qp) };
        // SAFETY: By the invariants the queue pair is valid, and has a Send entry for its drain.
        unsafe { bindings::ib_drain_sq(qp) };
        // SAFETY: The identifier has a queue pair, and nothing posts to it any more.
        unsafe { bindings::rdma_destroy_qp(id) };
    }
}
