// SPDX-License-Identifier: GPL-2.0

//! Which path a transport should use.

use super::{
    path::{Identity, Path, Service},
    spread::{self, Load, Spread},
    Entry, Millis, Recovery,
};
use core::cmp::Reverse;

/// How good a path is for one mount, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grade {
    /// It is up, and leads to the mount's server.
    Good,
    /// Nothing speaks against it.
    Unknown,
    /// It is down, refuses the mount, or could not be shown to lead to its server.
    Poor,
    LosesCalls,
    OtherServer,
}

/// The order in which a connect tries paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    origin: Origin,
    grade: Grade,
    /// A drained path is still better than one that does not work.
    is_drained: bool,
    /// Among poor paths, the one that worked last is the most likely to work next.
    heard: Reverse<Millis>,
    load: Load,
    is_other_path: bool,
    is_unknown: bool,
    order: u32,
}

/// How a path stands to the one over which calls were lost that may have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    SamePath,
    SameSource,
    Unrelated,
}

/// What one decision goes by.
pub(super) struct View<'a, P> {
    pub(super) listed: &'a [P],
    pub(super) service: Option<Service>,
    server: core::net::IpAddr,
    /// The path of the connection, to which it does not matter whether new ones are refused.
    current: Option<P>,
    /// Whether a listed path to the mounted address is up, so that others can be compared with it.
    has_reference: bool,
}

impl<P: Path> View<'_, P> {
    /// Whether `path` leads where the C client would go.
    pub(super) fn is_ddp_eligible(&self, path: &P) -> bool {
        path.is_routed() || path.pair().remote == self.server
    }

    pub(super) fn identity(&self, path: &P) -> Identity {
        match path.with(|state| state.verdict(self.service).identity) {
            _ if self.is_ddp_eligible(path) => Identity::Same,
            Identity::Assumed if self.has_reference => Identity::Unknown,
            identity => identity,
        }
    }

    pub(super) fn grade(&self, path: &P) -> Grade {
        let identity = self.identity(path);
        let is_current = self
            .current
            .as_ref()
            .is_some_and(|current| current.is(path));
        path.with(|state| match identity {
            Identity::Other => Grade::OtherServer,
            _ if state.loses_calls() => Grade::LosesCalls,
            _ if state.is_down() => Grade::Poor,
            _ if !is_current && state.verdict(self.service).refusal.is_some() => Grade::Poor,
            Identity::Unproven => Grade::Poor,
            Identity::Same | Identity::Assumed if state.is_up() => Grade::Good,
            _ => Grade::Unknown,
        })
    }

    pub(super) fn is_listed(&self, path: &P) -> bool {
        self.listed.iter().any(|listed| listed.is(path))
    }
}

impl<P: Path> Recovery<P> {
    pub(super) fn view<'a>(&self, entry: &Entry<'a, P>) -> View<'a, P> {
        let server = self.server.ip().to_canonical();
        let service = self.service();
        let is_reference = |path: &P| {
            path.pair().remote == server
                && path.with(|state| state.is_up() && state.verdict(service).refusal.is_none())
        };
        View {
            listed: entry.paths,
            service,
            server,
            current: self.connection.as_ref().map(|c| c.path.clone()),
            has_reference: entry.paths.iter().any(is_reference),
        }
    }

    /// The paths that the transport may use.
    ///
    /// They are the entry's, or the routing table's if none of those can lead to the server. The
    /// path of calls that may have run stays among them until those have been sent again.
    pub(super) fn candidates<'a>(
        &'a self,
        view: &'a View<'_, P>,
        now: Millis,
    ) -> impl Iterator<Item = &'a P> + 'a {
        let is_barred = |path: &P| view.identity(path) == Identity::Other;
        let routed = view.listed.iter().all(is_barred).then_some(&self.routed);
        let earlier = self.wanted(now).map(|wanted| &wanted.path);
        let earlier = earlier
            .filter(|path| !view.is_listed(path) && !routed.is_some_and(|routed| routed.is(path)));
        let all = view.listed.iter().chain(routed).chain(earlier);
        all.filter(move |path| !is_barred(path))
    }

    pub(super) fn is_assigned(&self, path: &P) -> bool {
        self.assigned.as_ref().is_some_and(|ours| ours.is(path))
    }

    pub(super) fn rank(
        &self,
        view: &View<'_, P>,
        spread: &Spread<'_, P>,
        path: &P,
        now: Millis,
    ) -> Rank {
        let grade = match view.grade(path) {
            // Another mount's verdict is the best guess until this one has its own.
            Grade::Unknown if path.with(|state| state.has_other_server()) => Grade::Poor,
            grade => grade,
        };
        let is_assigned = self.is_assigned(path);
        let (is_drained, heard) = path.with(|state| (state.is_drained(), state.heard));
        let origin = match self.wanted(now) {
            _ if grade >= Grade::LosesCalls => Origin::Unrelated,
            Some(wanted) if wanted.is_over(path) => Origin::SamePath,
            Some(wanted) if wanted.shares_source(path) && grade < Grade::Poor => Origin::SameSource,
            _ => Origin::Unrelated,
        };
        let is_poor = grade >= Grade::Poor;
        let rank = Rank {
            origin,
            grade: if is_poor { grade } else { Grade::Good },
            is_drained,
            heard: Reverse(if is_poor { heard } else { 0 }),
            load: spread.load(path),
            is_other_path: !is_assigned,
            is_unknown: grade == Grade::Unknown,
            order: spread::order(path.pair()),
        };
        if self.avoids_assigned && is_assigned {
            Rank {
                origin: Origin::Unrelated,
                grade: grade.max(Grade::Poor),
                ..rank
            }
        } else {
            rank
        }
    }

    /// A path that is worth leaving a connection for.
    ///
    /// Only one that is known to be good is, so that a mistyped one cannot interrupt a mount.
    pub(super) fn better_path(&self, view: &View<'_, P>, current: &P, now: Millis) -> Option<P> {
        // Nothing tests the routing table's path, which is all that the C client has.
        let needs_routed = view.listed.is_empty() || view.identity(current) == Identity::Other;
        let usable = self
            .candidates(view, now)
            .filter(|&path| match view.grade(path) {
                Grade::Good => true,
                Grade::Unknown if path.is(current) => true,
                _ => path.is_routed() && needs_routed,
            });
        let spread = self.spread(view.listed);
        usable
            .min_by_key(|path| self.rank(view, &spread, path, now))
            .cloned()
    }

    /// Counts the transport as belonging on `path`.
    pub(super) fn assign(&mut self, path: Option<P>) {
        if path.as_ref().is_some_and(|path| self.is_assigned(path)) {
            return;
        }
        if let Some(path) = &path {
            path.with(|state| state.users.add(self.switch));
        }
        let is_move = path.is_some();
        if let Some(left) = core::mem::replace(&mut self.assigned, path) {
            left.with(|state| {
                state.users.remove(self.switch);
                state.failovers += u64::from(is_move && state.is_down());
            });
        }
    }
}
