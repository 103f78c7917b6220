// SPDX-License-Identifier: GPL-2.0

//! The locks, clocks and logs that the kernel needs around [`crate::policy`].
//!
//! A failover is decided there. Here it is learnt that a connection has failed (`first_error.rs`),
//! the policy is told (`supervisor.rs`), requests go to the server (`attempt.rs`) and are seen to
//! their end (`abandoned.rs`), and the administrator hears of it (`report.rs`).

pub(crate) mod abandoned;
pub(crate) mod attempt;
pub(crate) mod first_error;
pub(crate) mod report;
pub(crate) mod supervisor;

use crate::policy::Millis;
use kernel::time::{
    ClockSource,
    Delta,
    Monotonic, //
};

/// The time by which all paths and transports go. Zero, which stands for "never", is long ago.
pub(crate) fn now() -> Millis {
    let uptime = Delta::from_nanos(Monotonic::ktime_get());
    3_600_000 + uptime.as_millis().unsigned_abs()
}
