// SPDX-License-Identifier: GPL-2.0

//! Reads what the server sends, and holds each reply against what its call offered.

use super::{
    call::Offer,
    plan::ReplyMode,
    wire::{Reader, Segment, Xid, ERR_CHUNK, ERR_VERS, RDMA_ERROR, RDMA_MSG, RDMA_NOMSG, VERSION},
};
use core::ffi::CStr;

const RPC_CALL: u32 = 0;
const RPC_REPLY: u32 = 1;

/// An RPC message starts with its XID and its direction.
pub(crate) const RPC_PREFIX_LEN: usize = 8;
/// A call goes on with the RPC version, a program, its version and a procedure.
const RPC_CALL_MIN_LEN: usize = RPC_PREFIX_LEN + 16;

/// What is wrong with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Truncated,
    Version,
    Procedure,
    Discriminator,
    ReadList,
    UnofferedChunk,
    SegmentCount,
    SegmentMoved,
    SegmentTooLong,
    SegmentGap,
    MessageMisplaced,
    PayloadOverwritten,
    XidMismatch,
    NotAReply,
}

impl Fault {
    pub(crate) fn text(self) -> &'static CStr {
        match self {
            Self::Truncated => c"the message is truncated",
            Self::Version => c"the message is not RPC-over-RDMA version 1",
            Self::Procedure => c"the transport procedure is unknown",
            Self::Discriminator => c"a chunk list is not valid XDR",
            Self::ReadList => c"the reply has a Read list",
            Self::UnofferedChunk => c"the reply returns a chunk that was not offered",
            Self::SegmentCount => c"a chunk's segment count differs from the offer",
            Self::SegmentMoved => c"a segment's handle or offset differs from the offer",
            Self::SegmentTooLong => c"a segment is longer than offered",
            Self::SegmentGap => c"a chunk was filled with a gap",
            Self::MessageMisplaced => c"the procedure and the Reply chunk disagree",
            Self::PayloadOverwritten => c"the inline part would overwrite the payload",
            Self::XidMismatch => c"the transport and RPC XIDs differ",
            Self::NotAReply => c"the RPC message is not a reply",
        }
    }
}

/// A Send from the server.
pub(crate) enum Message<'a> {
    Reply(Unchecked<'a>),
    /// An RPC call on the backchannel (RFC 8167).
    Callback {
        xid: Xid,
        call: &'a [u8],
    },
}

/// A reply of which only the XID may be used, to find the call to check it against.
pub(crate) struct Unchecked<'a> {
    pub(crate) xid: Xid,
    grant: u32,
    procedure: u32,
    rest: Reader<'a>,
}

/// A reply that agrees with its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Checked {
    pub(crate) grant: u32,
    pub(crate) body: Body,
}

/// Where the RPC reply is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Body {
    /// In the last `len` bytes of the Send, but for `placed` bytes in the Write chunk.
    Inline { len: usize, placed: usize },
    /// In the Reply chunk. [`check_rpc_prefix`] has yet to pass it.
    Long { len: usize },
    /// Nowhere: the server sent RDMA_ERROR.
    Refused(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Version,
    Chunk,
}

fn word(reader: &mut Reader<'_>) -> Result<u32, Fault> {
    reader.word().ok_or(Fault::Truncated)
}

fn present(reader: &mut Reader<'_>) -> Result<bool, Fault> {
    match word(reader)? {
        0 => Ok(false),
        1 => Ok(true),
        _ => Err(Fault::Discriminator),
    }
}

/// Sorts a Send into reply or callback. On an error it belongs to no call.
pub(crate) fn parse(bytes: &[u8]) -> Result<Message<'_>, Fault> {
    let mut rest = Reader(bytes);
    let xid = Xid(word(&mut rest)?);
    let version = word(&mut rest)?;
    let grant = word(&mut rest)?;
    let procedure = word(&mut rest)?;
    if version != VERSION {
        return Err(Fault::Version);
    }

    // Each direction has XIDs of its own, so a callback must never be matched with a call.
    match callback(rest).filter(|_| procedure == RDMA_MSG) {
        Some((inner, _)) if inner != xid => Err(Fault::XidMismatch),
        Some((_, call)) if call.len() < RPC_CALL_MIN_LEN => Err(Fault::Truncated),
        Some((_, call)) => Ok(Message::Callback { xid, call }),
        None => Ok(Message::Reply(Unchecked {
            xid,
            grant,
            procedure,
            rest,
        })),
    }
}

/// The RPC call, and its XID, if that is what follows three empty chunk lists.
fn callback(mut rest: Reader<'_>) -> Option<(Xid, &[u8])> {
    let lists = rest.word()? | rest.word()? | rest.word()?;
    let call = rest.0;
    let xid = Xid(rest.word()?);
    (lists == 0 && rest.word()? == RPC_CALL).then_some((xid, call))
}

/// Checks that `message` starts as the RPC reply to `xid` must.
pub(crate) fn check_rpc_prefix(message: &[u8], xid: Xid) -> Result<(), Fault> {
    let mut message = Reader(message);
    if Xid(word(&mut message)?) != xid {
        return Err(Fault::XidMismatch);
    }
    if word(&mut message)? != RPC_REPLY {
        return Err(Fault::NotAReply);
    }
    Ok(())
}

/// Reads a returned chunk and gives the number of bytes that the server put there.
fn returned_chunk(reader: &mut Reader<'_>, offered: &[Segment]) -> Result<usize, Fault> {
    if word(reader)? as usize != offered.len() {
        return Err(Fault::SegmentCount);
    }

    let mut total: usize = 0;
    let mut ended = false;
    for offer in offered {
        let returned = reader.segment().ok_or(Fault::Truncated)?;
        if (returned.handle, returned.offset) != (offer.handle, offer.offset) {
            return Err(Fault::SegmentMoved);
        }
        if returned.length > offer.length {
            return Err(Fault::SegmentTooLong);
        }
        if ended && returned.length != 0 {
            return Err(Fault::SegmentGap);
        }
        ended |= returned.length < offer.length;
        total = total
            .checked_add(returned.length as usize)
            .ok_or(Fault::SegmentTooLong)?;
    }
    Ok(total)
}

impl Unchecked<'_> {
    /// Checks the reply against `offer`. `head_room` is what SUNRPC keeps ahead of the payload.
    pub(crate) fn check(mut self, offer: Offer<'_>, head_room: usize) -> Result<Checked, Fault> {
        let body = match self.procedure {
            RDMA_MSG | RDMA_NOMSG => self.body(offer, head_room)?,
            RDMA_ERROR => Body::Refused(self.refusal()?),
            _ => return Err(Fault::Procedure),
        };
        Ok(Checked {
            grant: self.grant,
            body,
        })
    }

    fn refusal(&mut self) -> Result<Refusal, Fault> {
        match word(&mut self.rest)? {
            ERR_CHUNK => Ok(Refusal::Chunk),
            ERR_VERS => {
                let _supported = (word(&mut self.rest)?, word(&mut self.rest)?);
                Ok(Refusal::Version)
            }
            _ => Err(Fault::Procedure),
        }
    }

    /// Reads an optional chunk, which may be there only if `offer` is of this `mode`.
    fn chunk(&mut self, mode: ReplyMode, offer: Offer<'_>) -> Result<Option<usize>, Fault> {
        match present(&mut self.rest)? {
            false => Ok(None),
            true if offer.mode == mode => returned_chunk(&mut self.rest, offer.segments).map(Some),
            true => Err(Fault::UnofferedChunk),
        }
    }

    fn body(&mut self, offer: Offer<'_>, head_room: usize) -> Result<Body, Fault> {
        if present(&mut self.rest)? {
            return Err(Fault::ReadList);
        }
        let placed = self.chunk(ReplyMode::WriteChunk, offer)?;
        if placed.is_some() && present(&mut self.rest)? {
            return Err(Fault::UnofferedChunk);
        }
        let placed = placed.unwrap_or(0);
        let long = self.chunk(ReplyMode::ReplyChunk, offer)?.unwrap_or(0);

        match (self.procedure, long) {
            (RDMA_MSG, 0) => {
                let len = self.rest.0.len();
                check_rpc_prefix(self.rest.0, self.xid)?;
                if placed != 0 && len > head_room {
                    return Err(Fault::PayloadOverwritten);
                }
                Ok(Body::Inline { len, placed })
            }
            (RDMA_MSG, _) | (_, 0) => Err(Fault::MessageMisplaced),
            (_, ..RPC_PREFIX_LEN) => Err(Fault::Truncated),
            (_, len) => Ok(Body::Long { len }),
        }
    }
}
