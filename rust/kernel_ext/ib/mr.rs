// SPDX-License-Identifier: GPL-2.0

//! Memory regions, through which the peer reaches lent memory.
//!
//! A region's state is the type that holds it:
//!
//! | Holder            | State                                        |
//! |-------------------|----------------------------------------------|
//! | [`FreeRegions`]   | describes no memory                          |
//! | [`MappedRegions`] | has a loan and a mapping, but no valid key   |
//! | `QueuePair`       | registered, or being invalidated             |
//!
//! The queue pair lets go of a region only when its key is known to be invalid, or destroys it when
//! the connection is gone. Either way the mapping ends before the loan does.

use super::{
    census::{MAPPINGS, REGIONS},
    domain::Domain,
};
use crate::{
    bindings,
    buffer::Buffer,
    compat::ENOBUFS,
    loan::{Access, Loan, Span},
};
use core::{
    mem::{self, ManuallyDrop},
    ptr,
    ptr::NonNull,
};
use kernel::{error::from_err_ptr, page::PAGE_SIZE, prelude::*, sync::Arc};

/// The regions of one Send lie this far apart, so that a capture tells them apart by address too.
const REGION_ADDRESS_BITS: u32 = 21;

/// How the peer addresses a run of lent memory.
#[derive(Clone, Copy, Debug)]
pub struct RemoteSegment {
    /// The remote key.
    pub key: u32,
    /// The number of bytes.
    pub len: u32,
    /// The address of the first.
    pub address: u64,
}

struct Mapping {
    entries: c_int,
    dma_entries: c_int,
    access: Access,
    _loan: Loan,
}

impl Mapping {
    fn direction(access: Access) -> bindings::dma_data_direction {
        match access {
            Access::Read => bindings::DMA_TO_DEVICE,
            Access::Write => bindings::DMA_FROM_DEVICE,
        }
    }
}

/// Only a [`List`] follows and frees these. Without drop code of their own, they are cheap to move.
type Link = ManuallyDrop<Option<KBox<Region>>>;

/// # Invariants
///
/// - `table` is an initialised scatterlist of `capacity` entries, and at least one.
/// - `mr` is valid, in `domain` and of that capacity. It is `None` in a domain with a global key.
/// - With a `mapping`, that many entries of `table` are mapped and covered by its loan.
struct Region {
    next: Link,
    mr: Option<NonNull<bindings::ib_mr>>,
    table: Buffer,
    capacity: usize,
    mapping: Option<Mapping>,
    /// Whether the key is valid, or will be once the posted work has run.
    registered: bool,
    /// Whether the device has seen the key. Only then is it changed, so that it cannot come round to
    /// the one that the device still has.
    key_used: bool,
    /// Room for building a chain of work requests.
    work: bindings::ib_reg_wr,
    domain: Arc<Domain>,
}

// SAFETY: Nothing in a region is tied to a thread.
unsafe impl Send for Region {}

impl Region {
    fn new(domain: &Arc<Domain>, pages: u32) -> Result<KBox<Self>> {
        let capacity = usize::try_from(pages.max(1))?;
        let size = capacity.checked_mul(size_of::<bindings::scatterlist>());
        let table = Buffer::new(size.ok_or(EINVAL)?, bindings::GFP_NOFS_BRIEF)?;
        // SAFETY: `table` has room for that many entries, and kmalloc aligns it.
        unsafe { bindings::sg_init_table(table.as_ptr().cast(), pages.max(1)) };

        let region = Self {
            next: Link::default(),
            mr: None,
            table,
            capacity,
            mapping: None,
            registered: false,
            key_used: true,
            // SAFETY: A work request is integers and pointers, for which zero is valid.
            work: unsafe { mem::zeroed() },
            domain: domain.clone(),
        };
        let mut region = KBox::new(region, GFP_KERNEL | __GFP_NOWARN)?;

        if domain.global_key().is_none() {
            let kind = match domain.device().registers_gaps() {
                true => bindings::IB_MR_TYPE_SG_GAPS,
                false => bindings::IB_MR_TYPE_MEM_REG,
            };
            // SAFETY: The domain is valid.
            let mr = unsafe { bindings::ib_alloc_mr(domain.as_raw(), kind, pages.max(1)) };
            region.mr = Some(NonNull::new(from_err_ptr(mr)?).ok_or(ENOMEM)?);
            REGIONS.add(1);
        }
        Ok(region)
    }

    #[inline]
    fn entry(&self, index: usize) -> *mut bindings::scatterlist {
        let table = self.table.as_ptr().cast::<bindings::scatterlist>();
        table.wrapping_add(index)
    }

    #[inline]
    fn key(&self) -> Option<u32> {
        // SAFETY: `mr` is valid, and only `map` changes its key.
        self.mr.map(|mr| unsafe { (*mr.as_ptr()).rkey })
    }

    #[inline]
    fn answers_to(&self, key: u32) -> bool {
        self.registered && self.key() == Some(key)
    }

    /// Describes as much of the front of `spans` as one region can, and takes that off them.
    /// The peer will find the first page at `base`, which is page aligned.
    fn map(&mut self, spans: &mut [Span<'_>], base: u64) -> Result {
        let first = *spans.iter().find(|span| !span.is_empty()).ok_or(EINVAL)?;
        let joins_spans = self.mr.is_none() || self.domain.device().registers_gaps();

        let mut entries = 0;
        for span in spans
            .iter_mut()
            .take_while(|span| span.shares_terms(&first))
        {
            while entries < self.capacity {
                let Some(extent) = span.next_extent() else {
                    break;
                };
                let (len, offset) = (extent.len as u32, extent.offset as u32);
                // SAFETY: The entry is within the table, and the extent within its page.
                unsafe { bindings::sg_set_page(self.entry(entries), extent.page, len, offset) };
                entries += 1;
            }
            if entries != 0 && !joins_spans {
                break;
            }
        }
        if entries == 0 {
            return Err(EINVAL);
        }

        let (entries, access) = (c_int::try_from(entries)?, first.access());
        let (device, direction) = (self.domain.device().as_raw(), Mapping::direction(access));
        // SAFETY: The entries are set to memory that allows `access`, now and under the loan below.
        let dma_entries =
            unsafe { bindings::ib_dma_map_sg(device, self.entry(0), entries, direction) };
        if dma_entries <= 0 {
            return Err(ENOMEM);
        }
        MAPPINGS.add(1);
        self.mapping = Some(Mapping {
            entries,
            dma_entries,
            access,
            _loan: first.borrow(),
        });

        let Some(mr) = self.mr.map(NonNull::as_ptr) else {
            return Ok(());
        };
        let (table, page_size) = (self.entry(0), PAGE_SIZE as u32);
        // SAFETY: `mr` is valid and not registered, and that many entries are mapped.
        let taken =
            unsafe { bindings::ib_map_mr_sg(mr, table, dma_entries, ptr::null_mut(), page_size) };
        if taken != dma_entries {
            self.unmap();
            return Err(EIO);
        }
        // SAFETY: `mr` is valid and not registered, so the device is not reading it. The address
        // keeps its offset in the page, which is all that the device needs of it.
        unsafe {
            (*mr).iova = base | ((*mr).iova % PAGE_SIZE as u64);
            if mem::take(&mut self.key_used) {
                bindings::ib_update_fast_reg_key(mr, ((*mr).rkey as u8).wrapping_add(1));
            }
        }
        Ok(())
    }

    /// Calls `each` with every segment of a mapped region, in order.
    fn segments(&self, mut each: impl FnMut(RemoteSegment)) {
        if let Some(mr) = self.mr.map(NonNull::as_ptr) {
            // SAFETY: `mr` is valid, and only `map` changes these fields.
            let (key, len, address) = unsafe { ((*mr).rkey, (*mr).length as u32, (*mr).iova) };
            return each(RemoteSegment { key, len, address });
        }

        let (Some(mapping), Some(key)) = (&self.mapping, self.domain.global_key()) else {
            return;
        };
        let mut run: Option<RemoteSegment> = None;
        for entry in (0..mapping.dma_entries as usize).map(|index| self.entry(index)) {
            // SAFETY: The entry is one of those that mapping filled in.
            let (address, len) =
                unsafe { (bindings::sg_dma_address(entry), bindings::sg_dma_len(entry)) };
            match &mut run {
                Some(run) if run.address + u64::from(run.len) == address => run.len += len,
                _ => run
                    .replace(RemoteSegment { key, len, address })
                    .into_iter()
                    .for_each(&mut each),
            }
        }
        run.into_iter().for_each(each);
    }

    /// Ends the mapping, then the loan. The peer must have no way to the memory.
    fn unmap(&mut self) {
        if let Some(mapping) = self.mapping.take() {
            let (device, direction) = (
                self.domain.device().as_raw(),
                Mapping::direction(mapping.access),
            );
            // SAFETY: These are the arguments that the table was mapped with.
            unsafe { bindings::ib_dma_unmap_sg(device, self.entry(0), mapping.entries, direction) };
            MAPPINGS.add(-1);
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some(mr) = self.mr {
            // SAFETY: `mr` is valid. While work that names it is posted, the queue pair owns it.
            unsafe { bindings::ib_dereg_mr(mr.as_ptr()) };
            REGIONS.add(-1);
        }
        self.unmap();
    }
}

/// A stack of regions. Dropping one that is not empty sleeps.
#[derive(Default)]
struct List {
    top: Link,
    len: u32,
}

impl List {
    #[inline]
    fn push(&mut self, mut region: KBox<Region>) -> &mut Region {
        region.next = mem::take(&mut self.top);
        self.len += 1;
        self.top.get_or_insert(region)
    }

    #[inline]
    fn pop(&mut self) -> Option<KBox<Region>> {
        let mut region = self.top.take()?;
        self.top = mem::take(&mut region.next);
        self.len -= 1;
        Some(region)
    }

    #[cold]
    fn destroy(&mut self) {
        while self.pop().is_some() {}
    }

    fn for_each(&mut self, mut each: impl FnMut(&mut Region)) {
        let mut next = self.top.as_deref_mut();
        while let Some(region) = next {
            each(region);
            next = region.next.as_deref_mut();
        }
    }
}

impl Drop for List {
    #[inline]
    fn drop(&mut self) {
        if self.top.is_some() {
            self.destroy();
        }
    }
}

/// Regions that are ready to be mapped. Dropping them sleeps.
#[derive(Default)]
pub struct FreeRegions(List);

impl FreeRegions {
    /// Allocates one region for up to `pages` pages. This may sleep.
    pub fn new(domain: &Arc<Domain>, pages: u32) -> Result<Self> {
        let mut list = List::default();
        list.push(Region::new(domain, pages)?);
        Ok(Self(list))
    }

    /// The number of regions.
    #[inline]
    pub fn count(&self) -> u32 {
        self.0.len
    }

    /// The most pages in the region that was added last.
    #[inline]
    pub fn pages(&self) -> usize {
        self.0.top.as_ref().map_or(0, |region| region.capacity)
    }

    /// Takes out the region that was added last.
    #[inline]
    pub fn take_one(&mut self) -> Option<Self> {
        let mut list = List::default();
        list.push(self.0.pop()?);
        Some(Self(list))
    }

    /// Adds all of `other`.
    #[inline]
    pub fn append(&mut self, mut other: Self) {
        while let Some(region) = other.0.pop() {
            self.0.push(region);
        }
    }
}

/// The regions that one Send will register. Dropping them sleeps.
#[derive(Default)]
pub struct MappedRegions(List);

impl MappedRegions {
    /// Moves a region here from `free`, maps it to as much of the front of `spans` as it can hold,
    /// and takes that off them. `each` gets the resulting segments in order.
    ///
    /// The addresses that the peer sees are made from `tag`, not from where the memory is. On an
    /// error the region stays in `free`.
    pub fn map(
        &mut self,
        free: &mut FreeRegions,
        spans: &mut [Span<'_>],
        tag: u32,
        each: impl FnMut(RemoteSegment),
    ) -> Result {
        let mut region = free.0.pop().ok_or(ENOBUFS)?;
        let base = (u64::from(tag) << 32) | u64::from(self.0.len << REGION_ADDRESS_BITS);
        let result = region.map(spans, base);
        match result {
            Ok(()) => self.0.push(region).segments(each),
            Err(_) => _ = free.0.push(region),
        }
        result
    }

    /// The number of regions.
    #[inline]
    pub fn count(&self) -> u32 {
        self.0.len
    }

    /// Ends the mappings and gives the memory back to its owner.
    #[inline]
    pub fn unmap(mut self) -> FreeRegions {
        self.0.for_each(Region::unmap);
        FreeRegions(self.0)
    }

    #[inline]
    pub(super) fn are_in(&mut self, domain: &Arc<Domain>) -> bool {
        let mut all = true;
        self.0
            .for_each(|region| all &= Arc::ptr_eq(&region.domain, domain));
        all
    }
}

/// Regions whose registration has been posted. Only the queue pair has them.
#[derive(Default)]
pub(super) struct PostedRegions(List);

impl PostedRegions {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// Takes over `mapped`, and returns a chain of its registrations that ends with `last`.
    ///
    /// `self` must be empty. The chain is valid until `self` is next used.
    #[inline]
    pub(super) fn register(
        &mut self,
        mapped: MappedRegions,
        cqe: *mut bindings::ib_cqe,
        last: *mut bindings::ib_send_wr,
    ) -> *mut bindings::ib_send_wr {
        self.0 = mapped.0;
        let mut first = last;
        self.0.for_each(|region| {
            let (Some(mr), Some(key), Some(mapping)) = (region.mr, region.key(), &region.mapping)
            else {
                return;
            };
            let access = match mapping.access {
                Access::Read => bindings::IB_ACCESS_REMOTE_READ,
                Access::Write => bindings::IB_ACCESS_REMOTE_WRITE | bindings::IB_ACCESS_LOCAL_WRITE,
            };
            region.registered = true;
            region.key_used = true;
            region.work = bindings::ib_reg_wr {
                wr: work_request(bindings::IB_WR_REG_MR, cqe, false, first),
                mr: mr.as_ptr(),
                key,
                access: access as c_int,
            };
            first = &raw mut region.work.wr;
        });
        first
    }

    /// Whether `key` is a valid key of one of these.
    pub(super) fn have(&mut self, key: u32) -> bool {
        let mut found = false;
        self.0.for_each(|region| found |= region.answers_to(key));
        found
    }

    /// Notes that the peer has invalidated `key`, and says whether it was one of these.
    #[inline]
    pub(super) fn invalidated(&mut self, key: u32) -> bool {
        let mut found = false;
        self.0.for_each(|region| {
            if region.answers_to(key) {
                region.registered = false;
                found = true;
            }
        });
        found
    }

    /// Returns a chain that invalidates every valid key, and its length. Its last request is
    /// signalled and completes to `last_cqe`.
    ///
    /// The chain is valid until `self` is next used, other than by moving it.
    #[inline]
    pub(super) fn invalidations(
        &mut self,
        cqe: *mut bindings::ib_cqe,
        last_cqe: *mut bindings::ib_cqe,
    ) -> (*mut bindings::ib_send_wr, u32) {
        let (mut first, mut len) = (ptr::null_mut(), 0);
        self.0.for_each(|region| {
            let Some(key) = region.key().filter(|_| region.registered) else {
                return;
            };
            let is_last = len == 0;
            let cqe = if is_last { last_cqe } else { cqe };
            region.work.wr = work_request(bindings::IB_WR_LOCAL_INV, cqe, is_last, first);
            region.work.wr.ex.invalidate_rkey = key;
            first = &raw mut region.work.wr;
            len += 1;
        });
        (first, len)
    }

    /// # Safety
    ///
    /// The device must have confirmed that every key is invalid.
    #[inline]
    pub(super) unsafe fn release(mut self) -> FreeRegions {
        self.0.for_each(|region| region.registered = false);
        MappedRegions(self.0).unmap()
    }
}

/// A work request without data.
#[inline]
pub(super) fn work_request(
    opcode: bindings::ib_wr_opcode,
    cqe: *mut bindings::ib_cqe,
    signalled: bool,
    next: *mut bindings::ib_send_wr,
) -> bindings::ib_send_wr {
    // SAFETY: A work request is integers and pointers, for which zero is valid.
    let mut work: bindings::ib_send_wr = unsafe { mem::zeroed() };
    work.next = next;
    work.__bindgen_anon_1.wr_cqe = cqe;
    work.opcode = opcode;
    if signalled {
        work.send_flags = bindings::IB_SEND_SIGNALED as c_int;
    }
    work
}
