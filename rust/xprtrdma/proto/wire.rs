// SPDX-License-Identifier: GPL-2.0

//! The vocabulary of the RPC-over-RDMA version 1 header (RFC 8166, section 4).

pub(crate) const VERSION: u32 = 1;

pub(crate) const RDMA_MSG: u32 = 0;
pub(crate) const RDMA_NOMSG: u32 = 1;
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Xid(pub(crate) u32);

/// The key under which the server may reach a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rkey(pub(crate) u32);

/// A run of client memory that the server may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) handle: Rkey,
    pub(crate) length: u32,
    pub(crate) offset: u64,
}

/// The zero bytes that XDR puts after `len` bytes of opaque data.
pub(crate) const fn xdr_pad(len: usize) -> usize {
    len.wrapping_neg() % 4
}

/// Takes XDR items off the front of untrusted bytes.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    pub(crate) fn word(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    #[inline(always)]
    pub(crate) fn words<const N: usize>(&mut self) -> Option<[u32; N]> {
        let (bytes, rest) = self.0.split_at_checked(4 * N)?;
        self.0 = rest;
        let mut bytes = Self(bytes);
        Some([(); N].map(|()| bytes.word().unwrap_or(0)))
    }

    /// Reads an XDR boolean. Like SUNRPC's, it is true unless it is zero.
    pub(crate) fn flag(&mut self) -> Option<bool> {
        self.word().map(|word| word != 0)
    }

    pub(crate) fn skip(&mut self, len: usize) -> Option<()> {
        self.0 = self.0.get(len..)?;
        Some(())
    }

    /// Reads opaque data of this length, and skips its padding.
    pub(crate) fn fixed_opaque(&mut self, len: usize) -> Option<&'a [u8]> {
        let (bytes, rest) = self.0.split_at_checked(len)?;
        self.0 = rest.get(xdr_pad(len)..)?;
        Some(bytes)
    }

    /// Reads opaque data of variable length.
    pub(crate) fn opaque(&mut self) -> Option<&'a [u8]> {
        let len = self.word()?;
        self.fixed_opaque(len as usize)
    }

    #[inline(always)]
    pub(crate) fn segment(&mut self) -> Option<Segment> {
        let bytes = self.bytes::<WRITE_SEGMENT_LEN>()?;
        let mut bytes = Reader(&bytes);
        Some(Segment {
            handle: Rkey(bytes.word()?),
            length: bytes.word()?,
            offset: u64::from_be_bytes(bytes.bytes()?),
        })
    }
}

/// Puts XDR items at the front of what is left of a buffer.
pub(crate) struct Writer<'a>(pub(crate) &'a mut [u8]);

impl Writer<'_> {
    fn bytes<const N: usize>(&mut self, bytes: [u8; N]) -> Option<()> {
        let (room, rest) = core::mem::take(&mut self.0).split_first_chunk_mut()?;
        *room = bytes;
        self.0 = rest;
        Some(())
    }

    pub(crate) fn word(&mut self, word: u32) -> Option<()> {
        self.bytes(word.to_be_bytes())
    }

    #[inline(always)]
    pub(crate) fn words<const N: usize>(&mut self, words: [u32; N]) -> Option<()> {
        let (room, rest) = core::mem::take(&mut self.0).split_at_mut_checked(4 * N)?;
        self.0 = rest;
        let mut room = Self(room);
        words.into_iter().try_for_each(|word| room.word(word))
    }

    #[inline(always)]
    pub(crate) fn segment(&mut self, segment: &Segment) -> Option<()> {
        let (high, low) = ((segment.offset >> 32) as u32, segment.offset as u32);
        self.words([segment.handle.0, segment.length, high, low])
    }
}
