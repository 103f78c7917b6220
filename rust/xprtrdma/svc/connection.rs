// SPDX-License-Identifier: GPL-2.0

//! The state of a connection and of a call, and how a connection ends.
//!
//! nfsd may keep a [`Connection`] and its [`Call`]s for long after the end, so neither has anything of
//! the device's. All of that is reached through `Connection::open`, which the teardown empties.

use super::{
    report::{
        End,
        Reporter, //
    },
    Shared, //
};
use crate::{
    proto::{
        header::{
            Rkey,
            Xid, //
        },
        private_data::Request,
        server::{
            assemble::{
                Layout,
                Parts, //
            },
            call::ReadSegment,
            reply::Payload,
            window::Credits, //
        }, //
    },
    stats::Counter, //
};
use core::{
    net::SocketAddr,
    ops::Deref, //
};
use kernel::{
    new_mutex,
    new_spinlock,
    page::PAGE_SIZE,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        Mutex,
        SpinLock, //
    },
    time::{
        delay::fsleep,
        Delta,
        Instant,
        Monotonic, //
    }, //
};
use kernel_ext::{
    ib::{
        self,
        CmEvent,
        CmEventHandler,
        ConnectError, //
    },
    memalloc,
    net::NamespaceId,
    pages::NewPages,
    ring::Ring,
    rwsem::RwSemaphore,
    small_vec::SmallVec,
    sunrpc::svc::Ready,
    workqueue::{
        Deferred,
        Workqueue, //
    }, //
};

/// ib_mad holds back all but 128 unanswered disconnect requests, and `rdma_destroy_id()` then cancels
/// one that was never sent. Its client would not learn that the connection has ended.
const TEARDOWNS_AT_ONCE: u8 = 16;

/// Until a connection is this old, its teardown waits for the last message of the client's handshake. If
/// that is lost, Linux sends it again after about 4 s. No teardown waits longer for those ahead of it.
const HANDSHAKE_WAIT: Delta = Delta::from_secs(5);

/// How long a call or a reply waits for memory before its connection is given up.
const MEMORY_WAIT: Delta = Delta::from_secs(30);

/// A connection's queues, which dereference to the connection.
pub(super) type QueuePair = ib::QueuePair<Completions>;

/// The same, as its completions see it.
pub(super) type Completion<'a> = ib::CompletionContext<'a, Completions>;

/// What hears of a connection's completions.
pub(super) struct Completions(pub(super) Arc<Connection>);

impl Deref for Completions {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

/// A call that has passed its checks. The usual one needs no allocation but this, of under 1 KiB.
#[derive(Default)]
#[doc(alias = "svc_rdma_recv_ctxt")]
pub(crate) struct Call {
    pub(super) xid: Xid,
    /// A copy of the Send, whose Receive has been posted again.
    pub(super) message: SmallVec<u8, 640>,
    pub(super) offer_start: usize,
    /// How much of its end belongs to the RPC call.
    pub(super) inline_len: usize,
    /// The key that the reply invalidates.
    pub(super) invalidated: Option<Rkey>,
    /// The Read list, sorted.
    pub(super) reads: SmallVec<ReadSegment, 2>,
    pub(super) layout: Layout,
    /// The pages of `layout.fetched`, once they are filled.
    pub(super) fetched: Option<(NewPages, Charge)>,
    /// It has room for one in each of `write_chunks`.
    pub(super) payloads: SmallVec<Payload, 1>,
    pub(super) write_chunks: usize,
}

impl Call {
    pub(super) fn parts(&self) -> Parts<'_> {
        let start = self.message.len().saturating_sub(self.inline_len);
        Parts {
            inline: self.message.get(start..).unwrap_or_default(),
            reads: &self.reads,
        }
    }
}

/// The pages of all connections' Read chunks that nfsd has not taken yet.
static FETCHED_PAGES: Atomic<usize> = Atomic::new(0);

/// A call's share of those.
pub(super) struct Charge(usize);

impl Charge {
    /// Takes `pages` pages, unless the total would then be above `limit`.
    pub(super) fn new(pages: usize, limit: usize) -> Option<Self> {
        let (before, charge) = (FETCHED_PAGES.fetch_add(pages, Relaxed), Self(pages));
        (before.saturating_add(pages) <= limit).then_some(charge)
    }

    pub(super) fn bytes(&self) -> usize {
        self.0 * PAGE_SIZE
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        FETCHED_PAGES.fetch_sub(self.0, Relaxed);
    }
}

/// The calls of a connection that have Read chunks, until nfsd takes them.
pub(super) struct Fetches {
    /// Those that have no pages yet, and all calls that have come after them.
    pub(super) waiting: Ring<KBox<Call>>,
    /// Whether a thread is starting those, and will look at them again.
    pub(super) is_starting: bool,
    /// The number of calls that have pages.
    pub(super) calls: u32,
    /// The size of their pages, and of those that are still being filled.
    pub(super) bytes: usize,
    pub(super) mapped_bytes: usize,
}

/// What the settings, the device and the client have settled for a connection.
#[derive(Clone, Copy)]
pub(super) struct Params {
    pub(super) namespace: NamespaceId,
    pub(super) local: SocketAddr,
    pub(super) client: SocketAddr,
    pub(super) device: [u8; 64],
    pub(super) request: Request,
    pub(super) credits: Credits,
    /// The longest call that nfsd takes.
    pub(super) max_len: usize,
    /// No more is mapped for fetches once they have this many bytes, and likewise for replies.
    pub(super) mapped_limit: usize,
}

impl Params {
    /// The most calls or replies that wait in one place. Linux gives a killed caller's credit to the next
    /// call, so a client may go beyond its grant.
    pub(super) fn backlog(&self) -> usize {
        (4 * self.credits.most as usize).max(64)
    }
}

#[derive(Default)]
pub(super) struct Stats {
    /// All messages but the replies to callbacks.
    pub(super) calls: Counter,
    pub(super) callbacks: Counter,
    pub(super) read_segments: Counter,
    pub(super) write_segments: Counter,
    /// Work that has had to wait for room in the Send Queue.
    pub(super) stalls: Counter,
    /// Messages that were refused or dropped.
    pub(super) errors: Counter,
}

impl Stats {
    /// Adds those counters of `other` that have a sysctl.
    fn add(&self, other: &Self) {
        self.calls.add(other.calls.get() as usize);
        self.read_segments.add(other.read_segments.get() as usize);
        self.write_segments.add(other.write_segments.get() as usize);
        self.stalls.add(other.stalls.get() as usize);
    }
}

/// The connections of all listeners.
#[pin_data]
pub(super) struct Registry {
    /// By their numbers, from the acceptance to the teardown.
    #[pin]
    pub(super) connections: Mutex<RBTree<u64, Arc<Connection>>>,
    next_id: Atomic<u64>,
    /// The sums of those that are gone. They change under the lock.
    pub(super) past: Stats,
    pub(super) teardowns: Workqueue,
    #[pin]
    pub(super) reporter: Reporter,
}

impl Registry {
    pub(super) fn new() -> Result<Arc<Self>> {
        let teardowns = Workqueue::new_unbound(c"svcrdma_teardown", TEARDOWNS_AT_ONCE)?;
        let registry = pin_init!(Self {
            connections <- new_mutex!(RBTree::new()),
            next_id: Atomic::new(1),
            past: Stats::default(),
            teardowns,
            reporter <- Reporter::new(),
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }
}

#[derive(Default)]
struct Ending {
    cause: Option<End>,
    /// It is started by the first cause.
    teardown: Option<Deferred<Teardown>>,
}

/// A connection from a client.
#[pin_data]
#[doc(alias = "svcxprt_rdma")]
pub(crate) struct Connection {
    pub(super) id: u64,
    pub(super) params: Params,
    pub(super) shared: Arc<Shared>,
    pub(super) since: Instant<Monotonic>,
    pub(super) stats: Stats,
    /// The calls that are whole, and wait for a thread.
    pub(super) ready: Arc<Ready<KBox<Call>>>,
    /// What `Window::open` has last returned.
    pub(super) limit: Atomic<u64>,
    /// The weight of the replies that the device has not finished with.
    pub(super) unsent: Atomic<usize>,
    has_ended: AtomicFlag,
    #[pin]
    pub(super) fetches: SpinLock<Fetches>,
    #[pin]
    end: SpinLock<Ending>,
    #[pin]
    open: RwSemaphore<Option<Arc<QueuePair>>>,
}

impl Connection {
    pub(super) fn new(shared: &Arc<Shared>, params: Params) -> Result<Arc<Self>> {
        let ready = Ready::new(params.backlog())?;
        let fetches = Fetches {
            waiting: Ring::new(params.backlog())?,
            is_starting: false,
            calls: 0,
            bytes: 0,
            mapped_bytes: 0,
        };
        let conn = pin_init!(Self {
            id: shared.registry.next_id.fetch_add(1u64, Relaxed),
            params,
            shared: shared.clone(),
            since: Instant::now(),
            stats: Stats::default(),
            ready,
            limit: Atomic::new(1),
            unsent: Atomic::new(0),
            has_ended: AtomicFlag::new(false),
            fetches <- new_spinlock!(fetches),
            end <- new_spinlock!(Ending::default()),
            open <- RwSemaphore::new(None),
        });
        Arc::pin_init(conn, GFP_KERNEL)
    }

    pub(super) fn reporter(&self) -> &Reporter {
        &self.shared.registry.reporter
    }

    /// Counts and logs `what` has become of a message, and `why`.
    #[cold]
    pub(super) fn bad_message(&self, what: core::fmt::Arguments<'_>, why: &CStr) {
        self.stats.errors.add(1);
        self.reporter()
            .bad_message(self.id, self.params.client, what, why);
    }

    /// The queues, for any thread. The teardown waits for `f`, which so never drops anything last.
    #[inline]
    pub(super) fn while_open<R>(&self, f: impl FnOnce(&QueuePair) -> R) -> Option<R> {
        self.open.try_read(|qp| qp.as_deref().map(f))?
    }

    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    /// Ends the connection for `cause`, unless it has ended already. This does not sleep.
    ///
    /// The teardown needs no nfsd thread, so a device can be removed while all of them are busy.
    #[cold]
    pub(super) fn end(&self, cause: End) {
        let mut end = self.end.lock();
        end.cause = Some(end.cause.map_or(cause, |first| first.or_better(cause)));
        self.has_ended.store(true, Relaxed);
        // Under the lock, so that it is queued before any other caller lets the module go.
        if let Some(teardown) = end.teardown.take() {
            self.shared.registry.teardowns.start(teardown);
        }
        drop(end);
        self.ready.close();
    }

    /// Gives nfsd a call that is whole.
    #[inline]
    pub(super) fn make_ready(&self, call: KBox<Call>) {
        // The queue also refuses calls once the connection has ended, and then this changes nothing.
        if self.ready.push(call).is_err() {
            self.end(End::TooManyCalls);
        }
    }

    /// Repeats `allocate` while it fails with `ENOMEM`, as nfsd does for its own pages.
    #[inline]
    pub(super) fn patiently<R>(&self, allocate: impl FnMut() -> Result<R>) -> Result<R> {
        self.retry_for(MEMORY_WAIT, allocate)
    }

    #[inline]
    pub(super) fn retry_for<R>(
        &self,
        limit: Delta,
        mut allocate: impl FnMut() -> Result<R>,
    ) -> Result<R> {
        let mut start = None;
        loop {
            match allocate() {
                Err(ENOMEM) if self.may_wait(&mut start, limit) => memalloc::retry_wait(),
                result => return result,
            }
        }
    }

    #[cold]
    fn may_wait(&self, start: &mut Option<Instant<Monotonic>>, limit: Delta) -> bool {
        !self.has_ended() && start.get_or_insert_with(Instant::now).elapsed() < limit
    }
}

impl CmEventHandler for Connection {
    fn changed(&self) {}

    fn lost(&self, loss: CmEvent) {
        // A connection may outlast a bond's failover, so `svc_rdma_cma_handler()` keeps it too.
        if !matches!(loss, CmEvent::AddressChanged) {
            self.end(End::Lost(loss));
        }
    }

    fn failed(&self, error: ConnectError) {
        self.end(error.into());
    }
}

/// The one owner of a connection's queues. Dropping it, which a worker must do, tears them down.
pub(super) struct Teardown {
    conn: Arc<Connection>,
    endpoint: Option<ib::Endpoint<Completions>>,
    pub(super) is_accepted: bool,
}

impl Teardown {
    /// Opens the connection that `endpoint` is for.
    pub(super) fn new(endpoint: ib::Endpoint<Completions>) -> Self {
        let qp = endpoint.queue_pair().clone();
        let conn = qp.0.clone();
        conn.open.replace(Some(qp));
        Self {
            conn,
            endpoint: Some(endpoint),
            is_accepted: false,
        }
    }

    pub(super) fn endpoint(&self) -> Option<&ib::Endpoint<Completions>> {
        self.endpoint.as_ref()
    }

    /// `cm_destroy_id()` ends an unconfirmed connection with a rejection, although the client may be using
    /// it. Linux's C client then never frees its queue pair.
    ///
    /// `rdma_notify()` would save the wait. But if a request to disconnect then comes before
    /// `cm_establish_handler()`, `rdma_destroy_id()` waits for as long as the client has chosen.
    fn finish_handshake(&self) {
        while self.is_accepted
            && self.endpoint().is_some_and(ib::Endpoint::is_unconfirmed)
            && self.conn.since.elapsed() < HANDSHAKE_WAIT
        {
            fsleep(Delta::from_millis(10));
        }
    }

    /// Has this dropped when the connection ends, which it may have.
    pub(super) fn defer(self) -> Result {
        let conn = self.conn.clone();
        let teardown = Deferred::new(drop, self)?;
        let mut end = conn.end.lock();
        match end.cause {
            Some(_) => conn.shared.registry.teardowns.start(teardown),
            None => end.teardown = Some(teardown),
        }
        Ok(())
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        let (conn, registry) = (&*self.conn, &self.conn.shared.registry);
        // This is the first cause only if the teardown could not be deferred.
        conn.end(End::Local(ENOMEM));
        let qp = conn.open.replace(None);
        self.finish_handshake();
        drop((self.endpoint.take(), qp));

        // The client sends these again on its next connection.
        let waiting = core::mem::take(&mut conn.fetches.lock().waiting);
        drop((waiting, conn.ready.take_all()));

        let mut connections = registry.connections.lock();
        connections.remove(&conn.id);
        registry.past.add(&conn.stats);
        drop(connections);
        // Only now are all completions in.
        let cause = conn.end.lock().cause;
        cause.inspect(|&cause| conn.reporter().ended(conn.id, conn.params.client, cause));
    }
}
