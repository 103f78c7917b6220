// SPDX-License-Identifier: GPL-2.0

//! The transport header of what the client sends.

use super::{
    plan::{CallMode, ReplyMode},
    wire::{
        Segment, Writer, Xid, ERR_CHUNK, FIXED_HEADER_LEN, RDMA_ERROR, RDMA_MSG, RDMA_NOMSG,
        READ_SEGMENT_LEN, VERSION, WRITE_SEGMENT_LEN,
    },
};

/// The memory that a call offers for its reply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer<'a> {
    pub(crate) mode: ReplyMode,
    /// Empty when the reply is expected inline.
    pub(crate) segments: &'a [Segment],
}

impl Offer<'_> {
    /// That of a call whose reply comes inline.
    pub(crate) const NONE: Self = Self {
        mode: ReplyMode::Inline,
        segments: &[],
    };

    pub(crate) fn bytes(&self) -> usize {
        let lengths = self.segments.iter().map(|segment| segment.length as usize);
        lengths.fold(0, usize::wrapping_add)
    }
}

/// The length of a header with these many segments. It holds for replies too, which return the
/// offered chunk and have no Read list.
pub(crate) const fn header_len(reads: usize, reply: ReplyMode, offered: usize) -> usize {
    let framing = match reply {
        ReplyMode::Inline => 0,
        ReplyMode::WriteChunk => 8,
        ReplyMode::ReplyChunk => 4,
    };
    (FIXED_HEADER_LEN + framing)
        .saturating_add(reads.saturating_mul(READ_SEGMENT_LEN))
        .saturating_add(offered.saturating_mul(WRITE_SEGMENT_LEN))
}

/// The header of a call, or of a backchannel reply, which has no chunks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header<'a> {
    pub(crate) xid: Xid,
    pub(crate) credits: u32,
    pub(crate) mode: CallMode,
    /// Empty when the call goes inline.
    pub(crate) reads: &'a [Segment],
    pub(crate) offer: Offer<'a>,
}

impl Header<'_> {
    pub(crate) fn len(&self) -> usize {
        header_len(self.reads.len(), self.offer.mode, self.offer.segments.len())
    }

    /// Writes the header at the start of `buffer` and returns the rest, or `None` if it is too long.
    pub(crate) fn encode<'b>(&self, buffer: &'b mut [u8]) -> Option<&'b mut [u8]> {
        let (procedure, position) = match self.mode {
            CallMode::Inline => (RDMA_MSG, 0),
            CallMode::ReadChunk { position } => (RDMA_MSG, u32::try_from(position).ok()?),
            CallMode::Long => (RDMA_NOMSG, 0),
        };

        let mut out = Writer(buffer);
        for word in [self.xid.0, VERSION, self.credits, procedure] {
            out.word(word)?;
        }

        for segment in self.reads {
            out.word(1)?;
            out.word(position)?;
            out.segment(segment)?;
        }
        out.word(0)?;

        if self.offer.mode == ReplyMode::WriteChunk {
            self.encode_offer(&mut out)?;
        }
        out.word(0)?;

        if self.offer.mode == ReplyMode::ReplyChunk {
            self.encode_offer(&mut out)?;
        } else {
            out.word(0)?;
        }
        Some(out.0)
    }

    fn encode_offer(&self, out: &mut Writer<'_>) -> Option<()> {
        out.word(1)?;
        out.word(u32::try_from(self.offer.segments.len()).ok()?)?;
        self.offer.segments.iter().try_for_each(|s| out.segment(s))
    }
}

/// The length of what [`encode_chunk_error`] writes.
pub(crate) const CHUNK_ERROR_LEN: usize = 20;

/// Writes the refusal of a callback that has chunks, as [`Header::encode`] does a header.
pub(crate) fn encode_chunk_error(xid: Xid, credits: u32, buffer: &mut [u8]) -> Option<&mut [u8]> {
    let mut out = Writer(buffer);
    for word in [xid.0, VERSION, credits, RDMA_ERROR, ERR_CHUNK] {
        out.word(word)?;
    }
    Some(out.0)
}
