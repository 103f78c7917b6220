// SPDX-License-Identifier: GPL-2.0

//! What the transport must know of NFS: its upper-layer binding (RFC 8267).

use crate::proto::{identity::Subject, recovery::resend::Effect};
use kernel::page::PAGE_SIZE;
use kernel_ext::sunrpc::{Procedure, SendingRqst, Transport};

const NFS_PROGRAM: u32 = 100003;
const NFS_ACL_PROGRAM: u32 = 100227;
const GETACL: u32 = 1;

/// The largest extended attribute that Linux handles, and a page for the rest of the reply.
const LARGEST_ATTRIBUTE_REPLY: usize = 65536 + PAGE_SIZE;

/// How far the reply may run past the `payload` bytes that NFS has made room for.
///
/// These two requests cannot tell the server the size of the caller's buffer. NFS counts on the
/// transport to cut a longer reply short, and makes that ERANGE. A Reply chunk that is too small
/// fails the call instead, after it has run.
pub(crate) fn reply_overflow(procedure: Procedure<'_>, payload: usize) -> usize {
    let unbounded = (procedure.program, procedure.version) == (NFS_PROGRAM, 4)
        && matches!(procedure.name().to_bytes(), b"GETXATTR" | b"GETACL");
    if unbounded {
        LARGEST_ATTRIBUTE_REPLY.saturating_sub(payload)
    } else {
        0
    }
}

/// Whether `call` shows that its mount uses NFSv4.1 or later.
///
/// krb5p hides the minor version, but NFS lets a task move to another transport only with a session.
pub(crate) fn shows_sessions(call: &SendingRqst<'_, impl Transport>) -> bool {
    match call.head().map(Subject::of) {
        Some(Subject::Session(_)) => true,
        Some(Subject::File { .. }) => false,
        _ => call.is_moveable() || effect(call.procedure(), true) == Effect::ExchangeId,
    }
}

/// What a second copy of a call would do.
#[inline]
pub(crate) fn effect(procedure: Procedure<'_>, has_sessions: bool) -> Effect {
    if !has_sessions {
        return match changes_state(procedure) {
            true => Effect::Change,
            false => Effect::Repeatable,
        };
    }
    // NFS sets `sa_cachethis` in all other calls that change anything.
    match procedure.name().to_bytes() {
        b"WRITE" | b"ALLOCATE" | b"DEALLOCATE" | b"ZERO_RANGE" | b"COPY" | b"CLONE" => {
            Effect::Uncached
        }
        b"EXCHANGE_ID" => Effect::ExchangeId,
        b"CREATE_SESSION" => Effect::CreateSession,
        _ => Effect::Repeatable,
    }
}

/// Whether running a call twice, or after later ones, could do harm. Whatever is not known to only
/// read counts.
fn changes_state(procedure: Procedure<'_>) -> bool {
    match (procedure.program, procedure.version, procedure.number) {
        (_, _, 0) => false,
        // SETATTR, and WRITE to LINK. COMMIT may run any number of times.
        (NFS_PROGRAM, 3, number) => matches!(number, 2 | 7..=15),
        (NFS_ACL_PROGRAM, 3, number) => number != GETACL,
        (NFS_PROGRAM, 4, _) => !matches!(
            procedure.name().to_bytes(),
            b"ACCESS"
                | b"COMMIT"
                | b"FSID_PRESENT"
                | b"FSINFO"
                | b"FS_LOCATIONS"
                | b"GETACL"
                | b"GETATTR"
                | b"LOCKT"
                | b"LOOKUP"
                | b"LOOKUPP"
                | b"LOOKUP_ROOT"
                | b"PATHCONF"
                | b"READ"
                | b"READDIR"
                | b"READLINK"
                | b"RENEW"
                | b"SECINFO"
                | b"SERVER_CAPS"
                | b"STATFS"
        ),
        _ => true,
    }
}
