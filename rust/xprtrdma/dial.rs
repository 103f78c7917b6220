// SPDX-License-Identifier: GPL-2.0

//! Finding a way to the server that leads to a connection, and how long that may take.

use crate::{
    cause::Cause,
    connection::{self, Connection},
    multipath::{
        steering::{Course, Tried},
        table::Destination,
    },
    settings,
    transport::RdmaTransport,
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::Arc,
    time::{Instant, Monotonic, Msecs},
};
use kernel_ext::{
    ib::{ConnectError, Endpoint, Observer, Route, RouteConfig},
    net::Namespace,
    sunrpc::Locked,
};

/// Seven would mean no limit on some devices.
pub(crate) const PACKET_RETRIES: u8 = 6;

/// So many milliseconds after a first failure, the paths that are left wait for the next connect.
const ROUND_LIMIT: i64 = 20_000;

pub(crate) struct Patience {
    /// For the address, and again for the route.
    pub(crate) resolve: Msecs,
    /// The connection manager repeats its request every 4.6 s.
    pub(crate) accept: Msecs,
}

impl Patience {
    pub(crate) fn of(course: &Course) -> Self {
        let (resolve, accept) = match course.has_rivals {
            true => (2_000, 5_000),
            false => (5_000, 10_000),
        };
        Self { resolve, accept }
    }
}

pub(crate) fn resolve(
    net: &Namespace,
    course: &Course,
    server: SocketAddr,
    observer: Arc<dyn Observer>,
) -> Result<Route, ConnectError> {
    let pair = course.path.as_ref().map(|path| path.pair);
    let config = RouteConfig {
        local: pair.map(|pair| SocketAddr::new(pair.local, 0)),
        remote: pair.map_or(server, |pair| SocketAddr::new(pair.remote, server.port())),
        timeout: Patience::of(course).resolve,
        tos: course.tos,
        ack_timeout: settings::ack_timeout(),
    };
    Route::resolve(net, &config, observer)
}

/// Connects to the transport's server. A new mount gets only one connect, so this tries every path.
pub(crate) fn connect(xprt: &Locked<'_, RdmaTransport>) -> Result<Endpoint<Connection>, Cause> {
    let server = xprt.server().map_err(ConnectError::Address)?;
    xprt.reporter.connecting(server);
    let destination = Destination {
        namespace: xprt.net().id(),
        server: server.ip().to_canonical(),
    };

    let (mut first_failure, mut tried) = (None, Tried::default());
    let mut cause = ConnectError::Route.into();
    while let Some(course) = xprt.steering.next_course(destination, &mut tried) {
        let result = connection::open(xprt, server, course.clone());
        match (&result, &course.path) {
            (Ok(_), Some(path)) => path.worked(),
            (Err(cause), Some(path)) => path.failed(*cause),
            (_, None) => {}
        }
        cause = match result {
            Ok(endpoint) => return Ok(endpoint),
            Err(cause) => cause,
        };
        let since = first_failure.get_or_insert_with(Instant::<Monotonic>::now);
        if since.elapsed().as_millis() > ROUND_LIMIT {
            break;
        }
    }
    Err(cause)
}
