// SPDX-License-Identifier: GPL-2.0

//! Completion queues, and the threads that poll them.

use super::pd::Device;
use crate::bindings;
use core::ptr::{self, NonNull};
use kernel::{error::from_err_ptr, prelude::*, sync::Arc};

/// An unbound workqueue of normal priority, which makes progress when memory is short.
///
/// It shares its threads with all others of that kind, so one thread can handle a completion and go
/// on with the work that this has queued. The RDMA core's own have threads of a higher priority,
/// which costs a context switch each time.
///
/// # Invariants
///
/// The pointer is valid.
#[doc(alias = "comp_wq")]
pub struct CqWorkqueue(NonNull<bindings::workqueue_struct>);

// SAFETY: Any thread may destroy a workqueue.
unsafe impl Send for CqWorkqueue {}
// SAFETY: Any thread may queue work.
unsafe impl Sync for CqWorkqueue {}

impl CqWorkqueue {
    /// Makes a workqueue that sysfs shows as `name`.
    pub fn new(name: &CStr) -> Result<Arc<Self>> {
        // SAFETY: `name` is a C string, and is copied.
        let queue = unsafe { bindings::alloc_reclaim_workqueue(name.as_char_ptr()) };
        // INVARIANT: A workqueue that is not null is valid.
        let cq_workqueue = Self(NonNull::new(queue).ok_or(ENOMEM)?);
        Ok(Arc::new(cq_workqueue, GFP_KERNEL)?)
    }
}

impl Drop for CqWorkqueue {
    fn drop(&mut self) {
        // SAFETY: The workqueue is valid. Each completion queue that used it held a reference.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// A completion queue that is polled from a work item, one completion after another.
///
/// # Invariants
///
/// `raw` is valid, and its work is queued on `_workqueue`.
pub(super) struct CompletionQueue {
    raw: NonNull<bindings::ib_cq>,
    _workqueue: Arc<CqWorkqueue>,
}

impl CompletionQueue {
    /// # Safety
    ///
    /// The result must be dropped after its queue pair, and while `device` is usable.
    pub(super) unsafe fn new(
        device: &Device,
        entries: c_int,
        cq_workqueue: &Arc<CqWorkqueue>,
    ) -> Result<Self> {
        // After a fatal error, `handle_drain_completion()` of mlx4 and mlx5 knows no other workqueue.
        let poll = bindings::IB_POLL_WORKQUEUE;
        // SAFETY: `device` is valid.
        let raw =
            unsafe { bindings::ib_alloc_cq_any(device.as_raw(), ptr::null_mut(), entries, poll) };
        let raw = NonNull::new(from_err_ptr(raw)?).ok_or(ENOMEM)?;
        // SAFETY: The queue is valid. The core reads this field only to queue its work after a
        // completion, and there is no queue pair yet to cause one.
        unsafe { (*raw.as_ptr()).comp_wq = cq_workqueue.0.as_ptr() };
        // INVARIANT: `raw` is new, and has just been given this workqueue.
        Ok(Self {
            raw,
            _workqueue: cq_workqueue.clone(),
        })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_cq {
        self.raw.as_ptr()
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: The queue is valid and unused. The call waits for a running completion handler.
        unsafe { bindings::ib_free_cq(self.as_raw()) };
    }
}
