// SPDX-License-Identifier: GPL-2.0

//! What to do about a connection, decided once a second while it is in use.

use super::{
    path::{Identity, Path},
    resend::{self, CallRecord},
    Entry, Gate, Millis, Recovery,
};

pub(crate) const PERIOD: Millis = 1_000;
/// Seconds for which a drain is not tried again after the calls in flight have failed to end.
const DRAIN_RETRY: u32 = 10;
/// Seconds after which resent calls are repeated, if none of them has been answered.
const REPEAT_AFTER: u32 = 8;
/// Seconds after which a path is suspected, if none of the calls that fill a packet has ended.
const SUSPECT_AFTER: u32 = 2;
/// Seconds after which it is suspected again, if that goes on.
const SUSPECT_PERIOD: u32 = 30;

/// The calls that have been sent on the connection, and are not complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct InFlight {
    pub(crate) all: u32,
    /// Those for which [`CallRecord::may_be_dropped`] holds.
    dropped: u32,
    /// Those that fill a packet.
    full: u32,
}

impl InFlight {
    pub(crate) fn count<'a>(calls: impl Iterator<Item = &'a CallRecord>, now: Millis) -> Self {
        calls.fold(Self::default(), |sum, call| Self {
            all: sum.all + 1,
            dropped: sum.dropped + u32::from(call.may_be_dropped(now)),
            full: sum.full + u32::from(call.fills_packet()),
        })
    }
}

/// Holding back new calls, in order to close the connection when it has none in flight. Unlike a
/// plain close, that sends no call twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Drain {
    /// To go to another path.
    Move,
    /// To repeat the calls that the server may have dropped, which are not waited for. A call is
    /// never sent twice on one connection.
    Repeat,
    /// To leave a path that loses large packets. No call is waited for, as any may be behind a lost
    /// one, so all are sent again.
    Abandon,
}

impl Drain {
    fn awaited(self, calls: InFlight) -> u32 {
        match self {
            Self::Move => calls.all,
            Self::Repeat => calls.all.saturating_sub(calls.dropped),
            Self::Abandon => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Actions {
    pub(crate) probe: bool,
    pub(crate) is_in_use: bool,
    /// Look again in a second. Otherwise the next call will see to that.
    pub(crate) keep_watching: bool,
}

#[derive(Debug, Default)]
pub(super) struct WatchdogState {
    silent_for: u32,
    /// Whether the server has sent anything in the last second.
    pub(super) heard: bool,
    drain_barred_for: u32,
    dropped: u32,
    dropped_for: u32,
    /// How many calls that fill a packet had ended at the last tick, if others were in flight.
    full_ended: Option<u64>,
    stalled_for: u32,
}

impl<P: Path> Recovery<P> {
    /// A second has passed. `probe_after` is the seconds of silence between probes, or 0 for none.
    pub(crate) fn tick(
        &mut self,
        heard: bool,
        calls: InFlight,
        probe_after: u32,
        entry: &Entry<'_, P>,
        now: Millis,
    ) -> Actions {
        let is_holding = self.wanted(now).is_some();
        let Some(connection) = &mut self.connection else {
            return Actions::default();
        };
        if heard {
            connection
                .path
                .with(|state| state.heard = now - PERIOD.min(now));
        }
        let watch = &mut connection.watch;
        let count = |seconds: u32, goes_on: bool| {
            if goes_on {
                seconds.saturating_add(1)
            } else {
                0
            }
        };
        let is_silent = !heard && (calls.all != 0 || is_holding);
        watch.heard = heard;
        watch.silent_for = count(watch.silent_for, is_silent);
        let probe = probe_after != 0 && watch.silent_for >= probe_after;
        if probe {
            watch.silent_for = 0;
        }

        let before = core::mem::replace(&mut watch.dropped, calls.dropped);
        watch.dropped_for = count(watch.dropped_for, before != 0 && before == calls.dropped);
        // The server's device may never give up reading such a call: rxe does not while it sends
        // replies to others. Only a test can tell that from a slow server.
        let sent = connection.full_calls;
        let ended = (calls.full != 0).then(|| sent.wrapping_sub(calls.full.into()));
        let before = core::mem::replace(&mut watch.full_ended, ended);
        watch.stalled_for = count(watch.stalled_for, before.is_some() && before == ended);
        if entry.paths.len() > 1 && watch.stalled_for % SUSPECT_PERIOD == SUSPECT_AFTER {
            connection.path.with(|state| state.suspect());
        }
        // One slow call must not hold up all others.
        watch.drain_barred_for = match connection.drain {
            Some(drain) if !heard && drain.awaited(calls) != 0 => DRAIN_RETRY,
            _ => watch.drain_barred_for.saturating_sub(1),
        };

        self.reconsider(calls, entry, now);
        // An entry may get a path that should be tested before it is needed.
        let is_in_use = heard || calls.all != 0 || is_holding || self.blocks_calls();
        Actions {
            probe,
            is_in_use,
            keep_watching: is_in_use || !entry.paths.is_empty(),
        }
    }

    /// Assigns a better path if there is one, and decides whether the connection should be drained.
    pub(crate) fn reconsider(&mut self, calls: InFlight, entry: &Entry<'_, P>, now: Millis) {
        let view = self.view(entry);
        let Some(connection) = &self.connection else {
            return;
        };
        let path = connection.path.clone();
        if connection.gate != Gate::Unchecked {
            self.check_server(&view, now);
        }
        let better = self.better_path(&view, &path, now);
        self.assign(better.or(Some(path.clone())));

        let is_assigned = self.is_assigned(&path);
        let Some(connection) = &mut self.connection else {
            return;
        };
        let established = connection.established;
        connection.has_alternates = resend::has_alternates(entry, established.pair);
        let is_barred = view.identity(&path) == Identity::Other;
        if is_barred {
            connection.gate = Gate::Tested;
        }

        let watch = &connection.watch;
        let can_finish = |drain: &Drain| {
            drain.awaited(calls) == 0 || (watch.heard && watch.drain_barred_for == 0)
        };
        let is_misplaced = is_barred || !is_assigned || entry.tos != established.tos;
        let must_repeat = calls.dropped != 0 && watch.dropped_for >= REPEAT_AFTER;
        // Nothing tests a path that is not listed, so its fault may be long gone.
        let must_abandon = !is_assigned
            && view.is_listed(&path)
            && watch.stalled_for >= SUSPECT_AFTER
            && path.with(|state| state.loses_calls());
        let wanted = [
            must_abandon.then_some(Drain::Abandon),
            must_repeat.then_some(Drain::Repeat),
            is_misplaced.then_some(Drain::Move),
        ];
        connection.drain = wanted.into_iter().flatten().find(can_finish);
    }

    #[inline]
    pub(crate) fn is_draining(&self) -> bool {
        self.connection.as_ref().is_some_and(|c| c.drain.is_some())
    }

    /// The drain that is complete, for which the connection must now be closed.
    pub(crate) fn drained(&self, calls: InFlight) -> Option<Drain> {
        let drain = self.connection.as_ref()?.drain?;
        (drain.awaited(calls) == 0).then_some(drain)
    }
}
