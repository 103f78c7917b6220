// SPDX-License-Identifier: GPL-2.0

//! One path: its state, and what it has carried.

use crate::{
    cause::Cause,
    policy::{
        path::{
            self,
            Condition,
            PathFault,
            PathRef as _,
            PathState, //
        },
        path_list::Pair, //
    },
    stats::Counter,
    trace, //
};
use core::{
    fmt,
    mem::discriminant,
    net::{
        IpAddr,
        Ipv4Addr, //
    }, //
};
use kernel::{
    new_spinlock,
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        SpinLock, //
    },
    time::{
        BootTime,
        Delta,
        Instant, //
    }, //
};
use kernel_ext::net::{
    InterfaceName,
    Namespace, //
};

const NO_ADAPTER: u32 = u32::MAX;

#[pin_data]
pub(crate) struct Path {
    pub(crate) pair: Pair,
    pub(crate) name: CString,
    /// Follows `state`, for the send path.
    down: AtomicFlag,
    pub(crate) calls: Counter,
    /// Of RPC messages in both directions.
    pub(crate) bytes: Counter,
    /// Attempts to connect and tests that failed, and connections that were lost.
    pub(crate) errors: Counter,
    /// In microseconds, smoothed. It is zero until a call has been timed.
    round_trip: Atomic<u32>,
    adapter: Atomic<u32>,
    #[pin]
    interface: SpinLock<Interface>,
    #[pin]
    state: SpinLock<(PathState<Cause>, Instant<BootTime>)>,
}

/// The interface that last had a path's local address, as it ends a line of the log.
#[derive(Clone, Copy)]
pub(crate) struct Interface(Option<InterfaceName>);

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |name| write!(f, " [{name}]"))
    }
}

pub(crate) fn state_name(condition: Condition<Cause>) -> &'static CStr {
    match condition {
        Condition::Untested => c"untested",
        Condition::Up => c"up",
        Condition::Down(PathFault::OtherServer) => c"refused",
        Condition::Down(_) => c"down",
    }
}

impl Path {
    pub(crate) fn new(pair: Pair) -> Result<Arc<Self>> {
        Self::named(pair, CString::try_from_fmt(format_args!("{pair}"))?)
    }

    /// The path that the routing table chooses. It is neither logged nor traced.
    pub(crate) fn routed() -> Result<Arc<Self>> {
        let (local, remote) = (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into());
        Self::named(Pair { local, remote }, c"none".try_into()?)
    }

    fn named(pair: Pair, name: CString) -> Result<Arc<Self>> {
        let path = pin_init!(Self {
            pair,
            name,
            down: AtomicFlag::new(false),
            calls: Counter::default(),
            bytes: Counter::default(),
            errors: Counter::default(),
            round_trip: Atomic::new(0),
            adapter: Atomic::new(NO_ADAPTER),
            interface <- new_spinlock!(Interface(None)),
            state <- new_spinlock!((PathState::default(), Instant::now())),
        });
        Arc::pin_init(path, GFP_KERNEL)
    }

    #[inline]
    pub(crate) fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    pub(crate) fn set_adapter(&self, adapter: u32) {
        self.adapter.store(adapter, Relaxed);
    }

    pub(crate) fn interface(&self) -> Interface {
        *self.interface.lock()
    }

    /// Takes note of the interface that has `local`. If none has, the last one is the one to look
    /// at.
    pub(crate) fn find_interface(&self, net: &Namespace, local: IpAddr) {
        if let Some(name) = net.interface_of(local) {
            *self.interface.lock() = Interface(Some(name));
        }
    }

    /// Of two samples at once, one may be lost.
    pub(crate) fn add_round_trip(&self, time: Delta) {
        let sample = time.as_micros_ceil().clamp(1, u32::MAX.into()) as u32;
        let smoothed = match self.round_trip_micros() {
            Some(old) => old - old / 4 + sample / 4,
            None => sample,
        };
        self.round_trip.store(smoothed, Relaxed);
    }

    pub(crate) fn round_trip_micros(&self) -> Option<u32> {
        Some(self.round_trip.load(Relaxed)).filter(|&micros| micros != 0)
    }

    /// The state, and when the condition that it shows last changed.
    pub(crate) fn snapshot(&self) -> (PathState<Cause>, Instant<BootTime>) {
        *self.state.lock()
    }

    pub(crate) fn trace(&self) {
        let ((seen, _), calls, bytes) = (self.snapshot(), self.calls.get(), self.bytes.get());
        let (name, state) = (&self.name, state_name(seen.shown()));
        trace::path(name, state, seen.transports, calls, bytes, seen.failovers);
    }

    fn log(&self, what: &CStr) {
        let (name, interface) = (&*self.name, self.interface());
        pr_info!("path {name}: {what}{}\n", format_args!("{interface}"));
    }

    pub(crate) fn set_drained(self: &Arc<Self>, is_drained: bool) {
        match (self.with(|state| state.set_drained(is_drained)), is_drained) {
            (false, true) => self.log(c"drained"),
            (true, false) => self.log(c"no longer drained"),
            _ => {}
        }
    }

    #[cold]
    fn report(&self, before: Condition<Cause>, after: Condition<Cause>) {
        match (before, after) {
            // Its cause can change with every test.
            (Condition::Down(_), Condition::Down(PathFault::Failed(_) | PathFault::NoAnswer)) => {
                return
            }
            (_, Condition::Down(fault)) => {
                let (name, state) = (&*self.name, state_name(after));
                let (cause, end) = (Cause::from(fault), self.interface());
                pr_warn!("path {name}: {state}: {}\n", format_args!("{cause}{end}"));
            }
            (Condition::Down(_), Condition::Up) => self.log(c"up again"),
            _ => {}
        }
        self.trace();
    }
}

impl path::PathRef for Arc<Path> {
    type Cause = Cause;
    type List = KVec<Self>;

    fn pair(&self) -> Pair {
        self.pair
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(self, other)
    }

    fn adapter(&self) -> Option<u32> {
        Some(self.adapter.load(Relaxed)).filter(|&adapter| adapter != NO_ADAPTER)
    }

    fn with<R>(&self, f: impl FnOnce(&mut PathState<Cause>) -> R) -> R {
        let mut guard = self.state.lock();
        let (state, since) = &mut *guard;
        let before = state.shown();
        let result = f(state);
        self.down.store(state.is_down(), Relaxed);
        let after = state.shown();

        let has_changed = discriminant(&before) != discriminant(&after);
        if has_changed {
            *since = Instant::now();
        }
        drop(guard);

        let [old_fault, fault] = [before, after].map(|c| c.fault().as_ref().map(discriminant));
        if (has_changed || old_fault != fault) && !self.is_routed() {
            self.report(before, after);
        }
        result
    }
}
