// SPDX-License-Identifier: GPL-2.0

//! Tests a transport's paths over connections of their own.
//!
//! A test shows whether a path connects, whether it carries packets of full size, and whether it
//! leads to the mounted server. `policy/path_probe.rs` says which paths are due, and judges the
//! outcomes.

use super::{
    test_conn::TestConnection,
    tester::{
        failed,
        Connected,
        Tester, //
    }, //
};
use crate::{
    cause::Cause,
    multipath::path::Path,
    nfs::{
        session::Session,
        trunking::TrunkingQuery, //
    },
    policy::path_probe::{
        Outcome,
        Role,
        BATCH,
        PATIENCE,
        PATIENCE_IN_CHECK, //
    },
    recovery::attempt::WaitQueue,
    xprt_rdma::RdmaTransport, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::Msecs, //
};
use kernel_ext::{
    memalloc,
    sunrpc::{
        Xprt,
        XprtHandle, //
    },
    worker::Job, //
};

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
        self.0.supervisor.leave(&self.0);
    }
}

fn test_paths(xprt: &Xprt<RdmaTransport>) -> Result {
    let (supervisor, wait_queue) = (&xprt.supervisor, WaitQueue::new()?);
    let tester = Tester::new(xprt, &wait_queue);
    let mut paths = KVec::with_capacity(BATCH, GFP_KERNEL)?;
    let mut roles = KVec::with_capacity(BATCH, GFP_KERNEL)?;
    // A test gives way to the transport's own connecting, and to its destruction.
    let closes = xprt.stats.closes.get();
    let is_wanted = || {
        let is_connecting = xprt.has_tasks() && xprt.with_connection(|_| ()).is_none();
        closes == xprt.stats.closes.get() && !is_connecting
    };
    let test = supervisor.plan_test(xprt, |path, role| {
        let _ = paths.push_within_capacity(path.clone());
        let _ = roles.push_within_capacity(role);
    });

    let mut reference = None;
    let mut examine = |path: &Arc<Path>, role: Role, mut conn: TestConnection| {
        let query = test.query.as_ref();
        if role.transfer && tester.loses_large_packets(path, &mut conn, query, role.echo)? {
            return Ok(Outcome::LosesLargePackets);
        }
        let identify = || tester.identify(supervisor, &test, &mut conn, &mut reference, PATIENCE);
        Ok::<_, Error>(Outcome::Passed(role.identify.then(identify)))
    };
    let mut report = |index: usize, conn: Connected| {
        let (Some(path), Some(&role)) = (paths.get(index), roles.get(index)) else {
            return;
        };
        let outcome = match conn {
            Ok(conn) if is_wanted() => examine(path, role, conn).unwrap_or_else(failed),
            Ok(_) => Outcome::Cancelled,
            Err(outcome) => outcome,
        };
        let is_error = !matches!(outcome, Outcome::Passed(_) | Outcome::Cancelled);
        path.errors.add(is_error.into());
        supervisor.tested(xprt, &test, (path, role), outcome);
    };
    tester.connect_each(&paths, PATIENCE, &is_wanted, &mut report);
    supervisor.test_ended(xprt);
    Ok(())
}

/// Fails unless the connection that has just been made over `path` may carry the mount's calls.
/// Returns the session for which that holds, if it depends on one.
#[inline(never)]
pub(crate) fn check(
    xprt: &Xprt<RdmaTransport>,
    path: &Arc<Path>,
) -> Result<Option<Session>, Cause> {
    let Some(test) = xprt.supervisor.plan_check(xprt, path) else {
        return Ok(None);
    };
    let wait_queue = WaitQueue::new()?;
    let tester = Tester::new(xprt, &wait_queue);
    // The path has just connected, so it is not to blame.
    let conn = tester.connect(path, PATIENCE);
    let mut conn = conn.map_err(|_| Cause::Unproven)?;
    let found = tester.identify(
        &xprt.supervisor,
        &test,
        &mut conn,
        &mut None,
        PATIENCE_IN_CHECK,
    );
    match xprt.supervisor.checked(xprt, &test, path, found) {
        true => Ok(test.query.as_ref().and_then(TrunkingQuery::session)),
        false => Err(Cause::Unproven),
    }
}
