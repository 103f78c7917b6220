// SPDX-License-Identifier: GPL-2.0

//! An attempt to connect over one path. One thread can drive many, and sleep on one [`Signal`].

use crate::{
    cause::Cause,
    multipath::path::Path,
    proto::recovery::{path::Path as _, Millis},
    settings,
};
use core::net::SocketAddr;
use kernel::{
    new_condvar, new_mutex, new_spinlock,
    prelude::*,
    sync::{Arc, CondVar, Mutex, SpinLock},
    time::{msecs_to_jiffies, Msecs},
    try_pin_init,
};
use kernel_ext::{
    compat::EADDRNOTAVAIL,
    ib::{
        CmEvent, CmEventHandler, ConnectError, ConnectedId, ConnectingId, Poll, ResolvedId,
        ResolvingId, RouteConfig,
    },
    net::Namespace,
    worker::{Job, Worker},
};

/// For the address, and again for the route.
const RESOLVE_TIMEOUT: Msecs = 5_000;

/// Wakes a thread when there is something new for it to look at. Raising it does not sleep.
#[pin_data]
pub(crate) struct Signal {
    #[pin]
    is_raised: SpinLock<bool>,
    #[pin]
    raised: CondVar,
}

impl Signal {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let signal = pin_init!(Self {
            is_raised <- new_spinlock!(false),
            raised <- new_condvar!(),
        });
        Arc::pin_init(signal, GFP_KERNEL)
    }

    /// Sleeps for up to `time`, unless the signal has been raised since the last call. It fails
    /// only in a user's task, when that has a signal of the other kind pending.
    pub(crate) fn wait(&self, time: Millis) -> Result {
        let mut is_raised = self.is_raised.lock();
        if !*is_raised {
            let time = msecs_to_jiffies(time.try_into().unwrap_or(Msecs::MAX));
            let _ = self.raised.wait_interruptible_timeout(&mut is_raised, time);
        }
        *is_raised = false;
        if current!().signal_pending() {
            return Err(EINTR);
        }
        Ok(())
    }
}

impl CmEventHandler for Signal {
    fn changed(&self) {
        *self.is_raised.lock() = true;
        self.raised.notify_all();
    }

    fn lost(&self, _: CmEvent) {}
}

/// Drops the requests that were given up, where that would keep a caller from a path that works.
#[pin_data]
pub(crate) struct Abandoned {
    #[pin]
    requests: Mutex<KVec<ConnectingId>>,
}

impl Abandoned {
    pub(crate) fn new() -> impl PinInit<Worker<Self>, Error> {
        Worker::new(try_pin_init!(Self {
            requests <- new_mutex!(KVec::new()),
        }))
    }
}

impl Job for Abandoned {
    fn run(&self) -> Option<Msecs> {
        let requests = core::mem::take(&mut *self.requests.lock());
        drop(requests);
        None
    }
}

pub(crate) enum Attempt {
    Resolving(ResolvingId),
    Connecting(ConnectingId),
}

impl Attempt {
    pub(crate) fn start(
        net: &Namespace,
        path: &Arc<Path>,
        server: SocketAddr,
        tos: Option<u8>,
        cm_handler: Arc<dyn CmEventHandler>,
    ) -> Result<Self, Cause> {
        let pair = (!path.is_routed()).then_some(path.pair);
        let config = RouteConfig {
            local: pair.map(|pair| SocketAddr::new(pair.local, 0)),
            remote: pair.map_or(server, |pair| SocketAddr::new(pair.remote, server.port())),
            timeout: RESOLVE_TIMEOUT,
            tos,
            ack_timeout: settings::ack_timeout(),
        };
        match ResolvingId::start(net, &config, cm_handler) {
            Ok(resolving) => Ok(Self::Resolving(resolving)),
            // `rdma_translate_ip()` has found it on no interface.
            Err(ConnectError::Address(EADDRNOTAVAIL)) if pair.is_some() => {
                Err(Cause::NoLocalAddress)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Gives up, without waiting for the peer unless memory is short.
    pub(crate) fn abandon(self, worker: &Worker<Abandoned>) {
        if let Self::Connecting(request) = self {
            if request.is_slow_to_drop() {
                let _ = worker.job().requests.lock().push(request, GFP_KERNEL);
                worker.schedule(0);
            }
        }
    }

    /// Whether it has made a request over TCP, which only the peer or a time-out can end.
    pub(crate) fn is_irrevocable(&self) -> bool {
        matches!(self, Self::Connecting(request) if request.is_slow_to_drop())
    }

    /// Takes what steps it can. `connect` is called once the route is known.
    pub(crate) fn poll(
        self,
        path: &Path,
        connect: impl FnOnce(ResolvedId) -> Result<ConnectingId, Cause>,
    ) -> Result<Poll<Self, ConnectedId>, Cause> {
        let connecting = match self {
            Self::Connecting(connecting) => connecting,
            Self::Resolving(resolving) => match resolving.poll()? {
                Poll::Pending(resolving) => return Ok(Poll::Pending(Self::Resolving(resolving))),
                Poll::Done(route) => {
                    path.set_adapter(route.port());
                    connect(route)?
                }
            },
        };
        Ok(match connecting.poll()? {
            Poll::Pending(connecting) => Poll::Pending(Self::Connecting(connecting)),
            Poll::Done(connected) => Poll::Done(connected),
        })
    }
}
