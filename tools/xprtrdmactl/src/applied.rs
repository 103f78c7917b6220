// SPDX-License-Identifier: GPL-2.0

//! What was last applied in this network namespace. It is kept in `/run`, where anyone can read it.

use crate::{
    check::screen::LeftOut,
    config::Section,
    host::{Host, Interface},
    plan::entries::Entry,
};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::ErrorKind,
    net::IpAddr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

const DIRECTORY: &str = "/run/xprtrdmactl";

/// Version 0.2 wrote only `sections`, and more that is no longer needed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Applied {
    pub sections: Vec<Section>,
    pub left_out: Vec<LeftOut>,
    /// On the sections, for `status`, which asks no name server.
    pub notes: Vec<String>,
    /// The adapter that last had each path's local address.
    pub adapters: BTreeMap<IpAddr, Interface>,
}

impl Applied {
    fn file() -> Result<PathBuf> {
        const NAMESPACE: &str = "/proc/self/ns/net";
        let namespace = fs::metadata(NAMESPACE).context(NAMESPACE)?.ino();
        Ok(Path::new(DIRECTORY).join(format!("applied-{namespace}.json")))
    }

    /// It is empty if nothing has been applied.
    pub fn load() -> Result<Self> {
        let file = Self::file()?;
        let read = || match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(Self::default()),
            json => Ok(serde_json::from_slice(&json?)?),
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

    pub fn remember_adapters(&mut self, host: &Host, entries: &[Entry]) {
        let paths = entries.iter().flat_map(|entry| &entry.paths);
        let locals: BTreeSet<_> = paths.map(|path| path.local).collect();
        self.adapters.retain(|local, _| locals.contains(local));
        for local in locals {
            if let Some(adapter) = host.interface_with(local).filter(|i| i.is_usable()) {
                self.adapters.insert(local, adapter.clone());
            }
        }
    }

    /// Why there are fewer paths than the administrator may expect.
    pub fn remarks(&self) -> Vec<String> {
        let left_out = self.left_out.iter().map(LeftOut::to_string);
        left_out.chain(self.notes.iter().cloned()).collect()
    }
}
