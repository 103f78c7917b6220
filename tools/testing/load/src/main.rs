// SPDX-License-Identifier: GPL-2.0

//! Usage: `load MOUNT DIRECTORY WORK:BYTES:DEPTH:COUNT...`
//!
//! Runs each workload in DIRECTORY of an NFS mount, and prints what it cost as a line of JSON. fio does
//! not fit here: starting one of its jobs costs more instructions than a whole sample.

mod counters;
mod direct_io;
mod metadata;

use counters::Counters;
use std::{
    env,
    error::Error,
    path::Path,
    time::{Duration, Instant},
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Work that is set up, so that running it costs only the operations.
trait Workload {
    /// Does `count` operations, and returns how long each took.
    fn run(&mut self, count: usize) -> Result<Vec<Duration>>;
}

fn measure(mount: &str, directory: &Path, case: &str) -> Result<()> {
    let [work, bytes, depth, count] = case.split(':').collect::<Vec<_>>()[..] else {
        return Err(format!("'{case}' is not WORK:BYTES:DEPTH:COUNT").into());
    };
    let (bytes, depth, count): (usize, usize, usize) =
        (bytes.parse()?, depth.parse()?, count.parse()?);
    let mut workload: Box<dyn Workload> = match work {
        "getattr" => Box::new(metadata::Threads::new(directory, depth, metadata::getattr)?),
        "create" => Box::new(metadata::Threads::new(directory, depth, metadata::create)?),
        "read" | "write" => Box::new(direct_io::Queue::new(directory, work, bytes, depth)?),
        _ => return Err(format!("there is no work '{work}'").into()),
    };

    // Pools and NFSv4.1's slot table grow on first use. Beside a large transfer that is nothing.
    if bytes < 1 << 20 {
        workload.run((count / 4).max(depth))?;
    }
    counters::forget_completions()?;
    let (before, start) = (Counters::read(mount)?, Instant::now());
    let mut latencies = workload.run(count)?;
    let (elapsed, after) = (start.elapsed(), Counters::read(mount)?);

    let operations = latencies.len();
    if after.calls - before.calls < operations as u64 {
        return Err(format!("{case} was served from a cache").into());
    }
    latencies.sort();
    let percentile = |p: usize| latencies[(operations * p).div_ceil(100) - 1].as_micros();
    println!(
        r#"{{"work":"{work}","bytes":{bytes},"depth":{depth},"per_second":{:.2},"p50_us":{},"p99_us":{},{}}}"#,
        operations as f64 / elapsed.as_secs_f64(),
        percentile(50),
        percentile(99),
        after.json_since(&before, operations)?,
    );
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [mount, directory, cases @ ..] = &arguments[..] else {
        return Err("usage: load MOUNT DIRECTORY WORK:BYTES:DEPTH:COUNT...".into());
    };
    cases
        .iter()
        .try_for_each(|case| measure(mount, Path::new(directory), case))
}
