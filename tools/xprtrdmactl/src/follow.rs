// SPDX-License-Identifier: GPL-2.0

//! `follow`: applies the last configuration again when interfaces or names may have changed.
//!
//! It never reads the files, so an edit takes effect only with `apply`.

use crate::{
    apply,
    config::Section,
    configfs,
    host::Host,
    kernel::Status,
    plan::{Facts, Names},
    text,
};
use anyhow::{bail, Context, Result};
use serde::{Deserialize, Serialize};
use std::{
    fs,
    io::{BufRead, BufReader, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

const DIRECTORY: &str = "/run/xprtrdmactl";
/// The pause doubles from one to the other, as an RDMA device can follow its interface in silence.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// What was last applied in this network namespace, and what was known then.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub sections: Vec<Section>,
    host: Host,
    names: Names,
}

impl Applied {
    pub fn new(sections: Vec<Section>, facts: &Facts) -> Self {
        Self {
            sections,
            host: facts.host.clone(),
            names: facts.names.clone(),
        }
    }

    fn file() -> Result<PathBuf> {
        const NAMESPACE: &str = "/proc/self/ns/net";
        let namespace = fs::metadata(NAMESPACE).context(NAMESPACE)?.ino();
        Ok(Path::new(DIRECTORY).join(format!("applied-{namespace}.json")))
    }

    pub fn load() -> Result<Option<Self>> {
        let file = Self::file()?;
        let read = || match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(None),
            json => Ok(Some(serde_json::from_slice(&json?)?)),
        };
        read().with_context(|| file.display().to_string())
    }

    pub fn save(&self) -> Result<()> {
        let (file, json) = (Self::file()?, serde_json::to_vec(self)?);
        let draft = file.with_extension("new");
        let save = || {
            fs::create_dir_all(DIRECTORY)?;
            fs::write(&draft, json)?;
            fs::rename(&draft, &file)
        };
        save().with_context(|| file.display().to_string())
    }

    /// Puts back what has only gone missing. The path of a failed adapter must stay, to be shown as
    /// down and to keep the calls that wait for it, and network managers take its address away.
    pub fn fill_gaps(&self, facts: &mut Facts) {
        for (name, found) in facts.names.iter_mut().filter(|(_, found)| found.is_err()) {
            *found = self
                .names
                .get(name)
                .filter(|known| known.is_ok())
                .unwrap_or(found)
                .clone();
        }
        let host = &mut facts.host;
        for old in self.host.interfaces.iter().filter(|old| old.is_usable()) {
            let lost = old
                .addresses
                .iter()
                .filter(|old| host.interface_with(old.address).is_none());
            let lost: Vec<_> = lost.copied().collect();
            let Some(new) = host.interfaces.iter_mut().find(|new| new.name == old.name) else {
                // With its addresses on another interface, it has been renamed or replaced.
                if lost.len() == old.addresses.len() {
                    host.interfaces.push(old.clone());
                }
                continue;
            };
            let has_family = |ipv4| new.addresses.iter().any(|a| a.address.is_ipv4() == ipv4);
            let unreplaced: Vec<_> = lost
                .into_iter()
                .filter(|a| !has_family(a.address.is_ipv4()))
                .collect();
            if !unreplaced.is_empty() || !new.is_active() {
                new.routes.clone_from(&old.routes);
            }
            new.addresses.extend(unreplaced);
            if new.ports.is_empty() {
                new.ports.clone_from(&old.ports);
            }
        }
    }
}

/// Returns what is missing.
fn refresh() -> Result<String> {
    let Some(applied) = Applied::load()?.filter(|applied| !applied.sections.is_empty()) else {
        return Ok(String::new());
    };
    // DNS may take long, so the lock comes after it.
    let mut facts = apply::gather(&applied.sections)?;
    applied.fill_gaps(&mut facts);
    Status::read()?;
    let _lock = configfs::lock()?;
    if Applied::load()?.as_ref() != Some(&applied) {
        return Ok(String::new());
    }

    let kernel = Status::read()?;
    let entries = facts.plan(&applied.sections, &kernel)?;
    let changes = apply::describe(&entries, &kernel, &facts.host, false)?;
    apply::commit(&entries, &kernel, || {
        Applied::new(applied.sections, &facts).save()
    })?;
    text::warn(changes);
    Ok(text::join(
        entries.iter().flat_map(|entry| &entry.missing),
        "\n",
    ))
}

pub fn run() -> Result<()> {
    configfs::need_root()?;
    let mut monitor = Command::new("ip");
    monitor
        .args(["-oneline", "monitor", "link", "address"])
        .stdout(Stdio::piped());
    let mut monitor = monitor.spawn().context("'ip monitor', of iproute2")?;
    let lines = BufReader::new(monitor.stdout.take().context("no pipe")?).split(b'\n');
    let (sender, events) = mpsc::sync_channel(1);
    // The thread inherits the blocked signals, which leaves them to the one that makes changes.
    configfs::uninterrupted(|| {
        thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .for_each(|_| _ = sender.try_send(()))
        });
        Ok(())
    })?;

    let (mut pause, mut said) = (FIRST_PAUSE, String::new());
    loop {
        let news = refresh().unwrap_or_else(|error| format!("{error:#}"));
        if news != said {
            text::warn(&news);
            said = news;
        }
        thread::sleep(FIRST_PAUSE);
        pause = match events.recv_timeout(pause) {
            Ok(()) => FIRST_PAUSE,
            Err(RecvTimeoutError::Timeout) => (2 * pause).min(LONGEST_PAUSE),
            Err(RecvTimeoutError::Disconnected) => {
                bail!("'ip monitor' has ended: {}", monitor.wait()?)
            }
        };
    }
}
