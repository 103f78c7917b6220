// SPDX-License-Identifier: GPL-2.0

//! Two ways from a reply to its task that need fewer threads than SUNRPC's own.
//!
//! Both rest on one rule of `net/sunrpc/sched.c`. Under the lock of its wait queue, a sleeping task
//! has `RPC_TASK_QUEUED` and lacks `RPC_TASK_RUNNING`, and whoever sets the latter must run the task.

use super::{
    rqst_buf::leaves_data_alone,
    with_spinlock,
    Xprt, //
};
use crate::{
    bindings::{
        self,
        rpc_task,
        work_struct,
        RPC_TASK_ASYNC, //
    },
    memalloc,
    sunrpc::Transport,
    wait_bit::WaitBit,
    workqueue::Workqueue, //
};
use core::mem::offset_of;
use kernel::{
    error::to_result,
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic,
        Relaxed, //
    },
    types::Opaque, //
};

/// # Safety
///
/// `task` must be valid.
#[inline]
pub(super) unsafe fn has_state(task: *const rpc_task, bit: u32) -> bool {
    // SAFETY: The task is valid, and its bits are changed atomically.
    let state = unsafe { (&raw const (*task).tk_runstate).read_volatile() };
    state & (1 << bit) != 0
}

/// For a flag that is fixed, though the task may be changing others.
///
/// # Safety
///
/// `task` must be valid.
#[inline]
pub(super) unsafe fn has_flag(task: *const rpc_task, flag: u32) -> bool {
    // SAFETY: The task is valid, and the field is an aligned integer.
    let flags = unsafe { (&raw const (*task).tk_flags).read_volatile() };
    u32::from(flags) & flag != 0
}

/// The thread function of a worker that is no rescuer.
static WORKER_THREAD: Atomic<usize> = Atomic::new(0);

/// The threads that are in [`release`].
static RELEASES: Atomic<u32> = Atomic::new(0);

/// What stands in for `rpciod` and `nfsiod` at once, which saves a work item for each task.
///
/// # Invariants
///
/// `notifier` is registered, and calls [`module_changed`].
#[pin_data(PinnedDrop)]
pub(super) struct Workqueues {
    local: Workqueue,
    unbound: Workqueue,
    #[pin]
    notifier: Opaque<bindings::notifier_block>,
}

impl Workqueues {
    pub(super) fn new(name: &CStr) -> Result<Pin<KBox<Self>>> {
        // SAFETY: This only sleeps.
        WORKER_THREAD.store(unsafe { bindings::worker_thread_function() }, Relaxed);
        // INVARIANT: The last field is registered as it is made, when the others are there.
        let queues = try_pin_init!(Self {
            local: Workqueue::for_reclaim(name, c"local", true)?,
            unbound: Workqueue::for_reclaim(name, c"unbound", false)?,
            // SAFETY: The place is valid and pinned, and is unregistered before it is freed.
            notifier <- Opaque::try_ffi_init(|place: *mut bindings::notifier_block| unsafe {
                place.write_bytes(0, 1);
                (*place).notifier_call = Some(module_changed);
                to_result(bindings::register_module_notifier(place))
            }),
        });
        KBox::pin_init(queues, GFP_KERNEL)
    }

    fn flush(&self) {
        self.local.flush();
        self.unbound.flush();
    }
}

#[pinned_drop]
impl PinnedDrop for Workqueues {
    fn drop(self: Pin<&mut Self>) {
        // `nfs.ko` may be going at the same time, and would no longer wait.
        self.flush();
        // SAFETY: It is registered. The call waits for a running notifier.
        unsafe { bindings::unregister_module_notifier(self.notifier.get()) };
    }
}

/// A release that drops the last superblock still has to return through `nfs.ko`. `exit_nfs_fs()` waits
/// only for those on `nfsiod`.
///
/// # Safety
///
/// `block` must be the `notifier` of a [`Workqueues`], and the rest the arguments of a module's notifier.
unsafe extern "C" fn module_changed(
    block: *mut bindings::notifier_block,
    state: c_ulong,
    module: *mut c_void,
) -> c_int {
    // SAFETY: That is the contract, and the queues outlive their notifier.
    unsafe {
        if bindings::is_nfs_going(state, module.cast()) {
            let queues = block.byte_sub(offset_of!(Workqueues, notifier));
            (*queues.cast::<Workqueues>()).flush();
        }
    }
    0
}

impl<T: Transport> Xprt<T> {
    /// Calls `f` under the lock of `xprt->pending`, if `task` is on that queue.
    ///
    /// # Safety
    ///
    /// `task` must be valid.
    #[inline]
    unsafe fn if_pending(&self, task: *mut rpc_task, f: impl FnOnce() -> bool) -> bool {
        // SAFETY: The transport is valid.
        let pending = unsafe { &raw mut (*self.as_raw()).pending };
        // SAFETY: The lock is initialised, and the task is valid. It gets onto this queue and off it
        // only under the lock. `tk_waitqueue` is an aligned pointer, which SUNRPC sets before the bit.
        unsafe {
            with_spinlock(&raw mut (*pending).lock, || {
                let state = Atomic::<usize>::from_ptr(&raw mut (*task).tk_runstate).load(Acquire);
                let queue = (&raw const (*task).tk_waitqueue).read_volatile();
                state & (1 << bindings::RPC_TASK_QUEUED) != 0 && queue == pending && f()
            })
        }
    }

    /// Does what `__rpc_execute()` does before a synchronous task sleeps, and returns the bit that it
    /// would wait for. The task may go back there at any time.
    ///
    /// # Safety
    ///
    /// `task` must be synchronous and running, and stay valid for `'a`.
    #[inline]
    pub(super) unsafe fn stop_running<'a>(&self, task: *mut rpc_task) -> Option<WaitBit<'a>> {
        // SAFETY: The task is valid, and its status is an aligned integer. Whoever sets that wakes the
        // task afterwards, under the lock.
        let has_stopped = unsafe {
            self.if_pending(task, || {
                let may_sleep = (&raw const (*task).tk_rpc_status).read_volatile() == 0;
                may_sleep
                    .then(|| bindings::rpc_clear_running(task))
                    .is_some()
            })
        };
        // SAFETY: The task is valid for `'a`, and its bits are changed atomically.
        let state = unsafe { Atomic::from_ptr(&raw mut (*task).tk_runstate) };
        has_stopped.then(|| WaitBit::new::<{ bindings::RPC_TASK_QUEUED }>(state))
    }

    /// Finds `rpc_async_schedule()`, which is not exported, in a task that has never slept. Sleeping
    /// overwrites a task's work item.
    ///
    /// # Safety
    ///
    /// `task` must be running, and the caller must hold `queue_lock`.
    #[inline]
    pub(super) unsafe fn learn_from(&self, task: *mut rpc_task) {
        let known = self.async_schedule.get();
        // SAFETY: We hold the lock, and the task is the running one. If it is asynchronous and has
        // never slept, its union is the work item that `rpc_execute()` has queued.
        unsafe {
            if (*known).is_none()
                && has_flag(task, RPC_TASK_ASYNC)
                && (*task).tk_waitqueue.is_null()
            {
                *known = (*task).u.tk_work.func;
            }
        }
    }

    /// Keeps SUNRPC from queueing `task` when its reply is complete, if that saves anything. The caller
    /// must then pass the result to [`Self::execute_on`].
    ///
    /// A mount's one task stays on this CPU, unless it has to decrypt its data. Others spread over the
    /// CPUs as on `rpciod`.
    ///
    /// # Safety
    ///
    /// The caller must hold `queue_lock`, and have pinned the request of `task`.
    #[inline]
    pub(super) unsafe fn take_over(&self, task: *mut rpc_task) -> Option<&Workqueue> {
        // SAFETY: The pin keeps the task with its client and its request, and we hold the lock. The
        // class has its queues while it has a transport.
        unsafe {
            if !has_flag(task, RPC_TASK_ASYNC) || (*self.async_schedule.get()).is_none() {
                return None;
            }
            let is_alone = self.has_one_task()
                && bindings::rpc_clnt_queuelen((*task).tk_client) == 1
                && leaves_data_alone((*task).tk_rqstp);
            let queue = match is_alone {
                true => &T::class().workqueues().local,
                false if references(task).load(Relaxed) == 1 => &T::class().workqueues().unbound,
                false => return None,
            };
            self.if_pending(task, || !bindings::rpc_test_and_set_running(task))
                .then_some(queue)
        }
    }

    /// # Safety
    ///
    /// [`Self::take_over`] must have returned `queue` for `task`, and `xprt_complete_rqst()` have taken
    /// the task off its wait queue since. The caller must not use it again.
    #[inline]
    pub(super) unsafe fn execute_on(queue: &Workqueue, task: *mut rpc_task) {
        // SAFETY: The task is ours to run and on no wait queue, so its work item is free.
        unsafe {
            let work = &raw mut (*task).u.tk_work;
            bindings::queue_new_work(queue.as_raw(), work, Some(execute::<T>));
        }
    }
}

/// # Safety
///
/// `task` must be valid for `'a`.
#[inline]
unsafe fn references<'a>(task: *mut rpc_task) -> &'a Atomic<i32> {
    // SAFETY: The task is valid, and the count is an `atomic_t`.
    unsafe { Atomic::from_ptr(&raw mut (*task).tk_count.counter) }
}

/// Runs a task, and releases it if it ends.
///
/// `tk_workqueue` stays as it is: the task may start again on another transport, and outlive this
/// module. A reference keeps SUNRPC from releasing it instead.
///
/// # Safety
///
/// `work` must be that of a task which `execute_on` has queued.
unsafe extern "C" fn execute<T: Transport>(work: *mut work_struct) {
    // SAFETY: The work is in the task's union, which is that far into the task.
    let task = unsafe { work.byte_sub(offset_of!(rpc_task, u)) }.cast::<rpc_task>();
    // SAFETY: The task has not run since its reply, so it has its request and its transport. That has
    // the function, which never changes.
    let async_schedule =
        unsafe { *(Xprt::<T>::from_raw((*(*task).tk_rqstp).rq_xprt).async_schedule).get() };
    // A thread that waits for the task releases it by itself, and counts on that.
    // SAFETY: The task is ours to run.
    let holds = unsafe {
        !(*task).tk_workqueue.is_null() && references(task).cmpxchg(1, 2, Relaxed).is_ok()
    };
    if let Some(async_schedule) = async_schedule {
        // SAFETY: This is what SUNRPC would have queued.
        unsafe { async_schedule(work) };
    }
    if !holds {
        return;
    }
    // SAFETY: Our reference keeps the task. If that is the last, the task has ended.
    unsafe {
        match references(task).load(Acquire) {
            1 => release(task),
            _ => bindings::rpc_put_task_async(task),
        }
    }
}

/// Releases `task` in this thread, if the other tasks of its workqueue can do without that.
///
/// SUNRPC has `nfsiod` because a release may wait for another task. That task may need the rescuer, while
/// no worker can be made, and needs a place within `max_active`.
///
/// # Safety
///
/// The caller must own the last reference to `task`.
#[inline]
unsafe fn release(task: *mut rpc_task) {
    // SAFETY: This only looks at the current thread.
    let is_worker = unsafe { bindings::current_thread_function() } == WORKER_THREAD.load(Relaxed);
    let leaves_a_place = RELEASES.fetch_add(1, Relaxed) < bindings::MIN_ACTIVE - 1;
    // SAFETY: The reference is ours to drop.
    unsafe {
        match is_worker && leaves_a_place {
            true => memalloc::without_fs(|| bindings::rpc_put_task(task)),
            false => bindings::rpc_put_task_async(task),
        }
    }
    RELEASES.fetch_sub(1, Relaxed);
}
