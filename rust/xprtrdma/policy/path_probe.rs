// SPDX-License-Identifier: GPL-2.0

//! Which paths are tested over connections of their own, and what follows from a test.

use super::{
    choice::Grade,
    mount::{
        Context,
        Identity, //
    },
    path::{
        PathFault,
        PathRef,
        Suspicion,
        TEST_PAUSE, //
    },
    round::ConnectFailure,
    Millis,
    Recovery, //
};
use crate::nfs::trunking::{
    Comparison,
    Finding,
    TrunkingQuery, //
};

/// Long enough for rdma_cm to repeat a request that was lost.
pub(crate) const PATIENCE: Millis = 5_000;
/// How long a check waits for its reference to connect. All calls are waiting meanwhile.
pub(crate) const PATIENCE_IN_CHECK: Millis = 1_000;
/// The pause after a path was suspected in vain. Its server is slow, and has enough to do.
const SUSPICION_PAUSE: Millis = 5_000;
/// How long a busy mount leaves a path without a sign of life. With the test's own time, a dead one
/// is known within a minute.
const STANDBY_PAUSE: Millis = 40_000;
/// The most paths that one test takes up.
pub(crate) const BATCH: usize = 8;

/// What a test does with a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Role {
    /// Send packets of full size over it.
    pub(crate) transfer: bool,
    /// Have the other side send some too. That takes ICMP, which a firewall may limit by size, so
    /// it is asked only of a path that has lost calls.
    pub(crate) echo: bool,
    /// Ask its server the test's query.
    pub(crate) identify: bool,
}

/// How a path has fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome<C> {
    Failed(ConnectFailure, C),
    Silent,
    LosesLargePackets,
    /// It did all that its role asked, and has a finding if that was to identify it.
    Passed(Option<Finding>),
    /// The test was given up before the path had had its time.
    Cancelled,
}

/// A test of some paths, or the check of a new connection's.
pub(crate) struct Test<P> {
    started: Millis,
    /// How many exports the mount had then. Each is to be compared too.
    pub(crate) exports: u8,
    pub(crate) query: Option<TrunkingQuery>,
    /// Leads to the mount's server. It is connected to only if another path must be compared with
    /// it.
    pub(crate) reference: Option<P>,
}

impl<P: PathRef> Recovery<P> {
    fn new_test(&self, cx: &Context<'_, P>) -> Test<P> {
        // Whichever server has the session is the mount's.
        let is_fit = |path: &&P| {
            let has_session = cx.session().is_some() && self.is_current(path);
            // A query and its answer are small.
            has_session
                || (self.is_to_mounted(path) && !path.with(|s| s.is_down() && !s.loses_calls()))
        };
        let references = self.paths(cx).filter(is_fit);
        let reference =
            references.min_by_key(|path| (!self.is_current(path), self.grade(path, cx)));
        Test {
            started: cx.now,
            exports: cx.mount.exports,
            query: cx.mount.query,
            reference: reference.cloned(),
        }
    }

    fn lacks_identity(&self, path: &P, cx: &Context<'_, P>) -> bool {
        let trunking = cx.trunking(path);
        let is_sure =
            trunking.identity == Identity::Same && !trunking.is_outdated && !trunking.is_poor;
        !is_sure && !self.is_to_mounted(path)
    }

    /// Whether no other address than the mounted one can be shown to take the mount's calls.
    pub(crate) fn keeps_to_mounted(&self, cx: &Context<'_, P>) -> bool {
        self.keeps_to_mounted || !cx.knows_all_exports()
    }

    fn can_be_judged(&self, path: &P, cx: &Context<'_, P>) -> bool {
        self.is_to_mounted(path) || (cx.mount.query.is_some() && !self.keeps_to_mounted(cx))
    }

    /// Whether `path` has yet to have the one test that even an idle mount gives it.
    pub(super) fn is_new(&self, path: &P, cx: &Context<'_, P>) -> bool {
        self.can_be_judged(path, cx)
            && self.grade(path, cx) == Grade::Unknown
            && !(path.is_routed() || cx.trunking(path).is_poor || path.with(|s| s.is_drained))
    }

    fn is_due(&self, path: &P, cx: &Context<'_, P>) -> bool {
        if cx.entry.paths.is_empty() || !self.can_be_judged(path, cx) {
            return false;
        }
        let (trunking, now, probe) = (cx.trunking(path), cx.now, cx.entry.probe_period());
        let is_in_use = self.has_connection(|c| c.watch.is_in_use);
        let is_busy = self.has_connection(|c| c.watch.is_busy());
        let is_new = self.connection.is_some() && self.is_new(path, cx);
        let is_doubtful = self.lacks_identity(path, cx) || trunking.is_poor;
        path.with(|state| {
            let is_suspected = state.suspicion.is_some() && self.is_current(path);
            let is_unfit = !state.is_up() || is_doubtful || is_suspected;
            let last_used = state.heard.max(state.last_test);
            let is_idle = probe.is_some_and(|probe| now >= last_used + probe);
            let is_standby_due = is_busy && now >= last_used + STANDBY_PAUSE;
            match () {
                () if state.is_being_tested => false,
                // Held calls cannot wait for the end of a long pause.
                () if now < state.awaited_until && (is_unfit || state.is_drained) => {
                    now >= state.last_test + 2 * TEST_PAUSE
                }
                () if state.is_drained || now < state.next_test.max(trunking.next_test) => false,
                () => is_new || is_idle || is_standby_due || (is_in_use && is_unfit),
            }
        })
    }

    pub(super) fn is_test_due(&self, cx: &Context<'_, P>) -> bool {
        self.paths(cx).any(|path| self.is_due(path, cx))
    }

    /// Plans a test, and gives `add` its paths. Each of them must be passed to [`Self::tested`].
    pub(crate) fn plan_test(&self, cx: &Context<'_, P>, mut add: impl FnMut(&P, Role)) -> Test<P> {
        for _ in 0..BATCH {
            // Dead paths must not keep the others from their turn.
            let due = self.paths(cx).filter(|path| self.is_due(path, cx));
            let Some(path) = due.min_by_key(|path| path.with(|state| state.last_test)) else {
                break;
            };
            let identify = self.lacks_identity(path, cx);
            let role = path.with(|state| {
                (state.is_being_tested, state.last_test) = (true, cx.now);
                Role {
                    transfer: !state.is_up() || state.suspicion.is_some(),
                    echo: state.loses_calls(),
                    identify,
                }
            });
            add(path, role);
        }
        self.new_test(cx)
    }

    fn note(&mut self, test: &Test<P>, path: &P, found: Finding, cx: &mut Context<'_, P>) {
        let session = test.query.as_ref().and_then(TrunkingQuery::session);
        if (session, test.exports) == (cx.session(), cx.mount.exports) {
            cx.compared(path, found);
        }
        // Exports are only ever added, so this holds even if one has been shown meanwhile.
        cx.judge(path, |trunking| trunking.exports = found.exports);
        if found.comparison == Comparison::StaleHandle {
            (cx.mount.is_query_stale, self.wants_query) = (true, true);
        }
    }

    /// One path of `test` has had its `outcome`.
    pub(crate) fn tested(
        &mut self,
        test: &Test<P>,
        (path, role): (&P, Role),
        outcome: Outcome<P::Cause>,
        cx: &mut Context<'_, P>,
    ) {
        let (started, now) = (test.started, cx.now);
        let (has_failed_since, suspicion) = path.with(|state| {
            state.is_being_tested = false;
            if !state.is_up() {
                state.next_test = state.next_test.max(now + TEST_PAUSE);
            }
            (state.is_down() && state.since > started, state.suspicion)
        });
        // A server that does not answer calls may be too busy to answer requests.
        let is_server_slow = self.has_connection(|c| c.watch.silent_for != 0);
        match outcome {
            _ if has_failed_since => {}
            Outcome::Passed(found) => {
                // This comes first, or a path to another server would be reported as up in between.
                match found {
                    Some(found) => self.note(test, path, found, cx),
                    None if cx.trunking(path).identity == Identity::Other => {}
                    None => cx.accept(path),
                }
                path.with(|state| match role.transfer {
                    true if state.suspicion.take().is_some() && state.is_up() => {
                        (state.heard, state.next_test) = (now, now + SUSPICION_PAUSE);
                    }
                    true => state.passed(now),
                    false => state.connected(now),
                });
            }
            Outcome::LosesLargePackets if suspicion == Some(Suspicion::Stalled) => {
                path.with(|state| state.suspicion = Some(Suspicion::FailedTest));
            }
            Outcome::LosesLargePackets => {
                path.with(|state| state.failed(PathFault::LosesCalls, now));
                cx.put_off(path, None);
            }
            Outcome::Failed(failure, cause) if failure.blames_path() => {
                path.with(|state| state.unreachable(PathFault::Failed(cause), started, now));
            }
            Outcome::Failed(ConnectFailure::Local, _) => cx.put_off(path, None),
            Outcome::Failed(_, cause) => cx.put_off(path, Some(PathFault::Failed(cause))),
            Outcome::Silent => path.with(|state| match state.is_up() && is_server_slow {
                true => state.next_test = now + SUSPICION_PAUSE,
                false if state.is_down() => {}
                false => state.unreachable(PathFault::NoAnswer, started, now),
            }),
            Outcome::Cancelled => {}
        }
    }

    /// A connection has been made over `path`. Unless that ends at the mounted address, its server
    /// is asked the query of this test before the connection is used, as the address may have
    /// moved.
    pub(crate) fn plan_check(&self, path: &P, cx: &Context<'_, P>) -> Option<Test<P>> {
        let mut test = (!self.is_to_mounted(path)).then(|| self.new_test(cx))?;
        // A no would keep the calls from this path whatever the reference says.
        test.reference.take_if(|_| cx.session().is_some());
        Some(test)
    }

    /// Returns whether the connection over `path` may be used.
    pub(crate) fn checked(
        &mut self,
        test: &Test<P>,
        path: &P,
        found: Finding,
        cx: &mut Context<'_, P>,
    ) -> bool {
        // Without the mounted address to compare with, a server passes only as the one that passed
        // before. The old trunking result then holds until there is a new one.
        let old = cx.trunking(path);
        let is_recognized = found.comparison == Comparison::Unconfirmed
            && old.identity == Identity::Same
            && found.fingerprint.follows(&old.fingerprint);
        if !is_recognized {
            self.note(test, path, found, cx);
        }
        let is_same =
            is_recognized || found.comparison == Comparison::Same || self.is_owed(path, cx);
        // A stand-in has just denied the session. That is over only if all others have too.
        let is_last = || {
            self.candidates(cx)
                .all(|other| self.is_to_mounted(other) || self.grade(other, cx) >= Grade::Poor)
        };
        self.may_use(path, cx) && (is_same || (self.stands_in(path, cx) && is_last()))
    }
}
