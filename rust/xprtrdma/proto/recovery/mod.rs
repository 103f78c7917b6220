// SPDX-License-Identifier: GPL-2.0

//! Time-outs, blame, the choice of a path and resending: all that one transport decides when
//! something goes wrong.
//!
//! [`Recovery`] is told what has happened and the time, and says what to do. It neither waits nor
//! allocates. `Documentation/recovery.rst` states the promises that it keeps, and the simulation in
//! `tools/testing/proto` checks them.
//!
//! | Event               | Method                                           | File          |
//! |---------------------|--------------------------------------------------|---------------|
//! | SUNRPC connects     | `connect_delay`, `start_round`, `connected`, ... | `mod.rs`      |
//! | A call is ready     | `admit`, `sending`                               | `resend.rs`   |
//! | A second has passed | `tick`                                           | `watch.rs`    |
//! | Paths are tested    | `plan_test`, `tested`                            | `path_test.rs`|
//! | The connection ends | `disconnected`                                   | `mod.rs`      |

mod backoff;
mod choice;
pub(crate) mod path;
pub(crate) mod path_test;
pub(crate) mod resend;
pub(crate) mod round;
mod spread;
pub(crate) mod watch;

pub(crate) use backoff::Jitter;

use super::{
    identity::Method,
    path_list::{Pair, Resend},
};
use backoff::Backoff;
use choice::Rank;
use core::net::SocketAddr;
use path::{Fault, Path, Service};
use resend::{CallRecord, Origin};
use round::{AttemptId, Attempts, Failure, Round};
use watch::{Drain, WatchdogState};

/// A time or a duration in milliseconds.
pub(crate) type Millis = u64;

/// The most by which the first connect after a loss is put off.
const FIRST_JITTER: Millis = 100;
/// How long the longest wait for a reply can grow beyond a `timeo` that is too short.
const LONGEST_REPLY_WAIT: Millis = 60_000;
/// How long after the loss of a connection a missing route counts as an outage. The C client might
/// have kept the connection, until a call timed out.
const ROUTE_GRACE: Millis = 60_000;
/// A device cannot have run out of retries on a connection that lasted less than this.
const SHORTEST_RETRIES: Millis = 1_000;
/// A connection that loses large calls counts 2, or 1 if it was that short.
const LOSSES_TO_LEAVE: u32 = 4;
/// The most transports that a mount gets unless its entry asks for more, as with `nconnect`.
const MOST_DEFAULT_TRANSPORTS: usize = 16;

/// What the administrator has set for a server. Without an entry there are no paths.
pub(crate) struct Entry<'a, P> {
    pub(crate) paths: &'a [P],
    pub(crate) tos: Option<u8>,
    pub(crate) resend: Resend,
    pub(crate) transports: Option<u8>,
    /// How long a path may go unused before it is tested.
    pub(crate) probe: Option<Millis>,
}

impl<P> Entry<'_, P> {
    pub(crate) const NONE: Self = Self {
        paths: &[],
        tos: None,
        resend: Resend::Any,
        transports: None,
        probe: None,
    };

    /// How many transports a mount should have at least.
    pub(crate) fn transports(&self) -> u32 {
        let default = self.paths.len().clamp(1, MOST_DEFAULT_TRANSPORTS) as u32;
        self.transports.map_or(default, u32::from)
    }

    /// How often a device resends a packet. Seven would mean no limit on some devices.
    ///
    /// The server's device does the same, so one fewer shortens both a failover and the time for
    /// which calls are held after it.
    pub(crate) fn packet_retries(&self) -> u8 {
        if self.paths.len() > 1 {
            5
        } else {
            6
        }
    }
}

/// What a new connection has turned out to be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Established {
    /// Its real addresses, also when the routing table chose them.
    pub(crate) pair: Pair,
    pub(crate) tos: Option<u8>,
    pub(crate) packet_retries: u8,
    /// The larger of both sides' exponents. iWARP has none: it leaves retries to TCP.
    pub(crate) ack_timeout: Option<u8>,
}

/// Why a connection has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End<C> {
    /// SUNRPC has no use for it.
    Requested,
    /// A [`Drain`] was complete.
    Drained,
    /// A call had no reply in time. That says nothing against the path.
    TimedOut,
    /// The device gave up on the server, or is gone.
    PathFailed(C),
    /// The server or the device ended it, perhaps because packets were lost.
    Broken,
    Other,
}

/// What a connection has brought in.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Delivered {
    pub(crate) any_reply: bool,
    /// A reply of at least [`resend::FULL_PACKET`] bytes.
    pub(crate) full_packet: bool,
}

/// Whether a connection may carry calls other than NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Gate {
    /// None has come yet to say what the mount needs.
    Unchecked,
    /// Its path is to be compared with the mounted server.
    Testing,
    /// That test is over.
    Tested,
    Open,
}

struct Connection<P> {
    path: P,
    established: Established,
    since: Millis,
    gate: Gate,
    drain: Option<Drain>,
    /// Whether calls may later be sent again over another path.
    has_alternates: bool,
    /// The calls sent that filled a packet.
    full_calls: u64,
    watch: WatchdogState,
}

/// The path of calls that may have run, and have yet to be sent again.
struct Wanted<P> {
    path: P,
    pair: Pair,
    /// Held calls renew this, so it lapses if they are killed.
    until: Millis,
}

impl<P: Path> Wanted<P> {
    fn is_over(&self, path: &P) -> bool {
        path.is(&self.path) || path.pair() == self.pair
    }

    fn shares_source(&self, path: &P) -> bool {
        self.is_over(path) || path.pair().local == self.pair.local
    }
}

/// One transport's state.
pub(crate) struct Recovery<P: Path> {
    /// Stands for whatever the routing table chooses.
    routed: P,
    server: SocketAddr,
    method: Option<Method>,
    /// Names the `rpc_xprt_switch`, which the transports of one mount have in common.
    switch: u32,
    /// Where the transport belongs. Its connection may not have moved there yet.
    assigned: Option<P>,
    avoids_assigned: bool,
    connection: Option<Connection<P>>,
    wanted: Option<Wanted<P>>,
    /// Until when a missing route counts as an outage.
    route_grace: Millis,
    backoff: Backoff,
    jitter: Jitter,
    /// How many connections in a row have ended because a call timed out.
    timeouts: u32,
    /// The path that lost large calls last, and how much that counts against it.
    losses: Option<(Pair, u32)>,
}

impl<P: Path> Recovery<P> {
    pub(crate) fn new(routed: P, server: SocketAddr, seed: u64) -> Self {
        Self {
            routed,
            server,
            method: None,
            switch: 0,
            assigned: None,
            avoids_assigned: false,
            connection: None,
            wanted: None,
            route_grace: 0,
            backoff: Backoff::default(),
            jitter: Jitter::new(seed),
            timeouts: 0,
            losses: None,
        }
    }

    pub(crate) fn assigned(&self) -> Option<&P> {
        self.assigned.as_ref()
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    pub(crate) fn server(&self) -> SocketAddr {
        self.server
    }

    /// The mount's calls have shown how its server can be recognised.
    pub(crate) fn set_method(&mut self, method: Method) {
        self.method = Some(method);
    }

    pub(crate) fn set_switch(&mut self, switch: u32) {
        if switch != self.switch {
            self.assign(None);
            self.switch = switch;
        }
    }

    fn service(&self) -> Option<Service> {
        Some(Service {
            address: self.server.ip(),
            port: self.server.port(),
            method: self.method?,
        })
    }

    fn wanted(&self, now: Millis) -> Option<&Wanted<P>> {
        self.wanted.as_ref().filter(|wanted| now <= wanted.until)
    }

    /// How long to wait before [`Self::start_round`].
    pub(crate) fn connect_delay(&mut self, now: Millis) -> Millis {
        self.backoff.delay(&mut self.jitter, now)
    }

    /// Begins to connect to `server`, and gives `add` each path that the round is to try.
    pub(crate) fn start_round(
        &mut self,
        server: SocketAddr,
        entry: &Entry<'_, P>,
        now: Millis,
        mut add: impl FnMut(Attempts<P>),
    ) -> Round {
        if core::mem::replace(&mut self.server, server).ip() != server.ip() {
            self.wanted = None;
        }
        let (view, spread) = (self.view(entry), self.spread(entry.paths));
        let mut best: Option<(Rank, &P)> = None;
        for path in self.candidates(&view, now) {
            let rank = self.rank(&view, &spread, path, now);
            add(Attempts::new(path.clone(), rank));
            if best.is_none_or(|(best, _)| rank < best) {
                best = Some((rank, path));
            }
        }
        // At once, so that transports that connect together choose different paths.
        self.assign(best.map(|(_, path)| path.clone()));
        Round::new(Jitter::new(self.jitter.between(0, u32::MAX.into())))
    }

    /// The round has ended without a connection. Returns what to tell the tasks, and the cause.
    pub(crate) fn round_failed(
        &mut self,
        paths: &[Attempts<P>],
        now: Millis,
    ) -> Option<(Failure, P::Cause)> {
        let failures = paths.iter().filter_map(|attempts| attempts.failure);
        let failure = failures.max_by_key(|(failure, _)| *failure);
        let is_busy = matches!(failure, Some((Failure::Busy, _)));
        self.backoff.failed(is_busy, &mut self.jitter, now);
        // Whatever ended the last connection, it was not only the size of its packets.
        self.losses = None;
        self.assign(None);

        let has_all_failed = paths.iter().all(|attempts| attempts.failure.is_some());
        match failure.filter(|_| has_all_failed)? {
            (Failure::NoRoute, cause) if now < self.route_grace => {
                Some((Failure::Unreachable, cause))
            }
            failure => Some(failure),
        }
    }

    /// The attempt `winner` has made a connection.
    pub(crate) fn connected(
        &mut self,
        paths: &[Attempts<P>],
        winner: AttemptId,
        established: Established,
        entry: &Entry<'_, P>,
        now: Millis,
    ) {
        let Some(attempts) = paths.get(winner.path) else {
            return;
        };
        let (path, service) = (attempts.path.clone(), self.service());
        let started = attempts.pending.get(winner.place).copied().flatten();
        for (loser, since) in round::overtaken(paths, started.unwrap_or(now), now) {
            loser.with(|state| state.unreachable(Fault::NoAnswer, since, now));
        }
        for other in paths {
            let refusal = match other.failure {
                _ if other.path.is(&path) => None,
                Some((Failure::Refused | Failure::Busy, cause)) => Some(cause),
                _ => continue,
            };
            let note = |state: &mut path::PathState<_>| {
                state.judge(service, now, |verdict| verdict.refusal = refusal);
            };
            other.path.with(note);
        }
        path.with(|state| state.connected(now));

        self.assign(Some(path.clone()));
        self.avoids_assigned = false;
        if let Some(wanted) = &mut self.wanted {
            wanted.until = now + resend::WANTED_FOR;
        }
        self.connection = Some(Connection {
            path,
            established,
            since: now,
            gate: Gate::Unchecked,
            drain: None,
            has_alternates: resend::has_alternates(entry, established.pair),
            full_calls: 0,
            watch: WatchdogState::default(),
        });
    }

    /// The least time that a hard mount's call waits for its reply.
    ///
    /// It doubles while connections keep ending that way, or a `timeo` below the server's response
    /// time would never let a reply arrive.
    fn shortest_reply_wait(&self) -> Millis {
        match self.timeouts {
            0 => 0,
            count => (500 << count.min(8)).min(LONGEST_REPLY_WAIT),
        }
    }

    /// The connection has ended, with calls `unanswered`. Returns whether its path has now shown
    /// that it loses large packets.
    pub(crate) fn disconnected<'a>(
        &mut self,
        end: End<P::Cause>,
        delivered: Delivered,
        unanswered: impl Iterator<Item = &'a mut CallRecord>,
        now: Millis,
    ) -> bool {
        let Some(connection) = self.connection.take() else {
            return false;
        };
        let (path, established) = (&connection.path, connection.established);
        let lasted = now.saturating_sub(connection.since);

        let origin = Origin::new(&connection, now);
        let mut lost = resend::Lost::default();
        unanswered.for_each(|call| lost.add(call, origin, matches!(end, End::TimedOut)));
        // Calls that were held have not been sent, and still want their own path.
        let is_holding = self.wanted(now).is_some_and(|wanted| !wanted.is_over(path));
        self.wanted = match self.wanted.take() {
            _ if lost.changes_state => Some((path.clone(), established.pair)),
            wanted => wanted.filter(|_| is_holding).map(|w| (w.path, w.pair)),
        }
        .map(|(path, pair)| Wanted {
            path,
            pair,
            until: Millis::MAX,
        });

        let may_be_loss = matches!(end, End::PathFailed(_) | End::Broken);
        let count = match self.losses.take() {
            _ if !(may_be_loss && lost.has_large_call()) => 0,
            Some((pair, count))
                if pair == established.pair
                    && lost.lacks_proof(connection.full_calls, delivered.full_packet) =>
            {
                count + if lasted < SHORTEST_RETRIES { 1 } else { 2 }
            }
            _ => 2,
        };
        self.losses = Some((established.pair, count.min(LOSSES_TO_LEAVE)));
        let loses_calls = count >= LOSSES_TO_LEAVE;
        match end {
            _ if loses_calls => path.with(|state| state.failed(Fault::LosesCalls, now)),
            End::PathFailed(cause) => {
                path.with(|state| state.unreachable(Fault::Failed(cause), now, now));
            }
            _ => {}
        }

        self.timeouts = match end {
            End::TimedOut if lasted < 4 * LONGEST_REPLY_WAIT => self.timeouts.saturating_add(1),
            _ => 0,
        };
        // On iWARP a silent path shows in no other way, and siw would wait for it in `connect()`.
        self.avoids_assigned = matches!(end, End::TimedOut) && established.ack_timeout.is_none();
        match end {
            End::Requested | End::Drained => self.backoff = Backoff::default(),
            _ if delivered.any_reply => {
                self.backoff = Backoff::default();
                self.backoff.until = now + self.jitter.between(0, FIRST_JITTER);
            }
            _ => {
                let is_busy = matches!(end, End::Broken);
                self.backoff.failed(is_busy, &mut self.jitter, now);
            }
        }
        match end {
            End::Requested => self.assign(None),
            _ => self.route_grace = now + ROUTE_GRACE,
        }
        loses_calls
    }
}

impl<P: Path> Drop for Recovery<P> {
    fn drop(&mut self) {
        self.assign(None);
    }
}
