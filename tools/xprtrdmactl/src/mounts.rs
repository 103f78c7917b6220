// SPDX-License-Identifier: GPL-2.0

//! The NFS/RDMA lines of the mount table and of `fstab`. Reading them never waits for a server.

use crate::{config::words, text};
use anyhow::{Context, Result};
use serde::Serialize;
use std::{ffi::OsString, fs, io::ErrorKind, net::IpAddr, os::unix::ffi::OsStringExt};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mount {
    pub mount_point: String,
    /// The mount point, byte for byte.
    #[serde(skip)]
    pub directory: OsString,
    pub source: String,
    pub version: Option<String>,
    /// `fstab` has none.
    pub server: Option<IpAddr>,
    pub port: Option<u16>,
}

impl Mount {
    pub fn lacks_sessions(&self) -> bool {
        matches!(self.version.as_deref(), Some("3" | "4.0"))
    }
}

/// Splits `HOST:/EXPORT`. The host comes in lower case.
pub fn split_source(source: &str) -> (String, Option<&str>) {
    let (host, export) = source.split_at(source.find(":/").unwrap_or(source.len()));
    (host.to_lowercase(), export.get(1..))
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    let fields = line
        .split(u8::is_ascii_whitespace)
        .filter(|field| !field.is_empty());
    let directory = OsString::from_vec(text::unescape(fields.clone().nth(1)?));
    let mut fields = fields.map(|field| text::from_bytes(&text::unescape(field)));
    let [source, mount_point, kind, options] = [(); 4].map(|()| fields.next());
    let (source, options) = (source.filter(|source| !source.starts_with('#'))?, options?);
    let option = |key| {
        options
            .split(',')
            .find_map(|option| option.strip_prefix(key))
    };
    let is_rdma = options
        .split(',')
        .any(|o| matches!(o, "rdma" | "proto=rdma" | "proto=rdma6"));
    (is_rdma && kind?.starts_with("nfs")).then_some(Mount {
        mount_point: mount_point?,
        directory,
        source,
        version: option("vers=").or(option("nfsvers=")).map(str::to_owned),
        server: option("addr=").and_then(|address| words::address(address.split('%').next()?)),
        port: option("port=").and_then(|port| port.parse().ok().filter(|&port| port != 0)),
    })
}

/// Of mounts on top of each other, the uppermost counts.
pub fn parse(table: &[u8]) -> Vec<Mount> {
    let mut mounts: Vec<_> = table
        .split(|&byte| byte == b'\n')
        .rev()
        .filter_map(parse_line)
        .collect();
    mounts.sort_by(|a, b| a.mount_point.cmp(&b.mount_point));
    mounts.dedup_by(|a, b| a.mount_point == b.mount_point);
    mounts
}

pub fn mounted() -> Result<Vec<Mount>> {
    const FILE: &str = "/proc/self/mounts";
    Ok(parse(&fs::read(FILE).context(FILE)?))
}

pub fn in_fstab() -> Result<Vec<Mount>> {
    const FILE: &str = "/etc/fstab";
    match fs::read(FILE) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        table => Ok(parse(&table.context(FILE)?)),
    }
}
