// SPDX-License-Identifier: GPL-2.0

//! The running kernel's functions.

use crate::Result;
use std::fs;

const CLIENTS: [&str; 2] = ["[xprtrdma_rust]", "[rpcrdma]"];

/// How the names of the functions that take a lock begin, after any prefix of a wrapper.
const LOCKS: [&str; 8] = [
    "spin_lock",
    "spin_trylock",
    "mutex_lock",
    "mutex_trylock",
    "read_lock",
    "write_lock",
    "down_read",
    "down_write",
];

pub struct Function {
    pub address: u64,
    /// With the module in brackets after a tab, if it is in one.
    pub name: &'static str,
}

impl Function {
    pub fn is_in_client(&self) -> bool {
        CLIENTS.iter().any(|module| self.name.ends_with(module))
    }

    /// The client's other wrappers do not count, as they go on to call one of these.
    pub fn takes_lock(&self) -> bool {
        let name = self.name.trim_start_matches("rust_helper_");
        let name = name.trim_start_matches("_raw_");
        LOCKS.iter().any(|lock| name.starts_with(lock))
            || name.starts_with("rust_ext_bit_spin_lock")
    }
}

pub struct Symbols(Vec<Function>);

impl Symbols {
    pub fn read() -> Result<Self> {
        let mut functions = vec![Function {
            address: 0,
            name: "(user space)",
        }];
        for line in fs::read_to_string("/proc/kallsyms")?.leak().lines() {
            // Splitting at the spaces takes seconds under emulation.
            if let Some(" t " | " T " | " w " | " W ") = line.get(16..19) {
                let (address, name) = (u64::from_str_radix(&line[..16], 16)?, &line[19..]);
                functions.push(Function { address, name });
            }
        }
        functions.sort_by_key(|function| function.address);
        Ok(Self(functions))
    }

    pub fn around(&self, address: u64) -> &Function {
        let after = self.0.partition_point(|next| next.address <= address);
        &self.0[after - 1]
    }
}
