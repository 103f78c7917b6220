// SPDX-License-Identifier: GPL-2.0

//! Tells a transport's [`Recovery`] what happens, and does what it says about sending and
//! quiescing.
//!
//! The policy neither locks nor reads a clock. [`Supervisor::decide`] takes the locks, and gives it
//! the server's entry and the time. The events that concern calls have methods of their own.

use super::{
    first_error::FirstError,
    now, //
};
use crate::{
    cause::Cause,
    multipath::{
        path::Path,
        table::{
            Paths,
            Table, //
        }, //
    },
    nfs::{
        session,
        trunking::{
            Subject,
            TrunkingQuery, //
        },
        ulb::{
            self,
            Effect, //
        }, //
    },
    policy::{
        self,
        mount::{
            Mount,
            PathTrunking,
            MAX_EXPORTS, //
        },
        path::{
            PathFault,
            PathRef as _, //
        },
        path_list::MAX_PATHS,
        resend::{
            CallKind,
            CallRecord,
            Calls, //
        },
        watch::{
            Actions,
            Inquiry,
            Quiesce, //
        },
        EntrySettings,
        Millis,
        Origin,
        Recovery,
        RepliesSeen, //
    },
    settings,
    trace, //
};
use core::{
    mem,
    net::SocketAddr, //
};
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        SpinLock,
        SpinLockGuard, //
    },
    try_pin_init, //
};
use kernel_ext::{
    compat::{
        ENOBUFS,
        ENOTCONN, //
    },
    random,
    sunrpc::{
        EncodedRqst,
        SendLocked,
        SendingRqst,
        Transport,
        Xprt, //
    }, //
};

type Context<'a> = policy::mount::Context<'a, Arc<Path>>;

/// What the transports of one mount share.
pub(crate) struct MountState {
    mount: Mount,
    trunkings: KVec<Option<PathTrunking<Arc<Path>>>>,
    exports: KVec<Option<TrunkingQuery>>,
}

type SharedMount = Arc<SpinLock<MountState>>;

fn new_mount() -> Result<SharedMount> {
    let state = MountState {
        mount: Mount::default(),
        trunkings: KVec::from_elem(None, MAX_PATHS, GFP_KERNEL)?,
        exports: KVec::from_elem(None, MAX_EXPORTS, GFP_KERNEL)?,
    };
    Arc::pin_init(new_spinlock!(state), GFP_KERNEL)
}

/// What `call` asks for, in the terms of the upper-layer binding.
#[inline]
pub(crate) fn procedure<'a>(call: &'a EncodedRqst<'_, impl Transport>) -> ulb::Procedure<'a> {
    let procedure = call.procedure();
    ulb::Procedure {
        program: procedure.program,
        version: procedure.version,
        number: procedure.number,
        name: procedure.name().to_bytes(),
    }
}

/// What a [`Supervisor`] needs of the transport that owns it. None of this may sleep.
pub(crate) trait Supervised: Transport {
    /// SUNRPC's number for the transport.
    fn id(&self) -> u32;

    /// Fails the connection, if there is one.
    fn disconnect(&self, cause: Cause);

    fn probe(&self);

    /// Whether a probe has yet to be acknowledged.
    fn is_probing(&self) -> bool;
}

#[derive(Clone, Copy, Default)]
struct CallSlot {
    call: CallRecord,
    /// Whether the slot's last call was given a credit on the present connection.
    is_admitted: bool,
}

struct Guarded {
    policy: Recovery<Arc<Path>>,
    mount: SharedMount,
    /// Whether `mount` was made for another transport.
    has_joined: bool,
    slots: KVVec<CallSlot>,
    has_sessions: bool,
    /// Whether a probe may be under way.
    has_probed: bool,
}

/// A call that may be sent, if it gets a credit. This holds the supervisor's spinlock, so the
/// connection is neither probed nor left before the call counts as in flight.
pub(crate) struct Admitted<'a> {
    guarded: SpinLockGuard<'a, Guarded>,
    slot: usize,
}

impl Admitted<'_> {
    /// The call has a credit, which `is_new` unless an earlier try took it. Returns the least time
    /// for which it waits for its reply on a hard mount.
    #[inline]
    pub(crate) fn sending(mut self, is_new: bool) -> Millis {
        let Guarded { policy, slots, .. } = &mut *self.guarded;
        if let Some(slot) = slots.get_mut(self.slot) {
            if is_new {
                policy.sending(&slot.call, now);
            }
            slot.is_admitted = true;
        }
        policy.shortest_reply_wait()
    }
}

/// A transport's [`Recovery`], and what that needs to know of its calls.
#[pin_data]
pub(crate) struct Supervisor {
    table: Arc<Table>,
    /// Also keeps a call from starting just as quiescing ends the connection, or a probe is posted.
    #[pin]
    guarded: SpinLock<Guarded>,
    /// Follows the policy, so that freeing a slot needs no lock.
    is_quiescing: AtomicFlag,
    /// Follows the policy, so that preparing a call needs no lock.
    is_multipath: AtomicFlag,
    /// Follows the entry, for the send path.
    transports_wanted: Atomic<u32>,
}

impl Guarded {
    fn calls(&self, xprt: &Xprt<impl Supervised>, now: Millis) -> Calls {
        let slots = self.slots.iter().enumerate();
        let calls = slots.map(|(at, slot)| (&slot.call, slot.is_admitted && xprt.is_in_flight(at)));
        Calls::count(calls, now)
    }

    fn probe(&mut self, xprt: &Xprt<impl Supervised>) {
        self.has_probed = true;
        xprt.probe();
    }

    fn finish_quiesce(&self, xprt: &Xprt<impl Supervised>, now: Millis) {
        match self.policy.quiesced(self.calls(xprt, now)) {
            Some(Quiesce::Move | Quiesce::Quit) => xprt.disconnect(Cause::Moved),
            Some(Quiesce::Abandon) => xprt.disconnect(Cause::LosesCalls),
            None => {}
        }
    }

    /// Makes the record of `call` fit this copy of it. `discard` runs before the call is changed.
    #[inline]
    fn record(
        &mut self,
        call: &mut SendingRqst<'_, impl Transport>,
        discard: impl FnOnce(),
    ) -> Result<&mut CallSlot> {
        let slot = self.slots.get_mut(call.slot()).ok_or(ENOTCONN)?;
        if !call.was_sent() {
            if !self.has_sessions && call.procedure().version == 4 {
                self.has_sessions =
                    ulb::shows_sessions(procedure(call), call.head(), call.is_moveable());
            }
            slot.call = CallRecord::new(CallKind {
                effect: ulb::effect(procedure(call), self.has_sessions),
                has_sessions: self.has_sessions,
                len: call.size(),
                reply_len: call.reply_payload_len(),
            });
        }
        if self.policy.wants_cached(&slot.call) {
            let cached = match call.head().and_then(session::is_cached) {
                Some(false) => {
                    discard();
                    call.head_mut().and_then(session::cache_reply)
                }
                is_cached => is_cached.map(drop),
            };
            slot.call.kind.effect = cached.map_or(Effect::Uncached, |()| Effect::Cached);
        }
        Ok(slot)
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
                policy: Recovery::new(Path::routed()?, server, random::get_u64()),
                mount: new_mount()?,
                has_joined: false,
                slots: KVVec::from_elem(CallSlot::default(), slots, GFP_KERNEL)?,
                has_sessions: false,
                has_probed: false,
            }),
            is_quiescing: AtomicFlag::new(false),
            is_multipath: AtomicFlag::new(false),
            transports_wanted: Atomic::new(1),
        })
    }

    #[inline]
    pub(crate) fn transports_wanted(&self) -> u32 {
        self.transports_wanted.load(Relaxed)
    }

    /// Calls `f` with the state and all that it goes by, and then does what the state has come to ask
    /// for. `f` must not sleep.
    fn update<R>(
        &self,
        xprt: &Xprt<impl Supervised>,
        f: impl FnOnce(&mut Guarded, &mut Context<'_>) -> R,
    ) -> R {
        self.with_entry(xprt, |entry| {
            let guarded = &mut *self.guarded.lock();
            let shared = guarded.mount.clone();
            let state = &mut *shared.lock();
            let cx = &mut Context {
                entry,
                mount: &mut state.mount,
                trunkings: &mut state.trunkings,
                exports: &mut state.exports,
                now: now(),
            };
            let policy = &guarded.policy;
            let (was_quiescing, from) = (policy.is_quiescing(), policy.assigned.clone());
            let result = f(guarded, cx);
            let transports = cx.entry.transports(cx.mount.has_sessions == Some(true));
            self.transports_wanted.store(transports, Relaxed);

            let policy = &guarded.policy;
            match (from, &policy.assigned) {
                (Some(from), Some(to)) if !from.is(to) && !from.is_routed() => {
                    trace::failover(xprt.id(), &from.name, &to.name);
                }
                _ => {}
            }
            self.is_multipath.store(policy.is_multipath, Relaxed);
            self.is_quiescing.store(policy.is_quiescing(), Relaxed);
            if policy.is_quiescing() {
                guarded.finish_quiesce(xprt, cx.now);
            } else if was_quiescing {
                xprt.write_space();
            }
            result
        })
    }

    /// Lets `f` tell or ask the policy something, and does what that then wants. `f` must not sleep.
    pub(crate) fn decide<R>(
        &self,
        xprt: &Xprt<impl Supervised>,
        f: impl FnOnce(&mut Recovery<Arc<Path>>, &mut Context<'_>) -> R,
    ) -> R {
        self.update(xprt, |guarded, cx| f(&mut guarded.policy, cx))
    }

    /// The address and port that the transport goes to.
    pub(crate) fn server(&self) -> SocketAddr {
        self.guarded.lock().policy.server
    }

    /// Whether the mount has more than one path.
    #[inline]
    pub(crate) fn is_multipath(&self) -> bool {
        self.is_multipath.load(Relaxed)
    }

    /// Calls `f` with the settings of the server's entry, which are empty if it has none.
    pub(crate) fn with_entry<R>(
        &self,
        xprt: &Xprt<impl Supervised>,
        f: impl FnOnce(&EntrySettings<Paths>) -> R,
    ) -> R {
        // An NFSv3 data server's addresses come from the layout, and may each be another server.
        let server = (!xprt.has_connect_timeout()).then(|| self.server().ip().to_canonical());
        self.table.consult(xprt.net().id(), server, f)
    }

    /// How many calls wait for another path, and what the one waits for that has waited longest.
    pub(crate) fn held(&self) -> Option<(usize, Origin)> {
        let (guarded, now) = (self.guarded.lock(), now());
        let held = || guarded.slots.iter().filter_map(|s| s.call.held_for(now));
        Some((held().count(), held().min_by_key(|origin| origin.ended)?))
    }

    /// Calls `f` with each listed path that the mount has an objection to, unless another transport
    /// speaks for the mount. `f` must not sleep.
    pub(crate) fn each_unusable<E>(
        &self,
        xprt: &Xprt<impl Supervised>,
        mut f: impl FnMut(&Path, PathFault<Cause>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.update(xprt, |guarded, cx| {
            let mut paths = cx.entry.paths.iter().filter(|_| !guarded.has_joined);
            paths.try_for_each(|path| cx.objection(path).map_or(Ok(()), |fault| f(path, fault)))
        })
    }

    /// Makes the change to `call` that [`Self::admit`] is likely to want, before it is marshalled.
    #[inline]
    pub(crate) fn prepare(&self, call: &mut EncodedRqst<'_, impl Transport>) {
        if self.is_multipath() && ulb::effect(procedure(call), true) == Effect::Uncached {
            call.head_mut().and_then(session::cache_reply);
        }
    }

    /// A call is ready. Returns `None` if it is to be held, or fails with "try again". If the call has
    /// to be changed, `discard` first undoes its marshalling.
    #[inline]
    pub(crate) fn admit<T: Supervised>(
        &self,
        xprt: &SendLocked<'_, T>,
        path: &Path,
        first_error: &FirstError<T>,
        call: &mut SendingRqst<'_, T>,
        discard: impl FnOnce(),
    ) -> Result<Option<Admitted<'_>>> {
        // Another transport has found the path dead while this one was idle.
        let is_on_dead_path = path.is_down() && !xprt.has_calls_in_flight();

        let mut guarded = self.guarded.lock();
        if first_error.has_ended() {
            return Err(ENOTCONN);
        }
        let slot = guarded.record(call, discard)?;
        slot.is_admitted &= call.has_cong();
        let record = slot.call;
        if !call.has_cong() {
            let head = guarded.policy.needs_subject(&record).then(|| call.head());
            let subject = head.flatten().map_or(Subject::Nothing, Subject::of);
            let exports = || guarded.mount.lock().mount.exports;
            if is_on_dead_path || !guarded.policy.admits_at_once(&record, subject, exports) {
                drop(guarded);
                let Some(locked) = self.admit_with_entry(xprt, first_error, call)? else {
                    return Ok(None);
                };
                guarded = locked;
            }
        }
        if guarded.has_probed && record.is_unrepeatable() {
            // Behind the probe, the call would have less time than its own Send has.
            (!xprt.is_probing()).then_some(()).ok_or(ENOBUFS)?;
            guarded.has_probed = false;
        }
        Ok(Some(Admitted {
            guarded,
            slot: call.slot(),
        }))
    }

    #[cold]
    fn admit_with_entry<T: Supervised>(
        &self,
        xprt: &SendLocked<'_, T>,
        first_error: &FirstError<T>,
        call: &SendingRqst<'_, T>,
    ) -> Result<Option<SpinLockGuard<'_, Guarded>>> {
        let subject = call.head().map_or(Subject::Nothing, Subject::of);
        let is_admitted = self.update(xprt, |guarded, cx| {
            if first_error.has_ended() {
                return Err(ENOTCONN);
            }
            let calls = guarded.calls(xprt, cx.now);
            let slot = guarded.slots.get_mut(call.slot()).ok_or(ENOTCONN)?;
            Ok(guarded.policy.admit(&mut slot.call, subject, calls, cx))
        })?;
        if !is_admitted {
            return Ok(None);
        }
        // The watchdog may have had the lock in between, and begun or ended the quiescing.
        let guarded = self.guarded.lock();
        if guarded.policy.is_quiescing() {
            xprt.wait_for_buffer_space();
            return Err(EAGAIN);
        }
        match first_error.has_ended() {
            true => Err(ENOTCONN),
            false => Ok(Some(guarded)),
        }
    }

    /// A slot has been freed. This does not sleep.
    #[inline]
    pub(crate) fn call_ended(&self, xprt: &Xprt<impl Supervised>) {
        if self.is_quiescing.load(Relaxed) {
            self.guarded.lock().finish_quiesce(xprt, now());
        }
    }

    /// A second has passed. This posts any probe itself.
    pub(crate) fn tick(&self, xprt: &Xprt<impl Supervised>, heard: bool) -> Actions {
        self.update(xprt, |guarded, cx| {
            let calls = guarded.calls(xprt, cx.now);
            let actions = (guarded.policy).tick(heard, calls, settings::probe_seconds(), cx);
            if actions.inquiry == Some(Inquiry::Probe) {
                guarded.probe(xprt);
            }
            actions
        })
    }

    /// The connection is gone. Returns whether its path has shown that it loses large packets.
    pub(crate) fn disconnected(
        &self,
        xprt: &Xprt<impl Supervised>,
        cause: Cause,
        replies_seen: RepliesSeen,
    ) -> bool {
        self.update(xprt, |guarded, cx| {
            let slots = guarded.slots.iter_mut().enumerate();
            let unanswered = slots.filter_map(|(index, slot)| {
                let is_admitted = mem::take(&mut slot.is_admitted);
                (is_admitted && xprt.is_in_flight(index)).then_some(&mut slot.call)
            });
            (guarded.policy).disconnected(cause.end(), replies_seen, unanswered, cx)
        })
    }

    /// The transport will carry the mount's callbacks.
    pub(crate) fn enable_callbacks(&self) {
        self.guarded.lock().policy.has_backchannel = true;
    }

    /// The request to a closed port has ended. This posts any probe itself.
    pub(crate) fn requested<T: Supervised>(
        &self,
        xprt: &Xprt<T>,
        first_error: &FirstError<T>,
        is_answered: bool,
    ) {
        let mut guarded = self.guarded.lock();
        if !first_error.has_ended() && guarded.policy.requested(is_answered) {
            guarded.probe(xprt);
        }
    }

    /// The transport's mount, if that is on `server`.
    pub(crate) fn mount_on(&self, server: SocketAddr) -> Option<SharedMount> {
        let guarded = self.guarded.lock();
        (guarded.policy.server == server).then(|| guarded.mount.clone())
    }

    /// The transport goes to `server` from now on, as part of `mount` or of a new one.
    pub(crate) fn join(
        &self,
        xprt: &Xprt<impl Supervised>,
        server: SocketAddr,
        mount: Option<SharedMount>,
    ) -> Result {
        let has_joined = mount.is_some();
        let mount = mount.map_or_else(new_mount, Ok)?;
        self.update(xprt, |guarded, cx| {
            guarded.policy.leave(server, cx);
            (guarded.mount, guarded.has_joined) = (mount, has_joined);
        });
        Ok(())
    }

    /// SUNRPC asks for a connection. Returns how long to wait first.
    pub(crate) fn connect_delay(&self) -> Millis {
        self.guarded.lock().policy.connect_delay(now())
    }

    /// What to ask about the mount's export number `index`.
    pub(crate) fn export_query(&self, index: u8) -> Option<TrunkingQuery> {
        let guarded = self.guarded.lock();
        let state = guarded.mount.lock();
        *state.exports.get(usize::from(index))?
    }

    /// All paths of a test have had their outcome, so there may be a better one now.
    pub(crate) fn test_ended(&self, xprt: &Xprt<impl Supervised>) {
        self.update(xprt, |g, cx| {
            g.policy.reconsider(g.calls(xprt, cx.now), false, cx)
        });
    }
}
