// SPDX-License-Identifier: GPL-2.0

//! Tries one path for an administrator, as a mount would. No mount and no path's state is affected.

use crate::{
    cause::Cause,
    connect::path_probe,
    multipath::path::Path,
    policy::{
        path_list::Pair,
        path_probe::PATIENCE,
        round::ConnectFailure, //
    },
    recovery::{
        abandoned::Abandoned,
        attempt::{
            Target,
            WaitQueue, //
        }, //
    }, //
};
use core::net::SocketAddr;
use kernel::prelude::*;
use kernel_ext::{
    compat::{
        EADDRNOTAVAIL,
        ECONNREFUSED,
        ECONNRESET,
        EHOSTUNREACH,
        ENETDOWN,
        ENETUNREACH,
        ENOBUFS,
        EOPNOTSUPP, //
    },
    ib::ConnectError,
    memalloc,
    net::Namespace,
    worker, //
};

/// The result of the write, as `Documentation/multipath.rst` lists them.
pub(super) fn error_for(cause: Cause) -> Error {
    match (cause, cause.failure()) {
        (Cause::LosesCalls, _) => EMSGSIZE,
        (Cause::NoLocalAddress, _) => EADDRNOTAVAIL,
        (Cause::Connect(_), ConnectFailure::NoDevice) => ENODEV,
        (_, ConnectFailure::NoDevice) => EOPNOTSUPP,
        (_, ConnectFailure::NoRoute) => ENETUNREACH,
        (Cause::Connect(ConnectError::Local(_)), _) | (_, ConnectFailure::Local) => ENOBUFS,
        (Cause::Connect(ConnectError::Address(_)), _) => EHOSTUNREACH,
        (Cause::Connect(ConnectError::Route), _) => ENETDOWN,
        (_, ConnectFailure::Unreachable) => ETIMEDOUT,
        (_, ConnectFailure::Refused | ConnectFailure::Unproven) => ECONNREFUSED,
        (_, ConnectFailure::Busy) => ECONNRESET,
    }
}

/// Connects from the current task's namespace, and has packets of full size go both ways.
/// Returns the cause if the path has failed.
pub(super) fn check(pair: Pair, port: u16, tos: Option<u8>) -> Result<Option<Cause>> {
    let mut result = Ok(());
    let in_worker = |net: &Namespace| {
        // rdma_cm allocates under a lock that a mount needs in order to connect.
        worker::run_and_wait(|| result = memalloc::without_fs(|| try_path(net, pair, port, tos)));
    };
    Namespace::with_current(in_worker).ok_or(ESRCH)?;
    if let Err(cause) = result {
        pr_info!("{}\n", format_args!("check of path {pair}: {cause}"));
    }
    Ok(result.err())
}

fn try_path(net: &Namespace, pair: Pair, port: u16, tos: Option<u8>) -> Result<(), Cause> {
    let abandoned = KBox::pin_init(Abandoned::new(), GFP_KERNEL)?;
    let target = Target {
        net,
        server: SocketAddr::new(pair.remote, port),
        tos,
        is_physical: false,
        abandoned: &abandoned,
        wait_queue: WaitQueue::new()?,
    };
    let conn = path_probe::connect(&target, &Path::new(pair)?, PATIENCE);
    abandoned.job().finish();
    match conn?.loses_large_packets(&target, None, Some(pair))? {
        true => Err(Cause::LosesCalls),
        false => Ok(()),
    }
}
