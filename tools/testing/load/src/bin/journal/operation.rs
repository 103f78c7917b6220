// SPDX-License-Identifier: GPL-2.0

//! The operations, and how the journal spells them.

use crate::Result;
use std::fmt;

/// A burst has more pieces than two transports have slots.
const BURST_PIECES: usize = 300;
const BURST_PIECE_BYTES: usize = 64;
/// A clean page between two pieces keeps NFS from joining them in one WRITE.
const BURST_STRIDE: usize = 8192;
pub const BURST_FILE_BYTES: usize = BURST_PIECES * BURST_STRIDE;

/// The second writer replaces each byte of these files, once, with one that `Extent::data` never has.
pub const SHARED_FILES: [&str; 3] = ["shared0/file", "shared1/file", "shared2/file"];
pub const SECOND_WRITERS_BYTE: u8 = 2;

#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: usize,
    pub length: usize,
}

impl Extent {
    pub fn end(self) -> usize {
        self.offset + self.length
    }

    /// What a write of this extent holds: only odd bytes, and not what an overlapping one holds.
    pub fn data(self) -> Vec<u8> {
        let mut state = self.offset as u64;
        let next = |_| {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            (state >> 56) as u8 | 1
        };
        (0..self.length).map(next).collect()
    }
}

pub fn burst_extents() -> impl Iterator<Item = Extent> {
    (0..BURST_PIECES).map(|piece| Extent {
        offset: piece * BURST_STRIDE,
        length: BURST_PIECE_BYTES,
    })
}

/// The first field is the name that it acts on.
pub enum Operation {
    Create(String),
    Write(String, Extent),
    /// Must find what a write of the same extent has left.
    Read(String, Extent),
    Truncate(String, usize),
    /// Buffered writes of `burst_extents`, and an `fsync`.
    Burst(String),
    Rename(String, String),
    Remove(String),
    MakeDirectory(String),
    RemoveDirectory(String),
}

impl Operation {
    pub fn parse(words: &[&str]) -> Result<Self> {
        let extent = |offset: &str, length: &str| -> Result<Extent> {
            Ok(Extent {
                offset: offset.parse()?,
                length: length.parse()?,
            })
        };
        Ok(match *words {
            ["create", name] => Self::Create(name.into()),
            ["write", name, offset, length] => Self::Write(name.into(), extent(offset, length)?),
            ["read", name, offset, length] => Self::Read(name.into(), extent(offset, length)?),
            ["truncate", name, size] => Self::Truncate(name.into(), size.parse()?),
            ["burst", name] => Self::Burst(name.into()),
            ["rename", from, to] => Self::Rename(from.into(), to.into()),
            ["remove", name] => Self::Remove(name.into()),
            ["mkdir", name] => Self::MakeDirectory(name.into()),
            ["rmdir", name] => Self::RemoveDirectory(name.into()),
            _ => return Err(format!("'{}' is no operation", words.join(" ")).into()),
        })
    }

    /// The error that the server gives if it runs the operation a second time.
    pub fn error_if_repeated(&self) -> Option<i32> {
        match self {
            Self::Create(_) | Self::MakeDirectory(_) => Some(libc::EEXIST),
            Self::Rename(..) | Self::Remove(_) | Self::RemoveDirectory(_) => Some(libc::ENOENT),
            Self::Write(..) | Self::Read(..) | Self::Truncate(..) | Self::Burst(_) => None,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(name) => write!(f, "create {name}"),
            Self::Write(name, at) => write!(f, "write {name} {} {}", at.offset, at.length),
            Self::Read(name, at) => write!(f, "read {name} {} {}", at.offset, at.length),
            Self::Truncate(name, size) => write!(f, "truncate {name} {size}"),
            Self::Burst(name) => write!(f, "burst {name}"),
            Self::Rename(from, to) => write!(f, "rename {from} {to}"),
            Self::Remove(name) => write!(f, "remove {name}"),
            Self::MakeDirectory(name) => write!(f, "mkdir {name}"),
            Self::RemoveDirectory(name) => write!(f, "rmdir {name}"),
        }
    }
}
