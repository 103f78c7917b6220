// SPDX-License-Identifier: GPL-2.0

//! The status for people.

use super::{MountStatus, State};
use crate::{
    host::Host,
    kernel::{Entry, Pair, Path, Status, Transport},
    text,
};
use chrono::{Local, TimeDelta};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Write},
    time::Duration,
};

pub struct Printer<'a> {
    pub kernel: &'a Status,
    /// The status as it was `elapsed` before.
    pub earlier: &'a Status,
    pub elapsed: Duration,
    pub host: &'a Host,
}

fn since(age: u64) -> String {
    let (now, age) = (
        Local::now(),
        TimeDelta::seconds(age.min(u32::MAX.into()) as i64),
    );
    let is_today = (now - age).date_naive() == now.date_naive();
    format!(
        "since {}",
        (now - age).format(if is_today { "%T" } else { "%F %T" })
    )
}

fn milliseconds(micros: Option<u64>) -> String {
    micros.map_or(String::new(), |micros| {
        format!("{:.1} ms", micros as f64 / 1e3)
    })
}

fn summary(mount: &MountStatus<'_>) -> String {
    let state = match mount.state {
        State::Ok => "OK",
        State::Degraded => "DEGRADED",
        State::Down => "DOWN",
        State::Unknown => return "in another network namespace".into(),
    };
    let paths = match mount.entry {
        None => return format!("{state}, no multipath: no entry has this server"),
        Some(entry) if entry.paths.is_empty() => {
            return format!("{state}, no multipath: its entry has no paths")
        }
        Some(entry) => &entry.paths,
    };
    let count = |state: &str| {
        paths
            .iter()
            .filter(|path| !path.drained && path.state == state)
            .count()
    };
    let mut summary = format!(
        "{state}, {} of {}",
        count("up"),
        text::count(paths.len(), "path")
    );
    let drained = paths.iter().filter(|path| path.drained).count();
    for (count, what) in [(drained, "drained"), (count("untested"), "untested")] {
        if count != 0 {
            summary += &format!(", {count} {what}");
        }
    }
    summary
}

/// Says which changes wait for which path, and what ends that.
fn print_held(mount: &MountStatus<'_>, out: &mut String) -> fmt::Result {
    let mut by_pair = BTreeMap::<_, (u64, u64)>::new();
    for transport in &mount.transports {
        if let (Some(local), Some(remote)) = (transport.held_local, transport.held_remote) {
            let (count, age) = by_pair.entry(Pair { local, remote }).or_default();
            *count += transport.held;
            *age = transport.held_age.unwrap_or(0).max(*age);
        }
    }
    for (pair, &(count, age)) in &by_pair {
        let (changes, pair) = (text::count(count as usize, "change"), pair.arrow());
        writeln!(
            out,
            "  waiting: {changes} for the path {pair}, {}",
            since(age)
        )?;
    }
    if by_pair.is_empty() {
        return Ok(());
    }
    writeln!(out, "  A change that was sent waits for its own path, so that it does not run twice. Repair the path.")?;
    let release = match mount.entry {
        None => return Ok(()),
        Some(entry) if entry.resend == "any" => "As 'resend = any' is set, nothing else is needed",
        Some(entry) if entry.managed => {
            "Or take the path out of its section, or add 'resend = any', and run 'xprtrdmactl apply'"
        }
        Some(_) => "Or take the path out of the entry's file paths, or write any to its file resend",
    };
    writeln!(out, "  {release}:\n  the change takes another path 65 s after its connection ended, and may then run twice.")
}

impl Printer<'_> {
    fn row(&self, pair: Pair, state: &str, details: String) -> [String; 5] {
        let (adapter, remote) = (
            self.host.describe(pair.local),
            format!("-> {}", pair.remote),
        );
        [
            adapter,
            pair.local.to_string(),
            remote,
            state.to_owned(),
            details,
        ]
    }

    fn path_row(&self, entry: &Entry, earlier: Option<&Entry>, path: &Path) -> [String; 5] {
        let is_on_it =
            |t: &&Transport| t.pair == Some(path.pair) && entry.server.contains(&t.server);
        let users = self.kernel.transports.iter().filter(is_on_it).count();
        let before = earlier.and_then(|entry| entry.paths.iter().find(|old| old.pair == path.pair));
        let bytes = path
            .bytes
            .saturating_sub(before.map_or(path.bytes, |old| old.bytes));
        let rate = bytes as f64 / 1e6 / self.elapsed.as_secs_f64();

        let transports = text::count(users, "transport");
        let details = match &path.cause {
            Some(cause) if users == 0 => format!("{}: {cause}", since(path.age)),
            Some(cause) => format!("{transports}  {}: {cause}", since(path.age)),
            None if users == 0 => transports,
            None => format!(
                "{transports}  {rate:.1} MB/s  {}",
                milliseconds(path.rtt_us)
            ),
        };
        let drained = if path.drained { ", drained" } else { "" };
        self.row(path.pair, &format!("{}{drained}", path.state), details)
    }

    fn print_paths(
        &self,
        entry: Option<&Entry>,
        transports: &[&Transport],
        out: &mut String,
    ) -> fmt::Result {
        let mut rows = Vec::new();
        if let Some(entry) = entry {
            let earlier = self
                .earlier
                .entries
                .iter()
                .find(|old| old.name == entry.name);
            rows.extend(
                entry
                    .paths
                    .iter()
                    .map(|path| self.path_row(entry, earlier, path)),
            );
        }
        let mut unlisted = BTreeMap::<_, Vec<_>>::new();
        for transport in transports {
            if let (Some(pair), Some(kind @ ("routed" | "removed"))) =
                (transport.pair, transport.path.as_deref())
            {
                unlisted
                    .entry((pair, kind))
                    .or_default()
                    .push(transport.rtt_us);
            }
        }
        for ((pair, kind), times) in unlisted {
            let details = format!(
                "{}  {}",
                text::count(times.len(), "transport"),
                milliseconds(times[0])
            );
            rows.push(self.row(pair, kind, details));
        }
        *out += &text::table(&rows);

        let causes: BTreeSet<_> = transports.iter().filter_map(|t| t.cause.as_ref()).collect();
        causes
            .into_iter()
            .try_for_each(|cause| writeln!(out, "  not connected: {cause}"))
    }

    pub fn print(&self, mounts: &[MountStatus<'_>], out: &mut String) -> fmt::Result {
        let mut by_server = BTreeMap::<_, Vec<_>>::new();
        for mount in mounts {
            by_server
                .entry((mount.mount.server, mount.mount.port))
                .or_default()
                .push(mount);
        }
        for group in by_server.values() {
            for status in group {
                let mount = status.mount;
                let (version, summary) = (mount.version.as_deref().unwrap_or("?"), summary(status));
                let line = format!(
                    "{}  {}  NFS {version}  {summary}",
                    mount.mount_point, mount.source
                );
                writeln!(out, "{}", text::printable(&line))?;
            }
            self.print_paths(group[0].entry, &group[0].transports, out)?;
            print_held(group[0], out)?;
            if let Some(slots) = group
                .iter()
                .find_map(|status| status.short_of_session_slots)
            {
                writeln!(
                    out,
                    "  short of session slots: all {slots} are in use; \
                     raise nfs.max_session_slots and the server's limit, up to 1024"
                )?;
            }
        }

        for entry in &self.kernel.entries {
            if mounts
                .iter()
                .all(|mount| mount.entry_name != Some(&entry.name))
            {
                let (name, servers) = (
                    text::printable(&entry.name),
                    text::join(&entry.server, ", "),
                );
                writeln!(out, "[{name}]  {servers}  not mounted")?;
                self.print_paths(Some(entry), &[], out)?;
            }
        }
        if out.is_empty() {
            writeln!(out, "There is no NFS/RDMA mount, and no entry.")?;
        }
        Ok(())
    }
}
