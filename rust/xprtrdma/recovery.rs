// SPDX-License-Identifier: GPL-2.0

//! Runs a transport's [`Recovery`]: gives it the server's entry, the time and the calls in flight,
//! and does what it says about sending and draining.

use crate::{
    cause::Cause,
    health::Health,
    multipath::{
        path::Path,
        table::{Destination, Table},
    },
    nfs_ulb,
    proto::{
        identity::{Question, CALL_PREFIX_LEN},
        recovery::{
            path::Path as _,
            resend::{Admission, CallKind, CallRecord, Terms},
            watch::{Actions, Drain, InFlight},
            Delivered, Entry, Millis, Recovery,
        },
    },
    settings, trace,
};
use core::net::SocketAddr;
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc, SpinLock,
    },
    try_pin_init,
};
use kernel_ext::{
    compat::{EBADSLT, ENOTCONN},
    random,
    sunrpc::{SendLocked, SendingRqst, Transport, Xprt},
};

/// What a [`Supervisor`] needs of the transport that owns it.
pub(crate) trait Supervised: Transport {
    /// SUNRPC's number for the transport.
    fn id(&self) -> u32;

    /// Fails the connection, if there is one. This must not sleep.
    fn disconnect(&self, cause: Cause);
}

#[derive(Clone, Copy, Default)]
struct Slot {
    call: CallRecord,
    /// Whether the slot's last call was given a credit on the present connection.
    is_admitted: bool,
}

pub(crate) struct Guarded {
    pub(crate) machine: Recovery<Arc<Path>>,
    slots: KVVec<Slot>,
    /// By what a path test can recognise the mount's server.
    pub(crate) question: Option<Question>,
}

/// What [`Supervisor::admit`] has decided.
pub(crate) enum Decision {
    Send(Terms),
    Hold(Millis),
}

#[pin_data]
pub(crate) struct Supervisor {
    table: Arc<Table>,
    /// Also keeps a call from starting just as a drain ends the connection.
    #[pin]
    guarded: SpinLock<Guarded>,
    /// Follows the machine, so that freeing a slot needs no lock.
    is_draining: AtomicFlag,
    /// Whether to make a question from the next call.
    wants_question: AtomicFlag,
    /// Follows the entry, for the send path.
    transports_wanted: Atomic<u32>,
}

fn destination(xprt: &Xprt<impl Supervised>, server: SocketAddr) -> Destination {
    Destination {
        namespace: xprt.net().id(),
        server: server.ip().to_canonical(),
    }
}

impl Guarded {
    fn set_question(&mut self, question: Question) {
        self.machine.set_method(question.method);
        self.question = Some(question);
    }

    fn in_flight(&self, xprt: &Xprt<impl Supervised>, now: Millis) -> InFlight {
        let slots = self.slots.iter().enumerate();
        let slots = slots.filter(|(index, slot)| slot.is_admitted && xprt.is_in_flight(*index));
        InFlight::count(slots.map(|(_, slot)| &slot.call), now)
    }

    /// Looks for a better path at once.
    pub(crate) fn reconsider(
        &mut self,
        xprt: &Xprt<impl Supervised>,
        entry: &Entry<'_, Arc<Path>>,
        now: Millis,
    ) {
        let calls = self.in_flight(xprt, now);
        self.machine.reconsider(calls, entry, now);
    }

    fn finish_drain(&self, xprt: &Xprt<impl Supervised>, now: Millis) {
        let cause = match self.machine.drained(self.in_flight(xprt, now)) {
            Some(Drain::Move) => Cause::Moved,
            Some(Drain::Repeat) => Cause::Repeat,
            Some(Drain::Abandon) => Cause::LosesCalls,
            None => return,
        };
        xprt.disconnect(cause);
    }

    fn kind_of(&self, call: &SendingRqst<'_, impl Transport>) -> CallKind {
        let procedure = call.procedure();
        let has_sessions = match &self.question {
            Some(question) if question.is_final() => question.has_sessions,
            _ => call.is_moveable(),
        };
        CallKind {
            is_null: procedure.number == 0,
            changes_state: nfs_ulb::changes_state(procedure, has_sessions),
            len: call.size(),
            reply_len: call.reply_payload_len(),
        }
    }

    #[inline]
    fn get_cong(&mut self, call: &SendingRqst<'_, impl Transport>) -> Result<Decision> {
        let slot = self.slots.get_mut(call.slot()).ok_or(ENOTCONN)?;
        if !call.has_cong() {
            call.get_cong().then_some(()).ok_or(EBADSLT)?;
            self.machine.sending(&mut slot.call);
        }
        slot.is_admitted = true;
        Ok(Decision::Send(self.machine.terms(&slot.call)))
    }
}

impl Supervisor {
    pub(crate) fn new(
        table: Arc<Table>,
        server: SocketAddr,
        slots: usize,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            table,
            guarded <- new_spinlock!(Guarded {
                machine: Recovery::new(Path::routed()?, server, random::get_u64()),
                slots: KVVec::from_elem(Slot::default(), slots, GFP_KERNEL)?,
                question: None,
            }),
            is_draining: AtomicFlag::new(false),
            wants_question: AtomicFlag::new(true),
            transports_wanted: Atomic::new(1),
        })
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
    }

    #[inline]
    pub(crate) fn transports_wanted(&self) -> u32 {
        self.transports_wanted.load(Relaxed)
    }

    pub(crate) fn now(&self) -> Millis {
        self.table.now()
    }

    pub(crate) fn connect_delay(&self) -> Millis {
        self.guarded.lock().machine.connect_delay(self.now())
    }

    /// Calls `f` with the state, the entry for `server` and the time. `f` must not sleep.
    pub(crate) fn update_for<R>(
        &self,
        xprt: &Xprt<impl Supervised>,
        server: SocketAddr,
        f: impl FnOnce(&mut Guarded, &Entry<'_, Arc<Path>>, Millis) -> R,
    ) -> R {
        self.table.consult(destination(xprt, server), |entry| {
            self.transports_wanted.store(entry.transports(), Relaxed);
            let (mut guarded, now) = (self.guarded.lock(), self.now());
            let machine = &guarded.machine;
            let (was_blocking, from) = (machine.blocks_calls(), machine.assigned().cloned());
            let result = f(&mut guarded, entry, now);

            let machine = &guarded.machine;
            match (from, machine.assigned()) {
                (Some(from), Some(to)) if !from.is(to) && !from.is_routed() => {
                    trace::failover(xprt.id(), &from.name, &to.name);
                }
                _ => {}
            }
            self.is_draining.store(machine.is_draining(), Relaxed);
            if machine.is_draining() {
                guarded.finish_drain(xprt, now);
            } else if was_blocking && !machine.blocks_calls() {
                xprt.write_space();
            }
            result
        })
    }

    /// The same, for the server that the transport last connected to.
    pub(crate) fn update<R>(
        &self,
        xprt: &Xprt<impl Supervised>,
        f: impl FnOnce(&mut Guarded, &Entry<'_, Arc<Path>>, Millis) -> R,
    ) -> R {
        let server = self.guarded.lock().machine.server();
        self.update_for(xprt, server, f)
    }

    /// Whether the transport's entry has `path`.
    pub(crate) fn is_listed(&self, xprt: &Xprt<impl Supervised>, path: &Arc<Path>) -> bool {
        let server = self.guarded.lock().machine.server();
        self.table.consult(destination(xprt, server), |entry| {
            entry.paths.iter().any(|listed| listed.is(path))
        })
    }

    /// Gives `call` a credit or has it held, or fails with "try again".
    #[inline]
    pub(crate) fn admit<T: Supervised>(
        &self,
        xprt: &SendLocked<'_, T>,
        path: &Path,
        health: &Health<T>,
        call: &SendingRqst<'_, T>,
    ) -> Result<Decision> {
        if self.wants_question.load(Relaxed) {
            self.make_question(call);
        }
        // Another transport has found the path dead while this one was idle.
        let is_doomed = path.is_down() && !xprt.has_calls_in_flight();

        let mut guard = self.guarded.lock();
        let guarded = &mut *guard;
        if health.has_ended() {
            return Err(ENOTCONN);
        }
        if call.has_cong() {
            return guarded.get_cong(call);
        }
        let kind = (!call.was_sent()).then(|| guarded.kind_of(call));
        let slot = guarded.slots.get_mut(call.slot()).ok_or(ENOTCONN)?;
        slot.is_admitted = false;
        if let Some(kind) = kind {
            slot.call = CallRecord::new(kind);
        }
        if !is_doomed && guarded.machine.admits_at_once(&slot.call) {
            return guarded.get_cong(call);
        }
        drop(guard);
        self.admit_with_entry(xprt, health, call, is_doomed)
    }

    #[cold]
    fn admit_with_entry<T: Supervised>(
        &self,
        xprt: &SendLocked<'_, T>,
        health: &Health<T>,
        call: &SendingRqst<'_, T>,
        is_doomed: bool,
    ) -> Result<Decision> {
        self.update(xprt, |guarded, entry, now| {
            if health.has_ended() {
                return Err(ENOTCONN);
            }
            if is_doomed {
                guarded.reconsider(xprt, entry, now);
            }
            let slot = guarded.slots.get_mut(call.slot()).ok_or(ENOTCONN)?;
            match guarded.machine.admit(&mut slot.call, entry, now) {
                Admission::Send => guarded.get_cong(call),
                Admission::Hold(time) => Ok(Decision::Hold(time)),
                Admission::Wait => {
                    xprt.wait_for_buffer_space();
                    guarded.reconsider(xprt, entry, now);
                    if !guarded.machine.blocks_calls() {
                        xprt.write_space();
                    }
                    Err(EAGAIN)
                }
            }
        })
    }

    #[cold]
    #[inline(never)]
    fn make_question(&self, call: &SendingRqst<'_, impl Transport>) {
        let mut buffer = [0; CALL_PREFIX_LEN];
        let question = nfs_ulb::call_prefix(call, &mut buffer)
            .and_then(|prefix| Question::from_call(prefix, call.is_moveable()));
        let Some(question) = question else {
            return;
        };

        let mut guarded = self.guarded.lock();
        let was_final = guarded.question.as_ref().is_some_and(Question::is_final);
        if question.is_final() || !was_final {
            guarded.set_question(question);
            self.wants_question.store(false, Relaxed);
        }
    }

    /// Lets a new transport of the same mount go by the verdicts on its paths from the start.
    pub(crate) fn inherit_question(&self, main: &Self) {
        let question = main.guarded.lock().question;
        if let Some(question) = question {
            self.guarded.lock().set_question(question);
        }
    }

    pub(crate) fn awaits_test(&self) -> bool {
        self.guarded.lock().machine.awaits_test()
    }

    /// The file that the question is about may be gone.
    pub(crate) fn renew_question(&self) {
        self.wants_question.store(true, Relaxed);
    }

    /// A slot has been freed. This does not sleep.
    #[inline]
    pub(crate) fn call_ended(&self, xprt: &Xprt<impl Supervised>) {
        if self.is_draining.load(Relaxed) {
            self.guarded.lock().finish_drain(xprt, self.now());
        }
    }

    /// A second has passed. Also says whether a path test is due.
    pub(crate) fn tick(&self, xprt: &Xprt<impl Supervised>, heard: bool) -> (Actions, bool) {
        self.update(xprt, |guarded, entry, now| {
            // An NFSv4.0 mount's first calls have no handle, but later ones will.
            if !guarded.question.as_ref().is_some_and(Question::is_final) {
                self.renew_question();
            }
            let (calls, machine) = (guarded.in_flight(xprt, now), &mut guarded.machine);
            let actions = machine.tick(heard, calls, settings::probe_seconds(), entry, now);
            (actions, machine.is_test_due(entry, now))
        })
    }

    /// A second has passed without a connection. Says whether a probe is due, if the entry has paths.
    pub(crate) fn idle_tick(&self, xprt: &Xprt<impl Supervised>) -> Option<bool> {
        self.update(xprt, |guarded, entry, now| {
            let is_due = || !xprt.has_tasks() && guarded.machine.is_test_due(entry, now);
            (!entry.paths.is_empty()).then(is_due)
        })
    }

    /// The connection is gone. Returns whether its path has shown that it loses large packets.
    pub(crate) fn disconnected(
        &self,
        xprt: &Xprt<impl Supervised>,
        cause: Cause,
        delivered: Delivered,
    ) -> bool {
        self.update(xprt, |guarded, _, now| {
            let slots = guarded.slots.iter_mut().enumerate();
            let unanswered = slots.filter_map(|(index, slot)| {
                let is_admitted = core::mem::take(&mut slot.is_admitted);
                (is_admitted && xprt.is_in_flight(index)).then_some(&mut slot.call)
            });
            (guarded.machine).disconnected(cause.end(), delivered, unanswered, now)
        })
    }
}
