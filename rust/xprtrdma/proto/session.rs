// SPDX-License-Identifier: GPL-2.0

//! Telling from SEQUENCE (RFC 8881, section 18.46) whether an NFSv4.1 mount is short of slots.
//!
//! All transports of a mount share them, so more paths do not help then. This serves only the
//! status, and so may trust the server.

use super::{
    identity::{arguments, NFS_PROGRAM, RPCSEC_GSS},
    wire::Reader,
};

const OP_SEQUENCE: u32 = 53;
/// The session's ID, the sequence ID and the slot's own ID.
const BEFORE_HIGHEST_SLOT: usize = 16 + 4 + 4;
/// `NFS4_MAX_SLOT_TABLE`: the client uses no more, whatever the server grants.
const MOST_SLOTS: u32 = 1024;

/// One more than the highest slot that was in use when `call` was encoded.
pub(crate) fn slots_used(call: &[u8]) -> Option<u32> {
    let mut call = Reader(call);
    let _xid_direction_and_version = call.fixed_opaque(12)?;
    if (call.word()?, call.word()?, call.word()?) != (NFS_PROGRAM, 4, 1) {
        return None;
    }
    let mut compound = arguments(call)?;
    let _tag_minor_version_and_count = (compound.opaque()?, compound.fixed_opaque(8)?);
    (compound.word()? == OP_SEQUENCE).then(|| compound.skip(BEFORE_HIGHEST_SLOT))??;
    compound.word()?.checked_add(1)
}

/// How many slots `reply` lets the client use.
pub(crate) fn slots_granted(reply: &[u8]) -> Option<u32> {
    let mut reply = Reader(reply);
    let _xid_direction_and_status = reply.fixed_opaque(12)?;
    let (flavor, _verifier, _status) = (reply.word()?, reply.opaque()?, reply.word()?);
    granted_in(reply).or_else(|| {
        // With krb5i, a length and a sequence number come first.
        (flavor == RPCSEC_GSS).then(|| reply.skip(8))??;
        granted_in(reply)
    })
}

fn granted_in(mut compound: Reader<'_>) -> Option<u32> {
    let _status_tag_and_count = (compound.word()?, compound.opaque()?, compound.word()?);
    if (compound.word()?, compound.word()?) != (OP_SEQUENCE, 0) {
        return None;
    }
    compound.skip(BEFORE_HIGHEST_SLOT)?;
    let (highest, target) = (compound.word()?, compound.word()?);
    Some(highest.min(target).min(MOST_SLOTS - 1) + 1)
}
