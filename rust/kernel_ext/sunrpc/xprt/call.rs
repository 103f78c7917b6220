// SPDX-License-Identifier: GPL-2.0

//! A call on its way out.

use super::{
    client::Client,
    rqst_buf::is_ddp_eligible,
    sched::has_flag,
    slot::{
        Phase,
        Slot, //
    },
    Xprt, //
};
use crate::{
    bindings,
    rpcrdma::loan::{
        Access,
        Backing,
        XdrSegment, //
    },
    sunrpc::{
        xdr::XdrBuf,
        Transport, //
    }, //
};
use core::{
    marker::PhantomData,
    ops::{
        Deref,
        DerefMut, //
    },
    ptr, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{
        self,
        Full,
        Relaxed, //
    },
    time::Msecs, //
};

/// What a call asks for.
///
/// # Invariants
///
/// `name` is null, or a C string that is valid for `'a`.
#[derive(Clone, Copy)]
#[doc(alias = "rpc_procinfo")]
pub struct Procedure<'a> {
    /// The RPC program's number.
    pub program: u32,
    /// Its version.
    pub version: u32,
    /// The procedure's number.
    pub number: u32,
    name: *const c_char,
    _task: PhantomData<&'a ()>,
}

impl<'a> Procedure<'a> {
    /// SUNRPC's name for the procedure, which tells NFSv4's compounds apart.
    pub fn name(&self) -> &'a CStr {
        if self.name.is_null() {
            return c"NULL";
        }
        // SAFETY: It is a C string by the invariants.
        unsafe { CStr::from_char_ptr(self.name) }
    }

    /// # Safety
    ///
    /// `task` must be a valid task that makes a call, and stay so while the result is used.
    #[inline]
    pub(super) unsafe fn of(task: *const bindings::rpc_task) -> Self {
        // SAFETY: The task is valid.
        let (client, procedure) = unsafe { ((*task).tk_client, (*task).tk_msg.rpc_proc) };
        // SAFETY: A task that makes a call has a client, whose program and version are fixed.
        let (program, version) = unsafe { ((*client).cl_prog, (*client).cl_vers) };
        // SAFETY: Such a task has a procedure, which is constant.
        let (number, name) = unsafe { ((*procedure).p_proc, (*procedure).p_name) };
        // INVARIANT: A procedure's name is null or a C string, and lasts as long as the task.
        Self {
            program,
            version,
            number,
            name,
            _task: PhantomData,
        }
    }
}

/// Has `task` exit with `error` at its next step, whichever step that is.
///
/// # Safety
///
/// `task` must be valid.
pub(crate) unsafe fn fail_task(task: *mut bindings::rpc_task, error: Error) {
    // SAFETY: The field is valid, and SUNRPC too sets it with an atomic exchange.
    let _ = unsafe { atomic::cmpxchg(&raw mut (*task).tk_rpc_status, 0, error.to_errno(), Full) };
}

/// An encoded call, whose memory and that of its reply can be lent.
///
/// # Invariants
///
/// `slot` belongs to `xprt`, and holds an encoded call that no reply can pin. We *hold* the request:
/// either we are its task, which has yet to queue it for sending, or the task waits for our pin before
/// it encodes the call again or releases it.
#[doc(alias = "rpc_rqst")]
pub struct EncodedRqst<'a, T: Transport> {
    xprt: &'a Xprt<T>,
    slot: &'a Slot,
    _not_send: PhantomData<*const ()>,
}

impl<'a, T: Transport> EncodedRqst<'a, T> {
    /// # Safety
    ///
    /// The invariants must hold for as long as the result exists.
    #[inline]
    pub(super) unsafe fn new(xprt: &'a Xprt<T>, slot: &'a Slot) -> Self {
        // INVARIANT: That is the contract.
        let mut call = Self {
            xprt,
            slot,
            _not_send: PhantomData,
        };
        call.guard_send_buffer();
        call
    }

    /// krb5p frees the pages of one encoding when it makes the next. SUNRPC tells the transport
    /// nothing before that, so stand in for the function that frees them.
    fn guard_send_buffer(&mut self) {
        // SAFETY: The holder of the request may use the slot's memory.
        let saved = unsafe { &mut (*self.slot.memory.get()).release_send_buffer };
        // SAFETY: We hold the request, and only its task uses the field otherwise.
        let release = unsafe { &mut (*self.slot.as_raw()).rq_release_snd_buf };
        if saved.is_none() && release.is_some() {
            *saved = release.replace(Xprt::<T>::release_send_buffer);
        }
    }

    fn task(&self) -> *mut bindings::rpc_task {
        // SAFETY: The request is valid, and keeps its task while we hold it.
        unsafe { (*self.slot.as_raw()).rq_task }
    }

    /// The number of the call's slot.
    pub fn slot(&self) -> usize {
        self.slot.index
    }

    /// The call's XID, in host byte order.
    pub fn xid(&self) -> u32 {
        // SAFETY: The request is valid, and its XID is fixed.
        u32::from_be(unsafe { (*self.slot.as_raw()).rq_xid })
    }

    /// What the call asks for.
    pub fn procedure(&self) -> Procedure<'_> {
        // SAFETY: The request keeps its task, which makes a call.
        unsafe { Procedure::of(self.task()) }
    }

    /// Whether the server will answer.
    pub fn expects_reply(&self) -> bool {
        // SAFETY: The request keeps its task.
        unsafe { bindings::rpc_reply_expected(self.task()) != 0 }
    }

    fn has_flag(&self, flag: u32) -> bool {
        // SAFETY: The request keeps its task.
        unsafe { has_flag(self.task(), flag) }
    }

    /// Whether the thread that has made the call sleeps until its reply.
    pub fn is_synchronous(&self) -> bool {
        !self.has_flag(bindings::RPC_TASK_ASYNC)
    }

    /// Whether the task may move to another transport, which NFS allows only with sessions.
    pub fn is_moveable(&self) -> bool {
        self.has_flag(bindings::RPC_TASK_MOVEABLE)
    }

    /// Whether any of the client's transports would have done for the call.
    pub fn is_round_robin(&self) -> bool {
        !self.has_flag(bindings::RPC_TASK_NO_ROUND_ROBIN)
    }

    /// The length of the call.
    pub fn size(&self) -> usize {
        // SAFETY: The request is valid, and its buffer stays as it is while we hold it.
        unsafe { (*self.slot.as_raw()).rq_snd_buf.len as usize }
    }

    /// Whether [`SendingRqst::commit`] has been called for the call before.
    pub fn was_sent(&self) -> bool {
        // SAFETY: The request is valid. The field starts as zero, and only `commit` changes it.
        unsafe { (*self.slot.as_raw()).rq_xmit_bytes_sent != 0 }
    }

    /// The call, for reading. Fails with `EFAULT` if SUNRPC has overrun the slot's buffer.
    #[inline(always)]
    pub fn snd_buf(&self) -> Result<XdrBuf<'_>> {
        let rqst = self.slot.as_raw();
        // SAFETY: The request is an encoded call, and held for as long as we exist.
        unsafe {
            Ok(XdrBuf {
                ddp_eligible: is_ddp_eligible(
                    rqst,
                    &raw const (*rqst).rq_snd_buf,
                    bindings::XDRBUF_WRITE,
                ),
                ..XdrBuf::outgoing(self.slot).ok_or(EFAULT)?
            })
        }
    }

    fn raw_head(&self) -> Option<*mut [u8]> {
        // SAFETY: The request is held for as long as we exist.
        let own = &unsafe { self.slot.buffers() }?.call;
        // SAFETY: The request is valid, and this field stays as it is while we hold it.
        let head = unsafe { (*self.slot.as_raw()).rq_snd_buf.head[0] };
        let (start, len) = (head.iov_base.cast::<u8>(), head.iov_len);
        (own.contains(start, len)).then(|| ptr::slice_from_raw_parts_mut(start, len))
    }

    /// What comes before the call's payload, in place. It is `None` if that lies outside the slot's
    /// buffer.
    pub fn head(&self) -> Option<&[u8]> {
        // SAFETY: The slot's buffer is initialised. The task does not write it while we hold the
        // request, and it is only ever lent for reading.
        self.raw_head().map(|head| unsafe { &*head })
    }

    /// The same for changing, unless any of the call's memory is on loan. SUNRPC undoes a change when
    /// it encodes the call again.
    pub fn head_mut(&mut self) -> Option<&mut [u8]> {
        let head = self.raw_head().filter(|_| !self.slot.buf_refs.is_owed())?;
        // SAFETY: The slot's buffer is initialised, and we hold the request. No loan is out, and a new
        // one needs a segment, which borrows `self`.
        Some(unsafe { &mut *head })
    }

    /// The length of the room for the reply, up to any payload.
    pub fn reply_head_len(&self) -> usize {
        // SAFETY: The request is valid, and nobody else uses the buffer while we hold the request.
        unsafe { (*self.slot.as_raw()).rq_rcv_buf.head[0].iov_len }
    }

    /// The length of the room for the reply's payload.
    pub fn reply_payload_len(&self) -> usize {
        // SAFETY: The request is valid, and nobody else uses the buffer while we hold the request.
        unsafe { (*self.slot.as_raw()).rq_rcv_buf.page_len as usize }
    }

    /// Whether that payload is the data of a READ.
    pub fn is_read(&self) -> bool {
        // SAFETY: The request is valid, and nobody else uses the buffer while we hold the request.
        unsafe { (*self.slot.as_raw()).rq_rcv_buf.flags & bindings::XDRBUF_READ != 0 }
    }

    /// The room for the reply, for writing. This allocates the pages that SUNRPC has left out.
    ///
    /// Fails with `EFAULT` if SUNRPC has put the head outside the slot's buffer.
    #[inline(always)]
    pub fn rcv_buf(&self) -> Result<XdrBuf<'_>> {
        // SAFETY: The request is valid.
        let buf = unsafe { &raw const (*self.slot.as_raw()).rq_rcv_buf };
        // SAFETY: Nobody else writes this field while we hold the request.
        if unsafe { (*buf).flags } & bindings::XDRBUF_SPARSE_PAGES != 0 {
            self.alloc_sparse_pages()?;
        }
        let rqst = self.slot.as_raw();
        Ok(XdrBuf {
            // SAFETY: The request is an encoded call that we hold, and `buf` is one of its
            // buffers.
            ddp_eligible: unsafe { is_ddp_eligible(rqst, buf, bindings::XDRBUF_READ) },
            // SAFETY: We are the slot's `EncodedRqst`.
            ..unsafe { XdrBuf::incoming(self.slot) }.ok_or(EFAULT)?
        })
    }

    #[cold]
    fn alloc_sparse_pages(&self) -> Result {
        // SAFETY: The request is valid.
        let buf = unsafe { &raw const (*self.slot.as_raw()).rq_rcv_buf };
        // SAFETY: Nobody else writes these fields while we hold the request.
        let (base, len) = unsafe { ((*buf).page_base as usize, (*buf).page_len as usize) };
        for index in base / PAGE_SIZE..(base + len).div_ceil(PAGE_SIZE) {
            // SAFETY: The array covers the payload, and nobody else uses it while we hold the request.
            let page = unsafe { &mut *(*buf).pages.add(index) };
            if page.is_null() {
                // SAFETY: We may sleep. The upper layer frees whatever pages it finds in the array.
                *page = unsafe { bindings::alloc_page(bindings::GFP_NOFS_BRIEF_ZERO) };
            }
            if page.is_null() {
                return Err(ENOMEM);
            }
        }
        Ok(())
    }

    /// Provides `len` bytes for a reply to run over into, unless the call has some already.
    pub fn reserve_overflow(&mut self, len: usize) -> Result {
        // SAFETY: The holder of the request may use the slot's memory.
        let overflow = unsafe { &mut (*self.slot.memory.get()).overflow };
        // An earlier transmission may still have the present one on loan.
        if overflow.capacity() == 0 {
            *overflow = VVec::with_capacity(len, GFP_KERNEL | __GFP_NOWARN)?;
        }
        Ok(())
    }

    /// What [`Self::reserve_overflow`] has provided. Bytes written there are thrown away.
    pub fn overflow(&self) -> XdrSegment<'_> {
        // SAFETY: The holder of the request may use the slot's memory.
        let overflow = unsafe { &(*self.slot.memory.get()).overflow };
        let (start, len) = (Backing::Virtual(overflow.as_ptr()), overflow.capacity());
        // SAFETY: It comes from vmalloc, and `buf_free` waits on `buf_refs` before it frees it.
        unsafe { XdrSegment::new(start, 0, len, Access::Write, &self.slot.buf_refs) }
    }
}

/// An encoded call whose turn it is. Dropping it leaves the call unsent.
///
/// # Invariants
///
/// The slot is in `Phase::Sending`, and its request is pinned. The holder has the send lock.
pub struct SendingRqst<'a, T: Transport>(EncodedRqst<'a, T>);

impl<'a, T: Transport> Deref for SendingRqst<'a, T> {
    type Target = EncodedRqst<'a, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

// No thread has two calls at once, so the one inside cannot be exchanged for another.
impl<T: Transport> DerefMut for SendingRqst<'_, T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<'a, T: Transport> SendingRqst<'a, T> {
    /// Returns `None` while a reply to an earlier transmission is being handled.
    ///
    /// # Safety
    ///
    /// `slot` must hold a call that SUNRPC has passed to `send_request`, for as long as `'a`.
    pub(super) unsafe fn new(xprt: &'a Xprt<T>, slot: &'a Slot) -> Option<Self> {
        let ours = slot.advance(Phase::Assigned, Phase::Sending)
            || slot.advance(Phase::Sent, Phase::Sending);
        ours.then(|| {
            slot.hold.store(0, Relaxed);
            // INVARIANT: We have advanced the slot, and `send_request` has the lock and a pin.
            // SAFETY: That pin holds the request, and no reply can pin it in this phase.
            Self(unsafe { EncodedRqst::new(xprt, slot) })
        })
    }

    /// The client that makes the call, if this is its main transport.
    pub fn client(&self) -> Option<Client<T>> {
        // SAFETY: The pin keeps the task, whose client is fixed while it has a request.
        let client = unsafe { (*self.task()).tk_client };
        // SAFETY: The task holds references to both, and we have the send lock by the invariants.
        unsafe { Client::get(client, self.xprt) }
    }

    /// Whether the call has been committed on this connection before.
    pub fn was_sent_here(&self) -> bool {
        self.was_sent() && self.slot.connect_cookie.load(Relaxed) == self.xprt.connect_cookie()
    }

    /// Whether an earlier attempt to send the call has taken room in the congestion window.
    pub fn has_cong(&self) -> bool {
        // SAFETY: The request is valid. Only the holder of the send lock, the holder of a
        // `PinnedRqst` and the task, which the pin keeps away, write the field.
        unsafe { (*self.slot.as_raw()).rq_cong != 0 }
    }

    /// Takes room in the congestion window. Without it, sending must fail with `EBADSLT`.
    #[doc(alias = "xprt_request_get_cong")]
    pub fn get_cong(&self) -> bool {
        // SAFETY: Both are valid, and the request is the transport's.
        unsafe { bindings::xprt_request_get_cong(self.xprt.as_raw(), self.slot.as_raw()) }
    }

    /// Lets a reply pin the call. This must come before the server can see it.
    ///
    /// Unless its task is soft, it waits at least `shortest_wait` for the reply. If it is synchronous
    /// and `polls`, it does so in [`Transport::poll_for_reply`].
    pub fn commit(self, shortest_wait: Msecs, polls: bool) {
        let polls = polls && self.is_synchronous();
        self.slot.polls.store(polls, Relaxed);
        self.slot.shortest_wait.store(shortest_wait, Relaxed);
        let rqst = self.slot.as_raw();
        // SAFETY: The field is ours in this phase, and `ktime_get()` has no requirements.
        unsafe { (*rqst).rq_xtime = kernel::bindings::ktime_get() };
        let len = self.size();
        // SAFETY: The field is ours in this phase.
        unsafe { (*rqst).rq_xmit_bytes_sent = (*rqst).rq_xmit_bytes_sent.wrapping_add(len) };
        self.slot
            .connect_cookie
            .store(self.xprt.connect_cookie(), Relaxed);
        let connection = self.xprt.connection.load(Relaxed);
        self.slot.answerable_on.store(connection, Relaxed);
        self.slot.enter(Phase::Sent);
        core::mem::forget(self);
    }

    /// Has the call offered again after `time`, or on the next connection. Sending must then report
    /// success, so that the calls behind it can go.
    pub fn hold(self, time: Msecs) {
        self.slot.hold.store(time.max(1), Relaxed);
    }

    /// Ends the RPC with `error`. Sending must then report success, to have it taken off the queue.
    pub fn fail(self, error: Error) {
        // SAFETY: The pin keeps the task.
        unsafe { fail_task(self.task(), error) };
    }
}

impl<T: Transport> Drop for SendingRqst<'_, T> {
    fn drop(&mut self) {
        self.slot.enter(Phase::Assigned);
    }
}
