// SPDX-License-Identifier: GPL-2.0

//! Looks at a transport once a second while it is in use: probes a silent connection, and has a
//! misplaced one moved.

use crate::{
    cause::Cause,
    frwr,
    multipath::scout::Scout,
    proto::watch::{Second, Watch},
    settings, trace,
    transport::RdmaTransport,
};
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{atomic::Relaxed, SpinLock},
    time::Msecs,
    try_pin_init,
};
use kernel_ext::{
    sunrpc::{Xprt, XprtHandle},
    worker::{Job, Worker},
};

pub(crate) const PERIOD: Msecs = 1000;

#[pin_data]
pub(crate) struct Watchdog {
    xprt: XprtHandle<RdmaTransport>,
    #[pin]
    watch: SpinLock<Watch>,
    /// A trial can take seconds, which a probe must not wait for.
    #[pin]
    scout: Worker<Scout>,
}

impl Watchdog {
    pub(crate) fn new(xprt: &Xprt<RdmaTransport>) -> Result<Pin<KBox<Worker<Self>>>> {
        let watchdog = try_pin_init!(Self {
            xprt: xprt.handle(),
            watch <- new_spinlock!(Watch::default()),
            scout <- Worker::new(Ok(Scout(xprt.handle()))),
        });
        KBox::pin_init(Worker::new(watchdog), GFP_KERNEL)
    }
}

impl Job for Watchdog {
    fn run(&self) -> Option<Msecs> {
        let xprt = &*self.xprt;
        let qp = xprt.queues()?;
        if qp.health.has_ended() {
            // The close may be waiting for a task that waits for a stalled fence.
            frwr::give_up(&qp, Cause::CannotFence);
            return Some(PERIOD);
        }
        let second = Second {
            heard: qp.heard.xchg(false, Relaxed),
            waiting: xprt.has_calls_in_flight(),
            misplaced: xprt.steering.reconsider(&qp.course),
        };
        let orders = self.watch.lock().observe(second, settings::probe_seconds());

        if orders.probe {
            match qp.probe() {
                Ok(true) => {
                    trace::probe(xprt.id);
                    xprt.stats.probes.add(1);
                }
                Ok(false) => {}
                Err(error) => qp.health.fail(Cause::Post(error)),
            }
        }
        xprt.departure.set(xprt, orders.leave);
        if let Some(path) = &qp.course.path {
            path.trace();
        }
        if second.heard && xprt.steering.next_trial(qp.course.destination).is_some() {
            self.scout.schedule(0);
        }
        orders.keep_watching.then_some(PERIOD)
    }
}
