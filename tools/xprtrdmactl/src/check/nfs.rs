// SPDX-License-Identifier: GPL-2.0

//! Asks an NFS server who it is and what it lets an address do. This changes nothing in an export.

use super::rpc::{Arguments, Client, Denied, Results};
use anyhow::{bail, ensure, Context, Result};
use std::net::{IpAddr, SocketAddr};

const NFS_PORT: u16 = 2049;
const RPCBIND_PORT: u16 = 111;
const COMPOUND: [u32; 3] = [100003, 4, 1];
const GETATTR3: [u32; 3] = [100003, 3, 1];
const ACCESS3: [u32; 3] = [100003, 3, 4];
const MNT: [u32; 3] = [100005, 3, 1];
const GETPORT: [u32; 3] = [100000, 2, 3];
const TCP: u32 = 6;

const OP_ACCESS: u32 = 3;
const OP_GETFH: u32 = 10;
const OP_LOOKUP: u32 = 15;
const OP_PUTFH: u32 = 22;
const OP_PUTROOTFH: u32 = 24;
const OP_EXCHANGE_ID: u32 = 42;
const OP_CREATE_SESSION: u32 = 43;
const OP_DESTROY_SESSION: u32 = 44;
const OP_SEQUENCE: u32 = 53;
const OP_DESTROY_CLIENTID: u32 = 57;
const ALL_ACCESS: u32 = 0x1f;

/// How servers answer a client that an export does not admit: PERM, NOENT, ACCES, STALE, BADHANDLE.
const NOT_ADMITTED: [u32; 5] = [1, 2, 13, 70, 10001];
const WRONGSEC: u32 = 10016;

/// An export's file handle. A mount gets it once, and then uses it over every path. Looking the name
/// up again would prove less: nfsd shows an address that it does not admit the covered directory.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Export {
    Nfs3(Vec<u8>),
    Nfs4(Vec<u8>),
}

/// What a server says over one path.
#[derive(PartialEq)]
pub struct Answer {
    /// Its owner and scope, or on NFS 3 the fsid and fileid of the export.
    pub identity: Option<Vec<u8>>,
    /// What root may do there. It is `None` if the address is not admitted.
    pub access: Option<u32>,
}

impl Answer {
    const REFUSAL: Self = Self {
        identity: None,
        access: None,
    };
}

/// Returns the status, and the results behind the first operation's.
fn compound(
    client: &mut Client,
    count: u32,
    operations: impl FnOnce(Arguments) -> Arguments,
) -> Result<(u32, Results)> {
    let mut results = client.call(
        COMPOUND,
        operations(Arguments::default().words(&[0, 1, count])),
    )?;
    let (status, _tag, count) = (results.word()?, results.opaque()?, results.word()?);
    results.fixed(if count == 0 { 0 } else { 8 })?;
    Ok((status, results))
}

/// Gives `work` a client ID and the sequence number for its session. Returns the server's identity too.
fn with_client_id<T>(
    client: &mut Client,
    owner: &str,
    work: impl FnOnce(&mut Client, &[u8], u32) -> Result<T>,
) -> Result<(Vec<u8>, T)> {
    let (status, mut results) = compound(client, 1, |call| {
        call.words(&[OP_EXCHANGE_ID, 0, 0])
            .opaque(owner.as_bytes())
            .words(&[0, 0, 0])
    })?;
    ensure!(status == 0, "it gives NFS error {status} for NFS 4.1");
    let (id, sequence) = (results.fixed(8)?, results.word()?);
    let _flags_protection_and_minor_id = results.fixed(16)?;
    let identity = [results.opaque()?, vec![0], results.opaque()?].concat();

    let outcome = work(client, &id, sequence);
    compound(client, 1, |call| {
        call.words(&[OP_DESTROY_CLIENTID]).fixed(&id)
    })?;
    Ok((identity, outcome?))
}

/// Runs `count` operations in a session of their own. Only the last may have results, which this
/// returns, or `None` if the address is not admitted.
fn in_session(
    client: &mut Client,
    id: &[u8],
    sequence: u32,
    count: u32,
    operations: impl FnOnce(Arguments) -> Arguments,
) -> Result<Option<Results>> {
    // No padding, 8 KiB each way, 1 KiB cached, 64 operations, one slot, and no RDMA.
    let channel = [0, 8192, 8192, 1024, 64, 1, 0];
    let (status, mut results) = compound(client, 1, |call| {
        call.words(&[OP_CREATE_SESSION])
            .fixed(id)
            .words(&[sequence, 0])
            .words(&channel)
            .words(&channel)
            .words(&[0x4000_0000, 1, 0])
    })?;
    ensure!(status == 0, "it gives NFS error {status} for a session");
    let session = results.fixed(16)?;

    let outcome = compound(client, count + 1, |call| {
        operations(
            call.words(&[OP_SEQUENCE])
                .fixed(&session)
                .words(&[1, 0, 0, 0]),
        )
    });
    compound(client, 1, |call| {
        call.words(&[OP_DESTROY_SESSION]).fixed(&session)
    })?;
    match outcome? {
        (0, mut results) => {
            // SEQUENCE's results, and each later operation with its status.
            results.fixed(36 + 8 * count as usize)?;
            Ok(Some(results))
        }
        (status, _) if NOT_ADMITTED.contains(&status) => Ok(None),
        (WRONGSEC, _) => bail!("it wants Kerberos"),
        (status, _) => bail!("it gives NFS error {status}"),
    }
}

fn ask_nfs4(client: &mut Client, owner: &str, handle: Option<&[u8]>) -> Result<Answer> {
    let (identity, access) = with_client_id(client, owner, |client, id, sequence| {
        let Some(handle) = handle else {
            return Ok(Some(0));
        };
        let results = in_session(client, id, sequence, 2, |call| {
            call.words(&[OP_PUTFH])
                .opaque(handle)
                .words(&[OP_ACCESS, ALL_ACCESS])
        })?;
        let access = results.map(|mut results| {
            let _supported = results.word()?;
            results.word()
        });
        access.transpose()
    })?;
    let identity = Some(identity);
    Ok(Answer { identity, access })
}

fn ask_nfs3(client: &mut Client, handle: &[u8]) -> Result<Answer> {
    let mut results = client.call(GETATTR3, Arguments::default().opaque(handle))?;
    match results.word()? {
        0 => results.fixed(44)?,
        status if NOT_ADMITTED.contains(&status) => return Ok(Answer::REFUSAL),
        status => bail!("it gives NFS error {status}"),
    };
    let identity = Some(results.fixed(16)?);

    let mut results = client.call(
        ACCESS3,
        Arguments::default().opaque(handle).words(&[ALL_ACCESS]),
    )?;
    ensure!(results.word()? == 0, "it wants Kerberos, or refuses root");
    let attributes_len = if results.word()? == 0 { 0 } else { 84 };
    results.fixed(attributes_len)?;
    let access = Some(results.word()?);
    Ok(Answer { identity, access })
}

fn client_owner(local: Option<IpAddr>, remote: IpAddr) -> Result<String> {
    let (host, process) = (nix::unistd::gethostname()?, std::process::id());
    let host = host.to_string_lossy();
    Ok(format!(
        "xprtrdmactl check {host} {process} {local:?} {remote}"
    ))
}

/// Without `local`, the routing table chooses. Without `export`, only the identity is asked for.
pub fn ask(local: Option<IpAddr>, remote: IpAddr, export: Option<&Export>) -> Result<Answer> {
    let mut client = Client::connect(local, SocketAddr::new(remote, NFS_PORT))?;
    let owner = client_owner(local, remote)?;
    let answer = match export {
        Some(Export::Nfs3(handle)) => ask_nfs3(&mut client, handle),
        Some(Export::Nfs4(handle)) => ask_nfs4(&mut client, &owner, Some(handle)),
        None => ask_nfs4(&mut client, &owner, None),
    };
    match answer {
        Err(error) if error.is::<Denied>() => Ok(Answer::REFUSAL),
        answer => answer,
    }
}

/// Gets the handle of `path` for NFS 4. Returns `None` if the server will not give it.
pub fn look_up(server: IpAddr, path: &str) -> Result<Option<Export>> {
    let mut client = Client::connect(None, SocketAddr::new(server, NFS_PORT))?;
    let names: Vec<_> = path.split('/').filter(|name| !name.is_empty()).collect();
    let owner = client_owner(None, server)?;
    let found = with_client_id(&mut client, &owner, |client, id, sequence| {
        in_session(client, id, sequence, names.len() as u32 + 2, |call| {
            let call = names
                .iter()
                .fold(call.words(&[OP_PUTROOTFH]), |call, name| {
                    call.words(&[OP_LOOKUP]).opaque(name.as_bytes())
                });
            call.words(&[OP_GETFH])
        })
    });
    match found {
        Err(error) if error.is::<Denied>() => Ok(None),
        found => (found?.1)
            .map(|mut results| results.opaque().map(Export::Nfs4))
            .transpose(),
    }
}

/// Gets the handle of `path` for NFS 3. Returns `None` if the server will not give it.
pub fn mount(server: IpAddr, path: &str) -> Result<Option<Export>> {
    let [program, version, _] = MNT;
    let mut rpcbind = Client::connect(None, SocketAddr::new(server, RPCBIND_PORT))?;
    let port = rpcbind
        .call(
            GETPORT,
            Arguments::default().words(&[program, version, TCP, 0]),
        )?
        .word()?;
    let port = u16::try_from(port)
        .ok()
        .filter(|&port| port != 0)
        .context("it runs no mountd")?;
    let mut mountd = Client::connect(None, SocketAddr::new(server, port))?;
    let mut results = mountd.call(MNT, Arguments::default().opaque(path.as_bytes()))?;
    (results.word()? == 0)
        .then(|| results.opaque().map(Export::Nfs3))
        .transpose()
}
