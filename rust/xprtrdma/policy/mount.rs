// SPDX-License-Identifier: GPL-2.0

//! What the transports of one mount have in common: how its server is recognised, and what has been
//! found at the end of each path.

use super::{
    path::{
        PathFault,
        PathRef,
        TEST_PAUSE, //
    },
    EntrySettings,
    Millis, //
};
use crate::nfs::{
    session::Session,
    trunking::{
        Comparison,
        Finding,
        Fingerprint,
        Subject,
        TrunkingQuery, //
    }, //
};

/// The pause between tests that reach a server doubles up to this.
const LONGEST_TEST_PAUSE: Millis = 60_000;

/// The most exports that are compared. NFSv3 mounts of one server share transports.
pub(crate) const MAX_EXPORTS: usize = 60;

#[derive(Clone, Copy, Default)]
pub(crate) struct Mount {
    /// How many exports it has shown. If they are above [`MAX_EXPORTS`], no other address can
    /// be shown to have them all.
    pub(crate) exports: u8,
    /// Whether krb5i or krb5p has kept us from having a WRITE's reply cached.
    pub(super) has_sealed_writes: bool,
    /// Unknown until a call has shown it.
    pub(crate) has_sessions: Option<bool>,
    pub(super) query: Option<TrunkingQuery>,
    /// Whether the file that the query is about is gone.
    pub(super) is_query_stale: bool,
}

/// Whether a path leads to the mounted server, as server trunking detection has found.
///
/// ```text
///               compared                            compared again
/// Unknown ----------------> Same or Other <----------------------------+
///    ^                        |    |  the mounted address reconnects   |
///    +------------------------+    +---------> the same, but outdated -+
///     a new session or export; or, unless `Other`, the path was down or drained
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Identity {
    #[default]
    Unknown,
    Same,
    Other,
}

/// What one mount knows of one path.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trunking<C> {
    pub(super) identity: Identity,
    /// Whether the identity is to be found out again. It holds until then.
    pub(super) is_outdated: bool,
    /// Whether the path has led to the mount's server, and has not been seen to lead to another
    /// since.
    pub(super) has_passed: bool,
    /// What its server said when it last passed.
    pub(super) fingerprint: Fingerprint,
    /// How many exports agreed at the last comparison, even if a later one did not.
    pub(super) exports: u8,
    /// Whether the last test or attempt reached a server, and yet was of no use.
    pub(super) is_poor: bool,
    /// How a host turned the last test or attempt away. Only the status goes by this.
    refusal: Option<C>,
    pub(super) next_test: Millis,
    pause: Millis,
    /// The path's count of absences when this was found.
    absences: u32,
    /// The mount's transports that are assigned to the path.
    pub(super) transports: u16,
}

pub(crate) type PathTrunking<P> = (P, Trunking<<P as PathRef>::Cause>);

/// What one decision goes by. No other transport decides anything meanwhile.
pub(crate) struct Context<'a, P: PathRef> {
    pub(crate) entry: &'a EntrySettings<P::List>,
    pub(crate) mount: &'a mut Mount,
    /// The mount's, with a place for each path that an entry can have.
    pub(crate) trunkings: &'a mut [Option<PathTrunking<P>>],
    /// What to ask about the root of each of its exports, with [`MAX_EXPORTS`] places.
    pub(crate) exports: &'a mut [Option<TrunkingQuery>],
    pub(crate) now: Millis,
}

impl<P: PathRef> Context<'_, P> {
    pub(super) fn session(&self) -> Option<Session> {
        self.mount.query.as_ref()?.session()
    }

    /// A path that was down or drained may have come back with another cable in it.
    pub(super) fn trunking(&self, path: &P) -> Trunking<P::Cause> {
        let mut known = self.trunkings.iter().flatten();
        let old = known.find(|(known, _)| known.is(path));
        let old = old.map_or(Trunking::default(), |(_, trunking)| *trunking);
        match path.with(|state| state.absences) {
            absences if absences == old.absences || old.identity == Identity::Other => {
                Trunking { absences, ..old }
            }
            absences => Trunking {
                absences,
                has_passed: old.has_passed,
                transports: old.transports,
                ..Trunking::default()
            },
        }
    }

    /// Only a path that is listed has a trunking result.
    pub(super) fn judge(&mut self, path: &P, change: impl FnOnce(&mut Trunking<P::Cause>)) {
        if !self.entry.lists(path) {
            return;
        }
        let mut trunking = self.trunking(path);
        change(&mut trunking);
        let known = || self.trunkings.iter().map(|place| Some(&place.as_ref()?.0));
        let own = known().position(|known| known.is_some_and(|known| known.is(path)));
        let free = || known().position(|known| !known.is_some_and(|known| self.entry.lists(known)));
        if let Some(place) = own.or_else(free).and_then(|at| self.trunkings.get_mut(at)) {
            *place = Some((path.clone(), trunking));
        }
    }

    /// Why the mount cannot use `path`, though it leads to a host. Other mounts may fare better.
    pub(crate) fn objection(&self, path: &P) -> Option<PathFault<P::Cause>> {
        let trunking = self.trunking(path);
        match trunking.identity {
            Identity::Other => Some(PathFault::OtherServer),
            _ => trunking.refusal.map(PathFault::Failed),
        }
    }

    pub(super) fn set_refusal(&mut self, path: &P, refusal: Option<P::Cause>) {
        self.judge(path, |trunking| trunking.refusal = refusal);
    }

    /// The server takes connections again. A path that refused while another worked is poor, and
    /// keeps its refusal until its next test.
    pub(super) fn forget_refusals(&mut self) {
        for (_, trunking) in self.trunkings.iter_mut().flatten() {
            trunking.refusal.take_if(|_| !trunking.is_poor);
        }
    }

    /// `path` has been of use.
    pub(super) fn accept(&mut self, path: &P) {
        self.judge(path, |v| (v.is_poor, v.next_test, v.pause) = (false, 0, 0));
        self.set_refusal(path, None);
        path.with(|state| state.objection = None);
    }

    /// `path` has reached a server and been of no use, for a `reason` that the status should show.
    pub(super) fn put_off(&mut self, path: &P, reason: Option<PathFault<P::Cause>>) {
        let now = self.now;
        self.judge(path, |trunking| {
            // Transports that fail together count once.
            if now >= trunking.next_test {
                trunking.pause = (2 * trunking.pause).clamp(TEST_PAUSE, LONGEST_TEST_PAUSE);
                trunking.next_test = now + trunking.pause;
            }
            (trunking.is_poor, trunking.exports) = (true, 0);
            trunking.refusal = match reason {
                Some(PathFault::Failed(cause)) => Some(cause),
                _ => None,
            };
        });
        path.with(|state| state.objection = reason.or(state.objection));
    }

    /// The server at the end of `path` has been asked the mount's query.
    pub(super) fn compared(&mut self, path: &P, found: Finding) {
        match found.comparison {
            Comparison::Same => self.accept(path),
            Comparison::Different => self.put_off(path, Some(PathFault::OtherServer)),
            _ => self.put_off(path, None),
        }
        self.judge(path, |t| {
            (t.identity, t.fingerprint) = match found.comparison {
                Comparison::Same => (Identity::Same, found.fingerprint),
                Comparison::Different => (Identity::Other, t.fingerprint),
                _ => return,
            };
            (t.is_outdated, t.has_passed) = (false, t.identity == Identity::Same);
        });
    }

    fn forget_identities(&mut self) {
        for (_, trunking) in self.trunkings.iter_mut().flatten() {
            (trunking.identity, trunking.is_poor) = (Identity::Unknown, false);
            (trunking.next_test, trunking.pause, trunking.refusal) = (0, 0, None);
        }
    }

    /// Whether other addresses can be compared for all of the mount's exports.
    pub(super) fn knows_all_exports(&self) -> bool {
        usize::from(self.mount.exports) <= self.exports.len()
    }

    /// Whether no call has shown the export that has this `root`.
    pub(super) fn is_new_export(&self, root: Subject<'_>) -> bool {
        let query = TrunkingQuery::about(root);
        self.knows_all_exports() && (query.is_none() || !self.exports.contains(&query))
    }

    /// A call has shown the `root` of an export. No other address has been asked about a new one.
    pub(super) fn learn_export(&mut self, root: Subject<'_>) {
        if self.is_new_export(root) {
            if let Some(place) = self.exports.get_mut(usize::from(self.mount.exports)) {
                *place = TrunkingQuery::about(root);
            }
            self.mount.exports += 1;
            self.forget_identities();
        }
    }

    /// With a session, its own end shows that the server may have changed.
    pub(super) fn compare_again(&mut self) {
        if self.session().is_none() {
            for (_, trunking) in self.trunkings.iter_mut().flatten() {
                trunking.is_outdated = true;
            }
        }
    }

    /// Takes the query from a call. The first file of a mount is its root, which stays.
    pub(super) fn learn(&mut self, subject: Subject<'_>) {
        match subject {
            Subject::Session(session) if self.session() != Some(session) => {
                self.forget_identities()
            }
            Subject::File { .. } if self.mount.query.is_none() => {}
            Subject::File { .. } if self.mount.is_query_stale => self.compare_again(),
            _ => return,
        }
        self.mount.query = TrunkingQuery::about(subject);
        self.mount.is_query_stale = false;
    }
}
