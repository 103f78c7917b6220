// SPDX-License-Identifier: GPL-2.0

//! Time-outs, blame, the choice of a path and resending: all that one transport decides when
//! something goes wrong.
//!
//! [`Recovery`] is told what has happened and the time, and says what to do. It neither waits nor
//! allocates. `Documentation/multipath.rst` states the promises that it keeps, and the simulation
//! in `tools/testing/proto` checks them.
//!
//! | Event               | Method                                           | File            |
//! |---------------------|--------------------------------------------------|-----------------|
//! | SUNRPC connects     | `connect_delay`, `start_round`, `connected`, ... | `policy.rs`     |
//! | A call is ready     | `admit`, `sending`                               | `resend.rs`     |
//! | A second has passed | `tick`, `reconsider`                             | `watch.rs`      |
//! | Paths are tested    | `plan_test`, `tested`, `plan_check`, `checked`   | `path_probe.rs` |
//! | The connection ends | `disconnected`                                   | `policy.rs`     |
//!
//! A failover is decided by `disconnected`, which blames the path, and by `rank` in `choice.rs`, which
//! orders the others. `reconsider` leaves a connection that still works.

pub(crate) mod backoff;
mod choice;
pub(crate) mod mount;
pub(crate) mod path;
pub(crate) mod path_list;
pub(crate) mod path_probe;
pub(crate) mod resend;
pub(crate) mod round;
pub(crate) mod watch;

use self::{
    backoff::{
        Backoff,
        Jitter, //
    },
    choice::Rank,
    mount::{
        Context,
        Identity, //
    },
    path::{
        PathFault,
        PathRef, //
    },
    path_list::{
        Pair,
        Resend, //
    },
    resend::CallRecord,
    round::{
        AttemptId,
        Attempts,
        ConnectFailure,
        Round, //
    },
    watch::{
        Quiesce,
        WatchdogState, //
    }, //
};
use crate::nfs::{
    session::Session,
    ulb::Effect, //
};
use core::{
    net::{
        IpAddr,
        SocketAddr, //
    },
    ops::Deref, //
};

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
/// The payload of the largest packet that fits an Ethernet frame of the usual size.
const SMALL_PACKET: usize = 1024;
/// A connection that loses large calls counts 2, or 1 if it was that short.
const LOSSES_TO_LEAVE: u32 = 4;

/// What the administrator has set for a server. Without an entry there are no paths.
#[derive(Default)]
pub(crate) struct EntrySettings<L> {
    pub(crate) paths: L,
    pub(crate) tos: Option<u8>,
    pub(crate) resend: Resend,
    pub(crate) transports: Option<u8>,
    /// For how many seconds a path may go unused before it is tested. Zero sets no limit.
    pub(crate) probe: Option<u16>,
    /// Changes with every edit.
    pub(crate) revision: u64,
}

impl<P: PathRef, L: Deref<Target = [P]>> EntrySettings<L> {
    pub(crate) fn lists(&self, path: &P) -> bool {
        self.paths.iter().any(|listed| listed.is(path))
    }

    fn probe_period(&self) -> Option<Millis> {
        Some(1000 * Millis::from(self.probe?)).filter(|&period| period != 0)
    }

    /// How many transports a mount should have at least. Without a session, each path that is in
    /// use is one more that a change may have to wait for.
    pub(crate) fn transports(&self, has_sessions: bool) -> u32 {
        let paths = if has_sessions { self.paths.len() } else { 1 };
        let default = path_list::default_transports(paths) as u32;
        self.transports.map_or(default, u32::from)
    }
}

/// What a new connection has turned out to be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Established {
    /// Its real addresses, also when the routing table chose them.
    pub(crate) pair: Pair,
    pub(crate) tos: Option<u8>,
    /// iWARP leaves retries to TCP.
    pub(crate) is_iwarp: bool,
    /// The session for which it has been checked, if it does not end at the mounted address.
    pub(crate) session: Option<Session>,
}

/// Why a connection has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End<C> {
    /// SUNRPC has no use for it.
    Requested,
    /// A [`Quiesce`] was complete.
    Quiesced,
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
pub(crate) struct RepliesSeen {
    pub(crate) any_reply: bool,
    /// A reply of at least [`resend::FULL_PACKET`] bytes.
    pub(crate) full_packet: bool,
}

struct ConnectionRecord<P> {
    path: P,
    established: Established,
    since: Millis,
    /// The session of the last call that was admitted.
    session: Option<Session>,
    /// How many exports it has been checked for, if it has no session and ends at another
    /// address than the mounted one.
    exports: Option<u8>,
    /// Whether a call has come that its server must not get.
    is_barred: bool,
    /// Whether it is to be left once a call is waiting.
    is_misplaced: bool,
    quiesce: Option<Quiesce>,
    /// The calls sent that filled a packet.
    full_calls: u64,
    watch: WatchdogState,
}

/// The connection on which a call was last sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub(crate) pair: Pair,
    is_routed: bool,
    /// How many exports it had been checked for.
    exports: Option<u8>,
    pub(crate) ended: Millis,
}

impl Origin {
    fn new<P: PathRef>(connection: &ConnectionRecord<P>, ended: Millis) -> Self {
        Self {
            pair: connection.established.pair,
            is_routed: connection.path.is_routed(),
            exports: connection.exports,
            ended,
        }
    }
}

/// One transport's state.
pub(crate) struct Recovery<P: PathRef> {
    /// Stands for whatever the routing table chooses.
    routed: P,
    pub(crate) server: SocketAddr,
    /// The local address that the routing table has for the server.
    source: Option<IpAddr>,
    /// Where the transport belongs. Its connection may not have moved there yet.
    pub(crate) assigned: Option<P>,
    avoids_assigned: bool,
    connection: Option<ConnectionRecord<P>>,
    /// The path that calls are waiting to be sent over again, and when that lapses.
    resend_path: Option<(Origin, Millis)>,
    pub(crate) has_backchannel: bool,
    pub(crate) is_multipath: bool,
    wants_query: bool,
    /// Whether it has seen a call that only the mounted address is sure to take.
    keeps_to_mounted: bool,
    /// Whether it has seen a WRITE whose reply cannot be cached, on a mount with several paths.
    has_sealed_writes: bool,
    /// From EXCHANGE_ID or CREATE_SESSION until the next SEQUENCE.
    is_making_session: bool,
    /// Where EXCHANGE_ID was sent in that time.
    exchange: Option<Origin>,
    /// Until when a missing route counts as an outage.
    route_grace: Millis,
    backoff: Backoff,
    jitter: Jitter,
    /// How many connections in a row have ended because a call timed out.
    timeouts: u32,
    /// The path that lost large calls last, and how much that counts against it.
    losses: Option<(Pair, u32)>,
}

impl<P: PathRef> Recovery<P> {
    pub(crate) fn new(routed: P, server: SocketAddr, seed: u64) -> Self {
        Self {
            routed,
            server,
            source: None,
            assigned: None,
            avoids_assigned: false,
            connection: None,
            resend_path: None,
            has_backchannel: false,
            is_multipath: false,
            wants_query: true,
            keeps_to_mounted: false,
            has_sealed_writes: false,
            is_making_session: false,
            exchange: None,
            route_grace: 0,
            backoff: Backoff::default(),
            jitter: Jitter::new(seed),
            timeouts: 0,
            losses: None,
        }
    }

    #[inline]
    fn has_connection(&self, is_such: impl FnOnce(&ConnectionRecord<P>) -> bool) -> bool {
        self.connection.as_ref().is_some_and(is_such)
    }

    /// The transport is being destroyed, or leaves the mount of `cx` for one at `server`.
    pub(crate) fn leave(&mut self, server: SocketAddr, cx: &mut Context<'_, P>) {
        self.assign(None, cx);
        (self.server, self.source, self.wants_query) = (server, None, true);
    }

    /// How long to wait before [`Self::start_round`].
    pub(crate) fn connect_delay(&mut self, now: Millis) -> Millis {
        self.backoff.delay(&mut self.jitter, now)
    }

    /// Begins to connect, and gives `add` each path that the round is to try. `source` is the
    /// routing table's local address for the server.
    pub(crate) fn start_round(
        &mut self,
        source: Option<IpAddr>,
        cx: &mut Context<'_, P>,
        mut add: impl FnMut(Attempts<P>),
    ) -> Round {
        self.source = source.or(self.source);
        let others = self.other_transports(cx);
        let mut best: Option<(Rank, &P)> = None;
        for path in self.candidates(cx) {
            let rank = self.rank(path, &others, cx);
            add(Attempts::new(path.clone(), rank));
            if best.is_none_or(|(best, _)| rank < best) {
                best = Some((rank, path));
            }
        }
        // At once, so that transports that connect together choose different paths.
        self.assign(best.map(|(_, path)| path.clone()), cx);
        Round::new(Jitter::new(self.jitter.between(0, u32::MAX.into())))
    }

    /// Whether a new round would try just these paths.
    pub(crate) fn is_round_current(&self, paths: &[Attempts<P>], cx: &Context<'_, P>) -> bool {
        let mut tried = paths.iter();
        let is_next = |path: &P| tried.next().is_some_and(|attempts| attempts.path.is(path));
        self.candidates(cx).all(is_next) && tried.next().is_none()
    }

    /// The round has ended without a connection. Returns what to tell the tasks, and the cause.
    pub(crate) fn round_failed(
        &mut self,
        paths: &[Attempts<P>],
        cx: &mut Context<'_, P>,
    ) -> Option<(ConnectFailure, P::Cause)> {
        for attempts in paths {
            if let Some((ConnectFailure::Refused | ConnectFailure::Busy, cause)) = attempts.failure
            {
                cx.set_refusal(&attempts.path, Some(cause));
            }
        }
        let failures = paths.iter().filter_map(|attempts| attempts.failure);
        let failure = failures.max_by_key(|(failure, _)| *failure);
        let is_busy = matches!(failure, Some((ConnectFailure::Busy, _)));
        self.backoff.failed(is_busy, &mut self.jitter, cx.now);
        // Whatever ended the last connection, it was not only the size of its packets.
        self.losses = None;
        self.assign(None, cx);

        let has_all_failed = paths.iter().all(|attempts| attempts.failure.is_some());
        match failure.filter(|_| has_all_failed)? {
            (ConnectFailure::NoRoute, cause) if cx.now < self.route_grace => {
                Some((ConnectFailure::Unreachable, cause))
            }
            failure => Some(failure),
        }
    }

    /// The attempt `winner` has made a connection, which has passed any [`Self::plan_check`].
    pub(crate) fn connected(
        &mut self,
        paths: &[Attempts<P>],
        winner: AttemptId,
        established: Established,
        cx: &mut Context<'_, P>,
    ) {
        let (Some(attempts), now) = (paths.get(winner.path), cx.now) else {
            return;
        };
        let path = attempts.path.clone();
        let started = attempts.pending.get(winner.place).copied().flatten();
        for (loser, since) in round::overtaken(paths, started.unwrap_or(now), now) {
            loser.with(|state| state.unreachable(PathFault::NoAnswer, since, now));
        }
        for other in paths.iter().filter(|other| !other.path.is(&path)) {
            // Or the transport would at once leave for that path again.
            match other.failure {
                Some((ConnectFailure::Refused | ConnectFailure::Busy, cause)) => {
                    cx.put_off(&other.path, Some(PathFault::Failed(cause)));
                }
                Some((ConnectFailure::Local | ConnectFailure::Unproven, _)) => {
                    cx.put_off(&other.path, None)
                }
                _ => {}
            }
        }
        cx.accept(&path);
        cx.forget_refusals();
        path.with(|state| state.connected(now));
        if path.is_routed() {
            self.source = Some(established.pair.local);
        }
        // The mounted address may have moved to another server.
        if self.is_to_mounted(&path) {
            cx.compare_again();
        }

        self.assign(Some(path.clone()), cx);
        self.avoids_assigned = false;
        self.is_multipath = self.paths(cx).count() > 1;
        if let Some((_, until)) = &mut self.resend_path {
            *until = (*until).min(now + resend::RESEND_PATH_LAPSE);
        }
        let is_compared = !self.is_to_mounted(&path) && cx.session().is_none();
        let trunking = cx.trunking(&path);
        let (exports, is_barred) = match trunking.identity {
            Identity::Same => (cx.mount.exports, false),
            // It is owed a change, or another transport has shown an export since the check.
            _ => (trunking.exports, is_compared),
        };
        self.connection = Some(ConnectionRecord {
            exports: is_compared.then_some(exports),
            is_barred,
            path,
            established,
            since: now,
            session: None,
            is_misplaced: false,
            quiesce: None,
            full_calls: 0,
            watch: WatchdogState::default(),
        });
    }

    /// The least time that a hard mount's call waits for its reply.
    ///
    /// It doubles while connections keep ending that way, or a `timeo` below the server's response
    /// time would never let a reply arrive.
    #[inline]
    pub(crate) fn shortest_reply_wait(&self) -> Millis {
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
        replies_seen: RepliesSeen,
        unanswered: impl Iterator<Item = &'a mut CallRecord>,
        cx: &mut Context<'_, P>,
    ) -> bool {
        let (Some(connection), now) = (self.connection.take(), cx.now) else {
            return false;
        };
        let (path, established) = (&connection.path, connection.established);
        let lasted = now.saturating_sub(connection.since);

        let (origin, mut needs_same_path) =
            (Origin::new(&connection, now), self.exchange.is_some());
        let (mut lost_large_call, mut lost_large_reply) = (false, false);
        let mut full_calls_answered = connection.full_calls;
        for call in unanswered {
            call.origin = (call.kind.effect == Effect::Change).then_some(origin);
            needs_same_path |= call.origin.is_some();
            lost_large_call |= call.kind.len > SMALL_PACKET;
            lost_large_reply |= call.kind.reply_len > SMALL_PACKET;
            full_calls_answered = full_calls_answered.saturating_sub(call.fills_packet().into());
        }
        let resend_path = self.resend_path(now);
        let resend_path = resend_path.or(needs_same_path.then_some(origin));
        self.resend_path = resend_path.map(|origin| (origin, Millis::MAX));

        let may_be_loss = matches!(end, End::PathFailed(_) | End::Broken);
        // Something large was lost in a direction in which no full packet got through.
        let lacks_proof = (lost_large_call && full_calls_answered == 0)
            || (lost_large_reply && !replies_seen.full_packet);
        let count = match self.losses.take() {
            _ if !(may_be_loss && (lost_large_call || lost_large_reply)) => 0,
            Some((pair, count)) if pair == established.pair && lacks_proof => {
                count + if lasted < SHORTEST_RETRIES { 1 } else { 2 }
            }
            _ => 2,
        };
        self.losses = Some((established.pair, count.min(LOSSES_TO_LEAVE)));
        let loses_calls = count >= LOSSES_TO_LEAVE;
        match end {
            _ if loses_calls => path.with(|state| state.failed(PathFault::LosesCalls, now)),
            // A server that has restarted ignores the probe, over a path that has just worked.
            End::PathFailed(cause) if !connection.watch.has_returned => {
                path.with(|state| state.unreachable(PathFault::Failed(cause), now, now));
            }
            _ => {}
        }

        self.timeouts = match end {
            End::TimedOut if lasted < 4 * LONGEST_REPLY_WAIT => self.timeouts.saturating_add(1),
            _ => 0,
        };
        // On iWARP a silent path shows in no other way, and siw would wait for it in `connect()`.
        self.avoids_assigned = matches!(end, End::TimedOut) && established.is_iwarp;
        match end {
            End::Requested | End::Quiesced => self.backoff = Backoff::default(),
            _ if replies_seen.any_reply => {
                self.backoff = Backoff::default();
                self.backoff.until = now + self.jitter.between(0, FIRST_JITTER);
            }
            _ => {
                let is_busy = matches!(end, End::Broken);
                self.backoff.failed(is_busy, &mut self.jitter, now);
            }
        }
        match end {
            End::Requested => self.assign(None, cx),
            _ => self.route_grace = now + ROUTE_GRACE,
        }
        loses_calls
    }
}
