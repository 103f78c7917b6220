// SPDX-License-Identifier: GPL-2.0

//! Which paths a transport may use, and which of them it should.
//!
//! *Home* is the path that the C client would use: to the mounted address, from the routing table's
//! source. Other paths only add to what that does, and an unknown answer counts as no.
//!
//! A transport moves only to a path whose [`Rank`] is strictly better, so the moves come to an end.

use super::{
    mount::{
        Context,
        Identity, //
    },
    path::PathRef,
    path_list::{
        Pair,
        MAX_PATHS, //
    },
    Millis,
    Origin,
    Recovery, //
};
use core::{
    cmp::Reverse,
    net::IpAddr, //
};

/// For how long the mounted address must be out of reach before a session is made at another.
const STAND_IN_AFTER: Millis = 90_000;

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
}

/// The order in which a transport prefers paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    is_not_resend_path: bool,
    grade: Grade,
    /// A drained path is still better than one that does not work.
    is_drained: bool,
    /// Among poor paths, the one that worked last is the most likely to work next.
    heard: Reverse<Millis>,
    /// How many other transports share the local adapter, the path and the remote address. The
    /// mount's own count first, so that each mount uses all paths. It is zero unless they spread.
    load: [[u16; 3]; 2],
    /// 0 for home, 1 for another path to the mounted address, and 2. It is zero if they spread.
    distance: u8,
    is_not_assigned: bool,
    is_unknown: bool,
    order: u32,
}

/// For each listed path, the other transports of the same mount and of all mounts.
pub(super) type Others = [[u16; 2]; MAX_PATHS];

impl<P: PathRef> Recovery<P> {
    pub(super) fn is_to_mounted(&self, path: &P) -> bool {
        path.is_routed() || path.pair().remote == self.server.ip().to_canonical()
    }

    pub(super) fn is_current(&self, path: &P) -> bool {
        self.has_connection(|c| c.path.is(path))
    }

    pub(super) fn is_assigned(&self, path: &P) -> bool {
        self.assigned.as_ref().is_some_and(|ours| ours.is(path))
    }

    /// The entry's paths, and the routing table's if none of those ends at the mounted address.
    pub(super) fn paths<'a>(&'a self, cx: &Context<'a, P>) -> impl Iterator<Item = &'a P> {
        let has_mounted = cx.entry.paths.iter().any(|path| self.is_to_mounted(path));
        let routed = (!has_mounted).then_some(&self.routed);
        cx.entry.paths.iter().chain(routed)
    }

    /// Whether `path` is to be taken for one to the mounted address, which has long been away.
    pub(super) fn stands_in(&self, path: &P, cx: &Context<'_, P>) -> bool {
        let is_gone = |path: &P| path.with(|s| s.is_down() && cx.now >= s.since + STAND_IN_AFTER);
        let mut mounted = self.paths(cx).filter(|path| self.is_to_mounted(path));
        cx.session().is_some() && cx.trunking(path).has_passed && mounted.all(is_gone)
    }

    /// Whether a change that was sent to `origin` may return over `path`, though that does not pass
    /// for an export which the mount has shown since.
    pub(super) fn may_return(&self, origin: Origin, path: &P, cx: &Context<'_, P>) -> bool {
        let found = cx.trunking(path);
        let has_earlier = |n| n < cx.mount.exports && (1..=found.exports).contains(&n);
        origin.pair == path.pair()
            && origin.exports.is_some_and(has_earlier)
            && !(found.identity == Identity::Same || self.keeps_to_mounted(cx))
    }

    /// Whether a call has to go over `path`, whatever else speaks against that. It is such a change,
    /// or CREATE_SESSION.
    pub(super) fn is_owed(&self, path: &P, cx: &Context<'_, P>) -> bool {
        let may_return = |origin| self.may_return(origin, path, cx);
        self.exchange.is_some_and(|sent| sent.pair == path.pair())
            || self.resend_path(cx.now).is_some_and(may_return)
    }

    /// Whether the transport may connect over `path`. [`Self::plan_check`] has the last word.
    pub(super) fn may_use(&self, path: &P, cx: &Context<'_, P>) -> bool {
        match cx.session() {
            _ if self.is_to_mounted(path) || self.is_owed(path, cx) => true,
            _ if self.keeps_to_mounted(cx) => false,
            None => cx.trunking(path).identity == Identity::Same,
            Some(_) if self.is_making_session => self.stands_in(path, cx),
            Some(_) => cx.trunking(path).identity != Identity::Other,
        }
    }

    pub(super) fn candidates<'a>(&'a self, cx: &'a Context<'a, P>) -> impl Iterator<Item = &'a P> {
        self.paths(cx).filter(|path| self.may_use(path, cx))
    }

    pub(super) fn grade(&self, path: &P, cx: &Context<'_, P>) -> Grade {
        let trunking = cx.trunking(path);
        let is_same = self.is_to_mounted(path) || trunking.identity == Identity::Same;
        // What happens to new connections does not matter to one that works.
        let is_poor = trunking.is_poor && !self.is_current(path);
        let is_owed = self.is_owed(path, cx);
        path.with(|state| match () {
            () if state.loses_calls() => Grade::LosesCalls,
            () if state.is_up() && is_owed => Grade::Good,
            () if state.is_down() || is_poor => Grade::Poor,
            () if state.is_up() && is_same => Grade::Good,
            () => Grade::Unknown,
        })
    }

    /// The path that calls went over when their connection had the addresses `pair`.
    pub(super) fn path_of<'a>(&'a self, pair: Pair, cx: &Context<'a, P>) -> Option<&'a P> {
        let is_mounted = pair.remote == self.server.ip().to_canonical();
        let is_it = |path: &&P| path.pair() == pair || (path.is_routed() && is_mounted);
        self.paths(cx).find(is_it)
    }

    pub(super) fn resend_path(&self, now: Millis) -> Option<Origin> {
        let (origin, until) = self.resend_path?;
        (now <= until).then_some(origin)
    }

    fn is_resend_path(&self, path: &P, cx: &Context<'_, P>) -> bool {
        let is_it = |origin: Origin| self.path_of(origin.pair, cx).is_some_and(|p| p.is(path));
        self.resend_path(cx.now).is_some_and(is_it)
    }

    /// Without a session, a change in flight ties the mount to its path. With krb5i or krb5p, a
    /// WRITE in flight runs twice if its path fails. So such mounts stay at home, and depend on no
    /// more than the C client does, unless their entry asks for transports.
    fn spreads(&self, cx: &Context<'_, P>) -> bool {
        let fails_over = |has_sessions| has_sessions && !cx.mount.has_sealed_writes;
        let spreads = |has_sessions| fails_over(has_sessions) || cx.entry.transports.is_some();
        !self.has_backchannel && cx.mount.has_sessions.is_some_and(spreads)
    }

    pub(super) fn other_transports(&self, cx: &Context<'_, P>) -> Others {
        let mut others = [[0; 2]; MAX_PATHS];
        let paths = cx.entry.paths.iter().filter(|_| self.spreads(cx));
        for (path, others) in paths.zip(&mut others) {
            let all = path.with(|state| state.transports.try_into().unwrap_or(u16::MAX));
            let ours = self.is_assigned(path).into();
            *others = [cx.trunking(path).transports, all].map(|n| n.saturating_sub(ours));
        }
        others
    }

    pub(super) fn rank(&self, path: &P, others: &Others, cx: &Context<'_, P>) -> Rank {
        let (pair, adapter, mut load) = (path.pair(), path.adapter(), [[0u16; 3]; 2]);
        let used = cx.entry.paths.iter().zip(others);
        for (other, counts) in used.filter(|(_, [_, all])| *all != 0) {
            let shares = [
                other.pair().local == pair.local
                    || (adapter.is_some() && other.adapter() == adapter),
                other.is(path),
                other.pair().remote == pair.remote,
            ];
            for (sums, count) in load.iter_mut().zip(counts) {
                for (sum, _) in sums.iter_mut().zip(shares).filter(|(_, shares)| *shares) {
                    *sum = sum.saturating_add(*count);
                }
            }
        }

        let grade = match self.grade(path, cx) {
            grade if self.avoids_assigned && self.is_assigned(path) => grade.max(Grade::Poor),
            grade => grade,
        };
        let is_poor = grade >= Grade::Poor;
        let (is_drained, heard) = path.with(|state| (state.is_drained, state.heard));
        Rank {
            is_not_resend_path: is_poor || !self.is_resend_path(path, cx),
            grade: if is_poor { grade } else { Grade::Good },
            // Beside listed paths, the routing table's serves only where they cannot.
            is_drained: is_drained || path.is_routed(),
            heard: Reverse(if is_poor { heard } else { 0 }),
            load,
            distance: match self.is_to_mounted(path) {
                _ if self.spreads(cx) => 0,
                true => u8::from(Some(pair.local) != self.source),
                false => 2,
            },
            is_not_assigned: !self.is_assigned(path),
            is_unknown: grade == Grade::Unknown,
            order: order(pair),
        }
    }

    /// The best of `current` and the paths that are worth leaving a connection for.
    ///
    /// Only one that is known to be good is, so that a mistyped one cannot interrupt a mount.
    pub(super) fn best_path(&self, current: &P, cx: &Context<'_, P>) -> Option<P> {
        let usable = self
            .candidates(cx)
            .filter(|path| match self.grade(path, cx) {
                Grade::Good => true,
                Grade::Unknown if path.is(current) => true,
                // Nothing tests the routing table's path then, which is all that the C client has.
                _ => cx.entry.paths.is_empty(),
            });
        let others = self.other_transports(cx);
        let best = usable.min_by_key(|path| {
            let rank = self.rank(path, &others, cx);
            // A recall can be lost while the backchannel moves, so that does not even go home.
            let is_move = self.has_backchannel && !path.is(current);
            (rank.is_not_resend_path, rank.is_drained, is_move, rank)
        });
        best.cloned()
    }

    /// Counts the transport as belonging on `path`.
    pub(super) fn assign(&mut self, path: Option<P>, cx: &mut Context<'_, P>) {
        if path.as_ref().is_some_and(|path| self.is_assigned(path)) {
            return;
        }
        if let Some(path) = &path {
            path.with(|state| state.transports += 1);
            cx.judge(path, |v| v.transports = v.transports.saturating_add(1));
        }
        let is_move = path.is_some();
        if let Some(left) = core::mem::replace(&mut self.assigned, path) {
            cx.judge(&left, |v| v.transports = v.transports.saturating_sub(1));
            left.with(|state| {
                state.transports -= 1;
                state.failovers += u64::from(is_move && state.is_down());
            });
        }
    }
}

/// Breaks ties between paths. As the local address goes into it, each host has an order of its own.
fn order(pair: Pair) -> u32 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let halves = [pair.local, pair.remote].map(|address| match address {
        IpAddr::V4(address) => [0, address.to_bits().into()],
        IpAddr::V6(address) => [(address.to_bits() >> 64) as u64, address.to_bits() as u64],
    });
    let mix = |hash: u64, half: &u64| {
        let product = (hash ^ half).wrapping_mul(GOLDEN_RATIO);
        product ^ (product >> 32)
    };
    halves.as_flattened().iter().fold(GOLDEN_RATIO, mix) as u32
}
