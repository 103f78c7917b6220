// SPDX-License-Identifier: GPL-2.0

//! Makes a connection from a request.

use super::{
    connection::{
        Completions,
        Connection,
        Params,
        Teardown, //
    },
    report::End,
    send::SendState,
    settings,
    watchdog,
    Shared, //
};
use crate::{
    proto::{
        private_data::{
            self,
            Request,
            Thresholds, //
        },
        server::window::{
            Credits,
            RECEIVE_BATCH, //
        }, //
    },
    trace, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use kernel_ext::{
    compat::ECONNRESET,
    ib::{
        transfer::TransferQueue,
        AcceptConfig,
        Acceptance,
        ConnectRequest,
        Endpoint,
        QueueConfig, //
    },
    net::NamespaceId, //
};

/// The work requests for 1 MiB of scattered pages. Work that finds no room waits in software.
const WORK_PER_MIB: u32 = 16;

/// A thirty-second of the bounce buffers that a host has by default.
const BOUNCED_LIMIT: usize = 2 << 20;

/// Accepts `request`, or logs why not. The connection may have ended already.
#[doc(alias = "svc_rdma_accept")]
pub(super) fn accept(
    shared: &Arc<Shared>,
    namespace: NamespaceId,
    max_len: usize,
    request: ConnectRequest,
) -> Option<Arc<Connection>> {
    let [local, client] = request.addresses().ok()?;
    let thresholds = settings::thresholds(request.device().may_bounce());
    let mib = settings::mib_in_flight(max_len);
    let open = || {
        let (device, [least, most]) = (request.device(), settings::requests());
        if request.read_depth() == 0 {
            return Err(End::NoReads);
        }
        // Both queues have an entry for their drain, and the Send Queue one to spare.
        let work_requests = device.max_work_requests().min(device.max_completions() / 2);
        let depth = work_requests.saturating_sub(2);
        let credits = Credits::fit(least, most, depth, request.is_iwarp()).filter(|_| depth >= 4);
        let mut theirs = request.with_private_data(|theirs| Request::new(thresholds, theirs));
        theirs.takes_invalidation &= device.invalidates_remotely();
        let params = Params {
            namespace,
            local,
            client,
            device: device.name(),
            request: theirs,
            credits: credits.ok_or(End::QueuesTooSmall)?,
            max_len,
            mapped_limit: if device.may_bounce() {
                BOUNCED_LIMIT
            } else {
                (mib as usize) << 20
            },
        };
        let conn = Connection::new(shared, params)?;
        // With those two entries, the Send Queue stays below a power of two.
        let send_depth = depth.min(mib * WORK_PER_MIB - 3);
        make_endpoint(&conn, request, send_depth, depth).map(|made| (conn, made))
    };
    let refuse = |&cause: &End| shared.registry.reporter.refused(client, cause);
    let (conn, (endpoint, acceptance)) = open().inspect_err(refuse).ok()?;

    // From here on, the teardown logs a failure.
    let mut teardown = Teardown::new(endpoint);
    let answer = || {
        let mut connections = shared.registry.connections.lock();
        connections.try_create_and_insert(conn.id, conn.clone(), GFP_KERNEL)?;
        drop(connections);
        shared.watchdog.schedule(watchdog::PERIOD);

        let request = conn.params.request;
        let ours = Thresholds {
            send: thresholds.send,
            recv: request.receive_len,
        };
        trace::svc_accept(
            conn.id,
            request.send_len as u32,
            ours.recv as u32,
            conn.params.credits.most,
        );
        let ours = private_data::encode(ours, request.takes_invalidation);
        acceptance.send(teardown.endpoint().ok_or(EINVAL)?, &ours)
    };
    let answered = answer().inspect_err(|&error| match error {
        // On iWARP, the client has given up waiting.
        ECONNRESET | EPIPE => conn.end(End::Handshake),
        _ => conn.end(error.into()),
    });
    teardown.is_accepted = answered.is_ok();
    teardown.defer().ok().map(|()| conn)
}

/// Makes the queues, with up to `depth` Receives, and posts the first Receives.
fn make_endpoint(
    conn: &Arc<Connection>,
    request: ConnectRequest,
    send_depth: u32,
    depth: u32,
) -> Result<(Endpoint<Completions>, Acceptance), End> {
    let params = &conn.params;
    let [receives, recv_depth] = params.credits.receives(depth);
    let config = AcceptConfig {
        send_depth,
        recv_depth,
    };
    let (queues, acceptance) = request.make_queues(&config, conn.clone())?;
    // What is done may stay for up to a Send Queue's worth, until a signal shows it.
    let capacity = params.backlog() + config.send_depth as usize;
    let transfers = TransferQueue::new(&queues, capacity, SendState::new()?)?;
    let config = QueueConfig {
        sends: 0,
        recv_buffer_len: params.request.receive_len,
        receives: receives as usize,
        receive_chain: 2 * RECEIVE_BATCH as usize,
    };
    let endpoint = Endpoint::new(queues, &config, transfers, Ok(Completions(conn.clone())))?;
    Ok((endpoint, acceptance))
}
