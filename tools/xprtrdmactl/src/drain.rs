// SPDX-License-Identifier: GPL-2.0

//! `drain` and `undrain`: taking an adapter or a server's address out of use for a while.

use crate::{
    applied::Applied,
    config::words,
    configfs::{self, Transaction},
    host::{Host, Interface},
    kernel::{Entry, Pair, Status, Transport},
    mounts, plan, text,
};
use anyhow::{anyhow, ensure, Context, Result};
use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fmt::Write,
    net::IpAddr,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

type Addresses = BTreeSet<IpAddr>;

const PAUSE: Duration = Duration::from_millis(200);
/// How long the calls after the move may take.
const LAST_CALLS: Duration = Duration::from_secs(5);

fn addresses_of(end: &str) -> Result<Addresses> {
    if let Some(address) = words::address(end) {
        return Ok([address].into());
    }
    let host = Host::read()?;
    // An adapter that is being replaced has lost the address that its paths have.
    let mut former = Applied::load()?.adapters;
    former.retain(|&address, _| {
        host.interface_with(address)
            .is_none_or(|i| i.ports.is_empty())
    });
    // What is on top of an interface uses its cable.
    let is_on_top = |i: &Interface| {
        i.parent
            .as_ref()
            .is_some_and(|name| name.eq_ignore_ascii_case(end))
    };
    let is_it = |i: &Interface| i.answers_to(end) || is_on_top(i);
    if !host.interfaces.iter().chain(former.values()).any(is_it) {
        let unknown = |_| anyhow!("'{end}' is no interface, RDMA device, address or known name");
        return plan::resolve(end).map_err(unknown);
    }
    let present = host.interfaces.iter().filter(|i| is_it(i));
    let present = present.flat_map(|i| &i.addresses).map(|a| a.address);
    let lost = former.iter().filter(|(_, i)| is_it(i));
    Ok(present.chain(lost.map(|(&address, _)| address)).collect())
}

/// Makes calls on mounts. The transport with the backchannel moves only for a call, and NFS binds the
/// backchannel again only after one more.
///
/// The calls are made by other processes, since one on a dead mount may never return.
struct Callers(Vec<Caller>);

struct Caller {
    /// The mount point, twice for each transport, as SUNRPC deals calls out in turn.
    arguments: Vec<OsString>,
    child: Option<Child>,
}

impl Callers {
    fn new(kernel: &Status, servers: &Addresses) -> Result<Self> {
        // Mounts that agree in these three share their transports.
        let mut callers = BTreeMap::new();
        for mount in mounts::mounted()? {
            if let Some(server) = mount.server.filter(|server| servers.contains(server)) {
                let transports = kernel.transports.iter().filter(|t| t.server == server);
                let arguments = vec![mount.directory; 2 * transports.count()];
                let caller = Caller {
                    arguments,
                    child: None,
                };
                callers.insert((server, mount.port, mount.version), caller);
            }
        }
        Ok(Self(callers.into_values().collect()))
    }

    /// Starts a round of calls on each mount that has finished its last one.
    fn call(&mut self) -> Result<()> {
        self.are_done();
        for caller in self.0.iter_mut().filter(|caller| caller.child.is_none()) {
            let mut stat = Command::new("stat");
            stat.arg("-f").args(&caller.arguments);
            stat.stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            caller.child = Some(stat.spawn().context("'stat', of coreutils")?);
        }
        Ok(())
    }

    fn are_done(&mut self) -> bool {
        for caller in &mut self.0 {
            caller
                .child
                .take_if(|child| !matches!(child.try_wait(), Ok(None)));
        }
        self.0.iter().all(|caller| caller.child.is_none())
    }

    /// Makes one whole round from now on. Returns whether that has ended in time.
    fn call_once_more(&mut self) -> Result<bool> {
        let deadline = Instant::now() + LAST_CALLS;
        let wait = |this: &mut Self| loop {
            thread::sleep(PAUSE);
            if this.are_done() || Instant::now() >= deadline {
                return this.are_done();
            }
        };
        let was_done = wait(self);
        self.call()?;
        Ok(wait(self) && was_done)
    }
}

impl Drop for Callers {
    fn drop(&mut self) {
        for child in self.0.iter_mut().filter_map(|caller| caller.child.as_mut()) {
            let _ = child.kill();
        }
    }
}

/// Gives each entry the drained addresses that `change` returns. Returns whether any had to change.
fn set_drained(change: impl Fn(&Entry) -> Addresses) -> Result<bool> {
    configfs::need_root()?;
    Status::read()?;
    let (_lock, kernel) = (configfs::lock()?, Status::read()?);
    configfs::uninterrupted(|| {
        let (mut transaction, mut has_changed) = (Transaction::default(), false);
        for entry in &kernel.entries {
            let drained = change(entry);
            if drained != entry.drain.iter().copied().collect() {
                let file = configfs::directory(&entry.directory).join("drain");
                transaction.set(file, &text::join(drained, "\n"))?;
                has_changed = true;
            }
        }
        transaction.keep();
        Ok(has_changed)
    })
}

/// Why waiting will not move `transport`, if it will not.
fn obstacle(kernel: &Status, transport: &Transport, addresses: &Addresses) -> Option<String> {
    let server = transport.server;
    let Some(entry) = kernel
        .entry_for(server)
        .filter(|entry| !entry.paths.is_empty())
    else {
        return Some(format!(
            "the mount of {server} has no other path, as no entry gives it any"
        ));
    };
    let mut others = entry
        .paths
        .iter()
        .filter(|p| !p.drained && !addresses.iter().any(|&a| p.pair.has(a)));
    let why = format!("every other path of '{}' is down or drained", entry.name);
    others.all(|path| path.is_faulty()).then_some(why)
}

/// Returns 1 if a transport stays.
pub fn drain(end: &str, wait: Duration, out: &mut String) -> Result<u8> {
    let (addresses, deadline) = (addresses_of(end)?, Instant::now() + wait);
    let is_ours = |pair: Pair| addresses.iter().any(|&address| pair.has(address));
    let has_path = |entry: &Entry| entry.paths.iter().any(|path| is_ours(path.pair));
    let is_user = |kernel: &Status, transport: &Transport| match transport.pair {
        Some(pair) => is_ours(pair),
        // It will be back at its next call, if it has nowhere else to go.
        None => {
            kernel.entry_for(transport.server).is_some_and(has_path)
                && obstacle(kernel, transport, &addresses).is_some()
        }
    };
    let kernel = Status::read()?;
    ensure!(
        kernel.entries.iter().any(has_path)
            || kernel.transports.iter().any(|t| is_user(&kernel, t)),
        "no path has '{end}'; 'xprtrdmactl status' lists them"
    );
    let users = kernel.transports.iter().filter(|t| is_user(&kernel, t));
    let mut servers: Addresses = users.map(|transport| transport.server).collect();
    servers.retain(|&server| {
        kernel
            .entry_for(server)
            .is_some_and(|e| !e.paths.is_empty())
    });
    let mut callers = Callers::new(&kernel, &servers)?;
    // In every entry, as one may get such a path meanwhile.
    set_drained(|entry| entry.drain.iter().chain(&addresses).copied().collect())?;

    let end = text::printable(end);
    loop {
        let kernel = Status::read()?;
        let users: Vec<_> = kernel
            .transports
            .iter()
            .filter(|t| is_user(&kernel, t))
            .collect();
        if users.is_empty() {
            writeln!(out, "{end} is drained, and no transport uses it.")?;
            if !callers.call_once_more()? {
                writeln!(
                    out,
                    "  A mount has not answered since; see 'xprtrdmactl status'."
                )?;
            }
            return Ok(0);
        }
        let obstacles: BTreeSet<_> = users
            .iter()
            .map(|t| obstacle(&kernel, t, &addresses))
            .collect();
        if !obstacles.contains(&None) || Instant::now() >= deadline {
            writeln!(
                out,
                "{end} is drained, but still has {}:",
                text::count(users.len(), "transport")
            )?;
            for obstacle in obstacles {
                let unknown =
                    "no other path has passed its test yet, or calls have to finish on this one";
                writeln!(
                    out,
                    "  {}",
                    text::printable(obstacle.as_deref().unwrap_or(unknown))
                )?;
            }
            // Those of other mounts may have moved.
            callers.call_once_more()?;
            return Ok(1);
        }
        callers.call()?;
        thread::sleep(PAUSE);
    }
}

pub fn undrain(end: Option<&str>, out: &mut String) -> Result<()> {
    let addresses = end.map(addresses_of).transpose()?;
    let stays = |address: &IpAddr| {
        addresses
            .as_ref()
            .is_some_and(|chosen| !chosen.contains(address))
    };
    *out += if set_drained(|entry| entry.drain.iter().copied().filter(stays).collect())? {
        "Transports return to the paths once those have passed a test.\n"
    } else {
        "That was not drained.\n"
    };
    Ok(())
}
