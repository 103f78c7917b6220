// SPDX-License-Identifier: GPL-2.0

//! Any Send from a server, against any offer of a call.

#![no_main]

#[expect(dead_code, reason = "only the codec is used")]
#[path = "../../../rust/xprtrdma/proto/mod.rs"]
mod proto;
#[path = "../proto/src/reference/header.rs"]
mod reference;

use proto::{
    call::{Header, Offer},
    plan::{CallMode, ReplyMode},
    wire::{Reader, Xid},
};

/// The reply that fills `offer`, with words replaced as `edits` say: a place, then four bytes.
///
/// From raw bytes alone, the fuzzer seldom gets as far as a chunk's second segment.
fn edited_reply(offer: Offer<'_>, edits: &[u8]) -> Vec<u8> {
    // Without a Read list, a call's header has the same form as its reply's.
    let header = Header {
        xid: Xid(7),
        credits: 1,
        mode: match offer.mode {
            ReplyMode::ReplyChunk => CallMode::Long,
            _ => CallMode::Inline,
        },
        reads: &[],
        offer,
    };
    let mut bytes = vec![0; header.len()];
    header.encode(&mut bytes).unwrap();
    bytes.extend([7u32, 1].map(u32::to_be_bytes).as_flattened());

    let (edits, trailer) = edits.as_chunks::<5>();
    let words = bytes.as_chunks_mut().0;
    for &[place, ref word @ ..] in edits {
        words[usize::from(place) % words.len()] = *word;
    }
    bytes.extend(trailer);
    bytes
}

fn run(input: &[u8]) -> Option<()> {
    let (&[form, count, head_room], rest) = input.split_first_chunk()?;
    let (mode, count) = match form % 3 {
        0 => (ReplyMode::Inline, 0),
        1 => (ReplyMode::WriteChunk, count),
        _ => (ReplyMode::ReplyChunk, count),
    };
    let mut rest = Reader(rest);
    let segments: Option<Vec<_>> = (0..count).map(|_| rest.segment()).collect();
    let segments = &segments?;
    let offer = Offer { mode, segments };

    let message = match form {
        ..128 => rest.0,
        _ => &edited_reply(offer, rest.0),
    };
    reference::assert_decoder_agrees(message, offer, head_room.into());
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    run(input);
});
