// SPDX-License-Identifier: GPL-2.0

//! The call and the reply of an nfsd thread.

use crate::{
    bindings::{
        self,
        svc_rqst,
        xdr_buf, //
    },
    pages::{
        NewPages,
        PageList,
        SharedPages, //
    }, //
};
use core::{
    marker::PhantomData,
    ops::Range,
    ptr,
    slice, //
};
use kernel::{
    error::to_result,
    page::PAGE_SIZE,
    prelude::*, //
};

/// The pages for a thread's next call, addressed as one buffer.
///
/// nfsd gets what TCP gives it: a head in the first page, the rest from the second on, and no tail.
/// Several of its users step into `rq_pages` whatever `page_len` says.
///
/// # Invariants
///
/// `rqst` is that of this thread, within `xpo_recvfrom`. Each of its `rq_maxpages` `rq_pages` is a
/// single page in the linear map that nothing else uses.
#[doc(alias = "rq_arg")]
pub struct Arg<'a> {
    rqst: *mut svc_rqst,
    /// What `xpo_recvfrom` returns.
    len: &'a mut c_int,
}

impl<'a> Arg<'a> {
    /// # Safety
    ///
    /// The invariants must hold for `'a`.
    pub(super) unsafe fn new(rqst: *mut svc_rqst, len: &'a mut c_int) -> Self {
        // INVARIANT: That is the contract.
        Self { rqst, len }
    }

    #[inline]
    fn pages(&mut self) -> &mut [*mut bindings::page] {
        // SAFETY: The array has that many entries, and is this thread's.
        unsafe { slice::from_raw_parts_mut((*self.rqst).rq_pages, (*self.rqst).rq_maxpages) }
    }

    #[inline]
    fn page(&mut self, index: usize) -> Result<*mut u8> {
        let page = *self.pages().get(index).ok_or(EFAULT)?;
        // SAFETY: It is a page by the invariants.
        Ok(unsafe { bindings::page_address(page) }.cast())
    }

    /// Puts `pages` in the place of those from number `first` on, which are freed.
    pub fn exchange(&mut self, first: usize, mut pages: NewPages) -> Result {
        let new = &mut pages.0 .0;
        let old = self
            .pages()
            .get_mut(first..)
            .and_then(|rest| rest.get_mut(..new.len()));
        // INVARIANT: Both lists have pages of that kind.
        old.ok_or(EFAULT)?.swap_with_slice(new);
        Ok(())
    }

    /// Copies `bytes` to `offset`.
    #[inline]
    pub fn write(&mut self, mut offset: usize, mut bytes: &[u8]) -> Result {
        while !bytes.is_empty() {
            let (page, start) = (self.page(offset / PAGE_SIZE)?, offset % PAGE_SIZE);
            let (part, rest) = bytes.split_at(bytes.len().min(PAGE_SIZE - start));
            // SAFETY: The range is within a page that is ours alone, and that no slice refers to.
            unsafe {
                page.add(start)
                    .copy_from_nonoverlapping(part.as_ptr(), part.len())
            };
            (offset, bytes) = (offset + part.len(), rest);
        }
        Ok(())
    }

    /// The first two words of the buffer. They are of no use before they have been filled.
    #[inline]
    pub fn prefix(&mut self) -> Result<[u8; 8]> {
        // SAFETY: They are within a page. A volatile read takes whatever is there for a value.
        Ok(unsafe { self.page(0)?.cast::<[u8; 8]>().read_volatile() })
    }

    /// Has the service process a call of `len` bytes, of which `head_len` are in the first page.
    #[inline]
    pub fn finish(mut self, head_len: usize, len: usize) -> Result {
        let page_len = len.checked_sub(head_len).ok_or(EFAULT)?;
        // As with TCP, a page is left behind the call for those who step past it.
        let pages = page_len.div_ceil(PAGE_SIZE) + 2;
        if !(8..=PAGE_SIZE).contains(&head_len)
            || (head_len | len) % 4 != 0
            || pages > self.pages().len()
        {
            return Err(EFAULT);
        }
        let (head, len) = (self.page(0)?, c_int::try_from(len)?);
        // SAFETY: The request is this thread's, and the lengths are within its pages.
        // `svc_alloc_arg()` has set the other fields.
        unsafe {
            let arg = &mut (*self.rqst).rq_arg;
            (arg.head[0].iov_base, arg.head[0].iov_len) = (head.cast(), head_len);
            (arg.page_len, arg.len) = (page_len as u32, len as u32);
        }
        *self.len = len;
        Ok(())
    }
}

/// An RPC message that SUNRPC has encoded.
///
/// # Invariants
///
/// `buf` is valid and stays as it is for `'a`. So do its pages, unless `has_lost_pages`.
#[doc(alias = "xdr_buf")]
pub struct Encoded<'a> {
    buf: *const xdr_buf,
    has_lost_pages: bool,
    _borrow: PhantomData<&'a ()>,
}

impl Encoded<'_> {
    /// # Safety
    ///
    /// `buf` and its memory must stay valid and unchanged while the result exists.
    pub(super) unsafe fn new(buf: *const xdr_buf) -> Self {
        // INVARIANT: That is the contract.
        Self {
            buf,
            has_lost_pages: false,
            _borrow: PhantomData,
        }
    }

    #[inline]
    fn buf(&self) -> &xdr_buf {
        // SAFETY: It is valid and unchanging by the invariants.
        unsafe { &*self.buf }
    }

    /// The number of bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.buf().len as usize
    }

    /// Which of them lie in pages, between the head and the tail.
    #[inline]
    pub fn paged(&self) -> Range<usize> {
        let start = self.buf().head[0].iov_len;
        start..start.wrapping_add(self.buf().page_len as usize)
    }

    /// Fills `to` with the bytes from `offset` on.
    #[inline]
    #[doc(alias = "read_bytes_from_xdr_buf")]
    pub fn read(&self, offset: usize, to: &mut [u8]) -> Result {
        let (end, paged) = (offset.saturating_add(to.len()), self.paged());
        if end <= paged.start {
            let head = self.buf().head[0].iov_base.cast::<u8>();
            // SAFETY: The range is within the head, which no slice refers to.
            unsafe {
                head.add(offset)
                    .copy_to_nonoverlapping(to.as_mut_ptr(), to.len())
            };
            return Ok(());
        }
        if end > self.size() || (self.has_lost_pages && offset < paged.end) {
            return Err(EFAULT);
        }
        let (into, len) = (to.as_mut_ptr().cast(), to.len() as u32);
        // SAFETY: The buffer is valid, as are any pages that the range is in. `into` is that long.
        to_result(unsafe { bindings::read_bytes_from_xdr_buf(self.buf, offset as u32, into, len) })
    }
}

/// A thread's reply.
///
/// # Invariants
///
/// `rqst` is that of this thread, within `xpo_sendto`, and `message` is its `rq_res`.
#[doc(alias = "rq_res")]
pub struct Res<'a> {
    rqst: *mut svc_rqst,
    message: Encoded<'a>,
}

impl<'a> Res<'a> {
    /// # Safety
    ///
    /// `rqst` must be that of this thread, and be within `xpo_sendto` for `'a`.
    pub(super) unsafe fn new(rqst: *mut svc_rqst) -> Self {
        // SAFETY: The reply is complete, and only this thread could change it.
        let message = unsafe { Encoded::new(&raw const (*rqst).rq_res) };
        // INVARIANT: That is the contract.
        Self { rqst, message }
    }

    /// Its bytes.
    #[inline]
    pub fn message(&self) -> &Encoded<'a> {
        &self.message
    }

    /// Takes the bytes of [`Encoded::paged`] from the thread, which would otherwise use their pages
    /// again. They can no longer be read here. After `ENOMEM`, this may be tried again.
    pub fn take_pages(&mut self) -> Result<SharedPages> {
        let (rqst, buf) = (self.rqst, self.message.buf());
        let (base, len) = (buf.page_base as usize, buf.page_len as usize);
        let (offset, first) = (base % PAGE_SIZE, buf.pages.wrapping_add(base / PAGE_SIZE));
        let count = (offset + len).div_ceil(PAGE_SIZE);
        let end = first.wrapping_add(count);
        // SAFETY: The request is this thread's.
        let own = unsafe { (*rqst).rq_respages..(*rqst).rq_page_end };
        // The first page has the head and the tail.
        if self.message.has_lost_pages || len == 0 || first <= own.start || end > own.end {
            return Err(EFAULT);
        }
        // SAFETY: The range is within `rq_respages`, which is this thread's.
        let pages = unsafe { slice::from_raw_parts_mut(first, count) };
        if pages.contains(&ptr::null_mut()) {
            return Err(EFAULT);
        }
        let mut list = PageList::with_capacity(count)?;
        // INVARIANT: The references move to the list, which has the room.
        list.0.extend_from_slice(pages)?;
        pages.fill(ptr::null_mut());
        self.message.has_lost_pages = true;
        // SAFETY: The request is this thread's. `svc_alloc_arg()` fills the gaps below this entry.
        unsafe { (*rqst).rq_next_page = (*rqst).rq_next_page.max(end) };
        // INVARIANT: `count` was made to fit those bytes.
        Ok(SharedPages { list, offset, len })
    }
}
