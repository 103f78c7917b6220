// SPDX-License-Identifier: GPL-2.0

//! Runs the plans, and prints `START END ok|repeated OPERATION` for each step. The times are
//! microseconds since the epoch.

use crate::{
    operation::{burst_extents, Operation, BURST_FILE_BYTES},
    plans::{self, Plan},
    Result,
};
use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, UNIX_EPOCH},
};

/// Short enough that every worker has a call on a path before the path is given up.
const PAUSE: Duration = Duration::from_millis(400);
const BURST_FILE: &str = "burst";

#[derive(Default)]
struct Worker {
    /// The file that it writes. It stays open, so that a write is the only call of its step.
    file: Option<File>,
}

impl Worker {
    fn file(&mut self, name: &str) -> io::Result<&File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => File::options()
                .read(true)
                .write(true)
                .custom_flags(libc::O_DIRECT | libc::O_SYNC)
                .open(name)?,
        };
        Ok(self.file.insert(file))
    }

    fn perform(&mut self, operation: &Operation) -> io::Result<()> {
        match operation {
            Operation::Create(name) => File::create_new(name).map(drop),
            Operation::Write(name, at) => {
                self.file(name)?.write_all_at(&at.data(), at.offset as u64)
            }
            Operation::Read(name, at) => {
                let mut data = vec![0; at.length];
                self.file(name)?
                    .read_exact_at(&mut data, at.offset as u64)?;
                if data != at.data() {
                    return Err(io::Error::other("wrong data"));
                }
                Ok(())
            }
            Operation::Truncate(name, size) => self.file(name)?.set_len(*size as u64),
            Operation::Burst(name) => {
                let file = self.file(name)?;
                for at in burst_extents() {
                    file.write_all_at(&at.data(), at.offset as u64)?;
                }
                file.sync_all()
            }
            Operation::Rename(from, to) => fs::rename(from, to),
            Operation::Remove(name) => fs::remove_file(name),
            Operation::MakeDirectory(name) => fs::create_dir(name),
            Operation::RemoveDirectory(name) => fs::remove_dir(name),
        }
    }

    fn step(&mut self, operation: &Operation) -> Result<()> {
        let start = UNIX_EPOCH.elapsed()?.as_micros();
        let outcome = match (self.perform(operation), operation.error_if_repeated()) {
            (Ok(()), _) => "ok",
            (Err(error), Some(code)) if error.raw_os_error() == Some(code) => "repeated",
            (Err(error), _) => return Err(format!("{operation}: {error}").into()),
        };
        let end = UNIX_EPOCH.elapsed()?.as_micros();
        println!("{start} {end} {outcome} {operation}");
        Ok(())
    }
}

fn follow(plan: Plan, stop: &AtomicBool) -> Result<()> {
    let mut worker = Worker::default();
    for operation in plan.take_while(|_| !stop.load(Relaxed)) {
        worker.step(&operation)?;
        // All workers call at the same moments. SUNRPC would steer single calls around a transport
        // that already has one waiting.
        let late = UNIX_EPOCH.elapsed()?.as_micros() % PAUSE.as_micros();
        thread::sleep(PAUSE - Duration::from_micros(late as u64));
    }
    Ok(())
}

fn burst_on_request() -> Result<()> {
    let mut worker = Worker::default();
    worker.step(&Operation::Create(BURST_FILE.into()))?;
    // Buffered, and opened while the server still answers.
    worker.file = Some(File::options().write(true).open(BURST_FILE)?);
    // Or NFS would wait for the server's word on the size before it wrote beyond the end.
    worker.step(&Operation::Truncate(BURST_FILE.into(), BURST_FILE_BYTES))?;
    for line in io::stdin().lines() {
        line?;
        worker.step(&Operation::Burst(BURST_FILE.into()))?;
    }
    Ok(())
}

pub fn run() -> Result<()> {
    let (plans, stop) = (plans::all(), &AtomicBool::new(false));
    for (directory, _) in &plans {
        Worker::default().step(&Operation::MakeDirectory(directory.to_string()))?;
    }
    thread::scope(|scope| {
        let workers = plans.map(|(_, plan)| scope.spawn(move || follow(plan, stop)));
        let result = burst_on_request();
        stop.store(true, Relaxed);
        for worker in workers {
            worker.join().map_err(|_| "a worker panicked")??;
        }
        result
    })
}
