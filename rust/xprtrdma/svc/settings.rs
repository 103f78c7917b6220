// SPDX-License-Identifier: GPL-2.0

//! The settings under `sunrpc.svc_rdma.`, which apply to new connections.

use crate::proto::private_data::{
    self,
    Thresholds, //
};
use kernel::prelude::*;
use kernel_ext::sysctl::{
    Registration,
    Setting, //
};

pub(super) const DIRECTORY: &CStr = c"sunrpc/svc_rdma";

static MAX_REQUESTS: Setting = Setting::new(c"max_requests", 4..=16384);
static MIN_REQUESTS: Setting = Setting::new(c"min_requests", 0..=16384);
static MAX_REQ_SIZE: Setting = Setting::new(c"max_req_size", 4096..=65536);
static MAX_CALL_SIZE: Setting = Setting::new(c"max_call_size", 4096..=65536);
static MAX_BLOCKS: Setting = Setting::new(c"max_blocks_in_flight", 4..=256);
// This one does nothing, in the C server too. Its sysctl.conf files must still apply.
static READ_REQUESTS: Setting = Setting::new(c"max_outbound_read_requests", 1..=255);

static DEFAULTS: [(&Setting, i32); 6] = [
    (&MAX_REQUESTS, 128),
    (&MIN_REQUESTS, 0),
    (&MAX_REQ_SIZE, 4096),
    (&MAX_CALL_SIZE, 16384),
    (&MAX_BLOCKS, 16),
    (&READ_REQUESTS, 16),
];

pub(super) fn set_defaults() -> Result {
    (DEFAULTS.iter()).try_for_each(|(setting, value)| setting.set(*value))
}

pub(super) fn register() -> Result<Registration> {
    Registration::new(DIRECTORY, DEFAULTS.map(|(setting, _)| setting))
}

/// The smallest window and the largest grant.
///
/// They are the same by default. The C client posts Receives for a higher grant only after it has used it,
/// and a client whose whole window is blocked in nfsd hears of no more credits.
pub(super) fn requests() -> [u32; 2] {
    let [least, most] = [&MIN_REQUESTS, &MAX_REQUESTS].map(|setting| setting.get().unsigned_abs());
    [if least == 0 { most } else { least }, most]
}

/// The largest Sends, as a client will understand them.
///
/// By default only calls may be larger than with the C server. A C client without
/// `rpcrdma_rep_resize()` keeps its Receives when it reconnects, and longer replies would overrun them
/// for good. Bounce buffers are too few for large Receives.
pub(super) fn thresholds(may_bounce: bool) -> Thresholds {
    let [send, call] =
        [&MAX_REQ_SIZE, &MAX_CALL_SIZE].map(|size| size.get().unsigned_abs() as usize);
    let recv = if may_bounce { send } else { send.max(call) };
    private_data::advertised(Thresholds { send, recv })
}

/// The MiB that a connection moves in one round trip, if nfsd takes calls of `max_len` bytes.
///
/// nfsd's `max_block_size` grows with the machine's memory, and this with it. mlx5 cannot make the Send
/// Queue for more than 256 MiB.
pub(super) fn mib_in_flight(max_len: usize) -> u32 {
    let block_mib = (max_len >> 20).clamp(1, 256) as u32;
    (MAX_BLOCKS.get().unsigned_abs() * block_mib).min(256)
}
