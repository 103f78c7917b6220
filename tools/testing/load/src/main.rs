// SPDX-License-Identifier: GPL-2.0

//! Usage: `load MOUNT DIRECTORY WORK:BYTES:DEPTH:COUNT...`
//!
//! Runs each workload in DIRECTORY of an NFS mount, and prints what it cost as a line of JSON. fio does
//! not fit here: starting one of its jobs costs more instructions than a whole sample.

mod adapter;
mod buffered_io;
mod counters;
mod direct_io;
mod metadata;
mod profile;
mod symbols;

use adapter::AdapterCounters;
use counters::Counters;
use profile::Profiler;
use std::{
    env,
    error::Error,
    path::Path,
    time::{Duration, Instant},
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Work that is set up, so that running it costs only the operations.
trait Workload {
    /// Does what a run of `count` operations needs first, and is not measured.
    fn prepare(&mut self, _count: usize) -> Result<()> {
        Ok(())
    }

    /// Does `count` operations, and returns how long each took.
    fn run(&mut self, count: usize) -> Result<Vec<Duration>>;

    /// With fewer calls than this, a cache has answered.
    fn fewest_calls(&self, operations: usize) -> usize {
        operations
    }
}

/// The members of a JSON object with each total's share for one operation.
fn per_operation(totals: &[(&str, u64)], operations: usize) -> String {
    let members = totals
        .iter()
        .map(|(key, total)| format!(r#""{key}":{:.3}"#, *total as f64 / operations as f64));
    members.collect::<Vec<_>>().join(",")
}

fn measure(mount: &str, directory: &Path, case: &str, profiler: Option<&Profiler>) -> Result<()> {
    let [work, bytes, depth, count] = case.split(':').collect::<Vec<_>>()[..] else {
        return Err(format!("'{case}' is not WORK:BYTES:DEPTH:COUNT").into());
    };
    let (bytes, depth, count): (usize, usize, usize) =
        (bytes.parse()?, depth.parse()?, count.parse()?);
    let mut workload: Box<dyn Workload> = match work {
        "getattr" => Box::new(metadata::Threads::new(directory, depth, metadata::getattr)?),
        "create" => Box::new(metadata::Threads::new(directory, depth, metadata::create)?),
        "read" | "write" => Box::new(direct_io::Queue::new(directory, work, bytes, depth)?),
        "buffered_read" | "buffered_write" => {
            Box::new(buffered_io::Stream::new(directory, work, bytes)?)
        }
        _ => return Err(format!("there is no work '{work}'").into()),
    };

    // Pools and NFSv4.1's slot table grow on first use. A short sample of large transfers is for a
    // soft device, where they are slow and dwarf that.
    if bytes < 1 << 20 || count >= 64 {
        let warm_up = (count / 4).max(depth);
        workload.prepare(warm_up)?;
        workload.run(warm_up)?;
    }
    workload.prepare(count)?;
    let adapter_before = AdapterCounters::read()?;
    counters::forget_completions()?;
    let (before, start) = (Counters::read(mount)?, Instant::now());
    profile::start();
    let mut latencies = workload.run(count)?;
    profile::stop();
    let (elapsed, after) = (start.elapsed(), Counters::read(mount)?);
    let adapter_after = AdapterCounters::read()?;

    let operations = latencies.len();
    if after.calls - before.calls < workload.fewest_calls(operations) as u64 {
        return Err(format!("{case} was served from a cache").into());
    }
    let mut members = vec![after.json_since(&before, operations)?];
    if let Some((after, before)) = adapter_after.zip(adapter_before) {
        members.push(after.json_since(&before, operations));
    }
    if let Some(profiler) = profiler {
        members.push(profiler.json(operations)?);
    }
    latencies.sort();
    let percentile = |p: usize| latencies[(operations * p).div_ceil(100) - 1].as_micros();
    println!(
        r#"{{"work":"{work}","bytes":{bytes},"depth":{depth},"per_second":{:.2},"p50_us":{},"p99_us":{},{}}}"#,
        operations as f64 / elapsed.as_secs_f64(),
        percentile(50),
        percentile(99),
        members.join(","),
    );
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [mount, directory, cases @ ..] = &arguments[..] else {
        return Err("usage: load MOUNT DIRECTORY WORK:BYTES:DEPTH:COUNT...".into());
    };
    let profiler = Profiler::from_environment()?;
    cases
        .iter()
        .try_for_each(|case| measure(mount, Path::new(directory), case, profiler.as_ref()))
}
