// SPDX-License-Identifier: GPL-2.0

//! Making a connection, and tearing it down.

use super::{
    cm::{CmId, ConnectError, Observer, PrivateData, Stage},
    domain::{Device, Domain},
    poller::{CompletionQueue, Poller},
};
use crate::{
    bindings,
    compat::ECONNREFUSED,
    net::{raw_address, Namespace},
};
use core::{net::SocketAddr, ptr};
use kernel::{error::to_result, prelude::*, sync::Arc, time::Msecs};

/// Lets `rdma_cm` report its own time-out, which has the better reason, before we give up on it.
const GRACE: Msecs = 1000;

/// A way to a peer through a local device.
///
/// # Invariants
///
/// The route of the identifier is resolved, and it has no queue pair.
pub struct Route(CmId);

/// What [`Route::resolve`] looks for.
pub struct RouteConfig {
    /// Without it, the routing table chooses.
    pub local: Option<SocketAddr>,
    /// The peer.
    pub remote: SocketAddr,
    /// How long the address may take, and then the route.
    pub timeout: Msecs,
    /// The traffic class, if not the port's default.
    pub tos: Option<u8>,
    /// A packet is sent again after 4.096 µs times two to this power, and not when the fabric says.
    pub ack_timeout: Option<u8>,
}

/// What [`Route::connect`] makes.
pub struct LinkConfig<'a> {
    /// Work requests in the Send Queue, not counting its drain and a probe.
    pub send_depth: u32,
    /// Work requests in the Receive Queue, not counting its drain.
    pub recv_depth: u32,
    /// What handles the completions.
    pub poller: &'a Arc<Poller>,
    /// How often the device resends an unacknowledged packet, up to 7.
    pub retries: u8,
    /// Data for the peer's connection manager.
    pub private_data: &'a [u8],
    /// How long the peer has to answer. On siw, TCP's handshake comes first, in its own time.
    pub timeout: Msecs,
    /// Gives the peer all of memory instead of regions, and with it every safety guarantee.
    #[cfg(CONFIG_XPRTRDMA_RUST_PHYSICAL)]
    pub expose_all_memory: bool,
}

impl LinkConfig<'_> {
    fn domain_flags(&self) -> u32 {
        #[cfg(CONFIG_XPRTRDMA_RUST_PHYSICAL)]
        if self.expose_all_memory {
            return bindings::IB_PD_UNSAFE_GLOBAL_RKEY;
        }
        0
    }
}

impl Route {
    /// Finds the way to a peer. `observer` hears of losses from now on.
    pub fn resolve(
        net: &Namespace,
        config: &RouteConfig,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, ConnectError> {
        let id = CmId::new(net, observer)?;
        let (timeout, patience) = (config.timeout, config.timeout.saturating_add(GRACE));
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
        // SAFETY: `id` is valid. The addresses are valid or, for `local`, null, and are copied.
        let status =
            unsafe { bindings::rdma_resolve_addr(id.as_raw(), local, remote, timeout as usize) };
        to_result(status).map_err(ConnectError::Address)?;
        let late = ConnectError::Address(ETIMEDOUT);
        id.wait_for(Stage::AddressResolved, patience, late)?;

        // SAFETY: `id` is valid, and its address is resolved.
        let status = unsafe { bindings::rdma_resolve_route(id.as_raw(), timeout as usize) };
        to_result(status).map_err(|error| match error {
            ENOMEM => ConnectError::Local(error),
            _ => ConnectError::Route,
        })?;
        id.wait_for(Stage::RouteResolved, patience, ConnectError::Route)?;
        Ok(Self(id))
    }

    /// The device that the route goes through.
    pub fn device(&self) -> &Device {
        // SAFETY: The identifier is resolved by the invariants.
        unsafe { Device::of(&self.0) }
    }

    /// Connects, and sleeps until the peer has answered.
    pub fn connect(self, config: &LinkConfig<'_>) -> Result<Link, ConnectError> {
        // SAFETY: The identifier is resolved by the invariants.
        let domain = unsafe { Domain::new(self.0, config.domain_flags()) }?;
        let domain = Arc::new(domain, GFP_KERNEL).map_err(Error::from)?;
        let mut link = Link::new(domain, config)?;
        let id = &link.domain.id;

        // SAFETY: The parameters are integers and a pointer, for which zero is valid.
        let mut parameters: bindings::rdma_conn_param = unsafe { core::mem::zeroed() };
        parameters.private_data = config.private_data.as_ptr().cast();
        parameters.private_data_len = config.private_data.len().try_into().map_err(Error::from)?;
        let concurrent_reads = link.domain.device().attributes().max_qp_rd_atom;
        parameters.responder_resources = concurrent_reads.try_into().unwrap_or(u8::MAX);
        parameters.retry_count = config.retries;

        // SAFETY: `id` has a route and a queue pair. The private data is copied.
        match to_result(unsafe { bindings::rdma_connect(id.as_raw(), &raw mut parameters) }) {
            Ok(()) => id.wait_for(
                Stage::Established,
                config.timeout,
                ConnectError::Unreachable,
            )?,
            // iWARP makes its TCP connection within the call.
            Err(ECONNREFUSED) => return Err(ConnectError::Rejected(super::Rejection::NoListener)),
            Err(ENOMEM) => return Err(ENOMEM.into()),
            Err(error) => return Err(ConnectError::Handshake(error.to_errno())),
        }
        link.private_data = id.private_data();
        Ok(link)
    }
}

/// An established connection on which nothing has been posted.
///
/// Once it is dropped, the device is done with all work, and no completion handler is running.
///
/// # Invariants
///
/// The identifier in `domain` has a queue pair, whose two queues complete to `_completions`.
/// Beyond `send_depth` and `recv_depth`, each has an entry for its drain, and one is for a probe.
pub struct Link {
    _completions: CompletionQueue,
    pub(super) domain: Arc<Domain>,
    pub(super) send_depth: usize,
    pub(super) recv_depth: usize,
    private_data: PrivateData,
}

// SAFETY: Any thread may tear the connection down.
unsafe impl Send for Link {}

impl Link {
    fn new(domain: Arc<Domain>, config: &LinkConfig<'_>) -> Result<Self> {
        let sends = config.send_depth.checked_add(2).ok_or(EINVAL)?;
        let receives = config.recv_depth.checked_add(1).ok_or(EINVAL)?;
        let entries = c_int::try_from(sends.checked_add(receives).ok_or(EINVAL)?)?;

        // SAFETY: Here and in a `Link`, it is dropped after the queue pair and before `domain`.
        let completions = unsafe { CompletionQueue::new(domain.device(), entries, config.poller) }?;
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
            bindings::rdma_create_qp(domain.id.as_raw(), domain.as_raw(), &raw mut attributes)
        })?;

        Ok(Self {
            _completions: completions,
            private_data: domain.id.private_data(),
            domain,
            send_depth: config.send_depth as usize,
            recv_depth: config.recv_depth as usize,
        })
    }

    /// The domain in which to make buffers and regions for this connection.
    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    /// What the peer sent when it accepted. The fabric may have padded it.
    pub fn private_data(&self) -> &[u8] {
        self.private_data.as_bytes()
    }

    pub(super) fn queue_pair(&self) -> *mut bindings::ib_qp {
        // SAFETY: The identifier is valid, and only `drop` changes its queue pair.
        unsafe { (*self.domain.id.as_raw()).qp }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let (id, qp) = (self.domain.id.as_raw(), self.queue_pair());
        // SAFETY: Both are valid by the invariants, and each queue has an entry kept for its drain.
        // Disconnecting fails harmlessly if there is no connection to end.
        unsafe {
            bindings::rdma_disconnect(id);
            bindings::ib_drain_rq(qp);
            bindings::ib_drain_sq(qp);
            bindings::rdma_destroy_qp(id);
        }
    }
}
