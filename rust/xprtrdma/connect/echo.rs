// SPDX-License-Identifier: GPL-2.0

//! Has the server send a packet of full size. No NFS procedure does that on every server, but the
//! reply to an ICMP echo request is as long as the request.

use crate::{
    policy::{
        path_list::Pair,
        Millis, //
    },
    recovery::{
        attempt::Target,
        now, //
    }, //
};
use kernel::prelude::*;
use kernel_ext::{
    icmp::Socket,
    random, //
};

/// A RoCE packet's UDP, BTH, RETH and ICRC.
const ROCE_OVERHEAD: usize = 8 + 12 + 16 + 4;
const HEADER_LEN: usize = 8;
const LONGEST_IPV4_HEADER: usize = 60;

const TRIES: u32 = 4;
const TRY_TIME: Millis = 250;
const POLL_TIME: Millis = 25;

const SMALL: u8 = 1;
const LARGE: u8 = 2;

/// Whether small packets come back over `pair` and those of RoCE's `mtu` do not.
pub(crate) fn loses_large_packets(target: &Target<'_>, pair: Pair, mtu: usize) -> Result<bool> {
    let socket = Socket::new(target.net, pair.local, pair.remote)?;
    let (request, reply) = if pair.remote.is_ipv4() {
        (8, 0)
    } else {
        (128, 129)
    };
    // Below 0x8000, so that the checksum has no carry.
    let id = random::get_u64() as u16 >> 1;
    let header = |kind: u8, size: u8| {
        let words = [u16::from(kind) << 8, id, size.into()];
        let checksum = !words.into_iter().fold(0, u16::wrapping_add);
        let ([sum_high, sum_low], [id_high, id_low]) = (checksum.to_be_bytes(), id.to_be_bytes());
        [kind, 0, sum_high, sum_low, id_high, id_low, 0, size]
    };
    let mut large = KVec::from_elem(0, mtu + ROCE_OVERHEAD, GFP_KERNEL)?;
    *large.first_chunk_mut().ok_or(EINVAL)? = header(request, LARGE);

    let mut small_replies = 0;
    for _ in 0..TRIES {
        // An error, such as a router's "too big", shows as a missing reply.
        let _ = socket.send(&large);
        let _ = socket.send(&header(request, SMALL));
        let end = now() + TRY_TIME;
        while now() < end {
            let mut buffer = [0; LONGEST_IPV4_HEADER + HEADER_LEN];
            let Some(message) = socket.receive(&mut buffer) else {
                target.wait_queue.wait(POLL_TIME);
                continue;
            };
            let ip_header_len = match message.first() {
                Some(first) if pair.remote.is_ipv4() => 4 * usize::from(first & 0xf),
                _ => 0,
            };
            match message.get(ip_header_len..).and_then(<[u8]>::first_chunk) {
                Some(&[kind, _, _, _, high, low, _, size])
                    if kind == reply && u16::from_be_bytes([high, low]) == id =>
                {
                    if size == LARGE {
                        return Ok(false);
                    }
                    small_replies += 1;
                }
                _ => {}
            }
        }
    }
    Ok(small_replies > TRIES / 2)
}
