// SPDX-License-Identifier: GPL-2.0

//! One incarnation of a transport's connection: making it, and where its completions go.

use crate::{
    cause::Cause,
    dial::{self, Patience},
    frwr::{self, Fence},
    health::Health,
    multipath::steering::Course,
    proto::{
        credits::Credits,
        limits::{DeviceLimits, Limits, BACKCHANNEL_CREDITS},
        plan::{max_payload, Registration, Thresholds, MAX_PAYLOAD},
        private_data,
    },
    rpc_rdma,
    sender::{PostedSend, Sender},
    settings, trace,
    transport::RdmaTransport,
    verbs::{Regions, Replies},
};
use core::net::SocketAddr;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
    try_pin_init,
};
use kernel_ext::{
    ib::{
        self, Device, Endpoint, FreeRegions, Invalidation, LinkConfig, QueuePair, RecvBuffer,
        SendBuffer, Status,
    },
    sunrpc::{Locked, Xprt},
};

/// The largest payload off page alignment, with a head and a tail.
const CHUNK_PAGES: u32 = (MAX_PAYLOAD / PAGE_SIZE + 4) as u32;

pub(crate) type Queues = QueuePair<Connection>;

/// What the settings, the device and the server have settled for a connection.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) registration: Registration,
    pub(crate) limits: Limits,
    pub(crate) thresholds: Thresholds,
    pub(crate) max_payload: usize,
}

#[pin_data]
pub(crate) struct Connection {
    pub(crate) terms: Terms,
    pub(crate) course: Course,
    pub(crate) health: Arc<Health>,
    /// Whether any call has had a reply.
    pub(crate) answered: AtomicFlag,
    /// Whether the server has sent anything since the watchdog last looked.
    pub(crate) heard: AtomicFlag,
    #[pin]
    pub(crate) sender: Sender,
    #[pin]
    pub(crate) regions: Regions,
    #[pin]
    replies: Replies,
}

/// Makes one attempt to connect to `server`.
pub(crate) fn open(
    xprt: &Locked<'_, RdmaTransport>,
    server: SocketAddr,
    course: Course,
) -> Result<Endpoint<Connection>, Cause> {
    let health = Health::new(xprt.handle())?;
    establish(xprt, server, course, &health).map_err(|cause| health.end(cause))
}

fn fit_to_device(
    transport: &RdmaTransport,
    device: &Device,
) -> Result<(Registration, Limits), Cause> {
    let region_pages = device
        .max_region_pages()
        .min(settings::region_pages())
        .min(CHUNK_PAGES);
    let (registration, regions_per_call) = match (transport.physical, region_pages as usize) {
        (true, _) => (Registration::Physical, 0),
        (false, 0) => return Err(Cause::NoFastRegistration),
        (false, region_pages) => {
            let frwr = Registration::Frwr { region_pages };
            (frwr, frwr.segments_per_call(MAX_PAYLOAD, PAGE_SIZE) as u32)
        }
    };
    let device = DeviceLimits {
        work_requests: device.max_work_requests(),
        completions: device.max_completions(),
    };
    let limits = Limits::fit(transport.max_reqs, regions_per_call, device);
    Ok((registration, limits.ok_or(Cause::QueuesTooSmall)?))
}

fn establish(
    xprt: &Locked<'_, RdmaTransport>,
    server: SocketAddr,
    course: Course,
    health: &Arc<Health>,
) -> Result<Endpoint<Connection>, Cause> {
    let route = dial::resolve(xprt.net(), &course, server, health.clone())?;
    let (registration, limits) = fit_to_device(xprt, route.device())?;

    let offered = settings::thresholds();
    // Invalidating the one key of physical addressing would end every call.
    let remote_invalidation = !xprt.physical && route.device().checks_invalidations();
    let patience = Patience::of(&course);
    let link = route.connect(&LinkConfig {
        send_depth: limits.send_depth(),
        recv_depth: limits.recv_depth(),
        poller: &xprt.poller,
        retries: dial::PACKET_RETRIES,
        private_data: &private_data::encode(offered, remote_invalidation),
        timeout: xprt
            .connect_timeout()
            .clamp(patience.resolve, patience.accept),
        #[cfg(CONFIG_XPRTRDMA_RUST_PHYSICAL)]
        expose_all_memory: xprt.physical,
    })?;

    if private_data::is_malformed(link.private_data()) {
        xprt.stats.bad_replies.add(1);
        let why = c"the server's private data is short or unknown";
        xprt.reporter
            .bad_message(None, fmt!("using 1 KiB inline thresholds"), why);
    }
    let thresholds = private_data::negotiate(offered, link.private_data());
    let terms = Terms {
        registration,
        limits,
        thresholds,
        max_payload: max_payload(registration, thresholds, PAGE_SIZE),
    };
    let (send, recv) = (thresholds.send as u32, thresholds.recv as u32);
    trace::thresholds(xprt.id, send, recv, terms.max_payload as u32);

    let requests = xprt.requests.lock().count();
    let region_pages = match registration {
        Registration::Frwr { region_pages } => region_pages as u32,
        Registration::Physical => CHUNK_PAGES,
    };
    let domain = link.domain().clone();
    let connection = try_pin_init!(Connection {
        terms,
        course,
        health: health.clone(),
        answered: AtomicFlag::new(false),
        heard: AtomicFlag::new(false),
        sender <- Sender::new(&domain, limits, requests),
        regions <- Regions::new(region_pages),
        // As large as offered: that is all that a server which sent no private data has heard.
        replies <- Replies::new(limits, offered.recv),
    });
    let endpoint = Endpoint::new(link, limits.send_ring() as usize, requests, connection)?;

    // What one call needs, so that writeback can go on when nothing more can be allocated.
    stock(endpoint.queue_pair()).map_err(|error| health.end(error.into()))?;
    Ok(endpoint)
}

fn stock(qp: &Queues) -> Result {
    for _ in 0..qp.terms.limits.regions_per_call.max(2) {
        qp.regions.add_large(qp)?;
    }
    let needed = qp.receives_for(Credits::ONE);
    match qp.replies.refill(qp, None, needed)? > needed {
        true => Ok(()),
        false => Err(ENOMEM),
    }
}

/// Takes back `used`, and posts the Receives for `credits`. Returns the credits that they cover.
pub(crate) fn cover(qp: &Queues, used: Option<RecvBuffer>, credits: Credits) -> Credits {
    if qp.health.has_ended() {
        return Credits::ONE;
    }
    let needed = qp.receives_for(credits);
    match qp.replies.refill(qp, used, needed) {
        Ok(posted) => {
            let missing = needed.saturating_sub(posted);
            Credits::granted(credits.get().saturating_sub(missing), credits.get())
        }
        Err(error) => {
            qp.health.fail(Cause::Post(error));
            Credits::ONE
        }
    }
}

impl Connection {
    pub(crate) fn xprt(&self) -> &Xprt<RdmaTransport> {
        &self.health.xprt
    }

    /// Adds `calls` and the `bytes` of RPC messages to the traffic of the connection's path.
    #[inline]
    pub(crate) fn count_traffic(&self, calls: usize, bytes: usize) {
        if let Some(path) = &self.course.path {
            path.calls.add(calls);
            path.bytes.add(bytes);
        }
    }

    fn receives_for(&self, credits: Credits) -> u32 {
        match self.xprt().serves_callbacks.load(Relaxed) {
            true => credits.get() + BACKCHANNEL_CREDITS,
            false => credits.get(),
        }
    }
}

impl ib::Handler for Connection {
    type SendContext = PostedSend;
    type FenceContext = Fence;

    fn received(qp: &Queues, buffer: RecvBuffer, invalidation: Option<Invalidation<'_, Self>>) {
        trace::completion(qp.xprt().id, c"receive", c"done");
        qp.heard.store(true, Relaxed);
        rpc_rdma::reply_handler(qp, buffer, invalidation);
    }

    fn sent(qp: &Queues, buffer: SendBuffer, send: PostedSend) {
        trace::completion(qp.xprt().id, c"send", c"done");
        qp.sender.sent(qp.xprt(), buffer, send);
    }

    fn fenced(qp: &Queues, regions: FreeRegions, fence: Fence) {
        frwr::fenced(qp, regions, fence);
    }

    fn failed(qp: &Queues, status: Status) {
        trace::completion(qp.xprt().id, c"failed", status.text());
        frwr::give_up(qp, Cause::Work(status));
    }
}
