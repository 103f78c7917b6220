// SPDX-License-Identifier: GPL-2.0

//! Tries one path for an administrator, as a mount would. No mount and no path's state is affected.

use crate::{
    attempt::{Attempt, Signal},
    cause::Cause,
    establish::fit_to_device,
    multipath::{path::Path, table::Table},
    path_test::{echo, test_link::TestLink},
    proto::{
        identity::Question,
        path_list::Pair,
        recovery::{path_test::PATIENCE, round::Failure, Entry},
    },
    settings,
};
use core::net::SocketAddr;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{
    compat::{
        EADDRNOTAVAIL, ECONNREFUSED, ECONNRESET, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ENOBUFS,
        EOPNOTSUPP,
    },
    ib::{ConnectError, ConnectedId, Poll, ResolvedId},
    memalloc,
    net::Namespace,
};

pub(crate) struct PathChecker {
    pub(crate) table: Arc<Table>,
}

/// The result of the write, as `Documentation/multipath.rst` lists them.
fn error_for(cause: Cause) -> Error {
    match (cause, cause.failure()) {
        (Cause::LosesCalls, _) => EMSGSIZE,
        (Cause::NoLocalAddress, _) => EADDRNOTAVAIL,
        (Cause::Connect(_), Failure::NoDevice) => ENODEV,
        (_, Failure::NoDevice) => EOPNOTSUPP,
        (_, Failure::NoRoute) => ENETUNREACH,
        (Cause::Connect(ConnectError::Local(_)), _) | (_, Failure::Local) => ENOBUFS,
        (Cause::Connect(ConnectError::Address(_)), _) => EHOSTUNREACH,
        (Cause::Connect(ConnectError::Route), _) => ENETDOWN,
        (_, Failure::Unreachable) => ETIMEDOUT,
        (_, Failure::Refused) => ECONNREFUSED,
        (_, Failure::Busy) => ECONNRESET,
    }
}

impl PathChecker {
    /// Connects from the current task's namespace, and has packets of full size go both ways.
    pub(crate) fn check(&self, pair: Pair, port: u16, tos: Option<u8>) -> Result {
        let path = Path::new(pair)?;
        // rdma_cm allocates under a lock that a mount needs in order to connect.
        let tried = Namespace::with_current(|net| {
            memalloc::without_fs(|| self.try_path(net, &path, port, tos))
        });
        tried.ok_or(ESRCH)?.map_err(|cause| {
            if current!().signal_pending() {
                return EINTR;
            }
            pr_info!("{}\n", format_args!("check of path {pair}: {cause}"));
            error_for(cause)
        })
    }

    fn try_path(
        &self,
        net: &Namespace,
        path: &Arc<Path>,
        port: u16,
        tos: Option<u8>,
    ) -> Result<(), Cause> {
        let (signal, server) = (Signal::new()?, SocketAddr::new(path.pair.remote, port));
        let attempt = Attempt::start(net, path, server, tos, signal.clone())?;
        let mut link = TestLink::new(self.connect(attempt, net, path, &signal)?, &signal)?;
        if !link.send_full_size(&self.table, &Question::NONE)? {
            return Err(Cause::LosesCalls);
        }
        match link.roce_mtu {
            Some(mtu) if echo::loses_large_packets(&self.table, net, path.pair, mtu, &signal)? => {
                Err(Cause::LosesCalls)
            }
            _ => Ok(()),
        }
    }

    fn connect(
        &self,
        mut attempt: Attempt,
        net: &Namespace,
        path: &Path,
        signal: &Signal,
    ) -> Result<ConnectedId, Cause> {
        let retries = Entry::<Arc<Path>>::NONE.packet_retries();
        let request = |route: ResolvedId| {
            fit_to_device(route.device(), false, settings::slots())?;
            Ok(TestLink::request(route, retries)?)
        };
        // Longer than the address may take, so that its failure is reported as such.
        let deadline = self.table.now() + PATIENCE + 1_000;
        loop {
            attempt = match attempt.poll(net, path, request)? {
                Poll::Done(connected) => return Ok(connected),
                Poll::Pending(attempt) => attempt,
            };
            match deadline.saturating_sub(self.table.now()) {
                0 => return Err(ConnectError::Unreachable.into()),
                left => signal.wait(left)?,
            }
        }
    }
}
