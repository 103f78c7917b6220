// SPDX-License-Identifier: GPL-2.0

//! SUNRPC's connect: carries out one [`Round`] of attempts over the transport's paths.
//!
//! The first connection that the server accepts, and that is shown to lead to the mounted server,
//! becomes the transport's. The other attempts are given up.

use super::{
    establish::{
        self,
        ConnectRequest, //
    },
    path_probe, //
};
use crate::{
    cause::{
        connect_error,
        Cause, //
    },
    multipath::path::Path,
    nfs::session::Session,
    policy::{
        path::PathRef as _,
        path_list::Pair,
        round::{
            AttemptId,
            Attempts,
            Round,
            Step, //
        },
        Established,
        Millis, //
    },
    recovery::{
        attempt::{
            Attempt,
            Dialer,
            Target, //
        },
        first_error::FirstError,
        now, //
    },
    xprt_rdma::{
        Endpoint,
        RdmaTransport, //
    }, //
};
use core::net::{
    IpAddr,
    Ipv4Addr,
    Ipv6Addr,
    SocketAddr, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    compat::ENOTCONN,
    ib::{
        ConnectError,
        ConnectedId,
        ResolvedId, //
    },
    icmp::Socket,
    sunrpc::{
        SendLocked,
        Xprt, //
    }, //
};

/// How often a round checks that it is still wanted.
const CHECK_PERIOD: Millis = 1_000;

/// What the round knows of one attempt.
struct Candidate {
    id: AttemptId,
    first_error: Arc<FirstError<RdmaTransport>>,
    /// What was asked of the server, once that has happened.
    request: Option<ConnectRequest>,
}

struct Connector<'a> {
    xprt: &'a SendLocked<'a, RdmaTransport>,
    round: Round,
    paths: KVec<Attempts<Arc<Path>>>,
    dialer: Dialer<'a, Candidate>,
}

/// Connects to the transport's server, or returns the error for its tasks.
pub(crate) fn connect(xprt: &SendLocked<'_, RdmaTransport>) -> Result<Endpoint> {
    let fail = |error: Error| fail_at_once(xprt, error.into());
    let no_address = |error| fail_at_once(xprt, ConnectError::Address(error).into());
    let server = xprt.server().map_err(no_address)?;
    xprt.reporter.connecting(server);
    join_mount(xprt, server).map_err(fail)?;
    let target = path_probe::target_of(xprt).map_err(fail)?;
    let mut connector = Connector::new(xprt, &target).map_err(fail)?;
    let endpoint = connector.run();
    connector.dialer.abandon(|_| true);
    if let Some(endpoint) = endpoint {
        return Ok(endpoint);
    }

    let failure = (xprt.supervisor).decide(xprt, |p, cx| p.round_failed(&connector.paths, cx));
    let (failure, cause) = failure.ok_or(ENOTCONN)?;
    xprt.reporter.connect_failed(cause);
    Err(connect_error(failure, cause))
}

/// Fails a connect for which no round could be started.
pub(crate) fn fail_at_once(xprt: &SendLocked<'_, RdmaTransport>, cause: Cause) -> Error {
    (xprt.supervisor).decide(xprt, |policy, cx| policy.round_failed(&[], cx));
    xprt.reporter.connect_failed(cause);
    connect_error(cause.failure(), cause)
}

/// Has `xprt` share what it knows of `server` with its mount's first transport, if that goes there
/// too.
fn join_mount(xprt: &Xprt<RdmaTransport>, server: SocketAddr) -> Result {
    let has_moved = xprt.supervisor.server() != server;
    if !has_moved && (xprt.is_main() || xprt.counters().connects != 0) {
        return Ok(());
    }
    // A switch's number is given out again before the last of its transports is destroyed.
    let transports = xprt.transports.lock();
    let is_first =
        |other: &Xprt<RdmaTransport>| other.is_main() && other.switch_id() == xprt.switch_id();
    let first = transports.values().filter(|other| is_first(other)).last();
    let mount = first.and_then(|first| first.supervisor.mount_on(server));
    drop(transports);
    xprt.supervisor.join(xprt, server, mount)
}

/// The local address that the routing table has for `server`.
fn routed_source(xprt: &Xprt<RdmaTransport>, server: IpAddr) -> Result<IpAddr> {
    let any = match server {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    Socket::new(xprt.net(), any, server)?.local()
}

impl<'a> Connector<'a> {
    #[inline(never)]
    fn new(xprt: &'a SendLocked<'a, RdmaTransport>, target: &'a Target<'a>) -> Result<Self> {
        let (supervisor, server) = (&xprt.supervisor, target.server.ip().to_canonical());
        let count = supervisor.with_entry(xprt, |entry| entry.paths.len());
        let source = (count > 1).then(|| routed_source(xprt, server).ok());
        // A list that has grown meanwhile is cut short, and then `is_wanted` ends the round.
        let mut paths = KVec::with_capacity(count + 1, GFP_KERNEL)?;
        let add = |attempts| _ = paths.push_within_capacity(attempts);
        Ok(Self {
            xprt,
            round: supervisor.decide(xprt, |p, cx| p.start_round(source.flatten(), cx, add)),
            paths,
            dialer: Dialer::new(target),
        })
    }

    fn run(&mut self) -> Option<Endpoint> {
        let (xprt, target, mut time) = (self.xprt, self.dialer.target, 0);
        let request = |candidate: &mut Candidate, route: ResolvedId| {
            let request = ConnectRequest::new(xprt, route.device())?;
            candidate.request = Some(request);
            request.send(xprt, route).map(Attempt::Connecting)
        };
        loop {
            while let Some((candidate, result)) = self.dialer.next(&mut time, request) {
                time = 0;
                // Neither step runs inside another, as each needs much of the stack.
                let path = &self.paths.get(candidate.id.path)?.path;
                let checked =
                    result.and_then(|id| Ok((id, path_probe::check(xprt, target, path)?)));
                match checked.and_then(|(id, session)| self.adopt(&candidate, id, session)) {
                    Ok(endpoint) => return Some(endpoint),
                    Err(cause) => self.failed(candidate.id, candidate.first_error.end(cause)),
                }
            }
            for (candidate, attempt) in self.dialer.pending() {
                // Only the peer or a time-out can end a request that TCP carries.
                if matches!(attempt, Attempt::Connecting(request) if request.is_slow_to_drop()) {
                    self.paths.get_mut(candidate.id.path)?.await_outcome();
                }
            }

            let now = now();
            match self.round.step(&mut self.paths, now) {
                Step::Start(id) => _ = self.start(id).map_err(|cause| self.failed(id, cause)),
                Step::Wait(until) if self.is_wanted() => time = (until - now).min(CHECK_PERIOD),
                Step::Wait(_) | Step::Fail => return None,
            }
        }
    }

    /// Whether a task is still waiting, and the paths are still those that may be used.
    fn is_wanted(&self) -> bool {
        let (xprt, paths) = (self.xprt, &self.paths);
        (xprt.supervisor).decide(xprt, |p, cx| p.is_round_current(paths, cx)) && xprt.has_tasks()
    }

    #[inline(never)]
    fn start(&mut self, id: AttemptId) -> Result<(), Cause> {
        let (xprt, target) = (self.xprt, self.dialer.target);
        self.dialer.abandon(|other| other.id == id);
        if id.place != 0 {
            let cause = ConnectError::Unreachable.into();
            xprt.reporter.connect_failed(cause);
        }
        let first_error = FirstError::new(xprt.handle(), target.wait_queue.clone())?;
        let candidate = Candidate {
            id,
            first_error: first_error.clone(),
            request: None,
        };
        let path = &self.paths.get(id.path).ok_or(EINVAL)?.path;
        // Only the one request that the C client would make goes straight to the server's port.
        let is_alone = self.dialer.pending().next().is_none() && xprt.abandoned.job().is_empty();
        self.dialer.start(candidate, path, !is_alone, first_error)
    }

    fn failed(&mut self, id: AttemptId, cause: Cause) {
        if let Some(attempts) = self.paths.get(id.path) {
            attempts.path.errors.add(1);
        }
        let failure = (cause.failure(), cause);
        self.round.failed(&mut self.paths, id, failure, now());
    }

    /// Makes `connected` the transport's connection. It has been checked for `session`.
    #[inline(never)]
    fn adopt(
        &self,
        candidate: &Candidate,
        connected: ConnectedId,
        session: Option<Session>,
    ) -> Result<Endpoint, Cause> {
        let (id, first_error, target) = (candidate.id, &candidate.first_error, self.dialer.target);
        let request = candidate.request.ok_or(EINVAL)?;
        let (xprt, path) = (self.xprt, &self.paths.get(id.path).ok_or(EINVAL)?.path);
        let routed = Pair {
            local: connected.pd().source()?.ip().to_canonical(),
            remote: target.server.ip().to_canonical(),
        };
        let established = Established {
            pair: if path.is_routed() { routed } else { path.pair },
            tos: target.tos,
            is_iwarp: connected.is_iwarp(),
            session,
        };

        path.find_interface(target.net, established.pair.local);
        let endpoint = establish::open(xprt, connected, request, path, established, first_error)?;
        first_error.adopt()?;
        (xprt.supervisor).decide(xprt, |p, cx| p.connected(&self.paths, id, established, cx));
        Ok(endpoint)
    }
}
