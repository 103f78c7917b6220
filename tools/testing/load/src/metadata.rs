// SPDX-License-Identifier: GPL-2.0

//! Operations that have no asynchronous form, so that depth takes threads.

use crate::{Result, Workload};
use std::{
    fs::{self, File},
    io,
    mem::MaybeUninit,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::mpsc::{channel, Receiver, Sender},
    thread,
    time::{Duration, Instant},
};

/// A thread's own directory: they would wait for each other in a shared one.
pub struct Place {
    directory: File,
    new_file: PathBuf,
}

type Operation = fn(&Place) -> io::Result<()>;

pub fn getattr(place: &Place) -> io::Result<()> {
    let (fd, mut status) = (place.directory.as_raw_fd(), MaybeUninit::uninit());
    let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_FORCE_SYNC;
    // SAFETY: The path is a C string, and `status` has room for the result.
    match unsafe {
        libc::statx(
            fd,
            c"".as_ptr(),
            flags,
            libc::STATX_MTIME,
            status.as_mut_ptr(),
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn create(place: &Place) -> io::Result<()> {
    File::create_new(&place.new_file)?;
    fs::remove_file(&place.new_file)
}

pub struct Threads {
    orders: Vec<Sender<usize>>,
    results: Receiver<io::Result<Vec<Duration>>>,
}

impl Threads {
    pub fn new(top: &Path, depth: usize, operation: Operation) -> Result<Self> {
        let (report, results) = channel();
        let mut orders = Vec::new();
        for number in 0..depth {
            let path = top.join(format!("thread-{number}"));
            fs::create_dir_all(&path)?;
            let place = Place {
                directory: File::open(&path)?,
                new_file: path.join("new"),
            };
            let (report, (order, counts)) = (report.clone(), channel());
            orders.push(order);
            thread::spawn(move || {
                let timed = |_| {
                    let start = Instant::now();
                    operation(&place).map(|()| start.elapsed())
                };
                let mut counts = counts.iter();
                counts.try_for_each(|count| report.send((0..count).map(timed).collect()))
            });
        }
        Ok(Self { orders, results })
    }
}

impl Workload for Threads {
    fn run(&mut self, count: usize) -> Result<Vec<Duration>> {
        for order in &self.orders {
            order.send(count.div_ceil(self.orders.len()))?;
        }
        let mut latencies = Vec::new();
        for _ in &self.orders {
            latencies.extend(self.results.recv()??);
        }
        Ok(latencies)
    }
}
