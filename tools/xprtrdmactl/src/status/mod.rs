// SPDX-License-Identifier: GPL-2.0

//! `status`: how each mount fares, by its paths and its transports.

mod print;
#[cfg(test)]
mod tests;

use crate::{
    applied::Applied,
    host::Host,
    kernel::{Entry, Path, Status, Transport},
    mounts::{self, Mount},
    notes, plan, text, VERSION,
};
use anyhow::Result;
use serde::Serialize;
use std::{
    fs,
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

/// A shortage of session slots is shown for this many seconds.
const SHORTAGE_AGE: u64 = 10;
/// The time over which throughput is measured.
const INTERVAL: Duration = Duration::from_millis(500);
/// A module that is built in the kernel tree has no such file, and neither has version 0.1.
const MODULE_VERSION: &str = "/sys/module/xprtrdma_rust/version";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    Degraded,
    Down,
    /// It belongs to another network namespace.
    Unknown,
}

#[derive(Serialize)]
pub struct MountStatus<'a> {
    #[serde(flatten)]
    pub mount: &'a Mount,
    pub state: State,
    #[serde(rename = "entry")]
    entry_name: Option<&'a str>,
    /// The number of session slots, if all were in use a moment ago.
    pub short_of_session_slots: Option<u64>,
    /// Changes that wait for their own path.
    pub held: u64,
    #[serde(skip)]
    pub entry: Option<&'a Entry>,
    /// Those of all mounts of its address and port.
    #[serde(skip)]
    pub transports: Vec<&'a Transport>,
}

fn state(paths: &[Path], transports: &[&Transport]) -> State {
    let is_working = |transport: &&Transport| {
        let is_faulty = |pair| {
            paths
                .iter()
                .any(|path| path.pair == pair && path.is_faulty())
        };
        transport.pair.is_some_and(|pair| !is_faulty(pair))
    };
    let is_failing = transports.iter().any(|transport| transport.cause.is_some());
    let has_no_path = !paths.is_empty() && paths.iter().all(Path::is_faulty);
    let is_holding = transports.iter().any(|transport| transport.held != 0);
    if transports.is_empty() {
        State::Unknown
    } else if (is_failing || has_no_path) && !transports.iter().any(is_working) {
        State::Down
    } else if is_failing || is_holding || paths.iter().any(|path| path.is_faulty() && !path.drained)
    {
        State::Degraded
    } else {
        State::Ok
    }
}

/// The mounts, and one for each server that has transports and no mount that we can see. That may be
/// in another mount namespace, or be a pNFS data server.
pub fn all_mounts(kernel: &Status) -> Result<Vec<Mount>> {
    let mut mounts = mounts::mounted()?;
    for transport in &kernel.transports {
        if !mounts.iter().any(|mount| is_of(mount, transport)) {
            mounts.push(Mount {
                mount_point: "-".to_owned(),
                directory: Default::default(),
                source: SocketAddr::new(transport.server, transport.port).to_string(),
                version: None,
                server: Some(transport.server),
                port: Some(transport.port),
            });
        }
    }
    Ok(mounts)
}

fn is_of(mount: &Mount, transport: &Transport) -> bool {
    mount.server == Some(transport.server) && mount.port.is_none_or(|port| port == transport.port)
}

pub fn assess<'a>(kernel: &'a Status, mounts: &'a [Mount]) -> Vec<MountStatus<'a>> {
    let assess = |mount: &'a Mount| {
        let is_ours = |transport: &&Transport| is_of(mount, transport);
        let transports: Vec<_> = kernel.transports.iter().filter(is_ours).collect();
        let entry = mount.server.and_then(|server| kernel.entry_for(server));
        let entry = entry.filter(|_| !transports.is_empty());
        let has_sessions = !mount.lacks_sessions();
        let is_short = |t: &&&Transport| {
            has_sessions && t.slot_shortage_age.is_some_and(|age| age <= SHORTAGE_AGE)
        };
        MountStatus {
            mount,
            state: state(entry.map_or(&[], |entry| &entry.paths), &transports),
            entry_name: entry.map(|entry| entry.name.as_str()),
            short_of_session_slots: transports
                .iter()
                .find(is_short)
                .and_then(|t| t.session_slots),
            held: transports.iter().map(|transport| transport.held).sum(),
            entry,
            transports,
        }
    };
    mounts.iter().map(assess).collect()
}

fn all_notes(kernel: &Status, mounts: &[Mount]) -> Vec<String> {
    let mut notes = match Applied::load() {
        // The state outlasts the module.
        _ if kernel.entries.iter().all(|entry| !entry.managed) => Vec::new(),
        Ok(applied) => applied.remarks(),
        Err(error) => vec![format!("{error:#}")],
    };
    let entries: Vec<_> = kernel
        .entries
        .iter()
        .map(plan::entries::Entry::from)
        .collect();
    notes.extend(notes::on_mounts(&entries, mounts));
    notes
}

pub fn run(json: bool, out: &mut String) -> Result<u8> {
    #[derive(Serialize)]
    struct Document<'a> {
        tool_version: &'a str,
        module_version: Option<&'a str>,
        mounts: &'a [MountStatus<'a>],
        notes: &'a [String],
        #[serde(flatten)]
        kernel: &'a Status,
    }

    let mut earlier = Status::default();
    let mut started = Instant::now();
    if !json {
        (earlier, started) = (Status::read()?, Instant::now());
        thread::sleep(INTERVAL);
    }
    let (kernel, elapsed) = (Status::read()?, started.elapsed());
    let mounts = all_mounts(&kernel)?;
    let notes = all_notes(&kernel, &mounts);
    let mounts = assess(&kernel, &mounts);
    let module_version = fs::read_to_string(MODULE_VERSION).ok();
    let module_version = module_version.as_deref().map(str::trim);
    if json {
        *out += &serde_json::to_string_pretty(&Document {
            tool_version: VERSION,
            module_version,
            mounts: &mounts,
            notes: &notes,
            kernel: &kernel,
        })?;
        out.push('\n');
    } else {
        let printer = print::Printer {
            kernel: &kernel,
            earlier: &earlier,
            elapsed,
            host: &Host::read()?,
        };
        printer.print(&mounts, out)?;
        for note in &notes {
            *out += &format!("Note: {}\n", text::printable(note));
        }
        let module_version = module_version.unwrap_or("unknown");
        *out += &format!("Versions: module {module_version}, xprtrdmactl {VERSION}\n");
    }
    let exit_status = |mount: &MountStatus<'_>| match mount.state {
        State::Ok | State::Unknown => 0,
        State::Degraded => 1,
        State::Down => 2,
    };
    Ok(mounts.iter().map(exit_status).max().unwrap_or(0))
}
