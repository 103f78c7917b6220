// SPDX-License-Identifier: GPL-2.0

//! A workqueue of the module's own. Unlike the system's, it can be waited for before unloading.
//!
//! C header: [`include/linux/workqueue.h`](srctree/include/linux/workqueue.h)

#[cfg(CONFIG_XPRTRDMA_RUST_SERVER)]
mod deferred;

#[cfg(CONFIG_XPRTRDMA_RUST_SERVER)]
pub use deferred::Deferred;

use crate::bindings;
use core::ptr::NonNull;
use kernel::prelude::*;

/// Dropping it waits for its work, so that must not happen there.
///
/// # Invariants
///
/// The pointer is valid.
#[doc(alias = "workqueue_struct")]
pub struct Workqueue(NonNull<bindings::workqueue_struct>);

// SAFETY: Any thread may destroy the queue.
unsafe impl Send for Workqueue {}
// SAFETY: The queue does its own locking.
unsafe impl Sync for Workqueue {}

impl Workqueue {
    /// A queue for memory reclaim. Work that a completion queues on one that `is_local` runs next in the
    /// same thread, and wakes nobody.
    pub(crate) fn for_reclaim(name: &CStr, suffix: &CStr, is_local: bool) -> Result<Self> {
        let (name, suffix) = (name.as_char_ptr(), suffix.as_char_ptr());
        // SAFETY: Both are C strings, which the call copies.
        let raw = unsafe { bindings::alloc_reclaim_workqueue(name, suffix, is_local) };
        // INVARIANT: What is not null is a new queue.
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }

    /// Waits for the work that has been queued so far.
    pub(crate) fn flush(&self) {
        // SAFETY: The queue is valid.
        unsafe { bindings::flush_workqueue(self.as_raw()) };
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::workqueue_struct {
        self.0.as_ptr()
    }
}

impl Drop for Workqueue {
    fn drop(&mut self) {
        // SAFETY: The queue is valid. The call waits for its work.
        unsafe { bindings::destroy_workqueue(self.as_raw()) };
    }
}
