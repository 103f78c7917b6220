// SPDX-License-Identifier: GPL-2.0

//! References to many pages, which are taken and given back together.
//!
//! C header: [`include/linux/mm.h`](srctree/include/linux/mm.h)

use crate::{
    bindings,
    small_vec::SmallVec, //
};
use core::ptr;
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

/// The pages that the machine has.
#[doc(alias = "totalram_pages")]
pub fn total() -> usize {
    // SAFETY: This only reads a counter.
    unsafe { bindings::totalram_pages() }
}

/// # Invariants
///
/// Each entry is a reference to a page, and their number fits a `c_int`.
pub(crate) struct PageList(pub(crate) SmallVec<*mut bindings::page, 2>);

// SAFETY: Any thread may drop a reference to a page.
unsafe impl Send for PageList {}

impl PageList {
    /// An empty list, to which the caller may add `count` references.
    #[inline]
    pub(crate) fn with_capacity(count: usize) -> Result<Self> {
        // This also keeps the offset of any byte within a `u32`.
        u32::try_from(count.checked_mul(PAGE_SIZE).ok_or(EINVAL)?)?;
        let mut list = SmallVec::default();
        list.reserve(count)?;
        // INVARIANT: It is empty.
        Ok(Self(list))
    }
}

impl Drop for PageList {
    fn drop(&mut self) {
        // SAFETY: These are that many references by the invariants.
        unsafe { bindings::release_pages(self.0.as_mut_ptr(), self.0.len() as c_int) };
    }
}

/// New pages, whose contents nobody here can read.
///
/// # Invariants
///
/// They are single pages in the linear map, and nobody else has a reference to them.
pub struct NewPages(pub(crate) PageList);

impl NewPages {
    /// Allocates `count` pages, and gives up early if memory is short.
    #[doc(alias = "alloc_pages_bulk")]
    pub fn new(count: usize) -> Result<Self> {
        let mut list = PageList::with_capacity(count)?;
        let pages = &mut list.0;
        pages.extend_with(count, ptr::null_mut())?;
        let (mut filled, gfp) = (0, bindings::GFP_NOFS_BRIEF);
        while filled < count {
            // SAFETY: The array has `count` entries. The call fills those that are null, from the front.
            let now = unsafe { bindings::alloc_pages_bulk(gfp, count, pages.as_mut_ptr()) };
            if core::mem::replace(&mut filled, now) == now {
                // INVARIANT: Only the entries that are left are references.
                pages.truncate(filled);
                return Err(ENOMEM);
            }
        }
        // INVARIANT: All have just been allocated, without `__GFP_HIGHMEM`.
        Ok(Self(list))
    }
}

/// Bytes in pages that others may have too, such as the page cache's. They must not be written.
///
/// # Invariants
///
/// `offset` is within the first page, and the `len` bytes from there end in the last.
pub struct SharedPages {
    pub(crate) list: PageList,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}
