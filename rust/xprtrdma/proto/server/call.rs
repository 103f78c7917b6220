// SPDX-License-Identifier: GPL-2.0

//! Reads the transport header of what a client sends.

use crate::proto::{
    header::{
        Rkey,
        Segment,
        Xid,
        FIXED_HEADER_LEN,
        RDMA_DONE,
        RDMA_ERROR,
        RDMA_MSG,
        RDMA_NOMSG,
        READ_SEGMENT_LEN,
        RPC_CALL,
        RPC_REPLY,
        VERSION,
        WRITE_SEGMENT_LEN, //
    },
    xdr::Reader, //
};
use core::{
    ffi::CStr,
    iter, //
};

/// Why a call gets RDMA_ERROR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallFault {
    /// With the one that the message had.
    Version(u32),
    Procedure,
    Truncated,
    SegmentWraps,
    MessageMisplaced,
    Position,
    TooLong,
    NotACall,
    XidMismatch,
    WriteChunkTooSmall,
    ReplyTooLong,
}

impl CallFault {
    pub(crate) fn text(self) -> &'static CStr {
        match self {
            Self::Version(_) => c"the message is not RPC-over-RDMA version 1",
            Self::Procedure => c"the transport procedure is unknown",
            Self::Truncated => c"the message is truncated",
            Self::SegmentWraps => c"a segment runs past the last address",
            Self::MessageMisplaced => c"the procedure and the Read chunk at position zero disagree",
            Self::Position => c"a Read chunk's position is unaligned, in another or past the end",
            Self::TooLong => c"the call is longer than nfsd's max_block_size allows",
            Self::NotACall => c"the RPC message is not a call",
            Self::XidMismatch => c"the transport and RPC XIDs differ",
            Self::WriteChunkTooSmall => c"a result is longer than its Write chunk",
            Self::ReplyTooLong => c"the reply fits neither inline nor in a Reply chunk",
        }
    }
}

/// A Send from a client.
#[derive(Clone, Copy)]
pub(crate) enum Message<'a> {
    Call(Header<'a>),
    /// An RPC reply on the backchannel (RFC 8167).
    CallbackReply {
        xid: Xid,
        grant: u32,
        reply: &'a [u8],
    },
    Refused(Xid, CallFault),
    /// Shorter than any header, so that not even its XID can be trusted (RFC 8166, section 4.5).
    Runt,
    /// RDMA_DONE or RDMA_ERROR, which get no answer.
    Ignored,
}

/// The segments of a Write or Reply chunk, as they are on the wire.
#[derive(Clone, Copy)]
pub(crate) struct Chunk<'a>(&'a [u8]);

impl<'a> Chunk<'a> {
    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let len = (reader.word()? as usize).checked_mul(WRITE_SEGMENT_LEN)?;
        reader.fixed_opaque(len).map(Self)
    }

    pub(crate) fn segments(self) -> impl Iterator<Item = Segment> + 'a {
        let mut reader = Reader(self.0);
        iter::from_fn(move || reader.segment())
    }

    /// The number of segments.
    pub(crate) fn count(self) -> usize {
        self.0.len() / WRITE_SEGMENT_LEN
    }

    /// The bytes that it can take.
    pub(crate) fn room(self) -> usize {
        let lengths = self.segments().map(|segment| segment.length as usize);
        lengths.fold(0, usize::saturating_add)
    }
}

/// The memory that a call provides for its reply.
#[derive(Clone, Copy)]
pub(crate) struct Offer<'a> {
    /// The Write list and the Reply chunk, as they are on the wire.
    lists: &'a [u8],
    pub(crate) reply: Option<Chunk<'a>>,
}

impl<'a> Offer<'a> {
    #[inline]
    pub(crate) fn read(rest: &mut Reader<'a>) -> Option<Self> {
        let start = *rest;
        while rest.flag()? {
            Chunk::read(rest)?;
        }
        let reply = match rest.flag()? {
            true => Some(Chunk::read(rest)?),
            false => None,
        };
        let lists = taken(start, *rest)?;
        Some(Self { lists, reply })
    }

    pub(crate) fn write_chunks(self) -> impl Iterator<Item = Chunk<'a>> {
        let mut reader = Reader(self.lists);
        iter::from_fn(move || reader.flag()?.then(|| Chunk::read(&mut reader))?).fuse()
    }

    /// The length of a reply's header, which returns all of this behind an empty Read list.
    pub(crate) fn header_len(self) -> usize {
        self.lists.len().saturating_add(FIXED_HEADER_LEN - 8)
    }
}

/// An entry of the Read list. Sorting orders the chunks, and keeps the order of each one's segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReadSegment {
    pub(crate) position: u32,
    /// Its place in the list.
    pub(crate) index: u32,
    pub(crate) segment: Segment,
}

/// A call's header, whose lists are whole.
#[derive(Clone, Copy)]
pub(crate) struct Header<'a> {
    pub(crate) xid: Xid,
    /// The entries of the Read list, as they are on the wire.
    reads: &'a [u8],
    pub(crate) offer: Offer<'a>,
    /// What follows the header of an RDMA_MSG. An RDMA_NOMSG has nothing.
    pub(crate) inline: &'a [u8],
}

impl<'a> Header<'a> {
    pub(crate) fn reads(&self) -> impl ExactSizeIterator<Item = ReadSegment> + 'a {
        let mut entries = Reader(self.reads);
        (0..self.reads.len() / READ_SEGMENT_LEN).map(move |index| {
            let [_, position, words @ ..] = entries.words::<6>().unwrap_or_default();
            ReadSegment {
                position,
                index: index as u32,
                segment: Segment::from_words(words),
            }
        })
    }

    /// Where the offer starts in the Send: behind four words, and the Read list with its end.
    pub(crate) fn offer_start(&self) -> usize {
        self.reads.len().saturating_add(5 * 4)
    }

    fn has_chunks(&self) -> bool {
        !self.reads.is_empty() || self.offer.header_len() != FIXED_HEADER_LEN
    }

    fn segments(&self) -> impl Iterator<Item = Segment> + 'a {
        let offered = self.offer.write_chunks().chain(self.offer.reply);
        (self.reads().map(|read| read.segment)).chain(offered.flat_map(Chunk::segments))
    }

    /// The key that the reply may invalidate: one that all of the call's segments have.
    pub(crate) fn only_key(&self) -> Option<Rkey> {
        if !self.has_chunks() {
            return None;
        }
        let mut keys = self.segments().map(|segment| segment.handle);
        let first = keys.next().filter(|&first| first != Rkey(0))?;
        keys.all(|key| key == first).then_some(first)
    }
}

/// What has been taken off `before` to leave `after`.
fn taken<'a>(before: Reader<'a>, after: Reader<'a>) -> Option<&'a [u8]> {
    before.0.get(..before.0.len().checked_sub(after.0.len())?)
}

#[inline]
fn read_lists(xid: Xid, mut rest: Reader<'_>) -> Option<Header<'_>> {
    let (start, mut end) = (rest, rest);
    while rest.flag()? {
        rest.skip(READ_SEGMENT_LEN - 4)?;
        end = rest;
    }
    Some(Header {
        xid,
        reads: taken(start, end)?,
        offer: Offer::read(&mut rest)?,
        inline: rest.0,
    })
}

/// Sorts a Send from a client.
pub(crate) fn parse(bytes: &[u8]) -> Message<'_> {
    let mut rest = Reader(bytes);
    let (Some([xid, version, grant, procedure]), FIXED_HEADER_LEN..) = (rest.words(), bytes.len())
    else {
        return Message::Runt;
    };
    let (xid, refuse) = (Xid(xid), |fault| Message::Refused(Xid(xid), fault));
    match (version, procedure) {
        (VERSION, RDMA_MSG | RDMA_NOMSG) => {}
        // Answering an error with one could go on for ever.
        (VERSION, RDMA_DONE) | (_, RDMA_ERROR) => return Message::Ignored,
        (VERSION, _) => return refuse(CallFault::Procedure),
        _ => return refuse(CallFault::Version(version)),
    }
    let Some(mut header) = read_lists(xid, rest) else {
        return refuse(CallFault::Truncated);
    };
    if procedure == RDMA_NOMSG {
        header.inline = &[];
    }
    if !header.has_chunks() {
        return match Reader(header.inline).words() {
            Some([_, RPC_REPLY]) => Message::CallbackReply {
                xid,
                grant,
                reply: header.inline,
            },
            _ if procedure == RDMA_NOMSG => refuse(CallFault::MessageMisplaced),
            _ => Message::Call(header),
        };
    }
    let wraps = |segment: Segment| segment.offset.checked_add(segment.length.into()).is_none();
    if header.segments().any(wraps) {
        return refuse(CallFault::SegmentWraps);
    }
    let is_long = header.reads().any(|read| read.position == 0);
    match (is_long, procedure, header.inline) {
        (true, _, []) | (false, RDMA_MSG, _) => Message::Call(header),
        _ => refuse(CallFault::MessageMisplaced),
    }
}

/// Checks the first two words of an RPC message, once they have arrived.
pub(crate) fn check_rpc_prefix(message: &[u8], xid: Xid) -> Result<(), CallFault> {
    match Reader(message).words() {
        Some([own, RPC_CALL]) if own == xid.0 => Ok(()),
        Some([_, RPC_CALL]) => Err(CallFault::XidMismatch),
        _ => Err(CallFault::NotACall),
    }
}
