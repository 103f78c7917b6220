// SPDX-License-Identifier: GPL-2.0

//! Spreading a server's transports over several pairs of addresses.

pub(crate) mod configfs;
pub(crate) mod departure;
pub(crate) mod path;
pub(crate) mod scout;
pub(crate) mod steering;
pub(crate) mod table;
mod values;
