// SPDX-License-Identifier: GPL-2.0

//! Leaving a connection that still works, once it has no calls in flight.
//!
//! NFSv3 would run a call twice if it were sent again from another address.

use crate::{cause::Cause, connection::Queues, transport::RdmaTransport};
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        SpinLock,
    },
};
use kernel_ext::sunrpc::{Locked, Xprt};

#[pin_data]
pub(crate) struct Departure {
    wanted: AtomicFlag,
    /// Keeps a task from starting to wait just after the departure was called off.
    #[pin]
    gate: SpinLock<()>,
}

impl Departure {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            wanted: AtomicFlag::new(false),
            gate <- new_spinlock!(()),
        })
    }

    pub(crate) fn set(&self, xprt: &Xprt<RdmaTransport>, wanted: bool) {
        let gate = self.gate.lock();
        if self.wanted.xchg(wanted, Relaxed) && !wanted {
            xprt.room_available();
        }
        drop(gate);
        self.finish_if_drained(xprt);
    }

    /// Fails with "try again" if a call that has no credit yet must wait for the next connection.
    pub(crate) fn admit(&self, xprt: &Locked<'_, RdmaTransport>, qp: &Queues) -> Result {
        // Another transport has found the path dead while this one was idle.
        let is_doomed = qp.course.path.as_ref().is_some_and(|path| path.is_down());
        if is_doomed && !xprt.has_calls_in_flight() && xprt.steering.reconsider(&qp.course) {
            qp.health.fail(Cause::Moved);
            return Err(ENOTCONN);
        }

        if !self.wanted.load(Relaxed) {
            return Ok(());
        }
        let gate = self.gate.lock();
        if self.wanted.load(Relaxed) {
            xprt.wait_for_room();
        }
        drop(gate);
        self.finish_if_drained(xprt);
        Err(EAGAIN)
    }

    /// This does not sleep.
    pub(crate) fn finish_if_drained(&self, xprt: &Xprt<RdmaTransport>) {
        if self.wanted.load(Relaxed) && !xprt.has_calls_in_flight() {
            xprt.fail_connection(Cause::Moved);
        }
    }
}
