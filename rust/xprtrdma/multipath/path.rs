// SPDX-License-Identifier: GPL-2.0

//! One path: whether it works, who is on it, and what it has carried.

use crate::{
    cause::Cause,
    proto::{
        balance::{self, Condition, Standing},
        path_list::Pair,
    },
    stats::Counter,
    trace,
};
use core::fmt::{self, Formatter};
use kernel::{
    new_spinlock,
    prelude::*,
    str::CString,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc, SpinLock,
    },
    time::{Instant, Monotonic},
};

/// Milliseconds from one failed trial to the next.
const TRIAL_PAUSE: u64 = 2_000;

#[derive(Clone, Copy)]
enum State {
    Untested,
    Up,
    Down(Cause),
}

struct Record {
    state: State,
    /// When the path came up, or last failed.
    since: Instant<Monotonic>,
    /// How long it was left alone after it last went down.
    rest: u64,
    /// How long after `since` the next trial is due, unless one is under way.
    trial_after: Option<u64>,
}

impl Record {
    fn age(&self) -> u64 {
        self.since.elapsed().as_millis().unsigned_abs()
    }
}

#[pin_data]
pub(crate) struct Path {
    pub(crate) pair: Pair,
    pub(crate) name: CString,
    /// Follows `record`, for the send path.
    down: AtomicFlag,
    seats: Atomic<u32>,
    pub(crate) calls: Counter,
    pub(crate) bytes: Counter,
    /// Transports that left because it was down.
    pub(crate) failovers: Counter,
    #[pin]
    record: SpinLock<Record>,
}

impl Path {
    pub(crate) fn new(pair: Pair) -> Result<Arc<Self>> {
        let name = CString::try_from_fmt(format_args!("{pair}"))?;
        let path = pin_init!(Self {
            pair,
            name,
            down: AtomicFlag::new(false),
            seats: Atomic::new(0),
            calls: Counter::default(),
            bytes: Counter::default(),
            failovers: Counter::default(),
            record <- new_spinlock!(Record {
                state: State::Untested,
                since: Instant::now(),
                rest: 0,
                trial_after: Some(0),
            }),
        });
        Arc::pin_init(path, GFP_KERNEL)
    }

    pub(crate) fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    pub(crate) fn standing(&self, is_current: bool) -> Standing {
        let record = self.record.lock();
        Standing {
            condition: match record.state {
                State::Untested => Condition::Untested,
                State::Up => Condition::Up,
                State::Down(_) => Condition::Down(record.age()),
            },
            others: self.seats.load(Relaxed).saturating_sub(is_current.into()),
            is_current,
        }
    }

    /// A connection has been made over the path.
    pub(crate) fn worked(&self) {
        let mut record = self.record.lock();
        match core::mem::replace(&mut record.state, State::Up) {
            State::Up => return,
            State::Down(_) => pr_info!("path {}: up again\n", &*self.name),
            State::Untested => {}
        }
        record.since = Instant::now();
        record.trial_after = None;
        self.down.store(false, Relaxed);
        drop(record);
        self.trace();
    }

    /// A connection over the path has ended, or could not be made.
    pub(crate) fn failed(&self, cause: Cause) {
        if !cause.blames_path() {
            return;
        }
        let mut record = self.record.lock();
        if let State::Down(_) = core::mem::replace(&mut record.state, State::Down(cause)) {
            let rest_left = record.trial_after.map(|at| at.saturating_sub(record.age()));
            record.trial_after = rest_left.map(|left| left.max(TRIAL_PAUSE));
        } else {
            pr_warn!("{}\n", format_args!("path {}: down: {cause}", self.pair));
            record.rest = balance::rest(record.rest, record.age());
            record.trial_after = Some(record.rest);
        }
        record.since = Instant::now();
        self.down.store(true, Relaxed);
        drop(record);
        self.trace();
    }

    /// How long a trial has been due, if one is.
    pub(crate) fn trial_overdue(&self) -> Option<u64> {
        let record = self.record.lock();
        record.age().checked_sub(record.trial_after?)
    }

    /// Runs `trial` and records its result, unless another is under way.
    pub(crate) fn test(&self, trial: impl FnOnce() -> Result<(), Cause>) {
        if self.record.lock().trial_after.take().is_none() {
            return;
        }
        match trial() {
            Ok(()) => self.worked(),
            Err(cause) => self.failed(cause),
        }
        let mut record = self.record.lock();
        if !matches!(record.state, State::Up) {
            record.trial_after = Some(record.age() + TRIAL_PAUSE);
        }
    }

    fn state_name(&self) -> &'static CStr {
        match self.record.lock().state {
            State::Untested => c"untested",
            State::Up => c"up",
            State::Down(_) => c"down",
        }
    }

    pub(crate) fn trace(&self) {
        trace::path(
            &self.name,
            self.state_name(),
            self.seats.load(Relaxed),
            self.calls.get(),
            self.bytes.get(),
            self.failovers.get(),
        );
    }

    /// Writes the path's line in debugfs.
    pub(crate) fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_fmt(fmt!(
            "path: {} state={} transports={} calls={} bytes={} failovers={}",
            &*self.name,
            self.state_name(),
            self.seats.load(Relaxed),
            self.calls.get(),
            self.bytes.get(),
            self.failovers.get(),
        ))?;
        let state = self.record.lock().state;
        match state {
            State::Down(cause) => writeln!(f, " cause={cause}"),
            _ => writeln!(f),
        }
    }
}

/// Counts a transport as assigned to a path.
pub(crate) struct Seat(Arc<Path>);

impl Seat {
    pub(crate) fn new(path: &Arc<Path>) -> Self {
        path.seats.add(1, Relaxed);
        Self(path.clone())
    }

    pub(crate) fn path(&self) -> &Arc<Path> {
        &self.0
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.seats.fetch_sub(1, Relaxed);
    }
}
