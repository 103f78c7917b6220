// SPDX-License-Identifier: GPL-2.0

//! When and how a call is sent, and sent again.
//!
//! A call that changes state on NFSv3 or 4.0 has two dangers once it is sent a second time. Its
//! first copy may arrive late and undo newer changes, or it may have run already. Over the same
//! path the server's reply cache covers both, as it does for the C client. So such a call:
//!
//! - travels in a Read chunk if it might be resent over another path. A late copy then cannot run,
//!   as the queue pair that would serve the chunk is gone.
//! - is resent over another path only once the server's device must have given up reading it.
//! - is resent from another local address only once all paths from its own have been found dead
//!   while the server was answering.

use super::{
    choice::{Grade, View},
    path::{Identity, Path, TEST_PAUSE},
    Connection, Entry, Gate, Millis, Recovery, Wanted,
};
use crate::proto::path_list::{Pair, Resend};

/// The payload of the largest RDMA packet.
pub(crate) const FULL_PACKET: usize = 4096;
/// The payload of the largest one that fits an Ethernet frame of the usual size.
const SMALL_PACKET: usize = 1024;

/// How long a network may hold a packet, with a margin.
const LONGEST_DELAY: Millis = 65_000;
/// A held call is looked at again after this long.
const HOLD: Millis = TEST_PAUSE / 2;
pub(super) const WANTED_FOR: Millis = 3 * HOLD;
/// For this long after a resend, [`super::watch`] has a call repeated that the server may have
/// dropped. By then the C client would have resent it too, and `timeo` takes over.
const REPEAT_FOR: Millis = 60_000;

/// What matters here of a call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallKind {
    pub(crate) is_null: bool,
    /// Running it twice or late could do harm, and no session prevents that.
    pub(crate) changes_state: bool,
    pub(crate) len: usize,
    /// The room for its reply's payload.
    pub(crate) reply_len: usize,
}

/// The connection on which a call was last sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    pair: Pair,
    is_routed: bool,
    ended: Millis,
    /// For how long after that the server's device may accept the response to an RDMA Read.
    read_timeout: Millis,
}

impl Origin {
    pub(super) fn new<P: Path>(connection: &Connection<P>, ended: Millis) -> Self {
        let established = connection.established;
        // A device may take four times 4.096 µs × 2 ^ exponent for each try.
        let tries = u64::from(established.packet_retries) + 1;
        let timeout = |exponent: u8| ((4 * 4096 * tries) << exponent.min(31)) / 1_000_000;
        Self {
            pair: established.pair,
            is_routed: connection.path.is_routed(),
            ended,
            read_timeout: established.ack_timeout.map_or(LONGEST_DELAY, timeout),
        }
    }
}

/// Whether a resent call is repeated before its time-out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Repeat {
    #[default]
    No,
    OnceResent,
    Until(Millis),
}

/// What is remembered of the call in one slot.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CallRecord {
    kind: CallKind,
    /// The same for every copy: a server's reply cache may tell the two forms apart.
    in_chunk: bool,
    repeat: Repeat,
    origin: Option<Origin>,
}

impl CallRecord {
    /// Starts the record of a call that has never been sent.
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

    /// Whether the server may have dropped the call, because it was still running the first copy.
    pub(super) fn may_be_dropped(&self, now: Millis) -> bool {
        matches!(self.repeat, Repeat::Until(end) if now < end)
    }
}

/// The calls that a connection has left unanswered.
#[derive(Default)]
pub(super) struct Lost {
    pub(super) changes_state: bool,
    large_calls: bool,
    large_replies: bool,
    full_calls: u32,
}

impl Lost {
    pub(super) fn add(&mut self, call: &mut CallRecord, origin: Origin, timed_out: bool) {
        call.origin = Some(origin);
        call.repeat = match call.repeat {
            // The C client would have resent it now as well.
            _ if timed_out || !call.kind.changes_state => Repeat::No,
            Repeat::No => Repeat::OnceResent,
            repeat => repeat,
        };
        self.changes_state |= call.kind.changes_state;
        self.large_calls |= call.kind.len > SMALL_PACKET;
        self.large_replies |= call.kind.reply_len > SMALL_PACKET;
        self.full_calls += u32::from(call.fills_packet());
    }

    pub(super) fn has_large_call(&self) -> bool {
        self.large_calls || self.large_replies
    }

    /// Whether something large was lost in a direction in which no full packet got through.
    pub(super) fn lacks_proof(&self, full_calls_sent: u64, had_full_reply: bool) -> bool {
        (self.large_calls && full_calls_sent <= self.full_calls.into())
            || (self.large_replies && !had_full_reply)
    }
}

/// Whether `entry` lets a call that was sent over `pair` be resent over another path.
pub(super) fn has_alternates<P: Path>(entry: &Entry<'_, P>, pair: Pair) -> bool {
    let mut others = entry
        .paths
        .iter()
        .map(P::pair)
        .filter(|&other| other != pair);
    others.any(|other| entry.resend == Resend::Any || other.local == pair.local)
}

/// What to do with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Send,
    /// Let the others pass, and ask again after so long.
    Hold(Millis),
    /// Send nothing until [`Recovery::blocks_calls`] no longer holds.
    Wait,
}

/// How to send a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) in_chunk: bool,
    /// On a hard mount, it does not time out sooner than this.
    pub(crate) shortest_wait: Millis,
}

impl<P: Path> Recovery<P> {
    /// Whether `call` may go without asking [`Self::admit`]. Most can.
    #[inline]
    pub(crate) fn admits_at_once(&self, call: &CallRecord) -> bool {
        let is_open = |c: &Connection<P>| c.gate == Gate::Open && c.drain.is_none();
        call.origin.is_none() && self.connection.as_ref().is_some_and(is_open)
    }

    /// Whether calls are waiting for a test of the connection's own path.
    pub(crate) fn awaits_test(&self) -> bool {
        let connection = self.connection.as_ref();
        connection.is_some_and(|c| c.gate == Gate::Testing)
    }

    pub(crate) fn blocks_calls(&self) -> bool {
        let is_shut = |c: &Connection<P>| matches!(c.gate, Gate::Testing | Gate::Tested);
        let connection = self.connection.as_ref();
        connection.is_some_and(|c| is_shut(c) || c.drain.is_some())
    }

    /// Decides whether `call` goes out now.
    pub(crate) fn admit(
        &mut self,
        call: &mut CallRecord,
        entry: &Entry<'_, P>,
        now: Millis,
    ) -> Admission {
        let view = self.view(entry);
        if !call.kind.is_null {
            self.check_server(&view, now);
        }
        if self.blocks_calls() {
            return Admission::Wait;
        }
        let (Some(connection), Some(origin)) = (&self.connection, call.origin) else {
            return Admission::Send;
        };

        let pair = connection.established.pair;
        // Where the routing table alone decides, we go wherever the C client would.
        let is_same = origin.pair == pair || (origin.is_routed && connection.path.is_routed());
        if call.kind.changes_state && !is_same {
            let late = if call.in_chunk {
                origin.read_timeout.min(LONGEST_DELAY)
            } else {
                LONGEST_DELAY
            };
            let left = (origin.ended + late).saturating_sub(now);
            let since = connection.since;
            let needs_source = origin.pair.local != pair.local
                && self.may_use_source(&view, entry.resend, origin.pair, since, now);
            if left != 0 || needs_source {
                self.want(&view, origin.pair, now);
                return Admission::Hold(if left == 0 { HOLD } else { left.min(HOLD) });
            }
        }

        call.repeat = match call.repeat {
            // The reply cache cannot know it.
            _ if origin.pair.local != pair.local => Repeat::No,
            Repeat::OnceResent => Repeat::Until(now + REPEAT_FOR),
            repeat => repeat,
        };
        Admission::Send
    }

    /// Whether a call that was sent over `origin` should wait for its local address.
    ///
    /// Only a test that began after the present connection was made, `since`, shows a path to be
    /// dead. An older one may have met an outage of the server.
    fn may_use_source(
        &self,
        view: &View<'_, P>,
        resend: Resend,
        origin: Pair,
        since: Millis,
        now: Millis,
    ) -> bool {
        let wanted = self.wanted(now).filter(|wanted| wanted.pair == origin);
        let is_from_source = |path: &&P| {
            path.pair().local == origin.local || wanted.is_some_and(|w| w.is_over(path))
        };
        let mut paths = self.candidates(view, now).filter(is_from_source);
        paths.any(|path| {
            let is_dead = path.with(|state| state.found_dead >= Some(since));
            (resend == Resend::SameSource && view.is_listed(path)) || !is_dead
        })
    }

    fn want(&mut self, view: &View<'_, P>, pair: Pair, now: Millis) {
        let until = now + WANTED_FOR;
        if let Some(wanted) = self.wanted.as_mut().filter(|wanted| wanted.pair == pair) {
            wanted.until = until;
            return;
        }
        // Calls from two lost connections take turns, the later ones first.
        let is_taken = self.wanted(now).is_some();
        let from_source = view.listed.iter().filter(|p| p.pair().local == pair.local);
        if let (Some(path), false) = (from_source.min_by_key(|p| p.pair() != pair), is_taken) {
            let path = path.clone();
            self.wanted = Some(Wanted { path, pair, until });
        }
    }

    /// Opens the gate, unless the connection's path is to be tested or left first.
    pub(super) fn check_server(&mut self, view: &View<'_, P>, now: Millis) {
        let Some(connection) = self.connection.as_ref().filter(|c| c.gate != Gate::Open) else {
            return;
        };
        let path = &connection.path;
        let is_good = |other: &&P| !other.is(path) && view.grade(other) == Grade::Good;
        let gate = match (connection.gate, view.identity(path)) {
            (_, Identity::Same | Identity::Assumed) => Gate::Open,
            (_, Identity::Other) => Gate::Tested,
            _ if self.reference(view, Some(path)).is_none() => {
                self.note_identity(path, Identity::Assumed, now);
                Gate::Open
            }
            (Gate::Tested, _) => match self.candidates(view, now).find(is_good) {
                Some(_) => Gate::Tested,
                None => Gate::Open,
            },
            _ => Gate::Testing,
        };
        if let Some(connection) = &mut self.connection {
            connection.gate = gate;
        }
    }

    /// `call` has been admitted, and has a credit.
    #[inline]
    pub(crate) fn sending(&mut self, call: &mut CallRecord) {
        let Some(connection) = &mut self.connection else {
            return;
        };
        if call.origin.is_none() {
            call.in_chunk = call.kind.changes_state && connection.has_alternates;
        }
        connection.full_calls += u64::from(call.fills_packet());
    }

    #[inline]
    pub(crate) fn terms(&self, call: &CallRecord) -> Terms {
        Terms {
            in_chunk: call.in_chunk,
            shortest_wait: self.shortest_reply_wait(),
        }
    }
}
