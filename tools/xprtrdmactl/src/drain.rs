// SPDX-License-Identifier: GPL-2.0

//! `drain` and `undrain`: taking an adapter or a server's address out of use for a while.

use crate::{
    config::words,
    configfs::{self, Transaction},
    follow::Applied,
    host::{Host, Interface},
    kernel::{Entry, Pair, Status, Transport},
    plan::{self, Facts, Names},
    text,
};
use anyhow::{anyhow, ensure, Result};
use std::{
    collections::BTreeSet,
    fmt::Write,
    net::IpAddr,
    thread,
    time::{Duration, Instant},
};

type Addresses = BTreeSet<IpAddr>;

fn addresses_of(end: &str) -> Result<Addresses> {
    if let Some(address) = words::address(end) {
        return Ok([address].into());
    }
    let mut facts = Facts {
        host: Host::read()?,
        names: Names::new(),
        mounts: Vec::new(),
    };
    // An adapter that is being replaced has no address.
    if let Some(applied) = Applied::load()? {
        applied.fill_gaps(&mut facts);
    }
    // What is on top of an interface uses its cable.
    let is_on_top = |i: &Interface| {
        i.parent
            .as_ref()
            .is_some_and(|name| name.eq_ignore_ascii_case(end))
    };
    let interfaces: Vec<_> = facts
        .host
        .interfaces
        .iter()
        .filter(|i| i.answers_to(end) || is_on_top(i))
        .collect();
    if interfaces.is_empty() {
        let unknown = |_| anyhow!("'{end}' is no interface, RDMA device, address or known name");
        return plan::resolve(end).map_err(unknown);
    }
    Ok(interfaces
        .iter()
        .flat_map(|i| &i.addresses)
        .map(|subnet| subnet.address)
        .collect())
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
            return Ok(1);
        }
        thread::sleep(Duration::from_millis(200));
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
