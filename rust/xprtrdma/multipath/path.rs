// SPDX-License-Identifier: GPL-2.0

//! One path: its state, what it has carried, and how both are shown.

use crate::{
    cause::Cause,
    proto::{
        path_list::Pair,
        recovery::path::{self, Condition, Fault, PathState},
    },
    stats::Counter,
    trace,
};
use core::{
    fmt::{self, Formatter},
    mem::discriminant,
    net::Ipv4Addr,
};
use kernel::{
    new_spinlock,
    prelude::*,
    str::CString,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc, SpinLock,
    },
};

#[pin_data]
pub(crate) struct Path {
    pub(crate) pair: Pair,
    pub(crate) name: CString,
    /// Follows `state`, for the send path.
    down: AtomicFlag,
    pub(crate) calls: Counter,
    pub(crate) bytes: Counter,
    #[pin]
    state: SpinLock<PathState<Cause>>,
}

fn state_name(condition: Condition<Cause>) -> &'static CStr {
    match condition {
        Condition::Untested => c"untested",
        Condition::Up => c"up",
        Condition::Down(Fault::OtherServer) => c"refused",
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
            state <- new_spinlock!(PathState::new()),
        });
        Arc::pin_init(path, GFP_KERNEL)
    }

    pub(crate) fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    fn snapshot(&self) -> (Condition<Cause>, u32, u64) {
        let state = self.state.lock();
        (state.shown(), state.transports(), state.failovers())
    }

    pub(crate) fn trace(&self) {
        let (condition, transports, failovers) = self.snapshot();
        let (state, calls, bytes) = (state_name(condition), self.calls.get(), self.bytes.get());
        trace::path(&self.name, state, transports, calls, bytes, failovers);
    }

    #[cold]
    fn report(&self, before: Condition<Cause>, after: Condition<Cause>) {
        match (before, after) {
            // Its cause can change with every test.
            (Condition::Down(_), Condition::Down(Fault::Failed(_) | Fault::NoAnswer)) => return,
            (_, Condition::Down(fault)) => {
                let (name, state, cause) = (&*self.name, state_name(after), Cause::from(fault));
                pr_warn!("path {name}: {state}: {}\n", format_args!("{cause}"));
            }
            (Condition::Down(_), _) => pr_info!("path {}: up again\n", &*self.name),
            _ => {}
        }
        self.trace();
    }

    /// Writes the path's line in debugfs.
    pub(crate) fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (condition, transports, failovers) = self.snapshot();
        f.write_fmt(fmt!(
            "path: {} state={} transports={} calls={} bytes={} failovers={}",
            &*self.name,
            state_name(condition),
            transports,
            self.calls.get(),
            self.bytes.get(),
            failovers,
        ))?;
        match condition {
            Condition::Down(fault) => writeln!(f, " cause={}", Cause::from(fault)),
            _ => writeln!(f),
        }
    }
}

impl path::Path for Arc<Path> {
    type Cause = Cause;

    fn pair(&self) -> Pair {
        self.pair
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(self, other)
    }

    fn with<R>(&self, f: impl FnOnce(&mut PathState<Cause>) -> R) -> R {
        let mut state = self.state.lock();
        let before = state.shown();
        let result = f(&mut state);
        self.down.store(state.is_down(), Relaxed);
        let after = state.shown();
        drop(state);

        let has_changed = match (before, after) {
            (Condition::Down(a), Condition::Down(b)) => discriminant(&a) != discriminant(&b),
            _ => discriminant(&before) != discriminant(&after),
        };
        if has_changed && !self.is_routed() {
            self.report(before, after);
        }
        result
    }
}
