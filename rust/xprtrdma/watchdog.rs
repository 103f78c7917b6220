// SPDX-License-Identifier: GPL-2.0

//! Gives the [`Supervisor`](crate::recovery::Supervisor) its tick once a second while a connection
//! is in use, and carries out its probes and path tests.

use crate::{
    add_transports::TransportAdder,
    cause::Cause,
    frwr,
    path_test::PathTester,
    proto::recovery::{path::Path as _, watch},
    shrink::IdleShrinker,
    status::Listing,
    trace,
    xprt::RdmaTransport,
};
use kernel::{prelude::*, time::Msecs, try_pin_init};
use kernel_ext::{
    sunrpc::{Xprt, XprtHandle},
    worker::{Job, Worker},
};

pub(crate) const PERIOD: Msecs = watch::PERIOD as Msecs;

#[pin_data]
pub(crate) struct Watchdog {
    xprt: XprtHandle<RdmaTransport>,
    /// A test can take seconds, which a probe must not wait for.
    #[pin]
    pub(crate) tester: Worker<PathTester>,
    #[pin]
    pub(crate) adder: Worker<TransportAdder>,
    #[pin]
    shrinker: Worker<IdleShrinker>,
    _listing: Listing,
}

impl Watchdog {
    pub(crate) fn new(xprt: &Xprt<RdmaTransport>) -> Result<Pin<KBox<Worker<Self>>>> {
        let watchdog = try_pin_init!(Self {
            xprt: xprt.handle(),
            tester <- Worker::new(Ok(PathTester(xprt.handle()))),
            adder <- TransportAdder::new(xprt),
            shrinker <- IdleShrinker::new(xprt),
            _listing: Listing::new(xprt)?,
        });
        KBox::pin_init(Worker::new(watchdog), GFP_KERNEL)
    }
}

impl Job for Watchdog {
    fn run(&self) -> Option<Msecs> {
        let xprt = &*self.xprt;
        IdleShrinker::arm(&self.shrinker);
        let Some(conn) = xprt.connection() else {
            // One transport of a mount is enough to keep probing its paths.
            if xprt
                .is_main()
                .then(|| xprt.supervisor().idle_tick(xprt))??
            {
                self.tester.schedule(0);
            }
            return Some(PERIOD);
        };
        if conn.health().has_ended() {
            // The close may be waiting for a task that waits for a stalled fence.
            frwr::fail_connection(&conn, Cause::CannotFence);
            return Some(PERIOD);
        }
        frwr::release_blocked_tasks(&conn);
        xprt.sampler().arm();

        let (actions, is_test_due) = xprt.supervisor().tick(xprt, conn.take_heard());
        if actions.probe {
            let posted = conn.lock_sq().probe();
            match posted {
                Ok(true) => {
                    trace::probe(xprt.id());
                    xprt.stats().probes.add(1);
                }
                Ok(false) => {}
                Err(error) => conn.health().fail(Cause::Post(error)),
            }
        }
        if actions.is_in_use && !conn.path().is_routed() {
            conn.path().trace();
        }
        if is_test_due {
            self.tester.schedule(0);
        }
        actions.keep_watching.then_some(PERIOD)
    }
}
