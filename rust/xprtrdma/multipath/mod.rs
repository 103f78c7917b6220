// SPDX-License-Identifier: GPL-2.0

//! Spreading a server's transports over several pairs of addresses.

pub(crate) mod path;
pub(crate) mod table;
pub(crate) mod values;

#[cfg(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND)]
mod append;
#[cfg(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND)]
pub(crate) use append::Writer;

#[cfg(not(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND))]
mod replace;
#[cfg(not(CONFIG_XPRTRDMA_RUST_CONFIGFS_APPEND))]
pub(crate) use replace::Writer;
