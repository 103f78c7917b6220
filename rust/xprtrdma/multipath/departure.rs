// SPDX-License-Identifier: GPL-2.0

//! Leaving a connection that still works, once it has no calls in flight.
//!
//! NFSv3 would run a call twice if it were sent again from another address.

use crate::{cause::Cause, connection::Queues, transport::RdmaTransport};
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Full, Relaxed, Release},
        SpinLock,
    },
};
use kernel_ext::{
    compat::{EBADSLT, ENOTCONN},
    sunrpc::{Call, Locked, Xprt},
};

#[pin_data]
pub(crate) struct Departure {
    wanted: AtomicFlag,
    /// Set while a reply may have returned its credit, but has not started its fence.
    held: AtomicFlag,
    /// Keeps a call from starting just as the connection ends, or waiting just as it does not.
    #[pin]
    gate: SpinLock<()>,
}

impl Departure {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            wanted: AtomicFlag::new(false),
            held: AtomicFlag::new(false),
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

    /// Gives `call` a credit, or fails with "try again".
    pub(crate) fn admit(
        &self,
        xprt: &Locked<'_, RdmaTransport>,
        qp: &Queues,
        call: &Call<'_, RdmaTransport>,
    ) -> Result {
        // Another transport has found the path dead while this one was idle.
        let is_doomed = qp.course.path.as_ref().is_some_and(|path| path.is_down());
        if is_doomed && !xprt.has_calls_in_flight() && xprt.steering.reconsider(&qp.course) {
            qp.health.fail(Cause::Moved);
        }

        let gate = self.gate.lock();
        if qp.health.has_ended() {
            return Err(ENOTCONN);
        }
        if !self.wanted.load(Relaxed) {
            return call.take_credit().then_some(()).ok_or(EBADSLT);
        }
        xprt.wait_for_room();
        drop(gate);
        self.finish_if_drained(xprt);
        Err(EAGAIN)
    }

    /// Keeps the connection during `f`. Only the reply handler calls this.
    pub(crate) fn hold(&self, f: impl FnOnce()) {
        self.held.xchg(true, Full);
        f();
        self.held.store(false, Release);
    }

    /// This does not sleep.
    pub(crate) fn finish_if_drained(&self, xprt: &Xprt<RdmaTransport>) {
        if !self.wanted.load(Relaxed) {
            return;
        }
        let _gate = self.gate.lock();
        xprt.with_queues(|qp| {
            // A reply that changes the window passes these three in turn. The exchange keeps them
            // from being read in another order.
            let is_drained = !xprt.has_calls_in_flight()
                && self.held.cmpxchg(false, false, Full).is_ok()
                && !qp.is_fencing();
            if self.wanted.load(Relaxed) && is_drained {
                qp.health.fail(Cause::Moved);
            }
        });
    }
}
