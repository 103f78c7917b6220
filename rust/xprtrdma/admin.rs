// SPDX-License-Identifier: GPL-2.0

//! What an administrator reads and writes: configfs, `/proc`, debugfs and mountstats.
//!
//! None of this is on the way of a call. The names and formats are an interface, which
//! `Documentation/admin-guide.rst` and `Documentation/multipath.rst` describe.

mod check;
pub(crate) mod configfs;
pub(crate) mod debugfs;
pub(crate) mod mountstats;
pub(crate) mod status;
mod values;

#[cfg(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND)]
mod append;
#[cfg(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND)]
use append::FileWriter;

#[cfg(not(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND))]
mod replace;
#[cfg(not(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND))]
use replace::FileWriter;
