// SPDX-License-Identifier: GPL-2.0

//! The operations that SUNRPC calls, and the state that outlasts a connection.

use crate::{
    backchannel,
    cause::Cause,
    connection::{Connection, Queues},
    debugfs, dial, frwr,
    health::Reporter,
    multipath::{departure::Departure, steering::Steering, table::Table},
    proto::{
        credits::Credits,
        limits::BACKCHANNEL_CREDITS,
        plan::{max_payload, Registration, MAX_PAYLOAD},
    },
    rpc_rdma, settings,
    stats::{self, Stats},
    verbs::{buffer_create, Requests},
    watchdog::{self, Watchdog},
};
use core::net::SocketAddr;
use kernel::{
    new_spinlock,
    page::PAGE_SIZE,
    prelude::*,
    seq_file::SeqFile,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc, SpinLock,
    },
    time::{Instant, Monotonic, Msecs},
};
use kernel_ext::{
    compat::ENOTCONN,
    ib::{Endpoint, Poller},
    sunrpc::{self, Call, CallbackReply, Class, FreeSlot, Locked, Setup, SlotRequest, Slots, Xprt},
    worker::Worker,
};

/// The pause after a connection that brought no reply, which doubles each time up to the longest.
const FIRST_PAUSE: Msecs = 250;
const LONGEST_PAUSE: Msecs = 2000;

/// The congestion window that admits `credits` calls.
pub(crate) fn window(credits: Credits) -> c_ulong {
    (credits.get() as c_ulong) << sunrpc::CWND_SHIFT
}

/// What all transports share.
pub(crate) struct Shared {
    pub(crate) debugfs: Pin<KBox<debugfs::Root>>,
    pub(crate) table: Arc<Table>,
    pub(crate) poller: Arc<Poller>,
}

#[pin_data]
pub(crate) struct RdmaTransport {
    pub(crate) id: u32,
    pub(crate) max_reqs: u32,
    pub(crate) physical: bool,
    /// What the congestion window is set to. Only the reply handler and `close` change it.
    credits: Atomic<u32>,
    pub(crate) serves_callbacks: AtomicFlag,
    pub(crate) poller: Arc<Poller>,
    pub(crate) stats: Stats,
    #[pin]
    pub(crate) reporter: Reporter,
    #[pin]
    pub(crate) requests: SpinLock<Requests>,
    #[pin]
    pub(crate) steering: Steering,
    #[pin]
    pub(crate) departure: Departure,
    /// The connection, for operations that do not hold the transport lock.
    #[pin]
    current: SpinLock<Option<Arc<Queues>>>,
}

pub(crate) struct State {
    endpoint: Option<Endpoint<Connection>>,
    /// Made by the first connect.
    watchdog: Option<Pin<KBox<Worker<Watchdog>>>>,
    last_attempt: Instant<Monotonic>,
    /// How long after that the next attempt may start.
    pause: Msecs,
    _debugfs: debugfs::TransportFile,
}

impl State {
    fn queues(&self) -> Result<&Queues> {
        Ok(self.endpoint.as_ref().ok_or(ENOTCONN)?.queue_pair())
    }

    fn open(&mut self, xprt: &Locked<'_, RdmaTransport>) -> Result<Endpoint<Connection>, Cause> {
        if self.watchdog.is_none() {
            self.watchdog = Some(Watchdog::new(xprt)?);
        }
        dial::connect(xprt)
    }
}

impl RdmaTransport {
    pub(crate) fn credits(&self) -> Credits {
        Credits::granted(self.credits.load(Relaxed), self.max_reqs)
    }

    pub(crate) fn set_credits(&self, credits: Credits) {
        self.credits.store(credits.get(), Relaxed);
    }

    /// The connection. The reference may turn out to be the last, and dropping that sleeps.
    pub(crate) fn queues(&self) -> Option<Arc<Queues>> {
        self.current.lock().clone()
    }

    pub(crate) fn with_queues<R>(&self, f: impl FnOnce(&Queues) -> R) -> Option<R> {
        self.current.lock().as_deref().map(f)
    }

    /// Passes on the request that `release` frees, if it frees one: to a waiting task, or the pool.
    pub(crate) fn release_request(
        xprt: &Xprt<Self>,
        release: impl FnOnce(&mut Requests) -> Option<FreeSlot>,
    ) {
        // The lock spans the offer, so no task can start to wait between that and the pool.
        let mut requests = xprt.requests.lock();
        let unwanted = match release(&mut requests) {
            Some(slot) if requests.is_for_calls(&slot) => xprt.offer_slot(slot),
            other => other,
        };
        if let Some(slot) = unwanted {
            requests.put(slot);
        }
    }
}

impl sunrpc::Transport for RdmaTransport {
    type Shared = Shared;
    type State = State;

    const IDENT: c_int = sunrpc::TRANSPORT_RDMA;
    const NAME: &'static CStr = c"rdma";
    const NETIDS: [&'static CStr; 2] = [c"rdma", c"rdma6"];
    const IDLE_TIMEOUT: Msecs = 300_000;
    const CALL_TIMEOUT: Msecs = 60_000;
    const CALLBACK_SLOTS: u32 = BACKCHANNEL_CREDITS;
    // Enough for a WRITE and its reply, so that writeback needs no larger buffers.
    const BUFFER_LEN: usize = 2048;
    const STOCKED_BUFFERS: usize = 4;

    fn class() -> &'static Class<Self> {
        static CLASS: Class<RdmaTransport> = Class::new();
        &CLASS
    }

    fn setup(
        shared: &Arc<Shared>,
        id: u32,
        server: SocketAddr,
        slots: &mut Slots,
    ) -> Result<Setup<Self>> {
        let (max_reqs, physical) = (settings::slots(), settings::choose_physical());
        let requests = buffer_create(slots, max_reqs)?;
        let transport = pin_init!(Self {
            id,
            max_reqs,
            physical,
            credits: Atomic::new(Credits::ONE.get()),
            serves_callbacks: AtomicFlag::new(false),
            poller: shared.poller.clone(),
            stats: Stats::default(),
            reporter <- Reporter::new(*id, server),
            requests <- new_spinlock!(requests),
            steering <- Steering::new(*id, shared.table.clone()),
            departure <- Departure::new(),
            current <- new_spinlock!(None),
        });
        let data = Arc::pin_init(transport, GFP_KERNEL)?;

        Ok(Setup {
            state: State {
                endpoint: None,
                watchdog: None,
                last_attempt: Instant::now(),
                pause: 0,
                _debugfs: shared.debugfs.add(data.clone())?,
            },
            data,
            max_requests: max_reqs,
            max_payload: match physical {
                true => max_payload(Registration::Physical, settings::thresholds(), PAGE_SIZE),
                false => MAX_PAYLOAD,
            },
        })
    }

    fn alloc_slot(xprt: &Xprt<Self>, request: SlotRequest<'_, Self>) {
        let mut requests = xprt.requests.lock();
        match requests.take_for_call() {
            Some(slot) => request.grant(slot),
            None => {
                xprt.stats.slot_waits.add(1);
                request.wait();
            }
        }
    }

    fn free_slot(xprt: &Xprt<Self>, slot: FreeSlot) {
        Self::release_request(xprt, |requests| requests.rpc_done(slot));
        xprt.departure.finish_if_drained(xprt);
    }

    fn connect_delay(state: &State) -> Msecs {
        let elapsed = Msecs::try_from(state.last_attempt.elapsed().as_millis());
        state.pause.saturating_sub(elapsed.unwrap_or(Msecs::MAX))
    }

    fn connect(xprt: &Locked<'_, Self>, state: &mut State) -> Result {
        state.last_attempt = Instant::now();
        state.pause = (state.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);

        let endpoint = state.open(xprt).map_err(|cause| {
            xprt.reporter.connect_failed(cause);
            cause.connect_error()
        })?;
        xprt.set_max_payload(endpoint.queue_pair().terms.max_payload);
        *xprt.current.lock() = Some(endpoint.queue_pair().clone());
        state.endpoint = Some(endpoint);
        xprt.reporter.connected();
        Ok(())
    }

    fn close(xprt: &Locked<'_, Self>, state: &mut State) {
        if let Some(endpoint) = state.endpoint.take() {
            let queues = endpoint.queue_pair();
            *xprt.current.lock() = None;
            let cause = queues.health.end(Cause::Requested);
            xprt.reporter.disconnected(cause);
            match (cause, &queues.course.path) {
                (Cause::Requested, _) => xprt.steering.release(),
                (_, Some(path)) => path.failed(cause),
                (_, None) => {}
            }
            xprt.departure.set(xprt, false);
            if queues.answered.load(Relaxed) {
                state.pause = 0;
            }
            drop(endpoint);
        }

        // Core rule 5. It comes after the drain, when no reply can open the window again.
        xprt.set_credits(Credits::ONE);
        xprt.reset_window(window(Credits::ONE));
    }

    fn send_call(xprt: &Locked<'_, Self>, state: &mut State, call: Call<'_, Self>) -> Result {
        let result = rpc_rdma::send_call(xprt, state.queues()?, call);
        // After the call has taken its credit, by which the watchdog knows of it.
        if let Some(watchdog) = &state.watchdog {
            watchdog.schedule(watchdog::PERIOD);
        }
        result
    }

    fn send_callback_reply(
        xprt: &Locked<'_, Self>,
        state: &mut State,
        reply: CallbackReply<'_>,
    ) -> Result {
        backchannel::send_reply(xprt, state.queues()?, reply)
    }

    fn recall(xprt: &Xprt<Self>, slot: usize) {
        // Without a connection, a teardown is under way and is about to return the memory.
        if let Some(queues) = xprt.queues() {
            frwr::abandon(&queues, slot);
        }
    }

    fn timed_out(xprt: &Xprt<Self>) {
        // A call may be sent again only on a new connection.
        if let Some(queues) = xprt.queues() {
            frwr::give_up(&queues, Cause::TimedOut);
        }
    }

    fn inject_disconnect(xprt: &Xprt<Self>) {
        xprt.with_queues(|queues| queues.health.fail(Cause::Injected));
    }

    fn enable_callbacks(xprt: &Xprt<Self>) {
        xprt.serves_callbacks.store(true, Relaxed);
    }

    fn max_callback_len(xprt: &Xprt<Self>) -> usize {
        backchannel::max_len(xprt.with_queues(|queues| queues.terms.thresholds))
    }

    fn source(xprt: &Xprt<Self>) -> Option<SocketAddr> {
        xprt.with_queues(|queues| queues.domain().source().ok())?
    }

    fn print_stats(xprt: &Xprt<Self>, file: &SeqFile) {
        stats::print_mountstats(xprt, file);
    }
}
