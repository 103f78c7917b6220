// SPDX-License-Identifier: GPL-2.0

//! What RFC 8166 and RFC 8167 make of any Send from a server.
//!
//! The module checks as it reads. This reads the whole header first and judges it afterwards, and
//! the two must accept the same messages with the same result.

use crate::proto::{
    call::Offer,
    plan::ReplyMode,
    reply::{parse, Body, Checked, Message, Refusal},
};

/// For each segment a handle, a length and the two halves of an offset.
type Chunk<'a> = &'a [u32];

#[derive(Debug, PartialEq)]
enum Accepted<'a> {
    Reply(u32, Checked),
    Callback(u32, &'a [u8]),
}

pub fn assert_decoder_agrees(bytes: &[u8], offer: Offer<'_>, head_room: usize) {
    let decoded = parse(bytes).and_then(|message| match message {
        Message::Callback { xid, call } => Ok(Accepted::Callback(xid.0, call)),
        Message::Reply(reply) => Ok(Accepted::Reply(reply.xid.0, reply.check(offer, head_room)?)),
    });
    let expected = judge(bytes, offer, head_room);
    assert_eq!(decoded.as_ref().ok(), expected.as_ref(), "{decoded:?}");
}

/// Takes an optional chunk off `words`. The outer `None` is for bad XDR.
fn optional_chunk<'a>(words: &mut &'a [u32]) -> Option<Option<Chunk<'a>>> {
    let (chunk, rest) = match *words {
        [0, rest @ ..] => (None, rest),
        [1, count, rest @ ..] => {
            let (chunk, rest) = rest.split_at_checked(4 * *count as usize)?;
            (Some(chunk), rest)
        }
        _ => return None,
    };
    *words = rest;
    Some(chunk)
}

/// The bytes in `chunk`, if it is `offer` in the given `role`, filled from its start with no gap.
fn written(chunk: Option<Chunk<'_>>, role: ReplyMode, offer: Offer<'_>) -> Option<usize> {
    let Some(chunk) = chunk else {
        return Some(0);
    };
    let total: u64 = chunk.chunks(4).map(|segment| u64::from(segment[1])).sum();

    let mut left = total;
    let honest = offer.segments.iter().flat_map(|segment| {
        let length = left.min(segment.length.into());
        left -= length;
        let (high, low) = ((segment.offset >> 32) as u32, segment.offset as u32);
        [segment.handle.0, length as u32, high, low]
    });
    (offer.mode == role && honest.eq(chunk.iter().copied())).then_some(total as usize)
}

fn judge<'a>(bytes: &'a [u8], offer: Offer<'_>, head_room: usize) -> Option<Accepted<'a>> {
    let word = |bytes: &[u8]| u32::from_be_bytes(bytes.try_into().unwrap());
    let words: Vec<u32> = bytes.chunks_exact(4).map(word).collect();
    let [xid, 1, grant, procedure, ref rest @ ..] = words[..] else {
        return None;
    };
    let reply = |body| Some(Accepted::Reply(xid, Checked { grant, body }));

    let mut rest = match (procedure, rest) {
        (0, &[0, 0, 0, inner, 0, _, _, _, _, ..]) if inner == xid => {
            return Some(Accepted::Callback(xid, &bytes[28..]));
        }
        (4, [1, _, _, ..]) => return reply(Body::Refused(Refusal::Version)),
        (4, [2, ..]) => return reply(Body::Refused(Refusal::Chunk)),
        (0 | 1, [0, after_read_list @ ..]) => after_read_list,
        _ => return None,
    };
    let mut write_list = vec![];
    while let Some(chunk) = optional_chunk(&mut rest)? {
        write_list.push(chunk);
    }
    let reply_chunk = optional_chunk(&mut rest)?;
    let len = bytes.len() - 4 * (words.len() - rest.len());

    let placed = written(write_list.pop(), ReplyMode::WriteChunk, offer)?;
    let long = written(reply_chunk, ReplyMode::ReplyChunk, offer)?;
    let spares_payload = placed == 0 || len <= head_room;
    match (procedure, long) {
        _ if !write_list.is_empty() => None,
        (0, 0) if rest.starts_with(&[xid, 1]) && spares_payload => {
            reply(Body::Inline { len, placed })
        }
        (1, 8..) => reply(Body::Long { len: long }),
        _ => None,
    }
}
