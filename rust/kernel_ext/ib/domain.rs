// SPDX-License-Identifier: GPL-2.0

//! A device, and the protection domain that one connection has on it.

use super::cm::CmId;
use crate::{bindings, compat::device_limit, net};
use core::{net::SocketAddr, ptr::NonNull};
use kernel::{error::from_err_ptr, prelude::*, types::Opaque};

/// An RDMA device, `struct ib_device`.
#[repr(transparent)]
pub struct Device(Opaque<bindings::ib_device>);

impl Device {
    /// # Safety
    ///
    /// The address of `id` must be resolved.
    #[inline]
    pub(super) unsafe fn of(id: &CmId) -> &Self {
        // SAFETY: Resolving bound `id` to a device, which it keeps until it is destroyed.
        unsafe { &*(*id.as_raw()).device.cast() }
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.0.get()
    }

    pub(super) fn attributes(&self) -> &bindings::ib_device_attr {
        // SAFETY: The device is valid, and its attributes do not change once it is registered.
        unsafe { &(*self.as_raw()).attrs }
    }

    /// The name, padded with NULs. It is a copy because the device can be renamed.
    pub fn name(&self) -> [u8; 64] {
        // SAFETY: The device is valid. A concurrent rename can only garble the copy.
        unsafe { (&raw const (*self.as_raw()).name).read_volatile() }
    }

    /// The most work requests in one queue.
    pub fn max_work_requests(&self) -> u32 {
        device_limit(self.attributes().max_qp_wr)
    }

    /// The most entries in one completion queue.
    pub fn max_completions(&self) -> u32 {
        device_limit(self.attributes().max_cqe)
    }

    /// The most pages in one memory region, or zero without fast registration.
    pub fn max_region_pages(&self) -> u32 {
        let attributes = self.attributes();
        match attributes.device_cap_flags & bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64 {
            0 => 0,
            _ => attributes.max_fast_reg_page_list_len,
        }
    }

    /// Whether a remote invalidation proves that the registration of its key had run.
    ///
    /// siw compares only a key's index, and accepts one that is not valid. A peer could so
    /// invalidate a key whose registration is still queued, and use it afterwards.
    pub fn checks_invalidations(&self) -> bool {
        // SAFETY: The device is valid.
        !unsafe { bindings::ib_device_is_siw(self.as_raw()) }
    }

    /// Whether a memory region can be made of pieces that do not fill their pages.
    pub fn registers_gaps(&self) -> bool {
        self.attributes().kernel_cap_flags & u64::from(bindings::IBK_SG_GAPS_REG) != 0
    }
}

/// The protection domain of one connection.
///
/// Each buffer and memory region holds a reference, so none of them outlives its device. Dropping
/// the last one sleeps.
///
/// # Invariants
///
/// `pd` is valid and is on the device of `id`, whose route is resolved.
pub struct Domain {
    pd: NonNull<bindings::ib_pd>,
    pub(super) id: CmId,
}

// SAFETY: Any thread may free the domain.
unsafe impl Send for Domain {}
// SAFETY: The verbs that take a domain may be called concurrently.
unsafe impl Sync for Domain {}

impl Domain {
    /// # Safety
    ///
    /// The route of `id` must be resolved.
    pub(super) unsafe fn new(id: CmId, flags: u32) -> Result<Self> {
        // SAFETY: `id` is resolved, so its device is valid.
        let pd = unsafe { bindings::ib_alloc_pd(Device::of(&id).as_raw(), flags) };
        let pd = NonNull::new(from_err_ptr(pd)?).ok_or(ENOMEM)?;
        Ok(Self { pd, id })
    }

    #[inline]
    pub(super) fn as_raw(&self) -> *mut bindings::ib_pd {
        self.pd.as_ptr()
    }

    /// The device that the domain is on.
    #[inline]
    pub fn device(&self) -> &Device {
        // SAFETY: `id` is resolved by the invariants.
        unsafe { Device::of(&self.id) }
    }

    /// The local end of the connection.
    pub fn source(&self) -> Result<SocketAddr> {
        // SAFETY: `id` is valid. Its source address was fixed when it was resolved.
        unsafe { net::read_address(&raw const (*self.id.as_raw()).route.addr.src_addr) }
    }

    #[inline]
    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: `pd` is valid, and the field does not change.
        unsafe { (*self.as_raw()).local_dma_lkey }
    }

    /// The key to all of memory, if the domain was made with one.
    pub(super) fn global_key(&self) -> Option<u32> {
        // SAFETY: `pd` is valid, and the fields do not change.
        let (flags, key) = unsafe { ((*self.as_raw()).flags, (*self.as_raw()).unsafe_global_rkey) };
        (flags & bindings::IB_PD_UNSAFE_GLOBAL_RKEY != 0).then_some(key)
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: `pd` is valid, and whatever was made in it held a reference to `self`.
        unsafe { bindings::ib_dealloc_pd(self.as_raw()) };
    }
}
