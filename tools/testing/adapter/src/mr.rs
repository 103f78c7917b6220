// SPDX-License-Identifier: GPL-2.0

//! Memory regions, and the checks of their keys.

use crate::{
    abi::{CreateMr, Registration, Sge, MR_FOR_DMA, MR_FOR_FAST_REGISTRATION, PAGE},
    memory::{total_len, Extent, Memory},
    settings::{Driver, Settings},
    violation::{require, Kind, Result},
};
use std::collections::BTreeMap;

/// driver/extensions.c packs a length above this many bits of address, in an MR with gaps.
const EXTENT_ADDRESS_BITS: u32 = 40;

/// The memory that a valid key reaches.
struct Window {
    iova: u64,
    extents: Vec<Extent>,
    access: u32,
    /// The queue pair that registered it. The MR for local DMA has none.
    qpn: Option<u32>,
}

struct Region {
    pd: u32,
    key: u32,
    capacity: u32,
    window: Option<Window>,
    was_registered: bool,
}

/// By the upper 24 bits of their keys, which are not soon used again.
#[derive(Default)]
pub struct Regions {
    regions: BTreeMap<u32, Region>,
    newest: u32,
}

/// `len` bytes of `extents`, from `skip` bytes on.
fn cut(extents: &[Extent], mut skip: u64, mut len: u64) -> Vec<Extent> {
    let mut pieces = Vec::new();
    for extent in extents {
        let skipped = skip.min(extent.end - extent.start);
        let taken = len.min(extent.end - extent.start - skipped);
        if taken != 0 {
            pieces.push(extent.start + skipped..extent.start + skipped + taken);
        }
        skip -= skipped;
        len -= taken;
    }
    pieces
}

/// The memory that `work` describes with the page list `list`.
fn extents_of(work: &Registration, list: &[u64], settings: &Settings) -> Result<Vec<Extent>> {
    if work.page_shift == 0 {
        let unpack = |entry: &u64| {
            let address = entry & ((1 << EXTENT_ADDRESS_BITS) - 1);
            address..address + (entry >> EXTENT_ADDRESS_BITS)
        };
        return Ok(list.iter().map(unpack).collect());
    }
    let size = 1 << work.page_shift;
    require!(
        size == settings.page_size && list.iter().all(|page| page % size == 0),
        BadRegistration,
        "pages of {size} bytes, on a device that has pages of {}",
        settings.page_size
    );
    let offset = match (settings.driver, list.first()) {
        (Driver::Ocrdma, Some(first)) => work.iova.wrapping_sub(*first),
        _ => work.iova % size,
    };
    let pages: Vec<_> = list.iter().map(|&page| page..page + size).collect();
    Ok(cut(&pages, offset, work.len.into()))
}

impl Regions {
    /// Returns the handle, which is the key without its low byte.
    pub fn create(&mut self, command: &CreateMr) -> Result<u32> {
        let window = match command.flags {
            MR_FOR_FAST_REGISTRATION => None,
            MR_FOR_DMA => Some(Window {
                iova: 0,
                extents: std::iter::once(0..u64::MAX).collect(),
                access: command.access,
                qpn: None,
            }),
            _ => return Err(Kind::BadRequest.because("an MR of user memory")),
        };
        let handle = crate::next_handle(&self.regions, &mut self.newest, 1..1 << 24);
        let region = Region {
            pd: command.pd,
            key: handle << 8,
            capacity: command.pages,
            window,
            was_registered: false,
        };
        self.regions.insert(handle, region);
        Ok(handle)
    }

    pub fn destroy(&mut self, handle: u32) {
        self.regions.remove(&handle);
    }

    fn find(&mut self, pd: u32, key: u32) -> Result<&mut Region> {
        let region = self
            .regions
            .get_mut(&(key >> 8))
            .filter(|region| region.pd == pd);
        region.ok_or_else(|| {
            Kind::WrongKey.because(format!("key {key:#x} names no MR of its domain"))
        })
    }

    /// Says whether the MR has gaps.
    pub fn register(
        &mut self,
        (pd, qpn): (u32, u32),
        work: &Registration,
        memory: &Memory,
        settings: &Settings,
    ) -> Result<bool> {
        let (key, pages) = (work.key, work.pages);
        let region = self.find(pd, key)?;
        require!(
            region.window.is_none(),
            StillValid,
            "registering key {key:#x} of an MR that is valid"
        );
        require!(
            !region.was_registered || key != region.key,
            StaleKey,
            "registering key {key:#x} twice in a row"
        );
        // The driver cannot tell the device the size of an MR with gaps.
        let capacity = if work.page_shift == 0 {
            u32::MAX
        } else {
            region.capacity
        };
        let capacity = capacity.min(settings.mr_pages);
        require!(
            pages <= capacity,
            BadRegistration,
            "{pages} pages in an MR for {capacity}"
        );

        let extents = extents_of(work, &memory.page_list(work.directory, pages)?, settings)?;
        require!(
            total_len(&extents) == u64::from(work.len),
            BadRegistration,
            "the pages of key {key:#x} do not hold its {} bytes at {:#x}",
            work.len,
            work.iova
        );
        let has_gaps = work.page_shift == 0
            && extents.windows(2).any(|pair| {
                pair[0].end != pair[1].start && (pair[0].end | pair[1].start) % PAGE != 0
            });
        region.key = key;
        region.was_registered = true;
        region.window = Some(Window {
            iova: work.iova,
            extents,
            access: work.access,
            qpn: Some(qpn),
        });
        Ok(has_gaps)
    }

    /// Both sides may invalidate the same key, as neither knows that the other is about to.
    pub fn invalidate(&mut self, pd: u32, key: u32) -> Result {
        let region = self.find(pd, key)?;
        require!(
            region.was_registered && region.key == key,
            StaleKey,
            "invalidating key {key:#x} of an MR whose key is {:#x}",
            region.key
        );
        region.window = None;
        Ok(())
    }

    /// The bus addresses of the bytes that `sge` names.
    pub fn resolve(&mut self, pd: u32, sge: &Sge, access: u32) -> Result<Vec<Extent>> {
        let Sge { address, len, key } = *sge;
        if len == 0 {
            return Ok(Vec::new());
        }
        let region = self.find(pd, key)?;
        let window = region.window.as_ref().filter(|_| region.key == key);
        let window =
            window.ok_or_else(|| Kind::StaleKey.because(format!("key {key:#x} is not valid")))?;
        require!(
            access & !window.access == 0,
            WrongKey,
            "key {key:#x} does not allow access {access}"
        );
        let extents = cut(
            &window.extents,
            address.wrapping_sub(window.iova),
            len.into(),
        );
        require!(
            total_len(&extents) == u64::from(len),
            WrongKey,
            "key {key:#x} does not cover {len} bytes at {address:#x}"
        );
        Ok(extents)
    }

    /// The valid keys that reach into `extent`, each with the queue pair that registered it.
    pub fn reaching<'a>(&'a self, extent: &'a Extent) -> impl Iterator<Item = (u32, u32)> + 'a {
        self.regions.values().filter_map(|region| {
            let window = region.window.as_ref()?;
            let overlaps = |other: &Extent| other.start < extent.end && extent.start < other.end;
            window
                .extents
                .iter()
                .any(overlaps)
                .then_some((region.key, window.qpn?))
        })
    }
}
