// SPDX-License-Identifier: GPL-2.0

//! Which paths are tested beside the mount's own connection, and what follows from a test.
//!
//! A test connects over several paths at once. Silence or a refusal counts against one of them only
//! if another has connected, so a server that is slow or away condemns none.

use super::{
    choice::{Grade, View},
    path::{Fault, Identity, Path, PathState, Transfer, TEST_PAUSE},
    round::Failure,
    Entry, Gate, Millis, Recovery,
};
use crate::proto::identity::Comparison;

/// Long enough for rdma_cm to repeat a request that was lost.
pub(crate) const PATIENCE: Millis = 5_000;
/// All calls are waiting for the test of their own path.
const PATIENCE_AT_GATE: Millis = 1_000;
/// The most paths that one test takes up, unless held calls wait for the result.
const BATCH: usize = 8;

/// What a test does with a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Role {
    /// Send packets of full size over it.
    pub(crate) transfer: bool,
    /// Have the other side send some too. That takes ICMP, which a firewall may limit by size, so
    /// it is asked only of a path that has lost calls.
    pub(crate) echo: bool,
    /// Compare its server with the reference's.
    pub(crate) identify: bool,
    /// The others are compared with it.
    pub(crate) is_reference: bool,
    /// Connect only if another path has, and needs a reference.
    pub(crate) on_demand: bool,
}

/// How a path has fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome<C> {
    Failed(Failure, C),
    Silent,
    LosesLargePackets,
    /// It did all that its role asked. There is no comparison if no reference could be asked.
    Passed(Option<Comparison>),
}

impl<C> Outcome<C> {
    fn transfer(&self) -> Transfer {
        match self {
            Self::LosesLargePackets => Transfer::Lost,
            Self::Failed(Failure::Busy | Failure::Local, _) => Transfer::Postponed,
            _ => Transfer::Settled,
        }
    }
}

/// Until when other transports leave a path to the test that began at `started`.
fn reserved_until(started: Millis, patience: Millis) -> Millis {
    started + patience + 2 * TEST_PAUSE
}

/// One test.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Test {
    started: Millis,
    /// How long the others have to connect once one path has, within [`PATIENCE`] in all.
    pub(crate) patience: Millis,
    /// What a path is that agrees with the reference, if there is one.
    reference: Option<Identity>,
}

impl<P: Path> Recovery<P> {
    /// The path with which others are compared, apart from `subject`.
    pub(super) fn reference<'a>(
        &'a self,
        view: &'a View<'_, P>,
        subject: Option<&P>,
    ) -> Option<&'a P> {
        let current = self.connection.as_ref().map(|connection| &connection.path);
        let is_current = |path: &P| current.is_some_and(|current| current.is(path));
        let has_direct = view.listed.iter().any(|path| view.is_ddp_eligible(path));
        let all = view.listed.iter().chain(current);
        let all = all.chain((!has_direct).then_some(&self.routed));
        all.filter(|path| !subject.is_some_and(|subject| subject.is(path)))
            // A question and its answer are small.
            .filter(|path| view.grade(path) != Grade::Poor || is_current(path))
            .filter(|path| matches!(view.identity(path), Identity::Same | Identity::Assumed))
            .min_by_key(|path| {
                let is_assumed = view.identity(path) == Identity::Assumed;
                let is_drained = path.with(|state| state.is_drained());
                (is_assumed, view.grade(path), is_drained, !is_current(path))
            })
    }

    /// The paths whose test is due. Without a connection, only `probe` makes one so.
    fn due<'a>(
        &'a self,
        view: &'a View<'_, P>,
        probe: Option<Millis>,
        now: Millis,
    ) -> impl Iterator<Item = &'a P> {
        let connection = self.connection.as_ref();
        let is_current = move |path: &P| connection.is_some_and(|c| c.path.is(path));
        let at_gate = connection.is_some_and(|c| c.gate == Gate::Testing);
        let is_in_use = connection.is_some_and(|c| c.watch.heard);
        let wanted = self.wanted(now).filter(|_| connection.is_some());
        let unlisted = wanted.map(|w| &w.path).filter(|path| !view.is_listed(path));
        let current = connection.map(|c| &c.path).filter(|_| at_gate);

        let is_due = move |path: &&P| {
            let grade = view.grade(path);
            let is_wanted = wanted.is_some_and(|w| w.shares_source(path)) && !is_current(path);
            let is_idle = |state: &PathState<_>| {
                probe.is_some_and(|probe| now >= state.heard.max(state.last_test) + probe)
            };
            path.with(|state| match grade {
                _ if state.is_drained() && !is_wanted => false,
                Grade::Good => {
                    let is_suspected = is_current(path) && state.is_suspected();
                    (is_idle(state) || is_suspected) && now >= state.next_test
                }
                Grade::Unknown if is_current(path) && view.service.is_none() => false,
                // Held calls cannot wait for the end of a hold-down.
                Grade::Unknown | Grade::Poor | Grade::LosesCalls if is_wanted => {
                    now >= state.last_test + TEST_PAUSE
                }
                _ => {
                    let next = state.next_test.max(state.verdict(view.service).next_test);
                    let is_new = grade == Grade::Unknown && connection.is_some();
                    now >= next && (is_in_use || is_new || is_idle(state))
                }
            })
        };
        let is_known = view.service.is_some();
        let others = view.listed.iter().chain(unlisted);
        let others = others.filter(move |_| is_known && !at_gate).filter(is_due);
        current.into_iter().chain(others)
    }

    pub(crate) fn is_test_due(&self, entry: &Entry<'_, P>, now: Millis) -> bool {
        let view = self.view(entry);
        let first = self.due(&view, entry.probe, now).next();
        first.is_some()
    }

    /// Plans a test if one is due, and gives `add` its paths.
    pub(crate) fn plan_test(
        &self,
        entry: &Entry<'_, P>,
        now: Millis,
        mut add: impl FnMut(&P, Role),
    ) -> Option<Test> {
        let view = self.view(entry);
        let current = self.connection.as_ref().map(|connection| &connection.path);
        let at_gate = self.awaits_test();
        let patience = if at_gate { PATIENCE_AT_GATE } else { PATIENCE };
        let reference = self.reference(&view, current.filter(|_| at_gate));
        let is_reference = |path: &P| reference.is_some_and(|reference| reference.is(path));
        let wanted = self.wanted(now);

        let (mut count, mut needs_no_witness) = (0, true);
        let (mut has_reference, mut has_current) = (false, false);
        for path in self.due(&view, entry.probe, now) {
            let is_wanted = wanted.is_some_and(|wanted| wanted.shares_source(path));
            if count >= BATCH && !is_wanted {
                continue;
            }
            let role = Role {
                transfer: !at_gate && path.with(|state| !state.is_up() || state.is_suspected()),
                echo: !at_gate && path.with(|state| state.loses_calls()),
                identify: !matches!(view.identity(path), Identity::Same | Identity::Assumed),
                is_reference: is_reference(path),
                on_demand: false,
            };
            // Other transports leave it alone meanwhile, and those that were passed over go next.
            needs_no_witness &= path.with(|state| {
                (state.last_test, state.next_test) = (now, reserved_until(now, patience));
                (state.is_down() || state.is_suspected()) && !is_wanted
            });
            has_reference |= role.is_reference;
            has_current |= current.is_some_and(|current| current.is(path));
            count += 1;
            add(path, role);
        }
        if count == 0 {
            return None;
        }

        if let Some(path) = reference.filter(|_| !has_reference) {
            let role = Role {
                is_reference: true,
                on_demand: needs_no_witness,
                ..Role::default()
            };
            add(path, role);
        }
        // It shows whether the server is answering, should the reference be dead too.
        let witness = current.filter(|path| !has_current && !is_reference(path));
        // A probe may be of the connection's own path, or come when there is none.
        let is_spare = |path: &&P| {
            let is_free = path.with(|state| state.last_test != now && !state.is_drained());
            is_free && view.grade(path) == Grade::Good && !is_reference(path)
        };
        let is_probing = entry.probe.is_some() && !at_gate;
        let spare = || view.listed.iter().filter(|_| is_probing).find(is_spare);
        if let Some(path) = witness.or_else(spare).filter(|_| !needs_no_witness) {
            add(path, Role::default());
        }
        Some(Test {
            started: now,
            patience,
            reference: reference.map(|path| view.identity(path)),
        })
    }

    pub(super) fn note_identity(&self, path: &P, identity: Identity, now: Millis) {
        path.with(|state| state.judge(self.service(), now, |verdict| verdict.identity = identity));
    }

    /// One path of `test` has had its `outcome`. `any_connected` says whether some path of it has.
    pub(crate) fn tested(
        &mut self,
        test: &Test,
        (path, role): (&P, Role),
        outcome: Outcome<P::Cause>,
        any_connected: bool,
        now: Millis,
    ) {
        let (service, started) = (self.service(), test.started);
        // This comes first, or a path to another server would be reported as up in between.
        if let (Outcome::Passed(comparison), true) = (outcome, role.identify) {
            let known = path.with(|state| state.verdict(service).identity);
            let is_current = self.connection.as_ref().is_some_and(|c| c.path.is(path));
            let identity = match comparison {
                Some(Comparison::Same) => test.reference.unwrap_or(Identity::Assumed),
                Some(Comparison::Different) => Identity::Other,
                _ if known == Identity::Other => Identity::Other,
                None if test.reference.is_none() && is_current => Identity::Assumed,
                // It has just carried the held calls, whose own file may be the one that is gone.
                _ if self.wanted(now).is_some_and(|w| w.is_over(path)) => Identity::Same,
                Some(Comparison::Inconclusive) | None => Identity::Unproven,
            };
            self.note_identity(path, identity, now);
        }

        path.with(|state| {
            // Any other time is that of a later test, or a hold-down that began meanwhile.
            if state.next_test == reserved_until(started, test.patience) {
                state.next_test = state.next_test.min(now + TEST_PAUSE);
            }
            if role.transfer && state.review_suspicion(outcome.transfer(), now) {
                return;
            }
            let had_refused = state.verdict(service).refusal.is_some();
            match outcome {
                Outcome::Passed(_) => {
                    state.judge(service, now, |verdict| verdict.refusal = None);
                    if role.transfer {
                        state.passed(now)
                    } else {
                        state.connected(now)
                    }
                }
                Outcome::LosesLargePackets => state.failed(Fault::LosesCalls, now),
                Outcome::Failed(failure, cause) if failure.blames_path() => {
                    state.unreachable(Fault::Failed(cause), started, now);
                }
                Outcome::Failed(Failure::Refused | Failure::Busy, cause) if any_connected => {
                    state.judge(service, now, |verdict| verdict.refusal = Some(cause));
                }
                Outcome::Silent if any_connected && !state.is_down() => {
                    state.unreachable(Fault::NoAnswer, started, now);
                }
                _ => {}
            }
            let is_dead = match outcome {
                Outcome::Passed(_) | Outcome::Failed(Failure::Local, _) => false,
                // A busy server rejects over any path now and then.
                Outcome::Failed(Failure::Busy, _) => had_refused,
                Outcome::Silent => test.patience == PATIENCE,
                _ => true,
            };
            if is_dead && any_connected {
                state.found_dead = Some(started);
            }
        });
    }

    /// `test` is over, whatever has come of it.
    pub(crate) fn test_ended(&mut self, test: &Test) {
        let connection = self.connection.as_mut();
        let is_ours = |c: &&mut super::Connection<P>| {
            c.gate == Gate::Testing && c.since <= test.started && test.patience == PATIENCE_AT_GATE
        };
        if let Some(connection) = connection.filter(is_ours) {
            connection.gate = Gate::Tested;
        }
    }
}
