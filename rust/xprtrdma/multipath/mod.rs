// SPDX-License-Identifier: GPL-2.0

//! Spreading a server's transports over several pairs of addresses.

pub(crate) mod configfs;
pub(crate) mod path;
pub(crate) mod table;
mod values;

#[cfg(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND)]
mod append;
#[cfg(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND)]
use append::Writer;

#[cfg(not(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND))]
mod replace;
#[cfg(not(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND))]
use replace::Writer;
