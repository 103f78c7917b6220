// SPDX-License-Identifier: GPL-2.0

//! Tests a transport's paths over connections of their own.
//!
//! A test shows whether a path connects, whether it carries packets of full size, and whether it
//! leads to the mounted server. `policy/path_probe.rs` says which paths are due, and judges the
//! outcomes.

use super::{
    establish::fit_to_device,
    test_conn::TestConnection, //
};
use crate::{
    cause::Cause,
    multipath::path::Path,
    nfs::{
        session::Session,
        trunking::{
            compare,
            compare_exports,
            Comparison,
            Finding,
            QueryResult,
            TrunkingQuery, //
        }, //
    },
    policy::{
        path::PathRef as _,
        path_probe::{
            Outcome,
            Role,
            Test,
            BATCH,
            PATIENCE,
            PATIENCE_IN_CHECK, //
        },
        Millis, //
    },
    recovery::attempt::{
        Attempt,
        Dialer,
        Target,
        WaitQueue, //
    },
    settings,
    xprt_rdma::RdmaTransport, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::Msecs, //
};
use kernel_ext::{
    ib::{
        ConnectError,
        ResolvedId, //
    },
    memalloc,
    sunrpc::{
        Xprt,
        XprtHandle, //
    },
    worker::Job, //
};

/// How often a test checks that it is still wanted.
const CHECK_PERIOD: Millis = 250;

type Member = (Arc<Path>, Role);

/// A connection, or the outcome of a path over which none was made.
type Connected = Result<TestConnection, Outcome<Cause>>;

/// Tests the paths that are due, while the transport goes on.
pub(crate) struct PathTester(pub(crate) XprtHandle<RdmaTransport>);

impl Job for PathTester {
    fn run(&self) -> Option<Msecs> {
        // Writeback may be waiting for the result.
        let _ = memalloc::without_fs(|| test_paths(&self.0));
        None
    }
}

impl Drop for PathTester {
    /// The transport is being destroyed, and its last test is over.
    fn drop(&mut self) {
        let xprt = &*self.0;
        (xprt.supervisor).decide(xprt, |policy, cx| policy.leave(policy.server, cx));
    }
}

/// The server of `xprt`, with the traffic class of its entry.
pub(super) fn target_of(xprt: &Xprt<RdmaTransport>) -> Result<Target<'_>> {
    Ok(Target {
        net: xprt.net(),
        server: xprt.supervisor.server(),
        tos: xprt.supervisor.with_entry(xprt, |entry| entry.tos),
        is_physical: xprt.is_physical,
        abandoned: &xprt.abandoned,
        wait_queue: WaitQueue::new()?,
    })
}

fn failed(cause: impl Into<Cause>) -> Outcome<Cause> {
    let cause = cause.into();
    Outcome::Failed(cause.failure(), cause)
}

fn test_paths(xprt: &Xprt<RdmaTransport>) -> Result {
    let (supervisor, target) = (&xprt.supervisor, &target_of(xprt)?);
    // A test gives way to the transport's own connecting, and to its destruction.
    let closes = xprt.stats.closes.get();
    let is_wanted = || {
        let is_connecting = xprt.has_tasks() && xprt.with_connection(|_| ()).is_none();
        closes == xprt.stats.closes.get() && !is_connecting
    };
    let mut members = KVec::with_capacity(BATCH, GFP_KERNEL)?;
    let add = |path: &Arc<Path>, role| _ = members.push_within_capacity((path.clone(), role));
    let test = supervisor.decide(xprt, |policy, cx| policy.plan_test(cx, add));

    let mut reference = None;
    let mut examine = |(path, role): &Member, mut conn: TestConnection| {
        let echo_over = (role.echo && !path.is_routed()).then_some(path.pair);
        if role.transfer && conn.loses_large_packets(target, test.query.as_ref(), echo_over)? {
            return Ok(Outcome::LosesLargePackets);
        }
        let identify = || identify(xprt, target, &test, &mut conn, &mut reference, PATIENCE);
        Ok::<_, Error>(Outcome::Passed(role.identify.then(identify)))
    };
    let mut report = |member @ (path, role): &Member, conn: Connected| {
        let outcome = match conn {
            Ok(conn) if is_wanted() => examine(member, conn).unwrap_or_else(failed),
            Ok(_) => Outcome::Cancelled,
            Err(outcome) => outcome,
        };
        let is_error = !matches!(outcome, Outcome::Passed(_) | Outcome::Cancelled);
        path.errors.add(is_error.into());
        supervisor.decide(xprt, |p, cx| p.tested(&test, (path, *role), outcome, cx));
    };
    connect_each(target, &members, PATIENCE, &is_wanted, &mut report);
    supervisor.test_ended(xprt);
    Ok(())
}

/// Fails unless the connection that has just been made over `path` may carry the mount's calls.
/// Returns the session for which that holds, if it depends on one.
#[inline(never)]
pub(super) fn check(
    xprt: &Xprt<RdmaTransport>,
    target: &Target<'_>,
    path: &Arc<Path>,
) -> Result<Option<Session>, Cause> {
    let supervisor = &xprt.supervisor;
    let Some(test) = supervisor.decide(xprt, |policy, cx| policy.plan_check(path, cx)) else {
        return Ok(None);
    };
    // The path has just connected, so it is not to blame.
    let mut conn = connect(target, path, PATIENCE).map_err(|_| Cause::Unproven)?;
    let found = identify(xprt, target, &test, &mut conn, &mut None, PATIENCE_IN_CHECK);
    match supervisor.decide(xprt, |policy, cx| policy.checked(&test, path, found, cx)) {
        true => Ok(test.query.as_ref().and_then(TrunkingQuery::session)),
        false => Err(Cause::Unproven),
    }
}

/// Connects over the paths of all `members` at once, and calls `each` once for each of them.
fn connect_each(
    target: &Target<'_>,
    members: &[Member],
    mut patience: Millis,
    is_wanted: &dyn Fn() -> bool,
    each: &mut dyn FnMut(&Member, Connected),
) {
    let (mut dialer, wait_queue) = (Dialer::new(target), &target.wait_queue);
    for member @ (path, _) in members {
        if let Err(cause) = dialer.start(member, path, true, wait_queue.clone()) {
            each(member, Err(failed(cause)));
        }
    }

    let request = |_: &mut &Member, route: ResolvedId| {
        fit_to_device(route.device(), target.is_physical, settings::slots())?;
        Ok(Attempt::Connecting(TestConnection::request(route)?))
    };
    while dialer.pending().next().is_some() && patience != 0 && is_wanted() {
        // What `each` takes does not count, as the others are not driven meanwhile.
        let mut time = patience.min(CHECK_PERIOD);
        patience -= time;
        let ended = dialer.next(&mut time, request);
        patience += time;
        if let Some((member, result)) = ended {
            let conn = result.and_then(|id| Ok(TestConnection::new(id, wait_queue)?));
            each(member, conn.map_err(failed));
        }
    }

    for (member, attempt) in dialer.pending() {
        let outcome = match attempt {
            _ if patience != 0 => Outcome::Cancelled,
            // `rdma_resolve_addr()` is about to time out too, and no request has been sent.
            Attempt::Resolving(..) => failed(ConnectError::Address(ETIMEDOUT)),
            _ => Outcome::Silent,
        };
        each(member, Err(outcome));
    }
}

pub(crate) fn connect(
    target: &Target<'_>,
    path: &Arc<Path>,
    patience: Millis,
) -> Result<TestConnection, Cause> {
    let (only, mut result) = ([(path.clone(), Role::default())], Err(Outcome::Silent));
    connect_each(target, &only, patience, &|| true, &mut |_, c| result = c);
    result.map_err(|outcome| match outcome {
        Outcome::Failed(_, cause) => cause,
        _ => ConnectError::Unreachable.into(),
    })
}

/// Finds out whether `conn` leads to the mount's server. If that takes the test's reference, it
/// connects to it within `patience`, unless `reference` has the result of that already.
fn identify(
    xprt: &Xprt<RdmaTransport>,
    target: &Target<'_>,
    test: &Test<Arc<Path>>,
    conn: &mut TestConnection,
    reference: &mut Option<Result<TestConnection, Cause>>,
    patience: Millis,
) -> Finding {
    let mut found = Finding::default();
    let Some(query) = &test.query else {
        return found;
    };
    let reply = conn.ask(query);
    let is_known = matches!(reply.answer(query), QueryResult::Found(..));
    found.fingerprint.add(reply.answer(query));
    let mut is_complete = is_known;
    if query.needs_owner() {
        let reply = conn.ask(&TrunkingQuery::Owner);
        let owner = reply.answer(&TrunkingQuery::Owner);
        found.fingerprint.add(owner);
        is_complete &= owner.is_final();
    }

    let mut ask = |query: &TrunkingQuery| {
        let path = test.reference.as_ref()?;
        let reference = reference.get_or_insert_with(|| connect(target, path, patience));
        let reference = reference.as_mut().ok()?;
        let replies = [reference.ask(query), conn.ask(query), reference.ask(query)];
        let [before, answer, after] = replies.each_ref().map(|reply| reply.answer(query));
        Some(compare(before, answer, after))
    };
    let first = match query.identify(is_known, &mut ask) {
        // The server could not be known again by what it has said.
        Comparison::Same if !is_complete && query.session().is_none() => Comparison::Inconclusive,
        first => first,
    };
    let others = (0..test.exports).map(|index| match xprt.supervisor.export_query(index)? {
        other if other == *query => Some(first),
        other => ask(&other),
    });
    (found.comparison, found.exports) = compare_exports(first, others);
    found
}
