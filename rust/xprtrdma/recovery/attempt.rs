// SPDX-License-Identifier: GPL-2.0

//! Attempts to connect, many of which one thread can drive at once.
//!
//! A transport's connect, a test of paths and the request to a closed port all use a [`Dialer`].
//! They differ in when they start an attempt, and in what they ask for once its route is known.

use super::{
    abandoned::Abandoned,
    now, //
};
use crate::{
    cause::Cause,
    multipath::path::Path,
    policy::{
        path::PathRef as _,
        Millis, //
    },
    settings, //
};
use core::net::SocketAddr;
use kernel::{
    new_condvar,
    new_spinlock,
    prelude::*,
    sync::{
        Arc,
        CondVar,
        SpinLock, //
    },
    time::{
        msecs_to_jiffies,
        Msecs, //
    }, //
};
use kernel_ext::{
    compat::{
        EADDRNOTAVAIL,
        EOPNOTSUPP, //
    },
    ib::{
        CmEvent,
        CmEventHandler,
        ConnectError,
        ConnectedId,
        ConnectingId,
        Poll,
        ResolvedId,
        ResolvingId,
        RouteConfig,
        UnboundRequest, //
    },
    net::Namespace,
    worker::Worker, //
};

/// For the address, and again for the route.
const RESOLVE_TIMEOUT: Msecs = 5_000;
/// For a first try at the address. `rdma_resolve_ip()` misses a neighbour that answers before
/// `queue_req()`, and looks again only when its time is up.
const FIRST_ADDRESS_TIMEOUT: Msecs = 100;
/// Nothing can listen on it, so the server's kernel rejects a request for it.
pub(crate) const CLOSED_PORT: u16 = 0;

/// Wakes a thread when there is something new for it to look at. Waking it does not sleep.
#[pin_data]
pub(crate) struct WaitQueue {
    #[pin]
    is_woken: SpinLock<bool>,
    #[pin]
    woken: CondVar,
}

impl WaitQueue {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let wait_queue = pin_init!(Self {
            is_woken <- new_spinlock!(false),
            woken <- new_condvar!(),
        });
        Arc::pin_init(wait_queue, GFP_KERNEL)
    }

    /// Sleeps for up to `time`, unless it has been woken since the last call. Only kernel workers
    /// do, and no signal interrupts those.
    pub(crate) fn wait(&self, time: Millis) {
        let mut is_woken = self.is_woken.lock();
        if !*is_woken {
            let time = msecs_to_jiffies(time.try_into().unwrap_or(Msecs::MAX));
            let _ = self.woken.wait_interruptible_timeout(&mut is_woken, time);
        }
        *is_woken = false;
    }
}

impl CmEventHandler for WaitQueue {
    fn changed(&self) {
        *self.is_woken.lock() = true;
        self.woken.notify_all();
    }

    fn lost(&self, _: CmEvent) {}
}

/// How far an attempt has got.
pub(crate) enum Attempt {
    Resolving(ResolvingId),
    Connecting(ConnectingId),
    /// A request without a queue pair, which can only fail.
    Unbound(UnboundRequest),
}

struct Pending<K> {
    key: K,
    path: Arc<Path>,
    config: RouteConfig,
    /// Whether `config` has the closed port, and the server's is to follow.
    is_at_closed_port: bool,
    cm_handler: Arc<dyn CmEventHandler>,
    /// It is `None` only while it is being polled, and once it has ended.
    attempt: Option<Attempt>,
}

/// The attempts that one thread has under way to one server. Its user knows each by a `K`.
///
/// Dropping it gives all of them up.
pub(crate) struct Dialer<'a, K> {
    pub(crate) target: &'a Target<'a>,
    pending: KVec<Pending<K>>,
}

/// Where a [`Dialer`]'s attempts go, and from where.
pub(crate) struct Target<'a> {
    pub(crate) net: &'a Namespace,
    pub(crate) server: SocketAddr,
    pub(crate) tos: Option<u8>,
    pub(crate) is_physical: bool,
    pub(crate) abandoned: &'a Worker<Abandoned>,
    /// The handler of each attempt must wake this.
    pub(crate) wait_queue: Arc<WaitQueue>,
}

impl<K> Pending<K> {
    #[inline(never)]
    fn resolve(&self, target: &Target<'_>) -> Result<Attempt, Cause> {
        match ResolvingId::start(target.net, &self.config, self.cm_handler.clone()) {
            // `rdma_translate_ip()` has found it on no interface.
            Err(ConnectError::Address(EADDRNOTAVAIL)) if self.config.local.is_some() => {
                Err(Cause::NoLocalAddress)
            }
            resolving => Ok(Attempt::Resolving(resolving?)),
        }
    }

    /// Starts again with the server's own port.
    fn leave_closed_port(&mut self, target: &Target<'_>) -> Result<Attempt, Cause> {
        self.is_at_closed_port = false;
        self.config.remote.set_port(target.server.port());
        self.resolve(target)
    }

    #[inline(never)]
    fn ask_closed_port(&mut self, to: &Target<'_>, route: ResolvedId) -> Result<Attempt, Cause> {
        match route.request_without_qp() {
            // iWARP has no such request, and never withdraws the real one.
            Err(ConnectError::Local(EOPNOTSUPP)) => self.leave_closed_port(to),
            request => Ok(Attempt::Unbound(request?)),
        }
    }

    /// Takes what steps it can. `request` is called once the route is known.
    #[inline(never)]
    fn poll(
        &mut self,
        target: &Target<'_>,
        request: &mut impl FnMut(&mut K, ResolvedId) -> Result<Attempt, Cause>,
    ) -> Result<Option<ConnectedId>, Cause> {
        let mut attempt = self.attempt.take().ok_or(EINVAL)?;
        self.attempt = Some(loop {
            attempt = match attempt {
                Attempt::Resolving(resolving) => match resolving.poll() {
                    Ok(Poll::Pending(resolving)) => break Attempt::Resolving(resolving),
                    Ok(Poll::Done(route)) => {
                        self.path.set_adapter(route.port());
                        match self.is_at_closed_port {
                            true => self.ask_closed_port(target, route)?,
                            false => request(&mut self.key, route)?,
                        }
                    }
                    Err(ConnectError::Address(ETIMEDOUT))
                        if self.config.address_timeout == FIRST_ADDRESS_TIMEOUT =>
                    {
                        self.config.address_timeout = RESOLVE_TIMEOUT;
                        self.resolve(target)?
                    }
                    Err(error) => return Err(error.into()),
                },
                Attempt::Connecting(connecting) => match connecting.poll()? {
                    Poll::Pending(connecting) => break Attempt::Connecting(connecting),
                    Poll::Done(connected) => return Ok(Some(connected)),
                },
                Attempt::Unbound(unbound) => match unbound.poll() {
                    Ok(()) => break Attempt::Unbound(unbound),
                    Err(ConnectError::Rejected(_)) if self.is_at_closed_port => {
                        self.leave_closed_port(target)?
                    }
                    Err(error) => return Err(error.into()),
                },
            };
        });
        Ok(None)
    }
}

impl<'a, K> Dialer<'a, K> {
    pub(crate) fn new(target: &'a Target<'a>) -> Self {
        Self {
            target,
            pending: KVec::new(),
        }
    }

    /// Starts an attempt over `path`, whose events go to `cm_handler`.
    ///
    /// With `closed_port_first`, it makes its request only once one for [`CLOSED_PORT`] has been
    /// rejected. That one can be withdrawn, so attempts over a dead path leave nothing [`Abandoned`].
    #[inline(never)]
    pub(crate) fn start(
        &mut self,
        key: K,
        path: &Arc<Path>,
        closed_port_first: bool,
        cm_handler: Arc<dyn CmEventHandler>,
    ) -> Result<(), Cause> {
        let (mut local, mut remote) = (None, self.target.server);
        if !path.is_routed() {
            path.find_interface(self.target.net, path.pair.local);
            local = Some(SocketAddr::new(path.pair.local, 0));
            remote = SocketAddr::new(path.pair.remote, remote.port());
        }
        if closed_port_first {
            remote.set_port(CLOSED_PORT);
        }
        let mut pending = Pending {
            key,
            path: path.clone(),
            config: RouteConfig {
                local,
                remote,
                address_timeout: FIRST_ADDRESS_TIMEOUT,
                route_timeout: RESOLVE_TIMEOUT,
                tos: self.target.tos,
                ack_timeout: settings::ack_timeout(),
            },
            is_at_closed_port: closed_port_first,
            cm_handler,
            attempt: None,
        };
        pending.attempt = Some(pending.resolve(self.target)?);
        let pushed = self.pending.push(pending, GFP_KERNEL);
        Ok(pushed.map_err(Error::from)?)
    }

    /// The attempts that are under way.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (&K, &Attempt)> {
        (self.pending.iter()).filter_map(|pending| Some((&pending.key, pending.attempt.as_ref()?)))
    }

    /// Drives the attempts until one ends, and returns that. It sleeps for at most `time`, and
    /// takes what it has slept off that.
    pub(crate) fn next(
        &mut self,
        time: &mut Millis,
        mut request: impl FnMut(&mut K, ResolvedId) -> Result<Attempt, Cause>,
    ) -> Option<(K, Result<ConnectedId, Cause>)> {
        loop {
            let mut all = self.pending.iter_mut().enumerate();
            let poll = |(index, pending): (_, &mut Pending<K>)| {
                Some((index, pending.poll(self.target, &mut request).transpose()?))
            };
            if let Some((index, result)) = all.find_map(poll) {
                return Some((self.pending.remove(index).ok()?.key, result));
            }
            if *time == 0 {
                return None;
            }
            let before = now();
            self.target.wait_queue.wait(*time);
            *time = time.saturating_sub(now() - before);
        }
    }

    /// Gives up the chosen attempts, without waiting for the peer unless memory is short.
    pub(crate) fn abandon(&mut self, is_chosen: impl Fn(&K) -> bool) {
        let worker = self.target.abandoned;
        self.pending.retain(|pending| {
            let attempt = pending.attempt.take_if(|_| is_chosen(&pending.key));
            if let Some(Attempt::Connecting(request)) = attempt {
                Abandoned::add(worker, request);
            }
            pending.attempt.is_some()
        });
    }
}

impl<K> Drop for Dialer<'_, K> {
    fn drop(&mut self) {
        self.abandon(|_| true);
    }
}
