// SPDX-License-Identifier: GPL-2.0

//! The ways in which one reply can differ from a correct and prompt one.

use crate::wire::*;

#[derive(Clone, Copy, Debug)]
pub enum Bend {
    /// Changes the standing grant, from this reply on.
    Grant(u32),
    /// Keeps the reply back until `release`, or until so many are held.
    Hold(Option<usize>),
    /// Sends only so many bytes.
    Cut(usize),
    Duplicate,
    /// Leaves the file's attributes out of a READ reply, as NFSv3 allows.
    NoAttributes,
    /// Gives the reply an AUTH_NONE verifier of so many bytes.
    Verifier(usize),
    /// Ends an inline READ or READLINK reply with so many bytes of padding.
    Padding(usize),
    /// Writes so many bytes less to the Write chunk than the reply says it has.
    Withhold(usize),
    Tamper(Tamper),
    /// Sends so many useless frames ahead of the reply.
    Noise(Noise, u32),
    /// Has the reply invalidate the key of a held call.
    ForeignKey,
    /// Holds the reply, and has a useless frame invalidate its key.
    NoiseWithKey(Noise),
    /// Fills all that the call offered, before it answers.
    Scribble,
    /// Writes one byte that the call did not offer.
    Trespass(Trespass),
    /// Keeps the call's first segment for `write-late`.
    Remember,
}

#[derive(Clone, Copy, Debug)]
pub enum Trespass {
    Before,
    After,
    ReadChunk,
}

/// Changes to the transport header or the start of the RPC message.
#[derive(Clone, Copy, Debug)]
pub enum Tamper {
    Handle,
    Offset,
    ExtraSegment,
    MissingSegment,
    NoSegments,
    Split,
    RoundUp,
    OfferedLengths,
    Longer,
    Gap,
    Wrap,
    ReadList,
    ExtraWriteChunk,
    ExtraReplyChunk,
    FilledWriteChunk,
    FilledReplyChunk,
    Discriminator,
    Overwrite,
    RpcXid,
    Direction,
    OtherProcedure,
    UnknownProcedure,
    ErrChunk,
    ErrVers,
    ErrUnknown,
}

#[derive(Clone, Copy, Debug)]
pub enum Noise {
    Runt,
    Version,
    Stray,
    Callback,
    CutCallback,
    ChunkedCallback,
}

impl Bend {
    pub fn parse(words: &[&str]) -> Option<Self> {
        Some(match *words {
            ["grant", credits] => Self::Grant(credits.parse().ok()?),
            ["hold"] => Self::Hold(None),
            ["hold", count] => Self::Hold(Some(count.parse().ok()?)),
            ["cut", len] => Self::Cut(len.parse().ok()?),
            ["duplicate"] => Self::Duplicate,
            ["no-attributes"] => Self::NoAttributes,
            ["verifier", len] => Self::Verifier(len.parse().ok()?),
            ["padding", len] => Self::Padding(len.parse().ok()?),
            ["withhold", len] => Self::Withhold(len.parse().ok()?),
            ["foreign-key"] => Self::ForeignKey,
            ["key-on", noise] => Self::NoiseWithKey(Noise::named(noise)?),
            ["scribble"] => Self::Scribble,
            ["write-before"] => Self::Trespass(Trespass::Before),
            ["write-after"] => Self::Trespass(Trespass::After),
            ["write-read-chunk"] => Self::Trespass(Trespass::ReadChunk),
            ["remember"] => Self::Remember,
            [noise, count] => Self::Noise(Noise::named(noise)?, count.parse().ok()?),
            [tamper] => Self::Tamper(Tamper::named(tamper)?),
            _ => return None,
        })
    }
}

impl Trespass {
    /// The key and the address, unless `call` has no such chunk.
    pub fn target(self, call: &Frame) -> Option<(u32, u64)> {
        let segment = match self {
            Self::ReadChunk => &call.reads.first()?.1,
            _ => call.writable().next()?,
        };
        let address = match self {
            Self::Before => segment.address.wrapping_sub(1),
            Self::After => segment.address + u64::from(segment.len),
            Self::ReadChunk => segment.address,
        };
        Some((segment.key, address))
    }
}

impl Tamper {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "handle" => Self::Handle,
            "offset" => Self::Offset,
            "extra-segment" => Self::ExtraSegment,
            "missing-segment" => Self::MissingSegment,
            "no-segments" => Self::NoSegments,
            "split" => Self::Split,
            "round-up" => Self::RoundUp,
            "offered-lengths" => Self::OfferedLengths,
            "longer" => Self::Longer,
            "gap" => Self::Gap,
            "wrap" => Self::Wrap,
            "read-list" => Self::ReadList,
            "extra-write-chunk" => Self::ExtraWriteChunk,
            "extra-reply-chunk" => Self::ExtraReplyChunk,
            "filled-write-chunk" => Self::FilledWriteChunk,
            "filled-reply-chunk" => Self::FilledReplyChunk,
            "discriminator" => Self::Discriminator,
            "overwrite" => Self::Overwrite,
            "rpc-xid" => Self::RpcXid,
            "direction" => Self::Direction,
            "other-procedure" => Self::OtherProcedure,
            "unknown-procedure" => Self::UnknownProcedure,
            "err-chunk" => Self::ErrChunk,
            "err-vers" => Self::ErrVers,
            "err-unknown" => Self::ErrUnknown,
            _ => return None,
        })
    }

    /// Changes the RPC reply, before it is known how that travels.
    pub fn change_message(self, message: &mut Vec<u8>) {
        match self {
            Self::RpcXid => message[3] ^= 0x80,
            Self::Direction => message[4..8].copy_from_slice(&xdr(&[RPC_CALL])),
            Self::Overwrite => message.extend([b'!'; 512]),
            _ => {}
        }
    }

    /// Encodes the changed `reply` to `call`, unless it lacks the segments that the change needs.
    pub fn encode(self, call: &Frame, mut reply: Frame) -> Option<Vec<u8>> {
        let error = |body| Some(Frame::error(reply.xid, reply.credits, body).encode());
        let chunk = reply.writes.first_mut().or(reply.reply.as_mut());
        let unoffered = Segment::default();
        let filled = Segment {
            len: 8,
            ..unoffered
        };
        match self {
            Self::Handle => chunk?.first_mut()?.key ^= 0x100,
            Self::Offset => chunk?.first_mut()?.address += 4096,
            Self::ExtraSegment => chunk?.push(unoffered),
            Self::MissingSegment => drop(chunk?.pop()?),
            Self::NoSegments => chunk?.clear(),
            Self::Split => {
                let chunk = chunk?;
                let mut second = *chunk.first()?;
                chunk[0].len /= 2;
                second.len -= chunk[0].len;
                second.address += u64::from(chunk[0].len);
                chunk.insert(1, second);
            }
            Self::RoundUp => {
                let first = chunk?.first_mut()?;
                first.len = first.len.next_multiple_of(4);
            }
            Self::OfferedLengths => *chunk? = call.writable().copied().collect(),
            Self::Longer => chunk?.first_mut()?.len += 1 << 24,
            Self::Gap => {
                let [first, second] = chunk?.first_chunk_mut()?;
                // To a whole number of words, so that the second cannot be the padding.
                first.len = first.len.checked_sub(1)? & !3;
                second.len += 1;
            }
            // In 32 bits the sum stays as it was.
            Self::Wrap => {
                for segment in chunk?.first_chunk_mut::<2>()? {
                    segment.len += 1 << 31;
                }
            }
            Self::ReadList => reply.reads.push((0, unoffered)),
            Self::ExtraWriteChunk => reply.writes.push(vec![unoffered]),
            Self::ExtraReplyChunk => reply.reply = Some(vec![unoffered]),
            Self::FilledWriteChunk => reply.writes.push(vec![filled]),
            Self::FilledReplyChunk => reply.reply = Some(vec![filled]),
            Self::Discriminator => {
                // The word that starts the Write list.
                let mut bytes = reply.encode();
                bytes[23] = 2;
                return Some(bytes);
            }
            Self::OtherProcedure => reply.procedure ^= RDMA_MSG ^ RDMA_NOMSG,
            Self::UnknownProcedure => reply.procedure = 99,
            Self::ErrChunk => return error(&[ERR_CHUNK]),
            Self::ErrVers => return error(&[ERR_VERS, 2, 2]),
            Self::ErrUnknown => return error(&[99]),
            Self::RpcXid | Self::Direction | Self::Overwrite => {}
        }
        Some(reply.encode())
    }
}

impl Noise {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "runt" => Self::Runt,
            "version" => Self::Version,
            "stray" => Self::Stray,
            "callback" => Self::Callback,
            "cut-callback" => Self::CutCallback,
            "chunked-callback" => Self::ChunkedCallback,
            _ => return None,
        })
    }

    /// The frame with this `number` ahead of the reply to `xid`. Each grants all that it can.
    pub fn frame(self, xid: u32, number: u32) -> Vec<u8> {
        const CALLBACK_PROGRAM: u32 = 0x4000_0000;
        let frame = |xid, words: &[u32]| Frame::message(xid, u32::MAX, xdr(words));
        let reply = |xid| frame(xid, &[xid, RPC_REPLY, 0, 0, 0, 0]);
        // The first callback has the XID of the waiting call, which it must not be taken to answer.
        let own = xid.wrapping_add(number);
        let null = [own, RPC_CALL, 2, CALLBACK_PROGRAM, 1, 0, 0, 0, 0, 0];
        match self {
            Self::Runt => reply(xid).encode()[..12].to_vec(),
            Self::Version => Frame {
                version: 2,
                ..reply(xid)
            }
            .encode(),
            Self::Stray => reply(!xid).encode(),
            Self::Callback => frame(own, &null).encode(),
            Self::CutCallback => frame(own, &null[..3]).encode(),
            Self::ChunkedCallback => {
                let (mut call, segment) = (frame(own, &null), Segment::default());
                match number % 4 {
                    0 => call.reply = Some(vec![segment]),
                    1 => call.writes.push(vec![segment]),
                    2 => call.reads.push((call.inline.len() as u32, segment)),
                    _ => {
                        call.reads.push((0, segment));
                        call.procedure = RDMA_NOMSG;
                        call.inline.clear();
                    }
                }
                call.encode()
            }
        }
    }
}
