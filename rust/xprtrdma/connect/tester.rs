// SPDX-License-Identifier: GPL-2.0

//! The steps of a test: connecting, sending packets of full size, and identifying the server.

use super::{
    echo,
    establish::fit_to_device,
    test_conn::TestConnection, //
};
use crate::{
    cause::Cause,
    multipath::path::Path,
    nfs::trunking::{
        compare,
        compare_exports,
        Comparison,
        Finding,
        Fingerprint,
        QueryResult,
        TrunkingQuery, //
    },
    policy::{
        path::PathRef as _,
        path_probe::{
            Outcome,
            Test, //
        },
        Millis, //
    },
    recovery::{
        attempt::{
            Approach,
            Attempt,
            Dialer,
            Target,
            WaitQueue, //
        },
        supervisor::Supervisor, //
    },
    settings,
    xprt_rdma::RdmaTransport, //
};
use core::slice;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    ib::{
        ConnectError,
        ResolvedId, //
    },
    sunrpc::Xprt, //
};

/// How often a test checks that it is still wanted.
const CHECK_PERIOD: Millis = 250;

/// A connection, or the outcome of a path over which none was made.
pub(super) type Connected = Result<TestConnection, Outcome<Cause>>;

pub(crate) struct Tester<'a> {
    pub(crate) target: Target<'a>,
    pub(crate) is_physical: bool,
}

/// The server of `xprt`, for attempts to connect with the traffic class `tos`.
pub(super) fn target_of<'a>(
    xprt: &'a Xprt<RdmaTransport>,
    tos: Option<u8>,
    wait_queue: &'a Arc<WaitQueue>,
) -> Target<'a> {
    Target {
        table: xprt.supervisor.table(),
        net: xprt.net(),
        server: xprt.supervisor.server(),
        tos,
        abandoned: &xprt.abandoned,
        wait_queue,
    }
}

pub(crate) fn failed(cause: impl Into<Cause>) -> Outcome<Cause> {
    let cause = cause.into();
    Outcome::Failed(cause.failure(), cause)
}

impl<'a> Tester<'a> {
    pub(crate) fn new(xprt: &'a Xprt<RdmaTransport>, wait_queue: &'a Arc<WaitQueue>) -> Self {
        let tos = xprt.supervisor.with_entry(xprt, |entry| entry.tos);
        Self {
            target: target_of(xprt, tos, wait_queue),
            is_physical: xprt.is_physical,
        }
    }

    /// Connects over all `paths` at once, and calls `each` once for each of them.
    pub(crate) fn connect_each(
        &self,
        paths: &[Arc<Path>],
        mut patience: Millis,
        is_wanted: &dyn Fn() -> bool,
        each: &mut dyn FnMut(usize, Connected),
    ) {
        let (mut dialer, wait_queue) = (Dialer::new(self.target), self.target.wait_queue);
        for (index, path) in paths.iter().enumerate() {
            let started = dialer.start(index, path, Approach::ClosedPortFirst, wait_queue.clone());
            if let Err(cause) = started {
                each(index, Err(failed(cause)));
            }
        }

        let request = |_: &mut usize, route: ResolvedId| {
            fit_to_device(route.device(), self.is_physical, settings::slots())?;
            Ok(Attempt::Connecting(TestConnection::request(route)?))
        };
        while dialer.pending().next().is_some() && patience != 0 && is_wanted() {
            // What `each` takes does not count, as the others are not driven meanwhile.
            let mut time = patience.min(CHECK_PERIOD);
            patience -= time;
            let ended = dialer.next(&mut time, request);
            patience += time;
            if let Some((index, result)) = ended {
                let conn = result.and_then(|id| Ok(TestConnection::new(id, wait_queue)?));
                each(index, conn.map_err(failed));
            }
        }

        for (&index, attempt) in dialer.pending() {
            let outcome = match attempt {
                _ if patience != 0 => Outcome::Cancelled,
                // `rdma_resolve_addr()` is about to time out too, and no request has been sent.
                Attempt::Resolving(..) => failed(ConnectError::Address(ETIMEDOUT)),
                _ => Outcome::Silent,
            };
            each(index, Err(outcome));
        }
    }

    pub(crate) fn connect(
        &self,
        path: &Arc<Path>,
        patience: Millis,
    ) -> Result<TestConnection, Cause> {
        let (paths, mut result) = (slice::from_ref(path), Err(Outcome::Silent));
        self.connect_each(paths, patience, &|| true, &mut |_, conn| result = conn);
        result.map_err(|outcome| match outcome {
            Outcome::Failed(_, cause) => cause,
            _ => ConnectError::Unreachable.into(),
        })
    }

    /// With `echo`, it also has the other side send packets of full size.
    pub(crate) fn loses_large_packets(
        &self,
        path: &Arc<Path>,
        conn: &mut TestConnection,
        query: Option<&TrunkingQuery>,
        echo: bool,
    ) -> Result<bool> {
        if !conn.send_full_size(self.target.table, query)? {
            return Ok(true);
        }
        match conn.roce_mtu.filter(|_| echo && !path.is_routed()) {
            Some(mtu) => echo::loses_large_packets(&self.target, path.pair, mtu),
            None => Ok(false),
        }
    }

    /// Finds out whether `conn` leads to the server of the mount of `supervisor`. If that takes the
    /// test's reference, it connects to it within `patience`, unless `reference` has the result of
    /// that already.
    pub(crate) fn identify(
        &self,
        supervisor: &Supervisor,
        test: &Test<Arc<Path>>,
        conn: &mut TestConnection,
        reference: &mut Option<Result<TestConnection, Cause>>,
        patience: Millis,
    ) -> Finding {
        let (table, mut fingerprint) = (self.target.table, Fingerprint::default());
        let Some(query) = &test.query else {
            return Finding::new(Comparison::Inconclusive);
        };
        let reply = conn.ask(table, query);
        let is_known = matches!(reply.answer(query), QueryResult::Found(..));
        fingerprint.add(reply.answer(query));
        let mut is_complete = is_known;
        if query.needs_owner() {
            let reply = conn.ask(table, &TrunkingQuery::Owner);
            let owner = reply.answer(&TrunkingQuery::Owner);
            fingerprint.add(owner);
            is_complete &= owner.is_final();
        }

        let mut ask = |query: &TrunkingQuery| {
            let path = test.reference.as_ref()?;
            let reference = reference.get_or_insert_with(|| self.connect(path, patience));
            let reference = reference.as_mut().ok()?;
            let before = reference.ask(table, query);
            let answer = conn.ask(table, query);
            let after = reference.ask(table, query);
            let [before, answer, after] = [&before, &answer, &after].map(|r| r.answer(query));
            Some(compare(before, answer, after))
        };
        let first = match query.identify(is_known, &mut ask) {
            // The server could not be known again by what it has said.
            Comparison::Same if !is_complete && query.session().is_none() => {
                Comparison::Inconclusive
            }
            first => first,
        };
        let others = (0..test.exports).map(|index| match supervisor.export_query(index)? {
            other if other == *query => Some(first),
            other => ask(&other),
        });
        let (comparison, exports) = compare_exports(first, others);
        Finding {
            comparison,
            exports,
            fingerprint,
        }
    }
}
