// SPDX-License-Identifier: GPL-2.0

//! Changing the module's entries, so that a failure can be undone.

use crate::{kernel::Status, text};
use anyhow::{ensure, Context, Result};
use nix::fcntl::{Flock, FlockArg};
use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::Command,
};

const ROOT: &str = "/sys/kernel/config/xprtrdma_rust";

pub fn directory(name: impl AsRef<OsStr>) -> PathBuf {
    Path::new(ROOT).join(name.as_ref())
}

pub fn need_root() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "this needs root; try it with sudo"
    );
    Ok(())
}

/// By the C module's name, so that the package's rules decide which client this host gets.
pub fn load_module() -> Result<()> {
    if Status::read_if_loaded()?.is_none() {
        Command::new("modprobe")
            .arg("rpcrdma")
            .status()
            .context("modprobe")?;
    }
    Status::read().map(drop)
}

/// Keeps other runs of this program from changing entries.
pub fn lock() -> Result<Flock<File>> {
    let root = File::open(ROOT).with_context(|| {
        format!("{ROOT} (if it is missing, run 'mount -t configfs configfs /sys/kernel/config')")
    })?;
    Flock::lock(root, FlockArg::LockExclusive)
        .map_err(|(_, error)| error)
        .context(ROOT)
}

/// configfs takes each `write()` for a whole value, and an empty one for none.
pub fn write(file: &Path, value: &str) -> std::io::Result<()> {
    let mut file = File::options().write(true).open(file)?;
    file.write_all(format!("{value}\n").as_bytes())
}

enum Undo {
    Write(PathBuf, String),
    Remove(PathBuf),
}

/// Changes that are undone when this is dropped, unless they are kept.
#[derive(Default)]
pub struct Transaction(Vec<Undo>);

impl Transaction {
    /// Makes an entry, and marks it as ours.
    pub fn create(&mut self, name: &str) -> Result<PathBuf> {
        let directory = directory(name);
        fs::create_dir(&directory).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => {
                anyhow::anyhow!(
                    "another network namespace has an entry '{name}'; rename the section"
                )
            }
            _ => anyhow::Error::new(error).context(format!("cannot make the entry '{name}'")),
        })?;
        self.0.push(Undo::Remove(directory.clone()));
        self.set(directory.join("managed"), "1")?;
        Ok(directory)
    }

    pub fn set(&mut self, file: PathBuf, value: &str) -> Result<()> {
        let name = || {
            format!(
                "cannot set {} (the kernel's log may say why)",
                file.display()
            )
        };
        let old = fs::read_to_string(&file).with_context(name)?;
        if old.trim_end() != value {
            write(&file, value).with_context(name)?;
            self.0.push(Undo::Write(file, old.trim_end().to_owned()));
        }
        Ok(())
    }

    pub fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        for undo in self.0.iter().rev() {
            let (file, result) = match undo {
                Undo::Write(file, old) => (file, write(file, old)),
                Undo::Remove(directory) => (directory, fs::remove_dir(directory)),
            };
            if let Err(error) = result {
                text::warn(format_args!("cannot restore {}: {error}", file.display()));
            }
        }
    }
}

/// Runs `f` so that an interrupt takes effect only afterwards, and leaves no change half made.
pub fn uninterrupted<R>(f: impl FnOnce() -> Result<R>) -> Result<R> {
    use nix::sys::signal::{SigSet, SigmaskHow, Signal::*};
    let before =
        SigSet::from_iter([SIGHUP, SIGINT, SIGTERM]).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let result = f();
    before.thread_set_mask()?;
    result
}
