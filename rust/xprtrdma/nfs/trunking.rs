// SPDX-License-Identifier: GPL-2.0

//! Telling whether an address leads to a mount's server.
//!
//! With a session, that is the server which knows the session. Without one, the address and the
//! mounted address are asked about the same file, and the nodes of a cluster must pass.

use super::{
    session::{
        Call,
        Session, //
    },
    NFS_PROGRAM,
    OP_EXCHANGE_ID,
    OP_GETATTR,
    OP_PUTFH,
    OP_SEQUENCE, //
};
use crate::proto::{
    header::Xid,
    xdr::{
        Reader,
        Writer, //
    }, //
};

const PROCEDURE_NULL: u32 = 0;
/// GETATTR in NFSv3, and COMPOUND in NFSv4.
const PROCEDURE_ASKED: u32 = 1;
const AUTH_SYS: u32 = 1;

/// fsid, fileid and time_metadata.
const ATTRIBUTES: [u32; 2] = [(1 << 8) | (1 << 20), 1 << (52 - 32)];

const STALE: u32 = 70;
const BADHANDLE: u32 = 10001;
/// NFS3ERR_JUKEBOX, which is NFS4ERR_DELAY.
const DELAY: u32 = 10008;
const FHEXPIRED: u32 = 10014;
const BADSLOT: u32 = 10053;

const MAX_HANDLE_LEN: usize = 128;

/// What a call shows by which its server can be recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject<'a> {
    Session(Session),
    File {
        version: u32,
        handle: &'a [u8],
    },
    /// No other address can be shown to take the call. krb5p hides its arguments, and on NFSv3 the
    /// nodes of a cluster pass for one server, though each has its own Kerberos contexts.
    Kerberos,
    Nothing,
}

impl<'a> Subject<'a> {
    /// Reads the head of an RPC call.
    pub(crate) fn of(call: &'a [u8]) -> Self {
        let call = Call::parse(call).filter(|call| call.procedure != PROCEDURE_NULL);
        let subject = call.and_then(|call| {
            let Some(mut arguments) = call.arguments.filter(|_| call.version != 3 || !call.is_gss)
            else {
                return Some(Self::Kerberos);
            };
            let (version, handle) = match (call.version, call.first_operation()) {
                // Every NFSv3 and NFSACL procedure starts with a handle.
                (3, _) => (3, arguments.opaque()?),
                (_, Some((0, OP_PUTFH, mut putfh))) => (4, putfh.opaque()?),
                (_, Some((minor_version, OP_SEQUENCE, mut sequence))) => {
                    let id = sequence.words()?;
                    return Some(Self::Session(Session { id, minor_version }));
                }
                _ => return None,
            };
            Some(Self::File { version, handle })
        });
        subject.unwrap_or(Self::Nothing)
    }
}

/// A file handle, which is the first `len` bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Handle {
    bytes: [u8; MAX_HANDLE_LEN],
    len: u8,
}

/// What to ask a server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TrunkingQuery {
    /// SEQUENCE on a slot that no session has. It neither binds the connection nor needs an export.
    Session(Session),
    /// The fsid, fileid and change time of a file.
    File { version: u32, handle: Handle },
    /// The server owner and scope of EXCHANGE_ID (RFC 8881, section 2.10.5).
    Owner,
}

fn put_opaque(out: &mut Writer<'_>, bytes: &[u8]) -> Option<()> {
    out.word(u32::try_from(bytes.len()).ok()?)?;
    bytes.chunks(4).try_for_each(|chunk| {
        let mut word = [0; 4];
        word.get_mut(..chunk.len())?.copy_from_slice(chunk);
        out.word(u32::from_be_bytes(word))
    })
}

/// Writes the header of a call from root. Getting attributes needs no permission.
fn put_call(out: &mut Writer<'_>, xid: Xid, version: u32, procedure: u32) -> Option<()> {
    out.words([xid.0, 0, 2, NFS_PROGRAM, version, procedure])?;
    out.words([AUTH_SYS, 20, 0, 0, 0, 0, 0, 0, 0])
}

/// Writes a NULL call of the NFS version of `query`.
pub(crate) fn encode_null(
    query: Option<&TrunkingQuery>,
    xid: Xid,
    out: &mut Writer<'_>,
) -> Option<()> {
    let version = query.map_or(3, TrunkingQuery::version);
    put_call(out, xid, version, PROCEDURE_NULL)
}

impl TrunkingQuery {
    pub(crate) fn about(subject: Subject<'_>) -> Option<Self> {
        match subject {
            Subject::Session(session) => Some(Self::Session(session)),
            Subject::File { version, handle } => {
                let (mut bytes, len) = ([0; MAX_HANDLE_LEN], handle.len() as u8);
                bytes.get_mut(..handle.len())?.copy_from_slice(handle);
                let handle = Handle { bytes, len };
                Some(Self::File { version, handle })
            }
            Subject::Kerberos | Subject::Nothing => None,
        }
    }

    pub(crate) fn session(&self) -> Option<Session> {
        match self {
            Self::Session(session) => Some(*session),
            _ => None,
        }
    }

    fn version(&self) -> u32 {
        match self {
            Self::File { version, .. } => *version,
            _ => 4,
        }
    }

    /// Whether the server's owner counts as well as this query.
    pub(crate) fn needs_owner(&self) -> bool {
        matches!(self, Self::File { version: 4, .. })
    }

    /// Identifies a server that `is_known` to have the session or the file, or is not. `ask` is
    /// called only if that does not settle it. It has the server and a reference answer a query,
    /// for [`compare`], and fails if there is no reference.
    pub(crate) fn identify(
        &self,
        is_known: bool,
        mut ask: impl FnMut(&Self) -> Option<Comparison>,
    ) -> Comparison {
        let first = match self {
            Self::Session(_) if is_known => return Comparison::Same,
            // An NFSv4.0 handle may be of a directory above the exports, which clones have in
            // common. Its state is also tied to one node, so the owner must agree too, if there is
            // one.
            _ if self.needs_owner() => match ask(&Self::Owner) {
                Some(Comparison::Same | Comparison::Unconfirmed) => ask(self),
                owner => owner,
            },
            _ => ask(self),
        };
        match first {
            None if is_known => Comparison::Unconfirmed,
            None | Some(Comparison::Unconfirmed) => Comparison::Inconclusive,
            Some(comparison) => comparison,
        }
    }

    /// Writes the RPC call.
    pub(crate) fn encode(&self, xid: Xid, out: &mut Writer<'_>) -> Option<()> {
        put_call(out, xid, self.version(), PROCEDURE_ASKED)?;
        match *self {
            Self::Session(session) => {
                session.encode(OP_SEQUENCE, out)?;
                out.words([1, u32::MAX, 0, 0])
            }
            Self::File { version, handle } => {
                let handle = handle.bytes.get(..handle.len.into())?;
                if version == 3 {
                    return put_opaque(out, handle);
                }
                out.words([0, 0, 2, OP_PUTFH])?;
                put_opaque(out, handle)?;
                out.words([OP_GETATTR, 2, ATTRIBUTES[0], ATTRIBUTES[1]])
            }
            Self::Owner => {
                out.words([0, 1, 1, OP_EXCHANGE_ID, 0, 0])?;
                // Never confirmed, and the same for all clients, so a server keeps one at most.
                put_opaque(out, b"xprtrdma_rust path test")?;
                out.words([0, 0, 0])
            }
        }
    }

    /// Reads the RPC reply.
    pub(crate) fn decode<'a>(&self, reply: &'a [u8]) -> QueryResult<'a> {
        self.results(&mut Reader(reply))
            .unwrap_or(QueryResult::Unreadable)
    }

    fn results<'a>(&self, reply: &mut Reader<'a>) -> Option<QueryResult<'a>> {
        let [_xid, _direction, denied] = reply.words()?;
        if denied != 0 {
            return Some(QueryResult::Denied);
        }
        let _verifier = (reply.word()?, reply.opaque()?);
        if reply.word()? != 0 {
            return Some(QueryResult::Denied);
        }
        match (self, reply.word()?) {
            (Self::Session(_), BADSLOT) => return Some(QueryResult::Found(&[], &[])),
            (Self::Session(_), status) | (_, status @ 1..) => {
                return Some(QueryResult::Failed(status))
            }
            (Self::File { version: 3, .. }, _) => {
                // fsid and fileid follow the type, mode, links, owners, sizes and device.
                let attributes = reply.fixed_opaque(84)?;
                let (name, changed) = (attributes.get(44..60)?, attributes.get(76..)?);
                return Some(QueryResult::Found(name, changed));
            }
            _ => {}
        }
        let _tag_count_operation_and_status = (reply.opaque()?, reply.fixed_opaque(12)?);
        if let Self::Owner = self {
            let _client_sequence_and_flags = reply.fixed_opaque(16)?;
            // The minor ID, the major ID and the scope follow SP4_NONE.
            let owner = (reply.word()? == 0).then_some(reply.0)?;
            let _ = (reply.skip(8)?, reply.opaque()?, reply.opaque()?);
            let owner = owner.get(..owner.len() - reply.0.len())?;
            return Some(QueryResult::Found(owner, &[]));
        }
        let (_operation_and_status, words) = (reply.fixed_opaque(8)?, reply.word()?);
        let bitmap = reply.fixed_opaque((words as usize).checked_mul(4)?)?;
        let mut values = reply.opaque()?;
        let mut changed: &[u8] = &[];
        if bitmap.get(4..8) == Some(&ATTRIBUTES[1].to_be_bytes()) {
            (values, changed) = values.split_at_checked(values.len().checked_sub(12)?)?;
        }
        Some(QueryResult::Found(values, changed))
    }
}

/// What a server has said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueryResult<'a> {
    /// What names the file or the server, and the time of the file's last change. Times are in
    /// network byte order, so their bytes compare as they do.
    Found(&'a [u8], &'a [u8]),
    /// An NFS error.
    Failed(u32),
    /// An RPC error.
    Denied,
    /// It has said nothing, or nothing that makes sense.
    Unreadable,
}

impl QueryResult<'_> {
    /// Whether asking again would not help.
    pub(crate) fn is_final(&self) -> bool {
        !matches!(self, Self::Failed(DELAY) | Self::Unreadable)
    }
}

/// What a server without a session has said of itself, to know it again when the mounted address
/// cannot be asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    /// A hash of what names the file and the server.
    names: u64,
    /// The time of the file's last change, in network byte order.
    changed: [u8; 12],
}

impl Fingerprint {
    /// Adds the server's answer to one query.
    pub(crate) fn add(&mut self, result: QueryResult<'_>) {
        const FNV_PRIME: u64 = 0x100_0000_01b3;
        if let QueryResult::Found(name, changed) = result {
            let mix = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
            self.names = name.iter().fold(self.names ^ 1, mix);
            let bytes = self.changed.iter_mut().zip(changed);
            bytes.for_each(|(to, from)| *to = *from);
        }
    }

    /// Whether the server of `earlier` could say this later on.
    pub(crate) fn follows(&self, earlier: &Self) -> bool {
        self.names == earlier.names && self.changed >= earlier.changed
    }
}

/// Whether an address leads to the mount's server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Comparison {
    Same,
    Different,
    /// No difference has shown, but the reference has given no answer to compare with.
    Unconfirmed,
    /// Ask again later.
    #[default]
    Inconclusive,
    /// Ask again about another file.
    StaleHandle,
}

/// Compares `answer` with those that the mount's server gave just `before` and just `after` it.
pub(crate) fn compare(
    before: QueryResult<'_>,
    answer: QueryResult<'_>,
    after: QueryResult<'_>,
) -> Comparison {
    use {Comparison::*, QueryResult::*};
    match (before, answer, after) {
        (Failed(STALE | BADHANDLE | FHEXPIRED), ..) => StaleHandle,
        (Failed(DELAY) | Unreadable, ..) | (_, Failed(DELAY) | Unreadable, _) => Inconclusive,
        (Found(name, first), _, Found(last_name, last)) if name == last_name => match answer {
            Found(other, _) if other != name => Different,
            Found(_, changed) if (first..=last).contains(&changed) => Same,
            // A node of a cluster may lag behind a file that is being written.
            Found(..) if first != last => Inconclusive,
            _ => Different,
        },
        (Found(..), ..) => Inconclusive,
        _ if before == answer => Unconfirmed,
        _ => Inconclusive,
    }
}

/// Adds the comparisons of a mount's `other` exports to that of its `first`. They are made only
/// while all is the same, and are `None` if they cannot be. Also returns how many have agreed.
pub(crate) fn compare_exports(
    first: Comparison,
    others: impl Iterator<Item = Option<Comparison>>,
) -> (Comparison, u8) {
    use Comparison::*;
    if first != Same {
        return (first, 0);
    }
    let mut agreed = 0;
    for other in others {
        match other.unwrap_or(Inconclusive) {
            // An export that the mounted address no longer serves was unmounted, or is of no use.
            Same | StaleHandle | Unconfirmed => agreed += 1,
            wrong => return (wrong, agreed),
        }
    }
    (Same, agreed)
}

/// What has been found out about the server at an address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Finding {
    pub(crate) comparison: Comparison,
    /// How many of the mount's exports agree, counted from the first.
    pub(crate) exports: u8,
    pub(crate) fingerprint: Fingerprint,
}
