// SPDX-License-Identifier: GPL-2.0

//! Gives the [`Supervisor`](crate::recovery::supervisor::Supervisor) its tick once a second while a
//! connection is in use, and carries out its probes and path tests.

use super::path_probe::{
    target_of,
    PathTester, //
};
use crate::{
    cause::Cause,
    policy::{
        path::PathRef as _,
        watch::{
            self,
            Inquiry, //
        },
        Millis, //
    },
    recovery::{
        attempt::{
            Attempt,
            Dialer,
            CLOSED_PORT, //
        },
        now, //
    },
    verbs::{
        self,
        IdleShrinker, //
    },
    xprt_rdma::{
        Connection,
        RdmaTransport, //
    }, //
};
use kernel::{
    prelude::*,
    time::Msecs,
    try_pin_init, //
};
use kernel_ext::{
    ib::{
        ConnectError,
        ResolvedId, //
    },
    memalloc,
    sunrpc::{
        Xprt,
        XprtHandle, //
    },
    worker::{
        Job,
        Worker, //
    }, //
};

/// How long a request to a closed port waits for its rejection.
const ANSWER_TIME: Millis = 800;

pub(crate) const PERIOD: Msecs = watch::PERIOD as Msecs;

#[pin_data]
pub(crate) struct Watchdog {
    xprt: XprtHandle<RdmaTransport>,
    /// A test can take seconds, which a probe must not wait for.
    #[pin]
    tester: Worker<PathTester>,
    #[pin]
    shrinker: Worker<IdleShrinker>,
}

impl Watchdog {
    pub(crate) fn new(xprt: &Xprt<RdmaTransport>) -> impl PinInit<Worker<Self>, Error> + '_ {
        Worker::new(try_pin_init!(Self {
            tester <- Worker::new(Ok(PathTester(xprt.handle()))),
            shrinker <- IdleShrinker::new(xprt),
            xprt: xprt.handle(),
        }))
    }
}

/// Whether the device at the far end of `conn` rejects a request for port 0, on which nothing can
/// listen. Unlike a probe, that cannot end the connection.
fn is_reachable(conn: &Connection) -> Result<bool, Cause> {
    let mut target = target_of(conn.xprt())?;
    target.tos = conn.established.tos;
    target.server.set_port(CLOSED_PORT);
    let mut dialer = Dialer::new(&target);
    dialer.start((), &conn.path, false, target.wait_queue.clone())?;
    let request = |(): &mut (), id: ResolvedId| Ok(Attempt::Unbound(id.request_without_qp()?));
    let answer = dialer.next(&mut { ANSWER_TIME }, request);
    let error = answer.and_then(|((), result)| result.err());
    Ok(matches!(
        error,
        Some(Cause::Connect(ConnectError::Rejected(_)))
    ))
}

impl Job for Watchdog {
    fn run(&self) -> Option<Msecs> {
        let (xprt, supervisor) = (&*self.xprt, &self.xprt.supervisor);
        let next = now() + watch::PERIOD;
        IdleShrinker::arm(&self.shrinker);
        let Some(conn) = xprt.connection() else {
            // One transport of a mount is enough to keep probing its paths.
            let actions = xprt.is_main().then(|| supervisor.tick(xprt, false))?;
            if actions.is_test_due && !xprt.has_tasks() {
                self.tester.schedule(0);
            }
            return actions.keep_watching.then_some(PERIOD);
        };
        // A task that polls may be frozen, or get no CPU, while a callback or an error has come.
        conn.poller().revoke();
        if conn.first_error.has_ended() {
            // The close may be waiting for a task that waits for a stalled fence.
            verbs::force_disconnect(&conn, Cause::CannotFence);
            return Some(PERIOD);
        }
        verbs::release_blocked_tasks(&conn);
        xprt.sampler.arm();

        let actions = supervisor.tick(xprt, conn.take_heard());
        if actions.is_in_use && !conn.path.is_routed() {
            conn.path.trace();
        }
        if actions.is_test_due {
            self.tester.schedule(0);
        }
        if actions.inquiry == Some(Inquiry::ClosedPort) {
            xprt.stats.inquiries.add(1);
            let is_answered = memalloc::without_fs(|| is_reachable(&conn).unwrap_or(false));
            supervisor.requested(xprt, &conn.first_error, is_answered);
        }
        let left = next.saturating_sub(now()) as Msecs;
        actions.keep_watching.then_some(left)
    }
}
