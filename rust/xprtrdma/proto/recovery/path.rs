// SPDX-License-Identifier: GPL-2.0

//! What is known of one path. All transports that may use it share this.

use super::{spread::Users, Millis};
use crate::proto::{identity::Method, path_list::Pair};
use core::net::IpAddr;

/// The time from one test of a path that cannot be used to the next.
pub(super) const TEST_PAUSE: Millis = 2_000;
/// The same for one that was suspected in vain. Its server is slow, and has enough to do.
const SUSPICION_PAUSE: Millis = 5_000;
/// The same for a path that leads to another server.
const OTHER_SERVER_PAUSE: Millis = 30_000;

const LONGEST_HOLD_DOWN: Millis = 30_000;
/// Where ICMP is blocked, only the mount's own calls can show that a path still loses them.
const LONGEST_HOLD_DOWN_AFTER_LOSSES: Millis = 300_000;
/// A path that was up for this long has its earlier failures forgotten.
const PROBATION: Millis = 60_000;

/// How many mounts with different addresses, ports or NFS versions a path keeps a verdict for.
const SERVICES: usize = 16;

/// A reference to a path.
pub(crate) trait Path: Clone {
    /// Why something failed, in the driver's words.
    type Cause: Copy;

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
pub(crate) enum Fault<C> {
    Failed(C),
    /// It stayed silent while another path answered.
    NoAnswer,
    /// It connects, and loses large packets.
    LosesCalls,
    OtherServer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition<C> {
    Untested,
    Up,
    Down(Fault<C>),
}

/// Why a path that is up is to be tested with packets of full size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Suspicion {
    /// Such calls are getting no replies.
    Stalled,
    /// One test has failed too, but the server may just have closed its connection.
    FailedTest,
}

/// What has become of a test's packet of full size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transfer {
    Lost,
    /// The test could not connect, for a reason that may soon pass.
    Postponed,
    /// It has arrived, or the test's outcome says all there is to know.
    Settled,
}

/// Whether a path leads to the mounted server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Identity {
    Unknown,
    /// A test could not tell.
    Unproven,
    /// The mounted address could not be asked. The path agrees with those in use, if there are any.
    Assumed,
    Same,
    Other,
}

/// What a mount needs at the end of a path. One that is missing says nothing about the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Service {
    pub(super) address: IpAddr,
    pub(super) port: u16,
    pub(super) method: Method,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Verdict<C> {
    pub(super) identity: Identity,
    /// Why the path refused a connection that another one accepted.
    pub(super) refusal: Option<C>,
    pub(super) next_test: Millis,
}

impl<C> Verdict<C> {
    const NONE: Self = Self {
        identity: Identity::Unknown,
        refusal: None,
        next_test: 0,
    };
}

#[derive(Debug)]
pub(crate) struct PathState<C> {
    condition: Condition<C>,
    suspicion: Option<Suspicion>,
    /// Whether a test of this suspicion has been postponed. That happens only once, to spare a
    /// server that keeps turning connections away.
    was_postponed: bool,
    /// When the path last came up.
    up_since: Millis,
    /// When it last brought a connection or a reply.
    pub(super) heard: Millis,
    /// When the last test began that found it dead while another path worked.
    pub(super) found_dead: Option<Millis>,
    /// How long it was left alone after it last went down.
    hold_down: Millis,
    pub(super) next_test: Millis,
    pub(super) last_test: Millis,
    /// The most recently changed comes first.
    verdicts: [Option<(Service, Verdict<C>)>; SERVICES],
    pub(super) users: Users,
    pub(super) failovers: u64,
    is_drained: bool,
}

impl<C: Copy> PathState<C> {
    pub(crate) const fn new() -> Self {
        Self {
            condition: Condition::Untested,
            suspicion: None,
            was_postponed: false,
            up_since: 0,
            heard: 0,
            found_dead: None,
            hold_down: 0,
            next_test: 0,
            last_test: 0,
            verdicts: [None; SERVICES],
            users: Users::NONE,
            failovers: 0,
            is_drained: false,
        }
    }

    /// The transports that are assigned to the path.
    pub(crate) fn transports(&self) -> u32 {
        self.users.all()
    }

    /// Whether the administrator wants it left alone, for as long as another path works.
    pub(crate) fn is_drained(&self) -> bool {
        self.is_drained
    }

    pub(crate) fn set_drained(&mut self, is_drained: bool) {
        if self.is_drained && !is_drained && self.transports() == 0 {
            self.forget_verdicts();
            self.next_test = 0;
            if self.is_up() {
                self.condition = Condition::Untested;
            }
        }
        self.is_drained = is_drained;
    }

    /// The transports that left because it was down.
    pub(crate) fn failovers(&self) -> u64 {
        self.failovers
    }

    /// The condition to show. What one service lacks shows only while no transport uses another.
    pub(crate) fn shown(&self) -> Condition<C> {
        let mut verdicts = self.verdicts.iter().flatten();
        let fault = verdicts.find_map(|(_, verdict)| match verdict.identity {
            Identity::Other => Some(Fault::OtherServer),
            _ => verdict.refusal.map(Fault::Failed),
        });
        match fault {
            Some(fault) if self.transports() == 0 && !self.is_down() => Condition::Down(fault),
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
        matches!(self.condition, Condition::Down(Fault::LosesCalls))
    }

    pub(super) fn is_suspected(&self) -> bool {
        self.suspicion.is_some()
    }

    pub(super) fn suspect(&mut self) {
        if self.is_up() && !self.is_suspected() {
            (self.suspicion, self.was_postponed) = (Some(Suspicion::Stalled), false);
        }
    }

    /// A test has sent a packet of full size, or tried to. Returns whether it must be repeated
    /// before it counts.
    pub(super) fn review_suspicion(&mut self, transfer: Transfer, now: Millis) -> bool {
        match self.suspicion.take() {
            Some(Suspicion::Stalled) if transfer == Transfer::Lost => {
                (self.suspicion, self.next_test) = (Some(Suspicion::FailedTest), now);
            }
            Some(suspicion) if transfer == Transfer::Postponed && !self.was_postponed => {
                (self.suspicion, self.was_postponed) = (Some(suspicion), true);
                self.next_test = now + SUSPICION_PAUSE;
            }
            Some(_) => self.next_test = now + SUSPICION_PAUSE,
            None => {}
        }
        self.is_suspected()
    }

    /// Whether some mount has found that the path leads to another server.
    pub(super) fn has_other_server(&self) -> bool {
        let mut verdicts = self.verdicts.iter().flatten();
        verdicts.any(|(_, verdict)| verdict.identity == Identity::Other)
    }

    pub(super) fn verdict(&self, service: Option<Service>) -> Verdict<C> {
        let mut verdicts = self.verdicts.iter().flatten();
        let found = verdicts.find(|(known, _)| Some(*known) == service);
        found.map_or(Verdict::NONE, |(_, verdict)| *verdict)
    }

    pub(super) fn judge(
        &mut self,
        service: Option<Service>,
        now: Millis,
        change: impl FnOnce(&mut Verdict<C>),
    ) {
        let mut verdict = self.verdict(service);
        let Some(service) = service else {
            return;
        };
        change(&mut verdict);
        verdict.next_test = now
            + match verdict.identity {
                Identity::Other => OTHER_SERVER_PAUSE,
                _ => TEST_PAUSE,
            };

        let mut newer = Some((service, verdict));
        for place in &mut self.verdicts {
            newer = core::mem::replace(place, newer);
            if newer.is_none_or(|(known, _)| known == service) {
                break;
            }
        }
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
            (self.condition, self.up_since) = (Condition::Up, now);
            // A connection that had no other path can cut a hold-down short.
            self.next_test = self.next_test.min(now + TEST_PAUSE);
        }
        (self.heard, self.found_dead) = (now, None);
    }

    /// Something that began at `started` has failed. A reply since then outweighs that.
    pub(super) fn unreachable(&mut self, fault: Fault<C>, started: Millis, now: Millis) {
        if self.heard <= started && !self.loses_calls() {
            self.failed(fault, now);
        }
    }

    pub(super) fn failed(&mut self, fault: Fault<C>, now: Millis) {
        if !self.is_down() {
            let longest = match fault {
                Fault::LosesCalls => LONGEST_HOLD_DOWN_AFTER_LOSSES,
                _ => LONGEST_HOLD_DOWN,
            };
            let is_flapping = now.saturating_sub(self.up_since) < PROBATION;
            let doubled = if is_flapping { 2 * self.hold_down } else { 0 };
            self.hold_down = doubled.clamp(TEST_PAUSE, longest);
            self.next_test = now + self.hold_down;
        }
        (self.condition, self.suspicion) = (Condition::Down(fault), None);
        self.forget_verdicts();
    }

    /// The path may come back with another cable in it.
    fn forget_verdicts(&mut self) {
        for (_, verdict) in self.verdicts.iter_mut().flatten() {
            if verdict.identity != Identity::Other {
                *verdict = Verdict::NONE;
            }
        }
    }
}
