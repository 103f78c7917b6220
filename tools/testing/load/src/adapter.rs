// SPDX-License-Identifier: GPL-2.0

//! What the client's emulated adapter counts. This asks as the guests' program `adapter` does:
//! starting that for each counter would take longer than a sample.

use crate::Result;
use std::{
    env, fs,
    path::Path,
    process, thread,
    time::{Duration, Instant},
};

/// Names the directory in which the adapters take commands.
const REQUESTS_VARIABLE: &str = "ADAPTER_REQUESTS";
const PATIENCE: Duration = Duration::from_secs(60);

pub struct AdapterCounters {
    doorbells: u64,
    interrupts: u64,
}

fn count(requests: &Path, counter: &str) -> Result<u64> {
    let request = requests.join(format!("load-{}.request", process::id()));
    let (reply, start) = (request.with_extension("reply"), Instant::now());
    fs::write(request, format!("count client0 {counter}\n"))?;
    while !reply.exists() {
        if start.elapsed() > PATIENCE {
            return Err("the adapter does not answer".into());
        }
        thread::sleep(Duration::from_millis(2));
    }
    let text = fs::read_to_string(&reply)?;
    fs::remove_file(reply)?;
    match text.trim().split_once(' ') {
        Some(("0", number)) => Ok(number.parse()?),
        _ => Err(format!("the adapter answered '{}'", text.trim()).into()),
    }
}

impl AdapterCounters {
    pub fn read() -> Result<Option<Self>> {
        let Ok(requests) = env::var(REQUESTS_VARIABLE) else {
            return Ok(None);
        };
        let count = |counter| count(Path::new(&requests), counter);
        Ok(Some(Self {
            doorbells: count("send_doorbells")? + count("receive_doorbells")?,
            interrupts: count("interrupts")?,
        }))
    }

    /// The members of a JSON object with the cost of one operation.
    pub fn json_since(&self, before: &Self, operations: usize) -> String {
        let totals = [
            ("doorbells", self.doorbells - before.doorbells),
            ("interrupts", self.interrupts - before.interrupts),
        ];
        crate::per_operation(&totals, operations)
    }
}
