// SPDX-License-Identifier: GPL-2.0

//! Connects to a peer, posts one Send, and waits for its completion.

use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{Arc, CondVar, Mutex},
};
use kernel_ext::{
    ib::{
        self, CmEvent, CmEventHandler, ConnectConfig, ConnectError, Endpoint, Failure, FreeMrs,
        Invalidation, MappedMrs, Poll, QueuePair, RecvBuffer, ResolvingId, RouteConfig, SendBuffer,
        SendWork,
    },
    net::Namespace,
};

#[pin_data]
struct Events {
    #[pin]
    is_pending: Mutex<bool>,
    #[pin]
    arrived: CondVar,
}

impl CmEventHandler for Events {
    fn changed(&self) {
        *self.is_pending.lock() = true;
        self.arrived.notify_all();
    }

    fn lost(&self, _: CmEvent) {}
}

impl Events {
    fn new() -> Result<Arc<Self>> {
        let events = pin_init!(Self {
            is_pending <- new_mutex!(false),
            arrived <- new_condvar!(),
        });
        Arc::pin_init(events, GFP_KERNEL)
    }

    fn wait(&self) {
        let mut is_pending = self.is_pending.lock();
        while !core::mem::take(&mut *is_pending) {
            self.arrived.wait(&mut is_pending);
        }
    }

    fn poll<P, D>(
        &self,
        mut id: P,
        poll: fn(P) -> Result<Poll<P, D>, ConnectError>,
    ) -> Result<D, ConnectError> {
        loop {
            match poll(id)? {
                Poll::Pending(pending) => id = pending,
                Poll::Done(done) => return Ok(done),
            }
            self.wait();
        }
    }
}

struct Sender(Arc<Events>);

impl ib::Handler for Sender {
    type SendContext = ();
    type FenceContext = ();

    fn received(_: &QueuePair<Self>, _: RecvBuffer, _: Option<Invalidation<'_, Self>>) {}

    fn sent(qp: &QueuePair<Self>, _: SendBuffer, (): ()) {
        qp.0.changed();
    }

    fn fenced(_: &QueuePair<Self>, _: FreeMrs, (): ()) {}

    fn failed(qp: &QueuePair<Self>, _: Failure) {
        qp.0.changed();
    }
}

fn send_message(
    net: &Namespace,
    route: &RouteConfig,
    config: &ConnectConfig<'_>,
    message: &[u8],
) -> Result<(), ConnectError> {
    let (cm_events, completions) = (Events::new()?, Events::new()?);
    let resolving = ResolvingId::start(net, route, cm_events.clone())?;
    let connecting = cm_events
        .poll(resolving, ResolvingId::poll)?
        .connect(config)?;
    let connected = cm_events.poll(connecting, ib::ConnectingId::poll)?;

    let endpoint = Endpoint::new(connected, 1, 1, Ok(Sender(completions.clone())))?;
    let qp = endpoint.queue_pair();
    let mut buffer = SendBuffer::new(qp.pd(), message.len())?;
    buffer.bytes_mut().copy_from_slice(message);
    let work = SendWork {
        slot: 0,
        mrs: MappedMrs::default(),
        buffer,
        len: message.len(),
        signalled: true,
        context: (),
    };
    qp.post_send(work).map_err(|_| EIO)?;
    completions.wait();
    // Dropping the endpoint disconnects, and drains the queues.
    Ok(())
}
