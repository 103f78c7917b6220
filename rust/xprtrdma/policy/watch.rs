// SPDX-License-Identifier: GPL-2.0

//! What to do about a connection, decided once a second while it is in use.
//!
//! A connection that holds an unrepeatable call is neither probed nor left. A probe that meets a
//! short outage would end it, where the C client's connection survives. To find a crashed server
//! all the same, a connection request goes to a closed port. Its rejection shows that the server's
//! device can be reached, and a probe follows only when that has become so again.

use super::{
    mount::{
        Context,
        Identity, //
    },
    path::{
        PathRef,
        Suspicion, //
    },
    resend::Calls,
    Millis,
    Recovery, //
};

pub(crate) const PERIOD: Millis = 1_000;
/// Seconds for which quiescing is not tried again after the calls in flight have failed to end.
const QUIESCE_RETRY: u32 = 10;
/// Seconds after which a path is suspected, if none of the calls that fill a packet has ended.
const SUSPECT_AFTER: u32 = 2;
/// Seconds after which it is suspected again, if that goes on.
const SUSPECT_PERIOD: u32 = 30;
/// The fewest seconds between requests to a closed port, while they are answered.
const REQUEST_PERIOD: u32 = 5;
/// How many of them must be answered in a row after one was not.
const ANSWERS_BEFORE_PROBE: u8 = 2;
/// In how many of the last 32 seconds a busy connection has had replies.
const BUSY_SECONDS: u32 = 4;

/// Holding back new calls, in order to close the connection when certain ones have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quiesce {
    /// To go to another path. All calls are waited for, so none is sent twice.
    Move,
    /// To leave a path that loses large packets. Any call may be behind a lost one, so only those
    /// are waited for that must not be sent again.
    Abandon,
    /// To leave a slow server that must get no more calls. It waits as `Abandon` does.
    Quit,
}

impl Quiesce {
    fn awaited(self, calls: Calls) -> u32 {
        match self {
            Self::Move => calls.in_flight,
            Self::Abandon | Self::Quit => calls.unrepeatable,
        }
    }
}

/// How to find out whether a silent server is still there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inquiry {
    /// Post a probe. Until it completes, no unrepeatable call may be posted behind it.
    Probe,
    /// Send a request to a closed port over the connection's path. [`Recovery::requested`] follows.
    ClosedPort,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Actions {
    pub(crate) inquiry: Option<Inquiry>,
    pub(crate) is_test_due: bool,
    pub(crate) is_in_use: bool,
    /// Look again in a second. Otherwise the next call will see to that.
    pub(crate) keep_watching: bool,
}

#[derive(Debug, Default)]
pub(super) struct WatchdogState {
    /// A bit for each of the last seconds, set if the server has sent anything. Bit 0 is the last.
    heard: u32,
    pub(super) is_in_use: bool,
    /// Seconds for which calls have been in flight and nothing has come.
    pub(super) silent_for: u32,
    /// That count at the last inquiry.
    inquired_at: Option<u32>,
    answers_missing: u8,
    /// Whether the last request to a closed port has led to a probe.
    pub(super) has_returned: bool,
    quiesce_barred_for: u32,
    /// How many calls that fill a packet had ended at the last tick, if others were in flight.
    full_ended: Option<u64>,
    stalled_for: u32,
    /// The entry's revision, if an idle transport has nothing left to do about it.
    settled: Option<u64>,
}

impl WatchdogState {
    fn has_just_heard(&self) -> bool {
        self.heard & 1 != 0
    }

    /// Whether replies keep coming. An idle mount that renews its lease does not count.
    pub(super) fn is_busy(&self) -> bool {
        self.has_just_heard() && self.heard.count_ones() >= BUSY_SECONDS
    }

    fn inquiry(&mut self, calls: Calls, probe_after: u32, is_iwarp: bool) -> Option<Inquiry> {
        if self.silent_for == 0 || probe_after == 0 {
            (self.inquired_at, self.answers_missing, self.has_returned) = (None, 0, false);
            return None;
        }
        let (inquiry, pause) = match self.inquired_at {
            _ if calls.unrepeatable == 0 => (Inquiry::Probe, probe_after),
            // A request needs a queue pair there.
            _ if is_iwarp => return None,
            None => (Inquiry::ClosedPort, probe_after),
            Some(_) if self.answers_missing != 0 => (Inquiry::ClosedPort, 1),
            Some(_) => (Inquiry::ClosedPort, probe_after.max(REQUEST_PERIOD)),
        };
        let is_due = self.silent_for - self.inquired_at.unwrap_or(0) >= pause;
        self.inquired_at = is_due.then_some(self.silent_for).or(self.inquired_at);
        is_due.then_some(inquiry)
    }
}

impl<P: PathRef> Recovery<P> {
    /// A second has passed. `probe_after` is the seconds of silence between probes, or 0 for none.
    pub(crate) fn tick(
        &mut self,
        heard: bool,
        calls: Calls,
        probe_after: u32,
        cx: &mut Context<'_, P>,
    ) -> Actions {
        let (entry, now, has_probe) = (cx.entry, cx.now, cx.entry.probe_period().is_some());
        let Some(connection) = &mut self.connection else {
            return Actions {
                is_test_due: has_probe && self.is_test_due(cx),
                keep_watching: !entry.paths.is_empty(),
                ..Actions::default()
            };
        };
        let (path, watch) = (&connection.path, &mut connection.watch);
        if heard {
            path.with(|state| state.heard = state.heard.max(now.saturating_sub(PERIOD)));
            cx.set_refusal(path, None);
        }
        let count = |seconds: u32, goes_on: bool| seconds.saturating_add(1) * u32::from(goes_on);
        watch.heard = (watch.heard << 1) | u32::from(heard);
        watch.is_in_use =
            heard || calls.in_flight + calls.held != 0 || connection.quiesce.is_some();
        watch.silent_for = count(watch.silent_for, !heard && calls.in_flight != 0);
        let inquiry = watch.inquiry(calls, probe_after, connection.established.is_iwarp);

        // The server's device may never give up reading such a call: rxe does not while it sends
        // replies to others. Only a test can tell that from a slow server.
        let sent = connection.full_calls;
        let ended = (calls.full != 0).then(|| sent.wrapping_sub(calls.full.into()));
        let before = core::mem::replace(&mut watch.full_ended, ended);
        watch.stalled_for = count(watch.stalled_for, before.is_some() && before == ended);
        if self.is_multipath && watch.stalled_for % SUSPECT_PERIOD == SUSPECT_AFTER {
            path.with(|state| state.suspicion = state.suspicion.or(Some(Suspicion::Stalled)));
        }
        // One slow call must not hold up all others.
        watch.quiesce_barred_for = match connection.quiesce {
            Some(quiesce) if !heard && quiesce.awaited(calls) != 0 => QUIESCE_RETRY,
            _ => watch.quiesce_barred_for.saturating_sub(1),
        };

        let is_in_use = watch.is_in_use;
        let is_active = is_in_use || watch.settled != Some(entry.revision);
        if is_active {
            self.reconsider(calls, false, cx);
            let is_settled = !self.paths(cx).any(|path| self.is_new(path, cx));
            if let Some(connection) = &mut self.connection {
                connection.watch.settled = is_settled.then_some(entry.revision);
            }
        }
        Actions {
            inquiry,
            is_test_due: (is_active || has_probe) && self.is_test_due(cx),
            is_in_use,
            keep_watching: is_in_use || !entry.paths.is_empty(),
        }
    }

    /// The request to a closed port has ended. Returns whether to act as for [`Inquiry::Probe`].
    pub(crate) fn requested(&mut self, is_answered: bool) -> bool {
        let Some(connection) = &mut self.connection else {
            return false;
        };
        let missing = &mut connection.watch.answers_missing;
        let is_last = is_answered && *missing == 1;
        *missing = match is_answered {
            true => missing.saturating_sub(1),
            false => ANSWERS_BEFORE_PROBE,
        };
        connection.watch.has_returned = is_last;
        is_last
    }

    /// Assigns a better path if there is one, and decides whether the connection should be
    /// quiesced.
    pub(crate) fn reconsider(&mut self, calls: Calls, has_call: bool, cx: &mut Context<'_, P>) {
        self.is_multipath = self.paths(cx).count() > 1;
        if let Some(c) = self.connection.as_mut().filter(|c| c.exports.is_some()) {
            // A test has compared its path for all exports, so a slow call holds up no others.
            if cx.trunking(&c.path).identity == Identity::Same {
                (c.exports, c.is_barred) = (Some(cx.mount.exports), false);
            }
        }
        let is_kept = self.is_for_changes_only(cx);
        let Some(connection) = self.connection.as_ref().filter(|_| !is_kept) else {
            return;
        };
        let (path, watch) = (connection.path.clone(), &connection.watch);
        // A path that is down or removed has no trunking result, but its connection has been
        // checked.
        let is_barred = connection.is_barred
            || (!self.may_use(&path, cx)
                && (cx.session().is_some()
                    || self.keeps_to_mounted
                    || cx.trunking(&path).identity == Identity::Other));
        // CREATE_SESSION has to follow EXCHANGE_ID over the same path.
        let is_tied = |origin: super::Origin| origin.pair == connection.established.pair;
        let best = self.best_path(&path, cx);
        let best = best.filter(|_| !self.exchange.is_some_and(is_tied));
        let is_elsewhere = best.as_ref().is_some_and(|best| !best.is(&path));
        let has_wrong_tos = best.is_some() && cx.entry.tos != connection.established.tos;
        let is_misplaced = is_barred || is_elsewhere || has_wrong_tos;

        // Only a call makes SUNRPC connect again, and nfsd does not repeat a recall that it has
        // lost.
        let has_call = has_call || calls.held != 0;
        let may_move = has_call || !self.has_backchannel || connection.quiesce.is_some();
        let can_finish = |quiesce: &Quiesce| {
            is_barred
                || quiesce.awaited(calls) == 0
                || (watch.has_just_heard() && watch.quiesce_barred_for == 0)
        };
        // Nothing tests a path that is not listed, so its fault may be long gone.
        let must_abandon = is_elsewhere
            && cx.entry.lists(&path)
            && watch.stalled_for >= SUSPECT_AFTER
            && path.with(|state| state.loses_calls());
        let must_quit = is_barred && connection.exports.is_some() && watch.quiesce_barred_for != 0;
        let wanted = [
            must_abandon.then_some(Quiesce::Abandon),
            must_quit.then_some(Quiesce::Quit),
            (is_misplaced && may_move).then_some(Quiesce::Move),
        ];
        let quiesce = wanted.into_iter().flatten().find(can_finish);

        let goes = quiesce.is_some() || !self.has_backchannel;
        self.assign(best.filter(|_| goes).or(Some(path)), cx);
        if let Some(connection) = &mut self.connection {
            connection.is_misplaced = quiesce.is_some() || (is_misplaced && !may_move);
            connection.quiesce = quiesce;
        }
    }

    #[inline]
    pub(crate) fn is_quiescing(&self) -> bool {
        self.has_connection(|c| c.quiesce.is_some())
    }

    /// The quiescing that is complete, after which the connection must now be closed.
    pub(crate) fn quiesced(&self, calls: Calls) -> Option<Quiesce> {
        let quiesce = self.connection.as_ref()?.quiesce?;
        (quiesce.awaited(calls) == 0).then_some(quiesce)
    }
}
