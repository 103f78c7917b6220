// SPDX-License-Identifier: GPL-2.0

//! When a call is sent, and over which path it is sent again.
//!
//! Only the server's reply cache keeps a change on NFSv3 or 4.0 from running twice or late, and
//! that goes by the client's address and is each node's own. So a change that has been sent is sent
//! again only between the same two addresses, as with the C client.

use super::{
    choice::Grade,
    mount::Context,
    path::PathRef,
    path_list::Resend,
    Millis,
    Origin,
    Recovery, //
};
use crate::nfs::{
    trunking::Subject,
    ulb::Effect, //
};

/// The payload of the largest RDMA packet.
pub(crate) const FULL_PACKET: usize = 4096;

/// How long a network may hold a packet, with a margin.
const LONGEST_DELAY: Millis = 65_000;
/// A held call is looked at again after this long.
pub(crate) const HOLD: Millis = 1_000;
/// What a held call asks for lapses after this long, in case its task is killed.
pub(super) const RESEND_PATH_LAPSE: Millis = 3 * HOLD;

/// What matters here of a call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallKind {
    pub(crate) effect: Effect,
    pub(crate) has_sessions: bool,
    pub(crate) len: usize,
    /// The room for its reply's payload.
    pub(crate) reply_len: usize,
}

/// What is remembered of the call in one slot.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallRecord {
    pub(crate) kind: CallKind,
    /// Where it must be sent again.
    pub(super) origin: Option<Origin>,
    held_until: Millis,
}

impl CallRecord {
    /// Starts the record of a call that has never been sent.
    #[inline]
    pub(crate) fn new(kind: CallKind) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn fills_packet(&self) -> bool {
        self.kind.len >= FULL_PACKET
    }

    /// If so, nothing that the C client would not do may cost the call its connection.
    #[inline]
    pub(crate) fn is_unrepeatable(&self) -> bool {
        matches!(self.kind.effect, Effect::Change | Effect::Uncached)
    }

    /// What the call is waiting for, if it is being held.
    pub(crate) fn held_for(&self, now: Millis) -> Option<Origin> {
        self.origin.filter(|_| now < self.held_until)
    }
}

/// The calls that a transport has been given, and that are not complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Calls {
    /// Those that have been sent on the connection.
    pub(crate) in_flight: u32,
    /// Those of them for which [`CallRecord::is_unrepeatable`] holds.
    pub(super) unrepeatable: u32,
    /// Those of them that fill a packet.
    pub(super) full: u32,
    /// Those that wait for another path.
    pub(super) held: u32,
}

impl Calls {
    /// Counts the records of all slots, each with whether its call is in flight.
    pub(crate) fn count<'a>(
        calls: impl Iterator<Item = (&'a CallRecord, bool)>,
        now: Millis,
    ) -> Self {
        calls.fold(Self::default(), |sum, (call, is_in_flight)| Self {
            in_flight: sum.in_flight + u32::from(is_in_flight),
            unrepeatable: sum.unrepeatable + u32::from(is_in_flight && call.is_unrepeatable()),
            full: sum.full + u32::from(is_in_flight && call.fills_packet()),
            held: sum.held + u32::from(now < call.held_until),
        })
    }
}

impl<P: PathRef> Recovery<P> {
    /// Whether `call` must be read for its [`Subject`]. If not, [`Subject::Nothing`] will do.
    #[inline]
    pub(crate) fn needs_subject(&self, call: &CallRecord) -> bool {
        self.is_multipath
            || call.kind.effect == Effect::NewExport
            || self.wants_query
            || self.is_making_session
            || self.has_connection(|c| c.established.session.is_some())
    }

    /// Whether to set `sa_cachethis` in this copy of `call`. A failover would otherwise run it
    /// twice where the C client waits.
    #[inline]
    pub(crate) fn wants_cached(&self, call: &CallRecord) -> bool {
        let effect = call.kind.effect;
        effect == Effect::Cached || (effect == Effect::Uncached && self.is_multipath)
    }

    /// Whether `call` may go without asking [`Self::admit`]. Most can. `exports` returns
    /// [`Mount::exports`](super::mount::Mount::exports), which another transport may have raised.
    #[inline]
    pub(crate) fn admits_at_once(
        &self,
        call: &CallRecord,
        subject: Subject<'_>,
        exports: impl FnOnce() -> u8,
    ) -> bool {
        let Some(connection) = &self.connection else {
            return false;
        };
        let is_known = match subject {
            Subject::Session(session) => connection.session == Some(session),
            Subject::File { .. } => !self.wants_query,
            Subject::Kerberos => self.keeps_to_mounted,
            Subject::Nothing => true,
        };
        let is_news = match call.kind.effect {
            Effect::NewExport | Effect::ExchangeId | Effect::CreateSession => true,
            Effect::Uncached => self.is_multipath && !self.has_sealed_writes,
            _ => false,
        };
        is_known
            && !is_news
            && call.origin.is_none()
            && !(self.is_making_session || connection.is_misplaced || connection.is_barred)
            && connection
                .exports
                .is_none_or(|checked| checked == exports())
    }

    /// Decides whether `call` may go out beside the `calls` that are in flight, once
    /// [`Self::is_quiescing`] no longer holds. If not, it lets the others pass for [`HOLD`].
    pub(crate) fn admit(
        &mut self,
        call: &mut CallRecord,
        subject: Subject<'_>,
        calls: Calls,
        cx: &mut Context<'_, P>,
    ) -> bool {
        call.held_until = cx.now + RESEND_PATH_LAPSE;
        if self.cannot_compare(call, subject, cx) {
            return false;
        }
        self.learn(call, subject, cx);
        if call.kind.effect == Effect::CreateSession {
            // `nfsd4_create_session()` answers NFS4ERR_CLID_INUSE to another address, which is
            // fatal.
            call.origin = self.exchange;
        }
        if self.must_hold(call, cx) {
            return false;
        }
        call.held_until = 0;
        self.reconsider(calls, true, cx);
        true
    }

    /// Whether `call` is for a new export while the mounted address is away. It then waits alone,
    /// as nothing could be compared, and the other exports keep the path that they have failed over
    /// to.
    fn cannot_compare(&self, call: &CallRecord, subject: Subject<'_>, cx: &Context<'_, P>) -> bool {
        let (Effect::NewExport, Subject::File { .. }) = (call.kind.effect, subject) else {
            return false;
        };
        if !(self.has_connection(|c| c.exports.is_some()) && cx.is_new_export(subject)) {
            return false;
        }
        let mut mounted = self.paths(cx).filter(|path| self.is_to_mounted(path));
        mounted.all(|path| {
            // A drained path may have been unplugged, as only a waiting call has it tested.
            let is_in_doubt = path.with(|state| {
                state.awaited_until = cx.now + RESEND_PATH_LAPSE;
                state.is_drained && cx.now >= state.heard + RESEND_PATH_LAPSE
            });
            is_in_doubt || self.grade(path, cx) >= Grade::Poor
        })
    }

    /// Takes note of what `call` shows of its mount, and of the server that it needs.
    fn learn(&mut self, call: &CallRecord, subject: Subject<'_>, cx: &mut Context<'_, P>) {
        cx.learn(subject);
        if subject != Subject::Nothing {
            let has_sessions = call.kind.has_sessions || cx.mount.has_sessions == Some(true);
            cx.mount.has_sessions = Some(has_sessions);
        }
        self.keeps_to_mounted |= subject == Subject::Kerberos;
        self.wants_query &= cx.mount.query.is_none() || cx.mount.is_query_stale;
        match (call.kind.effect, subject) {
            (Effect::ExchangeId, _) => (self.is_making_session, self.exchange) = (true, None),
            (Effect::CreateSession, _) => self.is_making_session = true,
            (Effect::NewExport, Subject::File { .. }) => cx.learn_export(subject),
            (_, Subject::Session(_) | Subject::Kerberos) => {
                (self.is_making_session, self.exchange) = (false, None);
            }
            _ => {}
        }
        // With several paths, any other such call has been changed to have its reply cached.
        self.has_sealed_writes |= call.kind.effect == Effect::Uncached && self.is_multipath;
        cx.mount.has_sealed_writes |= self.has_sealed_writes;
        if let Some(connection) = &mut self.connection {
            connection.is_barred |= connection.exports.is_some_and(|n| n != cx.mount.exports);
        }
        if let (Subject::Session(session), Some(connection)) = (subject, &mut self.connection) {
            let checked = connection.established.session;
            connection.is_barred |= checked.is_some_and(|checked| checked != session);
            connection.session = Some(session);
        }
    }

    /// Whether the connection is barred, and is kept for changes that may return over its path.
    pub(super) fn is_for_changes_only(&self, cx: &Context<'_, P>) -> bool {
        self.has_connection(|c| c.is_barred && c.exports.is_some() && self.is_owed(&c.path, cx))
    }

    /// Whether `call` has to wait for another path than the connection's.
    fn must_hold(&mut self, call: &CallRecord, cx: &Context<'_, P>) -> bool {
        let (Some(connection), now) = (&self.connection, cx.now) else {
            return false;
        };
        if self.is_for_changes_only(cx) {
            let (pair, exports) = (connection.established.pair, connection.exports);
            let belongs = |origin: Origin| origin.pair == pair && origin.exports <= exports;
            return !call.origin.is_some_and(belongs);
        }
        let Some(origin) = call.origin else {
            return false;
        };
        // Where the routing table alone decides, we go wherever the C client would.
        if origin.pair == connection.established.pair
            || (origin.is_routed && connection.path.is_routed())
        {
            return false;
        }
        let may_still_arrive = now < origin.ended + LONGEST_DELAY;
        let path = self.path_of(origin.pair, cx);
        let Some(path) = path.filter(|path| !self.is_current(path)) else {
            // The administrator has removed it.
            return may_still_arrive;
        };

        path.with(|state| state.awaited_until = now + RESEND_PATH_LAPSE);
        let may_return = self.may_return(origin, path, cx) && path.with(|state| state.is_up());
        if may_return || (self.may_use(path, cx) && self.grade(path, cx) == Grade::Good) {
            // Calls from two lost connections take turns.
            if self.resend_path(now).is_none_or(|o| o.pair == origin.pair) {
                self.resend_path = Some((origin, now + RESEND_PATH_LAPSE));
            }
            return true;
        }
        // The routing table's path takes the place of the last listed one to the mounted address.
        let is_removed = path.is_routed() && !origin.is_routed;
        let may_leave = cx.entry.resend == Resend::Any && call.kind.effect == Effect::Change;
        may_still_arrive || !(is_removed || may_leave)
    }

    /// `call` has been admitted, and has a credit.
    #[inline]
    pub(crate) fn sending(&mut self, call: &CallRecord, now: impl FnOnce() -> Millis) {
        if let Some(connection) = &mut self.connection {
            connection.full_calls += u64::from(call.fills_packet());
            if call.kind.effect == Effect::ExchangeId {
                self.exchange = Some(Origin::new(connection, now()));
            }
        }
    }
}
