// SPDX-License-Identifier: GPL-2.0

//! What is known of one path. All transports that may use it share this.

use super::{
    path_list::Pair,
    Millis, //
};
use core::ops::Deref;

/// The time from one test of a path that cannot be used to the next.
pub(super) const TEST_PAUSE: Millis = 2_000;

const LONGEST_HOLD_DOWN: Millis = 30_000;
/// Where ICMP is blocked, only the mount's own calls can show that a path still loses them.
const LONGEST_HOLD_DOWN_AFTER_LOSSES: Millis = 300_000;
/// A path that was up for this long has its earlier failures forgotten.
const PROBATION: Millis = 60_000;

/// A reference to a path.
pub(crate) trait PathRef: Clone {
    /// Why something failed, in the driver's words.
    type Cause: Copy + Default;
    /// How an entry keeps its paths.
    type List: Deref<Target = [Self]>;

    /// Both addresses are unspecified for the path that the routing table chooses.
    fn pair(&self) -> Pair;

    /// Whether both refer to the same state.
    fn is(&self, other: &Self) -> bool;

    /// Calls `f` with the state, which nothing else uses meanwhile.
    fn with<R>(&self, f: impl FnOnce(&mut PathState<Self::Cause>) -> R) -> R;

    /// Names the local device and port, once a connection has shown them.
    fn adapter(&self) -> Option<u32>;

    fn is_routed(&self) -> bool {
        self.pair().local.is_unspecified()
    }
}

/// Why a path is not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathFault<C> {
    Failed(C),
    /// It stayed silent while the server was not known to be slow.
    NoAnswer,
    /// It connects, and loses large packets.
    LosesCalls,
    OtherServer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Condition<C> {
    #[default]
    Untested,
    Up,
    Down(PathFault<C>),
}

impl<C> Condition<C> {
    pub(crate) fn fault(self) -> Option<PathFault<C>> {
        match self {
            Self::Down(fault) => Some(fault),
            _ => None,
        }
    }
}

/// Why a path that is up is to be tested with packets of full size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Suspicion {
    /// Such calls are getting no replies.
    Stalled,
    /// One test has failed too, but the server may just have closed its connection.
    FailedTest,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PathState<C> {
    condition: Condition<C>,
    /// When the path last came up or went down.
    pub(super) since: Millis,
    /// How often it has gone down or been drained.
    pub(super) absences: u32,
    /// What the last mount to judge it has found wrong at its far end.
    pub(super) objection: Option<PathFault<C>>,
    pub(super) suspicion: Option<Suspicion>,
    /// When it last brought a connection or a reply.
    pub(super) heard: Millis,
    /// How long it was left alone after it last went down.
    hold_down: Millis,
    pub(super) next_test: Millis,
    pub(super) last_test: Millis,
    pub(super) is_being_tested: bool,
    /// Whether a transport that would rather have another path has a request under way over it.
    pub(super) is_being_tried: bool,
    /// Until when a call is known to be waiting for it.
    pub(super) awaited_until: Millis,
    /// The transports that are assigned to it.
    pub(crate) transports: u32,
    /// The transports that left because it was down.
    pub(crate) failovers: u64,
    /// Whether the administrator wants it left alone, for as long as another path works.
    pub(crate) is_drained: bool,
}

impl<C: Copy> PathState<C> {
    /// Returns whether it was drained.
    pub(crate) fn set_drained(&mut self, is_drained: bool) -> bool {
        if self.is_drained && !is_drained && self.transports == 0 {
            (self.absences, self.next_test) = (self.absences.wrapping_add(1), 0);
            if self.is_up() {
                self.condition = Condition::Untested;
            }
        }
        core::mem::replace(&mut self.is_drained, is_drained)
    }

    /// The condition to show. One mount's objection shows only while no other uses the path.
    pub(crate) fn shown(&self) -> Condition<C> {
        match self.objection {
            Some(fault) if self.transports == 0 && !self.is_down() => Condition::Down(fault),
            _ => self.condition,
        }
    }

    pub(crate) fn is_down(&self) -> bool {
        matches!(self.condition, Condition::Down(_))
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.condition, Condition::Up)
    }

    pub(super) fn loses_calls(&self) -> bool {
        matches!(self.condition, Condition::Down(PathFault::LosesCalls))
    }

    /// A connection has been made, which shows nothing about large packets.
    pub(super) fn connected(&mut self, now: Millis) {
        self.heard = now;
        if !self.loses_calls() {
            self.passed(now);
        }
    }

    /// The path has carried packets of full size.
    pub(super) fn passed(&mut self, now: Millis) {
        if !self.is_up() {
            // A connection that had no other path can cut a hold-down short.
            (self.condition, self.since, self.next_test) = (Condition::Up, now, now);
        }
        self.heard = now;
    }

    /// Something that began at `started` has failed. A reply since then outweighs that.
    pub(super) fn unreachable(&mut self, fault: PathFault<C>, started: Millis, now: Millis) {
        if self.heard <= started && !self.loses_calls() {
            self.failed(fault, now);
        }
    }

    pub(super) fn failed(&mut self, fault: PathFault<C>, now: Millis) {
        if !self.is_down() {
            let longest = match fault {
                PathFault::LosesCalls => LONGEST_HOLD_DOWN_AFTER_LOSSES,
                _ => LONGEST_HOLD_DOWN,
            };
            let is_flapping = now.saturating_sub(self.since) < PROBATION;
            let doubled = if is_flapping { 2 * self.hold_down } else { 0 };
            self.hold_down = doubled.clamp(TEST_PAUSE, longest);
            (self.since, self.next_test) = (now, now + self.hold_down);
            self.absences = self.absences.wrapping_add(1);
        }
        (self.condition, self.suspicion) = (Condition::Down(fault), None);
    }
}
