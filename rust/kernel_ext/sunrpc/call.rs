// SPDX-License-Identifier: GPL-2.0

//! A call on its way out.

use super::{
    operations::Operations,
    slot::{Phase, Slot},
    xprt::Xprt,
    Transport,
};
use crate::{
    bindings,
    loan::{Access, Backing, Lender, Span},
};
use core::marker::PhantomData;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{self, Full, Relaxed},
};

/// An XDR message, or the room for one: an `xdr_buf`.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    /// What comes before the payload.
    pub head: Span<'a>,
    /// The payload, without its XDR padding.
    pub pages: Span<'a>,
    /// That padding, and what comes after it.
    pub tail: Span<'a>,
    /// Whether the upper layer and the security flavour allow the payload to travel on its own.
    pub direct: bool,
}

impl<'a> Message<'a> {
    /// # Safety
    ///
    /// `buf` must be valid, and its memory must meet the contract of [`Span::new`].
    #[inline]
    pub(super) unsafe fn new(
        buf: *const bindings::xdr_buf,
        access: Access,
        lender: &'a Lender,
    ) -> Self {
        // SAFETY: The contract covers all three parts. SUNRPC keeps head and tail in the linear map.
        unsafe {
            let linear = |part: bindings::kvec| {
                let start = Backing::Linear(part.iov_base.cast());
                Span::new(start, 0, part.iov_len, access, lender)
            };
            let (base, len) = ((*buf).page_base as usize, (*buf).page_len as usize);
            Self {
                head: linear((*buf).head[0]),
                pages: Span::new(Backing::Pages((*buf).pages), base, len, access, lender),
                tail: linear((*buf).tail[0]),
                direct: false,
            }
        }
    }

    /// The three parts in order.
    #[inline]
    pub fn parts(&self) -> [Span<'a>; 3] {
        [self.head, self.pages, self.tail]
    }
}

/// What a call asks for.
#[derive(Clone, Copy)]
pub struct Procedure<'a> {
    /// The RPC program's number.
    pub program: u32,
    /// Its version.
    pub version: u32,
    /// SUNRPC's name for the procedure, which tells NFSv4's compounds apart.
    pub name: &'a CStr,
}

impl Procedure<'_> {
    /// # Safety
    ///
    /// `task` must be a valid task that makes a call, and stay so while the result is used.
    #[inline]
    pub(super) unsafe fn of(task: *const bindings::rpc_task) -> Self {
        // SAFETY: Such a task has a client and a procedure, whose name is null or a C string.
        unsafe {
            let (client, name) = ((*task).tk_client, (*(*task).tk_msg.rpc_proc).p_name);
            Self {
                program: (*client).cl_prog,
                version: (*client).cl_vers,
                name: match name.is_null() {
                    true => c"NULL",
                    false => CStr::from_char_ptr(name),
                },
            }
        }
    }
}

/// Has `task` exit with `error` at its next step, whichever step that is.
///
/// # Safety
///
/// `task` must be valid.
pub(super) unsafe fn fail_task(task: *mut bindings::rpc_task, error: Error) {
    // SAFETY: The field is valid, and SUNRPC too sets it with an atomic exchange.
    let _ = unsafe { atomic::cmpxchg(&raw mut (*task).tk_rpc_status, 0, error.to_errno(), Full) };
}

/// An encoded call. Dropping it leaves the call unsent.
///
/// # Invariants
///
/// `slot` is in `Phase::Sending` and belongs to `xprt`, whose lock the holder has. Its request is
/// pinned, so its task can neither encode it again nor release it.
pub struct Call<'a, T: Transport> {
    xprt: &'a Xprt<T>,
    slot: &'a Slot,
    _not_send: PhantomData<*const ()>,
}

impl<'a, T: Transport> Call<'a, T> {
    /// Returns `None` while a reply to an earlier transmission is being handled.
    ///
    /// # Safety
    ///
    /// `slot` must hold a call that SUNRPC has passed to `send_request`, for as long as `'a`.
    pub(super) unsafe fn new(xprt: &'a Xprt<T>, slot: &'a Slot) -> Option<Self> {
        let ours = slot.advance(Phase::Assigned, Phase::Sending)
            || slot.advance(Phase::Sent, Phase::Sending);
        ours.then(|| {
            let mut call = Self {
                xprt,
                slot,
                _not_send: PhantomData,
            };
            call.guard_send_buffer();
            call
        })
    }

    /// krb5p frees the pages of one encoding when it makes the next. SUNRPC tells the transport
    /// nothing before that, so stand in for the function that frees them.
    fn guard_send_buffer(&mut self) {
        // SAFETY: The holder of the `Call` may use the buffers, and the pin keeps the task, the only
        // other user of the field, away.
        unsafe {
            let saved = &mut (*self.slot.buffers.get()).release_send_buffer;
            let release = &mut (*self.slot.as_raw()).rq_release_snd_buf;
            if saved.is_none() && release.is_some() {
                *saved = release.replace(Operations::<T>::release_send_buffer);
            }
        }
    }

    fn task(&self) -> *mut bindings::rpc_task {
        // SAFETY: The request is valid, and keeps its task while it is pinned.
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
        // SAFETY: The pin keeps the task, which makes a call.
        unsafe { Procedure::of(self.task()) }
    }

    /// Whether the server will answer.
    pub fn expects_reply(&self) -> bool {
        // SAFETY: The pin keeps the task.
        unsafe { bindings::rpc_reply_expected(self.task()) != 0 }
    }

    /// Whether the call has been sent on this connection before.
    pub fn was_sent_here(&self) -> bool {
        // SAFETY: The request is valid, and the field is written under the transport's lock.
        unsafe { (*self.slot.as_raw()).rq_connect_cookie == self.xprt.connection() }
    }

    /// Whether an earlier attempt to send the call has taken room in the congestion window.
    pub fn has_credit(&self) -> bool {
        // SAFETY: The request is valid. Only the holder of the transport's lock, the holder of a
        // `Claim` and the task, which the pin keeps away, write the field.
        unsafe { (*self.slot.as_raw()).rq_cong != 0 }
    }

    /// Takes room in the congestion window. Without it, sending must fail with `EBADSLT`.
    pub fn take_credit(&self) -> bool {
        // SAFETY: Both are valid, and the request is the transport's.
        unsafe { bindings::xprt_request_get_cong(self.xprt.as_raw(), self.slot.as_raw()) }
    }

    /// # Safety
    ///
    /// `buf` must be a buffer of the request that allows `access`.
    unsafe fn lend(&self, buf: *const bindings::xdr_buf, access: Access, flag: u32) -> Message<'_> {
        // SAFETY: An encoded call has a credential. The task frees the buffer's memory only after
        // `buf_free` or `release_send_buffer`, and both wait on the lender.
        unsafe {
            let auth = (*(*self.slot.as_raw()).rq_cred).cr_auth;
            let auth_flags = (&raw const (*auth).au_flags).read_volatile();
            // RPCSEC_GSS never clears its flags, so plain krb5 may have this one by chance.
            let touches_data = auth_flags & (1 << bindings::RPCAUTH_AUTH_DATATOUCH) != 0
                && (*auth).au_flavor != bindings::RPC_AUTH_GSS_KRB5;
            Message {
                direct: (*buf).flags & flag != 0 && !touches_data,
                ..Message::new(buf, access, &self.slot.lender)
            }
        }
    }

    /// The call, for reading.
    pub fn message(&self) -> Message<'_> {
        // SAFETY: This is the request's send buffer.
        unsafe {
            let buf = &raw const (*self.slot.as_raw()).rq_snd_buf;
            self.lend(buf, Access::Read, bindings::XDRBUF_WRITE)
        }
    }

    /// The length of the room for the reply's payload.
    pub fn reply_payload_len(&self) -> usize {
        // SAFETY: The request is valid, and nobody else uses the buffer in this phase.
        unsafe { (*self.slot.as_raw()).rq_rcv_buf.page_len as usize }
    }

    /// The room for the reply, for writing. This allocates the pages that SUNRPC has left out.
    pub fn reply_room(&self) -> Result<Message<'_>> {
        // SAFETY: The request is valid.
        let buf = unsafe { &raw const (*self.slot.as_raw()).rq_rcv_buf };
        // SAFETY: Nobody else uses the buffer in this phase. Its array covers its payload, and the
        // upper layer frees whatever pages it finds there.
        unsafe {
            if (*buf).flags & bindings::XDRBUF_SPARSE_PAGES != 0 {
                let (base, len) = ((*buf).page_base as usize, (*buf).page_len as usize);
                for index in base / PAGE_SIZE..(base + len).div_ceil(PAGE_SIZE) {
                    let page = (*buf).pages.add(index);
                    if (*page).is_null() {
                        *page = bindings::alloc_page(bindings::GFP_NOFS_BRIEF_ZERO);
                    }
                    if (*page).is_null() {
                        return Err(ENOMEM);
                    }
                }
            }
            Ok(self.lend(buf, Access::Write, bindings::XDRBUF_READ))
        }
    }

    /// Provides `len` bytes for a reply to run over into, unless the call has some already.
    pub fn reserve_overflow(&mut self, len: usize) -> Result {
        // SAFETY: The holder of the `Call` may use the buffers.
        let overflow = unsafe { &mut (*self.slot.buffers.get()).overflow };
        // An earlier transmission may still have the present one on loan.
        if overflow.capacity() == 0 {
            *overflow = VVec::with_capacity(len, GFP_KERNEL | __GFP_NOWARN)?;
        }
        Ok(())
    }

    /// What [`Self::reserve_overflow`] has provided. Bytes written there are thrown away.
    pub fn overflow(&self) -> Span<'_> {
        // SAFETY: The holder of the `Call` may use the buffers. This one comes from vmalloc, and
        // `buf_free` waits on the lender before it frees it.
        unsafe {
            let overflow = &(*self.slot.buffers.get()).overflow;
            let (start, len) = (Backing::Virtual(overflow.as_ptr()), overflow.capacity());
            Span::new(start, 0, len, Access::Write, &self.slot.lender)
        }
    }

    /// Lets a reply claim the call. This must come before the server can see it.
    pub fn commit(self) {
        let rqst = self.slot.as_raw();
        // SAFETY: The request is ours in this phase, and `ktime_get` has no requirements.
        unsafe {
            (*rqst).rq_xtime = kernel::bindings::ktime_get();
            let len = (*rqst).rq_snd_buf.len as usize;
            (*rqst).rq_xmit_bytes_sent = (*rqst).rq_xmit_bytes_sent.wrapping_add(len);
        }
        self.slot.connection.store(self.xprt.connection(), Relaxed);
        self.slot.enter(Phase::Sent);
        core::mem::forget(self);
    }

    /// Ends the RPC with `error`. Sending must then report success, to have it taken off the queue.
    pub fn fail(self, error: Error) {
        // SAFETY: The pin keeps the task.
        unsafe { fail_task(self.task(), error) };
    }
}

impl<T: Transport> Drop for Call<'_, T> {
    fn drop(&mut self) {
        self.slot.enter(Phase::Assigned);
    }
}
