// SPDX-License-Identifier: GPL-2.0

//! A guest's memory, as far as QEMU has mapped it for one device.

use crate::{
    abi::{decode, PAGE},
    violation::{require, Kind, Result},
};
use std::{
    collections::{btree_map::Entry, BTreeMap},
    fs::File,
    io,
    ops::Range,
    os::unix::fs::MetadataExt,
    sync::{atomic::Ordering, Arc},
};
use vm_memory::{Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};
use zerocopy::FromBytes;

/// A run of bus addresses.
pub type Extent = Range<u64>;

pub fn total_len(extents: &[Extent]) -> u64 {
    extents.iter().map(|extent| extent.end - extent.start).sum()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToDevice,
    FromDevice,
    Both,
}

#[derive(Clone)]
struct Mapping {
    len: u64,
    ram: Arc<MmapRegion>,
    offset: u64,
    direction: Direction,
}

#[derive(Default)]
pub struct Memory {
    /// By inode. Behind an IOMMU, the same file comes with every page.
    files: BTreeMap<u64, Arc<MmapRegion>>,
    mappings: BTreeMap<u64, Mapping>,
}

impl Memory {
    pub fn map(
        &mut self,
        at: Extent,
        file: File,
        offset: u64,
        direction: Direction,
    ) -> io::Result<()> {
        let metadata = file.metadata()?;
        let ram = match self.files.entry(metadata.ino()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let ram = MmapRegion::from_file(FileOffset::new(file, 0), metadata.len() as usize);
                entry.insert(Arc::new(ram.map_err(io::Error::other)?))
            }
        };
        let mapping = Mapping {
            len: at.end - at.start,
            ram: ram.clone(),
            offset,
            direction,
        };
        self.mappings.insert(at.start, mapping);
        Ok(())
    }

    /// QEMU never unmaps part of a mapping.
    pub fn unmap(&mut self, extent: Extent) {
        while let Some((&start, _)) = self.mappings.range(extent.clone()).next() {
            self.mappings.remove(&start);
        }
    }

    /// The start of `extent`, as far as one mapping reaches.
    fn slice(&self, extent: Extent, direction: Direction) -> Result<VolatileSlice<'_>> {
        let at = extent.start;
        let found = self.mappings.range(..=at).next_back();
        let (start, mapping) = found
            .filter(|(start, mapping)| at - **start < mapping.len)
            .ok_or_else(|| {
                Kind::Unmapped.because(format!("DMA at {at:#x}, which is not mapped"))
            })?;
        require!(
            [direction, Direction::Both].contains(&mapping.direction),
            Direction,
            "DMA at {at:#x} against the direction of its mapping"
        );
        let len = extent.end.min(start + mapping.len) - at;
        let slice = mapping
            .ram
            .get_slice((mapping.offset + at - start) as usize, len as usize);
        Ok(slice.expect("a mapping beyond its file"))
    }

    pub fn gather(&self, extents: &[Extent]) -> Result<Vec<u8>> {
        let mut bytes = vec![0; total_len(extents) as usize];
        let mut done = 0;
        for mut extent in extents.iter().cloned() {
            while !extent.is_empty() {
                let len = self
                    .slice(extent.clone(), Direction::ToDevice)?
                    .copy_to(&mut bytes[done..]);
                extent.start += len as u64;
                done += len;
            }
        }
        Ok(bytes)
    }

    /// Stops at the end of `bytes` or of `extents`.
    pub fn scatter(&self, extents: &[Extent], mut bytes: &[u8]) -> Result {
        for mut extent in extents.iter().cloned() {
            while !extent.is_empty() && !bytes.is_empty() {
                let slice = self.slice(extent.clone(), Direction::FromDevice)?;
                let len = slice.len().min(bytes.len());
                slice.copy_from(&bytes[..len]);
                extent.start += len as u64;
                bytes = &bytes[len..];
            }
        }
        Ok(())
    }

    pub fn read_bytes(&self, at: u64, len: u64) -> Result<Vec<u8>> {
        self.gather(std::slice::from_ref(&(at..at + len)))
    }

    pub fn read<T: FromBytes>(&self, at: u64) -> Result<T> {
        Ok(decode(&self.read_bytes(at, size_of::<T>() as u64)?))
    }

    pub fn write(&self, at: u64, bytes: &[u8]) -> Result {
        self.scatter(std::slice::from_ref(&(at..at + bytes.len() as u64)), bytes)
    }

    /// Reads an index that a guest's CPU may be changing.
    pub fn load(&self, at: u64) -> Result<u32> {
        let slice = self.slice(at..at + 4, Direction::ToDevice)?;
        Ok(slice
            .load(0, Ordering::Acquire)
            .expect("an unaligned index"))
    }

    pub fn store(&self, at: u64, value: u32) -> Result {
        let slice = self.slice(at..at + 4, Direction::FromDevice)?;
        slice
            .store(value, 0, Ordering::SeqCst)
            .expect("an unaligned index");
        Ok(())
    }

    /// The first `count` entries of the page tables that `directory` points to.
    pub fn page_list(&self, directory: u64, count: u32) -> Result<Vec<u64>> {
        let per_table = PAGE / 8;
        (0..u64::from(count))
            .map(|index| {
                let table: u64 = self.read(directory + index / per_table * 8)?;
                self.read(table + index % per_table * 8)
            })
            .collect()
    }
}
