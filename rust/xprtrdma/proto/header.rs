// SPDX-License-Identifier: GPL-2.0

//! The vocabulary of the RPC-over-RDMA version 1 header (RFC 8166, section 4).

use super::xdr::{
    Reader,
    Writer, //
};
use core::ffi::CStr;

pub(crate) const VERSION: u32 = 1;

pub(crate) const RDMA_MSG: u32 = 0;
pub(crate) const RDMA_NOMSG: u32 = 1;
pub(crate) const RDMA_DONE: u32 = 3;
pub(crate) const RDMA_ERROR: u32 = 4;

pub(crate) const ERR_VERS: u32 = 1;
pub(crate) const ERR_CHUNK: u32 = 2;

/// The directions of an RPC message (RFC 5531, section 9).
pub(crate) const RPC_CALL: u32 = 0;
pub(crate) const RPC_REPLY: u32 = 1;

/// A header whose three chunk lists are empty.
pub(crate) const FIXED_HEADER_LEN: usize = 28;
/// A segment of a Write or Reply chunk.
pub(crate) const WRITE_SEGMENT_LEN: usize = 16;
/// An entry of the Read list: its discriminator, its position and a segment.
pub(crate) const READ_SEGMENT_LEN: usize = 24;

/// What ties a reply to its call, in host byte order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Xid(pub(crate) u32);

/// The key under which the server may reach a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rkey(pub(crate) u32);

/// A run of client memory that the server may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment {
    pub(crate) handle: Rkey,
    pub(crate) length: u32,
    pub(crate) offset: u64,
}

impl Segment {
    #[inline(always)]
    pub(crate) fn from_words([handle, length, high, low]: [u32; 4]) -> Self {
        Self {
            handle: Rkey(handle),
            length,
            offset: (u64::from(high) << 32) | u64::from(low),
        }
    }

    /// Takes up to `len` bytes off the front.
    pub(crate) fn take(&mut self, len: usize) -> Self {
        let length = self.length.min(len.try_into().unwrap_or(u32::MAX));
        let front = Self { length, ..*self };
        self.length -= length;
        self.offset = self.offset.wrapping_add(length.into());
        front
    }
}

impl Reader<'_> {
    #[inline(always)]
    pub(crate) fn segment(&mut self) -> Option<Segment> {
        self.words().map(Segment::from_words)
    }
}

impl Writer<'_> {
    #[inline(always)]
    pub(crate) fn segment(&mut self, segment: &Segment) -> Option<()> {
        let (high, low) = ((segment.offset >> 32) as u32, segment.offset as u32);
        self.words([segment.handle.0, segment.length, high, low])
    }
}

/// How a call reaches the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallMode {
    Inline,
    /// The server reads the payload, which belongs at `position` of the message.
    ReadChunk {
        position: usize,
    },
    /// The server reads the whole message from a Read chunk at position zero.
    Long,
}

impl CallMode {
    pub(crate) fn name(self) -> &'static CStr {
        match self {
            Self::Inline => c"inline",
            Self::ReadChunk { .. } => c"read-chunk",
            Self::Long => c"long",
        }
    }
}

/// How a reply is to come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplyMode {
    Inline,
    /// The server writes the payload and sends the rest inline.
    WriteChunk,
    /// The server writes the whole message.
    ReplyChunk,
}

impl ReplyMode {
    pub(crate) fn name(self) -> &'static CStr {
        match self {
            Self::Inline => c"inline",
            Self::WriteChunk => c"write-chunk",
            Self::ReplyChunk => c"reply-chunk",
        }
    }
}
