// SPDX-License-Identifier: GPL-2.0

//! The kinds of call, and a model of how `rpc_rdma::marshal` puts them to the shipped planner.

use crate::rules::{require, Violation};
use crate::{
    encoder::rfc_header_len,
    proto::{
        call::{Header, Offer},
        plan::{self, CallMode, Registration, ReplyMode, Shape, Thresholds},
        wire::{Rkey, Segment, Xid},
    },
};

pub const PAGE_SIZE: usize = 4096;
const HEAD_LEN: usize = 100;

/// Segments differ only in whose they are, and the queue pair's model knows that.
pub static SEGMENTS: [Segment; 300] = [Segment {
    handle: Rkey(1),
    length: PAGE_SIZE as u32,
    offset: 0,
}; 300];

#[derive(Clone, Copy)]
pub enum Kind {
    Small,
    /// A READ whose largest reply has this length.
    Read(usize),
    /// A WRITE whose call has this length.
    Write(usize),
    /// A krb5p WRITE of the largest payload, off page alignment.
    Largest,
}

pub struct Marshalled {
    pub reply: ReplyMode,
    pub offered: usize,
    pub regions: usize,
}

/// Plans and encodes a call, and holds it to the `server`'s own idea of the threshold.
pub fn marshal(
    kind: Kind,
    registration: Registration,
    thresholds: Thresholds,
    server: usize,
) -> Result<Marshalled, Violation> {
    let shape = |payload: usize, direct| Shape {
        head: HEAD_LEN,
        payload,
        tail: if direct { 0 } else { 4 },
        direct,
        payload_segments: registration.segments(payload.div_ceil(PAGE_SIZE) + usize::from(!direct)),
    };
    let (call, room) = match kind {
        Kind::Small => (shape(0, true), shape(0, true)),
        Kind::Read(len) => (shape(0, true), shape(len - HEAD_LEN, true)),
        Kind::Write(len) => (shape(len - HEAD_LEN, true), shape(0, true)),
        Kind::Largest => {
            let payload = plan::max_payload(registration, thresholds, PAGE_SIZE);
            (shape(payload, false), shape(PAGE_SIZE, false))
        }
    };
    // The segments and the inline bytes of a message: whole, without its payload, or all in a chunk.
    let whole = |shape: Shape| (0, shape.head + shape.payload + shape.tail);
    let reduced = |shape: Shape| (shape.payload_segments, shape.head + shape.tail);
    let long = |shape: Shape| (shape.payload_segments + 2, 0);

    let reply = plan::reply_mode(&room, thresholds.recv);
    let (offered, reply_inline) = match reply {
        ReplyMode::Inline => whole(room),
        ReplyMode::WriteChunk => reduced(room),
        ReplyMode::ReplyChunk => long(room),
    };
    let mode = plan::call_mode(&call, reply, offered, thresholds.send);
    let (reads, call_inline) = match mode {
        CallMode::Inline => whole(call),
        CallMode::ReadChunk { .. } => reduced(call),
        CallMode::Long => long(call),
    };

    let header = Header {
        xid: Xid(0),
        credits: 1,
        mode,
        reads: &SEGMENTS[..reads],
        offer: Offer {
            mode: reply,
            segments: &SEGMENTS[..offered],
        },
    };
    let mut send = vec![0; server];
    let rest = header.encode(&mut send);
    let rest = rest.ok_or("rule 3: the chunk lists exceed the threshold")?;
    require(
        call_inline <= rest.len(),
        "rule 4: the header and the call exceed the threshold",
    )?;
    require(
        rfc_header_len(0, reply, offered) + reply_inline <= server,
        "rule 4: the header and the largest reply exceed the threshold",
    )?;
    Ok(Marshalled {
        reply,
        offered,
        regions: reads + offered,
    })
}
