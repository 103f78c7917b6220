// SPDX-License-Identifier: GPL-2.0

//! Finds out whether a path works by connecting over it, while the transport goes on elsewhere.

use super::steering::Course;
use crate::{
    cause::Cause,
    dial::{self, Patience},
    proto::private_data,
    settings,
    transport::RdmaTransport,
};
use kernel::{prelude::*, sync::Arc, time::Msecs};
use kernel_ext::{
    ib::{LinkConfig, Loss, Observer},
    sunrpc::XprtHandle,
    worker::Job,
};

pub(crate) struct Scout(pub(crate) XprtHandle<RdmaTransport>);

/// A loss during a trial shows in its result.
struct Indifferent;

impl Observer for Indifferent {
    fn lost(&self, _: Loss) {}
}

impl Scout {
    fn trial(&self, course: &Course, port: u16) -> Result<(), Cause> {
        let observer = Arc::new(Indifferent, GFP_KERNEL).map_err(Error::from)?;
        let route = dial::resolve(
            self.0.net(),
            course,
            (course.destination.server, port).into(),
            observer,
        )?;
        route.connect(&LinkConfig {
            send_depth: 0,
            recv_depth: 0,
            poller: &self.0.poller,
            retries: dial::PACKET_RETRIES,
            private_data: &private_data::encode(settings::thresholds(), false),
            timeout: Patience::of(course).accept,
            #[cfg(CONFIG_XPRTRDMA_RUST_PHYSICAL)]
            expose_all_memory: false,
        })?;
        Ok(())
    }
}

impl Job for Scout {
    fn run(&self) -> Option<Msecs> {
        // The connection must not be kept during a trial: its device's removal would wait for that.
        let destination = self.0.queues()?.course.destination;
        let course = self.0.steering.next_trial(destination)?;
        let port = self.0.reporter.history().server.port();
        course.path.as_ref()?.test(|| self.trial(&course, port));
        None
    }
}
