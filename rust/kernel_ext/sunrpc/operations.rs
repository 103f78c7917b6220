// SPDX-License-Identifier: GPL-2.0

//! The `rpc_xprt_ops` table, which leads from SUNRPC to a [`Transport`].
//!
//! # Safety
//!
//! Every function here must be called as SUNRPC calls the operation of that name: with a live
//! transport that was made for `T`, or with a running task or a request that belongs to one.

use super::{
    address::print_ip,
    backchannel::CallbackReply,
    call::Call,
    slot::{Slot, SlotRequest},
    xprt::{jiffies, Xprt},
    Transport,
};
use crate::{
    bindings::{self, rpc_rqst, rpc_task, rpc_xprt, work_struct},
    compat::{ENOBUFS, ENOTCONN},
    memalloc,
};
use core::{marker::PhantomData, mem::offset_of};
use kernel::{
    error::from_result,
    prelude::*,
    seq_file::SeqFile,
    sync::atomic::{Atomic, Relaxed},
    time::{msecs_to_jiffies, Msecs},
};

const RECALL_TIMEOUT: Msecs = 10_000;

pub(super) struct Operations<T>(PhantomData<T>);

#[expect(
    clippy::missing_safety_doc,
    reason = "the module states the contract of all"
)]
impl<T: Transport> Operations<T> {
    pub(super) const TABLE: &'static bindings::rpc_xprt_ops = &bindings::rpc_xprt_ops {
        set_buffer_size: None,
        reserve_xprt: Some(bindings::xprt_reserve_xprt_cong),
        release_xprt: Some(bindings::xprt_release_xprt_cong),
        alloc_slot: Some(Self::alloc_slot),
        free_slot: Some(Self::free_slot),
        rpcbind: Some(bindings::rpcb_getport_async),
        set_port: Some(Self::set_port),
        connect: Some(Self::connect),
        get_srcaddr: Some(Self::get_srcaddr),
        get_srcport: Some(Self::get_srcport),
        buf_alloc: Some(Self::buf_alloc),
        buf_free: Some(Self::buf_free),
        prepare_request: None,
        send_request: Some(Self::send_request),
        abort_send_request: None,
        wait_for_reply_request: Some(Self::wait_for_reply),
        timer: Some(Self::timer),
        release_request: Some(bindings::xprt_release_rqst_cong),
        close: Some(Self::close),
        destroy: Some(Self::destroy),
        set_connect_timeout: Some(Self::set_connect_timeout),
        print_stats: Some(Self::print_stats),
        enable_swap: Some(Self::enable_swap),
        disable_swap: Some(Self::disable_swap),
        inject_disconnect: Some(Self::inject_disconnect),
        bc_setup: Some(Self::bc_setup),
        bc_maxpayload: Some(Self::bc_maxpayload),
        bc_num_slots: Some(Self::bc_num_slots),
        bc_free_rqst: Some(Self::bc_free_rqst),
        bc_destroy: None,
    };

    /// The transport and the slot of `rqst`.
    unsafe fn owners<'a>(rqst: *mut rpc_rqst) -> (&'a Xprt<T>, &'a Slot) {
        // SAFETY: A request in use points to its transport, and is one of that transport's slots.
        unsafe { (Xprt::from_raw((*rqst).rq_xprt), Slot::from_raw(rqst)) }
    }

    /// Sleeps until the memory of `slot` is its task's again.
    fn recall(xprt: &Xprt<T>, slot: &Slot) {
        if slot.lender.is_owed() {
            T::recall(xprt, slot.index);
            // A peer that stops reading can stall the queue, and this task has no timer any more.
            slot.lender.wait_with(RECALL_TIMEOUT, || T::timed_out(xprt));
        }
    }

    unsafe extern "C" fn alloc_slot(raw: *mut rpc_xprt, task: *mut rpc_task) {
        // SAFETY: Both are valid, and the task is the running one.
        let xprt = unsafe {
            (*task).tk_status = EAGAIN.to_errno();
            Xprt::from_raw(raw)
        };
        T::alloc_slot(xprt, SlotRequest { xprt, task });
    }

    unsafe extern "C" fn free_slot(raw: *mut rpc_xprt, rqst: *mut rpc_rqst) {
        // SAFETY: SUNRPC is done with the request. If it ever had memory to lend, `buf_free` has
        // waited for the loans.
        unsafe {
            let xprt = Xprt::from_raw(raw);
            T::free_slot(xprt, xprt.release(Slot::from_raw(rqst)));
        }
    }

    unsafe extern "C" fn buf_alloc(task: *mut rpc_task) -> c_int {
        // SAFETY: We are the slot's task, which asks only while it has no buffers.
        from_result(|| unsafe {
            let rqst = (*task).tk_rqstp;
            let (xprt, slot) = Self::owners(rqst);
            let lens = [(*rqst).rq_callsize, (*rqst).rq_rcvsize];
            let [call, reply] = xprt.equip(slot, lens, bindings::rpc_task_gfp_mask())?;
            (*rqst).rq_buffer = call.cast();
            (*rqst).rq_rbuffer = reply.cast();
            Ok(0)
        })
    }

    unsafe extern "C" fn buf_free(task: *mut rpc_task) {
        // SAFETY: The task still has its request.
        let (xprt, slot) = unsafe { Self::owners((*task).tk_rqstp) };
        Self::recall(xprt, slot);
        // SAFETY: We are the slot's task, the request is dequeued, and its loans are back.
        let overflow = unsafe { &mut (*slot.buffers.get()).overflow };
        if overflow.capacity() != 0 {
            *overflow = VVec::new();
        }
    }

    /// Stands in for the `rq_release_snd_buf` that the slot has saved.
    pub(super) unsafe extern "C" fn release_send_buffer(rqst: *mut rpc_rqst) {
        // SAFETY: The request is in use.
        let (xprt, slot) = unsafe { Self::owners(rqst) };
        Self::recall(xprt, slot);
        // SAFETY: We are the slot's task, and it has dequeued the request to encode or release it.
        // The saved function gets the call that was meant for it.
        unsafe {
            let release = (*slot.buffers.get()).release_send_buffer.take();
            (*rqst).rq_release_snd_buf = release;
            if let Some(release) = release {
                release(rqst);
            }
        }
    }

    unsafe extern "C" fn wait_for_reply(task: *mut rpc_task) {
        // SAFETY: The task is running and has a request. Nobody else takes the transport's lock from
        // it, and SUNRPC too nests the transport spinlock in the queue lock that it holds here.
        unsafe {
            let raw = (*(*task).tk_rqstp).rq_xprt;
            // A task can be handed the lock just after another has sent its call, and SUNRPC then
            // lets it keep the lock. It must not: it may come to wait for `close`, which needs it.
            if (&raw const (*raw).snd_task).read_volatile() == task {
                let release = || bindings::xprt_release_xprt_cong(raw, task);
                Xprt::<T>::from_raw(raw).with_transport_lock(release);
            }
            bindings::xprt_wait_for_reply_request_def(task);
        }
    }

    unsafe extern "C" fn timer(_: *mut rpc_xprt, task: *mut rpc_task) {
        // SAFETY: The task was waiting for a reply, so it has a request.
        let (xprt, slot) = unsafe { Self::owners((*task).tk_rqstp) };
        T::timed_out(xprt);
        // The task's next step is to encode the call again, over what the server may be reading.
        Self::recall(xprt, slot);
    }

    unsafe extern "C" fn send_request(rqst: *mut rpc_rqst) -> c_int {
        // SAFETY: The request is in use. Only a callback has no buffer from `buf_alloc`.
        let ((xprt, slot), is_call) = unsafe { (Self::owners(rqst), !(*rqst).rq_buffer.is_null()) };
        if !xprt.is_connected() {
            return ENOTCONN.to_errno();
        }
        // SAFETY: SUNRPC holds the transport's lock and a pin on the request for this call.
        let result = unsafe {
            xprt.with_lock(|locked, state| {
                if is_call {
                    T::send_call(locked, state, Call::new(xprt, slot).ok_or(ENOBUFS)?)
                } else if slot.connection.load(Relaxed) == xprt.connection() {
                    T::send_callback_reply(locked, state, CallbackReply::new(slot))
                } else {
                    // The server expects no reply on a connection that the callback did not use.
                    Ok(())
                }
            })
        };
        from_result(|| result.unwrap_or(Err(ENOTCONN)).map(|()| 0))
    }

    unsafe extern "C" fn connect(raw: *mut rpc_xprt, task: *mut rpc_task) {
        // SAFETY: `task` holds the transport's lock until it is passed to the work, which is known
        // by its address. Destruction waits for that lock, and then for the work.
        unsafe {
            let xprt = Xprt::<T>::from_raw(raw);
            let delay = xprt.with_lock(|_, state| T::connect_delay(state));
            let delay = msecs_to_jiffies(delay.unwrap_or(0)).min((*raw).max_reconnect_timeout);
            let work = xprt.connect_work.get();
            if bindings::xprt_lock_connect(raw, task, work.cast()) {
                // Not a queue for memory reclaim: connecting waits for the address resolver's.
                bindings::queue_long_delayed_work(work, delay);
            } else {
                bindings::xprt_clear_connecting(raw);
            }
        }
    }

    pub(super) unsafe extern "C" fn connect_work(work: *mut work_struct) {
        const_assert!(offset_of!(bindings::delayed_work, work) == 0);
        // SAFETY: This is the transport's connect work, for which its destruction waits.
        let xprt =
            unsafe { Xprt::<T>::from_raw(work.byte_sub(offset_of!(Xprt<T>, connect_work)).cast()) };
        let raw = xprt.as_raw();

        // SAFETY: `connect` has passed the lock to this work.
        let connect = || memalloc::without_fs(|| unsafe { xprt.with_lock(T::connect) });
        let result = match xprt.is_swapping() {
            true => memalloc::with_reserves(connect),
            false => connect(),
        };

        // SAFETY: We hold the lock, which guards these fields, until the last call.
        unsafe {
            bindings::xprt_clear_connecting(raw);
            let status = match result.unwrap_or(Err(ENOTCONN)) {
                Ok(()) => {
                    next_connection(raw);
                    let waited = jiffies().wrapping_sub((*raw).stat.connect_start);
                    (*raw).stat.connect_time = (*raw).stat.connect_time.wrapping_add(waited);
                    (*raw).stat.connect_count = (*raw).stat.connect_count.wrapping_add(1);
                    bindings::xprt_set_connected(raw);
                    EAGAIN
                }
                Err(error) => error,
            };
            // Before unlocking, or a close that is waiting could wake the tasks with a vaguer error.
            bindings::xprt_wake_pending_tasks(raw, status.to_errno());
            bindings::xprt_unlock_connect(raw, work.cast());
        }
    }

    unsafe extern "C" fn close(raw: *mut rpc_xprt) {
        // SAFETY: SUNRPC holds the transport's lock for this call.
        unsafe {
            Xprt::<T>::from_raw(raw).with_lock(T::close);
            next_connection(raw);
            bindings::xprt_disconnect_done(raw);
        }
    }

    unsafe extern "C" fn destroy(raw: *mut rpc_xprt) {
        // SAFETY: The last reference is gone, and SUNRPC has taken the lock for good.
        unsafe { Xprt::<T>::destroy(raw) };
    }

    pub(super) unsafe extern "C" fn put_work(work: *mut work_struct) {
        // SAFETY: This is the transport's put work, which was given a reference to drop.
        unsafe { bindings::xprt_put(work.byte_sub(offset_of!(Xprt<T>, put_work)).cast()) };
    }

    unsafe extern "C" fn inject_disconnect(raw: *mut rpc_xprt) {
        // Not always under the lock: a task whose call another has sent gets here without it.
        // SAFETY: The transport is live.
        T::inject_disconnect(unsafe { Xprt::from_raw(raw) });
    }

    unsafe extern "C" fn set_port(raw: *mut rpc_xprt, port: u16) {
        // SAFETY: The transport is live, and `XPRT_BINDING` admits one port lookup at a time.
        unsafe { Xprt::<T>::from_raw(raw).strings.set_port(raw, port) };
    }

    unsafe extern "C" fn set_connect_timeout(raw: *mut rpc_xprt, connect: c_ulong, pause: c_ulong) {
        // SAFETY: The transport is live, and the lock orders the writers of these fields.
        unsafe {
            Xprt::<T>::from_raw(raw).with_transport_lock(|| {
                (*raw).connect_timeout = (*raw).connect_timeout.min(connect);
                (*raw).max_reconnect_timeout = (*raw).max_reconnect_timeout.min(pause);
            });
        }
    }

    unsafe extern "C" fn get_srcaddr(raw: *mut rpc_xprt, to: *mut c_char, len: usize) -> c_int {
        // SAFETY: The transport is live.
        match T::source(unsafe { Xprt::from_raw(raw) }) {
            // SAFETY: The caller's buffer is `len` bytes long.
            Some(source) => unsafe { print_ip(source, to, len) as c_int },
            None => ENOTCONN.to_errno(),
        }
    }

    unsafe extern "C" fn get_srcport(raw: *mut rpc_xprt) -> u16 {
        // SAFETY: The transport is live.
        T::source(unsafe { Xprt::from_raw(raw) }).map_or(0, |source| source.port())
    }

    unsafe extern "C" fn print_stats(raw: *mut rpc_xprt, file: *mut bindings::seq_file) {
        // SAFETY: The transport is live, and the file is ours for this call.
        let (xprt, file) = unsafe { (Xprt::from_raw(raw), SeqFile::from_raw(file.cast())) };
        T::print_stats(xprt, file);
    }

    unsafe extern "C" fn enable_swap(raw: *mut rpc_xprt) -> c_int {
        // SAFETY: The transport is live, and the field is an `atomic_t`.
        unsafe { Atomic::from_ptr(&raw mut (*raw).swapper.counter) }.add(1, Relaxed);
        0
    }

    unsafe extern "C" fn disable_swap(raw: *mut rpc_xprt) {
        // SAFETY: The transport is live, and the field is an `atomic_t`.
        let swapper = unsafe { Atomic::from_ptr(&raw mut (*raw).swapper.counter) };
        // A transport that was added after swapping began was never counted.
        let mut users = swapper.load(Relaxed);
        while users > 0 {
            match swapper.cmpxchg(users, users - 1, Relaxed) {
                Ok(_) => break,
                Err(current) => users = current,
            }
        }
    }

    unsafe extern "C" fn bc_setup(raw: *mut rpc_xprt, _: c_uint) -> c_int {
        // SAFETY: The transport is live.
        T::enable_callbacks(unsafe { Xprt::from_raw(raw) });
        0
    }

    unsafe extern "C" fn bc_maxpayload(raw: *mut rpc_xprt) -> usize {
        // SAFETY: The caller's client holds a reference to the transport.
        T::max_callback_len(unsafe { Xprt::from_raw(raw) })
    }

    unsafe extern "C" fn bc_num_slots(_: *mut rpc_xprt) -> c_uint {
        T::CALLBACK_SLOTS
    }

    unsafe extern "C" fn bc_free_rqst(rqst: *mut rpc_rqst) {
        // SAFETY: SUNRPC is done with the callback, which lent nothing, and passes us the reference
        // that it took when the callback was queued.
        unsafe {
            let (xprt, slot) = Self::owners(rqst);
            T::free_slot(xprt, xprt.release(slot));
            xprt.put();
        }
    }
}

/// # Safety
///
/// `raw` must be a valid transport whose lock the caller holds.
unsafe fn next_connection(raw: *mut rpc_xprt) {
    // SAFETY: The lock excludes other writers, and readers expect the value to change.
    unsafe {
        let cookie = &raw mut (*raw).connect_cookie;
        cookie.write_volatile(cookie.read_volatile().wrapping_add(1));
    }
}
