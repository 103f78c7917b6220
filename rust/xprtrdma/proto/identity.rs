// SPDX-License-Identifier: GPL-2.0

//! Telling whether two addresses lead to one NFS server.
//!
//! Both are asked the same question. The nodes of a cluster must pass, so only an answer that one
//! server could not have given counts against an address.

use super::wire::{Reader, Writer, Xid};

pub(super) const NFS_PROGRAM: u32 = 100003;
const PROCEDURE_NULL: u32 = 0;
/// GETATTR in NFSv3, and COMPOUND in NFSv4.
const PROCEDURE_ASKED: u32 = 1;

const AUTH_SYS: u32 = 1;
pub(super) const RPCSEC_GSS: u32 = 6;
const GSS_INTEGRITY: u32 = 2;
const GSS_PRIVACY: u32 = 3;

const OP_GETATTR: u32 = 9;
const OP_PUTFH: u32 = 22;
const OP_EXCHANGE_ID: u32 = 42;
/// fsid, fileid and time_metadata.
const ATTRIBUTES: [u32; 2] = [(1 << 8) | (1 << 20), 1 << (52 - 32)];

const STALE: u32 = 70;
const BADHANDLE: u32 = 10001;
/// NFS3ERR_JUKEBOX, which is NFS4ERR_DELAY.
const DELAY: u32 = 10008;
const FHEXPIRED: u32 = 10014;

const MAX_HANDLE_LEN: usize = 128;
/// How much of a call [`Question::from_call`] may need: two authenticators and a handle.
pub(crate) const CALL_PREFIX_LEN: usize = 768;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// The NFSv3 attributes of a file in use.
    Attributes3,
    /// Its NFSv4.0 attributes, after [`Self::Owner`].
    Attributes4,
    /// The server owner and scope of EXCHANGE_ID (RFC 8881, section 2.10.5).
    Owner,
    /// Nothing, as the calls show no handle.
    None,
}

/// What to ask a server that a mount is using.
#[derive(Clone, Copy)]
pub(crate) struct Question {
    pub(crate) method: Method,
    /// Whether the mount is known to use NFSv4.1 sessions.
    pub(crate) has_sessions: bool,
    handle: [u8; MAX_HANDLE_LEN],
    handle_len: usize,
}

fn put_words(out: &mut Writer<'_>, words: &[u32]) -> Option<()> {
    words.iter().try_for_each(|&word| out.word(word))
}

fn put_opaque(out: &mut Writer<'_>, bytes: &[u8]) -> Option<()> {
    out.word(u32::try_from(bytes.len()).ok()?)?;
    bytes.chunks(4).try_for_each(|chunk| {
        let mut word = [0; 4];
        word.get_mut(..chunk.len())?.copy_from_slice(chunk);
        out.word(u32::from_be_bytes(word))
    })
}

/// The arguments of a call, given what follows its procedure number, unless they are encrypted.
pub(super) fn arguments(mut call: Reader<'_>) -> Option<Reader<'_>> {
    let (flavor, mut credential) = (call.word()?, Reader(call.opaque()?));
    let _verifier = (call.word()?, call.opaque()?);
    if flavor == RPCSEC_GSS {
        // The service follows a version, a procedure and a sequence number (RFC 2203).
        credential.fixed_opaque(12)?;
        match credential.word()? {
            GSS_PRIVACY => return None,
            GSS_INTEGRITY => _ = call.fixed_opaque(8)?,
            _ => {}
        }
    }
    Some(call)
}

/// Writes the header of a call from root. Getting attributes needs no permission.
fn put_call(out: &mut Writer<'_>, xid: Xid, version: u32, procedure: u32) -> Option<()> {
    put_words(out, &[xid.0, 0, 2, NFS_PROGRAM, version, procedure])?;
    put_words(out, &[AUTH_SYS, 20, 0, 0, 0, 0, 0, 0, 0])
}

impl Question {
    /// For a test that no mount stands behind.
    pub(crate) const NONE: Self = Self::new(Method::None, false);

    const fn new(method: Method, has_sessions: bool) -> Self {
        Self {
            method,
            has_sessions,
            handle: [0; MAX_HANDLE_LEN],
            handle_len: 0,
        }
    }

    fn about(method: Method, handle: &[u8]) -> Option<Self> {
        let mut this = Self::new(method, false);
        this.handle.get_mut(..handle.len())?.copy_from_slice(handle);
        this.handle_len = handle.len();
        Some(this)
    }

    /// Makes a question from the start of one of the mount's calls. NULL gives none.
    ///
    /// `has_sessions` stands in for the minor version of an encrypted call.
    pub(crate) fn from_call(call: &[u8], has_sessions: bool) -> Option<Self> {
        let mut call = Reader(call);
        let _xid_direction_and_version = call.fixed_opaque(12)?;
        let (program, version) = (call.word()?, call.word()?);
        if call.word()? == PROCEDURE_NULL {
            return None;
        }
        Some(match (program, version) {
            (NFS_PROGRAM, 4) => arguments(call)
                .and_then(Self::from_compound)
                .unwrap_or(Self::new(Method::Owner, has_sessions)),
            // Every NFSv3 and NFSACL procedure starts with a handle.
            (_, 3) => arguments(call)
                .and_then(|mut call| Self::about(Method::Attributes3, call.opaque()?))
                .unwrap_or(Self::new(Method::None, false)),
            _ => Self::new(Method::None, false),
        })
    }

    fn from_compound(mut compound: Reader<'_>) -> Option<Self> {
        let _tag = compound.opaque()?;
        match (compound.word()?, compound.word()?, compound.word()?) {
            (0, _, OP_PUTFH) => Self::about(Method::Attributes4, compound.opaque()?),
            (minor_version, ..) => Some(Self::new(Method::Owner, minor_version != 0)),
        }
    }

    /// Whether no later call could give a better question.
    pub(crate) fn is_final(&self) -> bool {
        self.has_sessions || self.handle_len != 0
    }

    /// Has `ask` compare the servers by each question that this one stands for.
    ///
    /// An NFSv4.0 handle may be of a directory above the exports, which clones have in common. Its
    /// state is also tied to one server, so the owner must agree too.
    pub(crate) fn compare_by(&self, mut ask: impl FnMut(&Self) -> Comparison) -> Comparison {
        let owner = match self.method {
            Method::Attributes4 => ask(&Self::new(Method::Owner, false)),
            _ => Comparison::Same,
        };
        match owner {
            Comparison::Same => ask(self),
            _ => owner,
        }
    }

    fn version(&self) -> u32 {
        match self.method {
            Method::Attributes3 | Method::None => 3,
            Method::Attributes4 | Method::Owner => 4,
        }
    }

    /// Writes a NULL call of the mount's NFS version.
    pub(crate) fn encode_null(&self, xid: Xid, out: &mut Writer<'_>) -> Option<()> {
        put_call(out, xid, self.version(), PROCEDURE_NULL)
    }

    /// Writes the RPC call.
    pub(crate) fn encode(&self, xid: Xid, out: &mut Writer<'_>) -> Option<()> {
        let handle = self.handle.get(..self.handle_len)?;
        match self.method {
            Method::None => self.encode_null(xid, out),
            Method::Attributes3 => {
                put_call(out, xid, 3, PROCEDURE_ASKED)?;
                put_opaque(out, handle)
            }
            Method::Attributes4 => {
                put_call(out, xid, 4, PROCEDURE_ASKED)?;
                put_words(out, &[0, 0, 2, OP_PUTFH])?;
                put_opaque(out, handle)?;
                put_words(out, &[OP_GETATTR, 2, ATTRIBUTES[0], ATTRIBUTES[1]])
            }
            Method::Owner => {
                put_call(out, xid, 4, PROCEDURE_ASKED)?;
                put_words(out, &[0, 1, 1, OP_EXCHANGE_ID, 0, 0])?;
                // Never confirmed, and the same for all clients, so a server keeps one at most.
                put_opaque(out, b"xprtrdma_rust path test")?;
                put_words(out, &[0, 0, 0])
            }
        }
    }

    /// Reads the RPC reply.
    pub(crate) fn decode<'a>(&self, reply: &'a [u8]) -> Answer<'a> {
        self.results(Reader(reply)).unwrap_or(Answer::Unreadable)
    }

    fn results<'a>(&self, mut reply: Reader<'a>) -> Option<Answer<'a>> {
        let reply = &mut reply;
        let _xid_and_direction = reply.fixed_opaque(8)?;
        if reply.word()? != 0 {
            return Some(Answer::Denied);
        }
        let _verifier = (reply.word()?, reply.opaque()?);
        if reply.word()? != 0 || self.method == Method::None {
            return Some(Answer::Denied);
        }
        if let status @ 1.. = reply.word()? {
            return Some(Answer::Failed(status));
        }

        if self.method == Method::Attributes3 {
            // fsid and fileid follow the type, mode, links, owners, sizes and device.
            let attributes = reply.fixed_opaque(84)?;
            let (name, changed) = (attributes.get(44..60)?, attributes.get(76..)?);
            return Some(Answer::Found([name, &[]], changed));
        }
        let _tag_count_operation_and_status = (reply.opaque()?, reply.fixed_opaque(12)?);
        if self.method == Method::Owner {
            let _client_sequence_and_flags = reply.fixed_opaque(16)?;
            // The minor ID, which differs between the nodes of a cluster, follows SP4_NONE.
            (reply.word()? == 0).then(|| reply.fixed_opaque(8))??;
            return Some(Answer::Found([reply.opaque()?, reply.opaque()?], &[]));
        }
        let (_operation_and_status, words) = (reply.fixed_opaque(8)?, reply.word()?);
        let bitmap = reply.fixed_opaque((words as usize).checked_mul(4)?)?;
        let mut values = reply.opaque()?;
        let mut changed: &[u8] = &[];
        if bitmap.get(4..8) == Some(&ATTRIBUTES[1].to_be_bytes()) {
            (values, changed) = values.split_at_checked(values.len().checked_sub(12)?)?;
        }
        Some(Answer::Found([values, &[]], changed))
    }
}

/// What a server has said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer<'a> {
    /// What names the file or the server, and the time of the file's last change. Times are in
    /// network byte order, so their bytes compare as they do.
    Found([&'a [u8]; 2], &'a [u8]),
    /// An NFS error.
    Failed(u32),
    /// An RPC error.
    Denied,
    Unreadable,
}

/// Whether an address leads to the mount's server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    /// It does, or this question can show no difference.
    Same,
    Different,
    /// Ask again later, about another file.
    Inconclusive,
}

/// Compares `answer` with those that the mount's server gave just `before` and just `after` it.
pub(crate) fn compare(before: Answer<'_>, answer: Answer<'_>, after: Answer<'_>) -> Comparison {
    use {Answer::*, Comparison::*};
    match (before, answer, after) {
        (Failed(STALE | BADHANDLE | FHEXPIRED | DELAY), ..) | (_, Failed(DELAY), _) => Inconclusive,
        (Found(name, first), _, Found(last_name, last)) if name == last_name => match answer {
            Found(other, _) if other != name => Different,
            Found(_, changed) if (first..=last).contains(&changed) => Same,
            // A node of a cluster may lag behind a file that is being written.
            Found(..) if first != last => Inconclusive,
            Unreadable => Inconclusive,
            _ => Different,
        },
        (Found(..), ..) => Inconclusive,
        // The server knows the handle, and keeps its attributes from us.
        (Failed(_), Failed(STALE | BADHANDLE), _) => Different,
        _ => Same,
    }
}
