// SPDX-License-Identifier: GPL-2.0

//! The guest's instructions, as the plugin of `scripts/lab --profile` counts them.

use crate::{symbols::Symbols, Result};
use std::{cmp::Reverse, collections::BTreeMap, env, fs};

/// Names the file that the plugin writes.
const COUNTS_VARIABLE: &str = "INSTRUCTION_COUNTS";
/// How many functions to list.
const TOP_VARIABLE: &str = "TOP_FUNCTIONS";

/// Executes a NOP whose displacement spells a word that the plugin knows.
macro_rules! mark {
    ($word:literal) => {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: The seven bytes are one NOP, which touches neither memory nor registers.
        unsafe {
            std::arch::asm!(".byte 0x0f, 0x1f, 0x80", concat!(".ascii \"", $word, "\""))
        }
    };
}

pub fn start() {
    mark!("from");
}

pub fn stop() {
    mark!("upto");
}

#[derive(Default)]
struct Cost {
    instructions: u64,
    entries: u64,
}

pub struct Profiler {
    counts: String,
    top: usize,
    symbols: Symbols,
}

impl Profiler {
    pub fn from_environment() -> Result<Option<Self>> {
        let Ok(counts) = env::var(COUNTS_VARIABLE) else {
            return Ok(None);
        };
        let symbols = Symbols::read()?;
        // The first marker of a boot has QEMU translate everything again, which no sample should wait for.
        start();
        Ok(Some(Self {
            counts,
            top: env::var(TOP_VARIABLE).map_or(Ok(0), |top| top.parse())?,
            symbols,
        }))
    }

    /// The members of a JSON object with the cost of one operation between `start` and `stop`.
    pub fn json(&self, operations: usize) -> Result<String> {
        let text = fs::read_to_string(&self.counts)
            .map_err(|error| format!("the plugin has not written {}: {error}", self.counts))?;
        // So that no later sample can take it for its own.
        fs::remove_file(&self.counts)?;

        let (mut all, mut in_client, mut locks, mut string_steps) = (0, 0, 0, 0);
        let mut costs = BTreeMap::<u64, Cost>::new();
        for line in text.lines() {
            let [address, executions, kind] = line.split(' ').collect::<Vec<_>>()[..] else {
                return Err(format!("the plugin wrote '{line}'").into());
            };
            let (address, executions) = (u64::from_str_radix(address, 16)?, executions.parse()?);
            let function = self.symbols.around(address);
            let cost = costs.entry(function.address).or_default();
            cost.instructions += executions;
            if address == function.address && address != 0 {
                cost.entries = executions;
            }

            all += executions;
            if kind == "string" {
                string_steps += executions;
            }
            if function.is_in_client() {
                in_client += executions;
                if u64::from_str_radix(kind, 16).is_ok_and(|target| self.is_lock(target)) {
                    locks += executions;
                }
            }
        }

        let members = crate::per_operation(
            &[
                ("instructions", all),
                ("module_instructions", in_client),
                ("string_steps", string_steps),
                ("locks", locks),
            ],
            operations,
        );
        let functions = self.dearest(costs, operations);
        Ok(format!(r#"{members},"functions":[{functions}]"#))
    }

    fn is_lock(&self, target: u64) -> bool {
        let function = self.symbols.around(target);
        function.address == target && function.takes_lock()
    }

    fn dearest(&self, costs: BTreeMap<u64, Cost>, operations: usize) -> String {
        let mut costs = Vec::from_iter(costs);
        costs.sort_by_key(|(_, cost)| Reverse(cost.instructions));
        let objects = costs.iter().take(self.top).map(|(address, cost)| {
            let name = self.symbols.around(*address).name.replace('\t', " ");
            let totals = [
                ("instructions", cost.instructions),
                ("entries", cost.entries),
            ];
            let members = crate::per_operation(&totals, operations);
            format!(r#"{{"name":"{name}",{members}}}"#)
        });
        objects.collect::<Vec<_>>().join(",")
    }
}
