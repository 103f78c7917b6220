// SPDX-License-Identifier: GPL-2.0

//! What the transport must know of NFS: its upper-layer binding (RFC 8267).

use kernel::page::PAGE_SIZE;
use kernel_ext::sunrpc::Procedure;

const NFS_PROGRAM: u32 = 100003;

/// The largest extended attribute that Linux handles, and a page for the rest of the reply.
const LARGEST_ATTRIBUTE_REPLY: usize = 65536 + PAGE_SIZE;

/// How far the reply may run past the `payload` bytes that NFS has made room for.
///
/// These two requests cannot tell the server the size of the caller's buffer. NFS counts on the
/// transport to cut a longer reply short, and makes that ERANGE. A Reply chunk that is too small
/// fails the call instead, after it has run.
pub(crate) fn reply_overflow(procedure: Procedure<'_>, payload: usize) -> usize {
    let unbounded = (procedure.program, procedure.version) == (NFS_PROGRAM, 4)
        && matches!(procedure.name.to_bytes(), b"GETXATTR" | b"GETACL");
    match unbounded {
        true => LARGEST_ATTRIBUTE_REPLY.saturating_sub(payload),
        false => 0,
    }
}
