// SPDX-License-Identifier: GPL-2.0

//! Sequential reads and writes through the page cache, where the kernel chooses sizes and depth.

use crate::{Result, Workload};
use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::fd::AsRawFd,
    path::Path,
    time::{Duration, Instant},
};

pub struct Stream {
    file: File,
    buffer: Vec<u8>,
    reads: bool,
}

impl Stream {
    pub fn new(directory: &Path, work: &str, bytes: usize) -> Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true);
        Ok(Self {
            file: options.open(directory.join("stream"))?,
            buffer: vec![0x5a; bytes],
            reads: work == "buffered_read",
        })
    }

    fn drop_cache(&self) -> io::Result<()> {
        // SAFETY: This takes no memory.
        match unsafe { libc::posix_fadvise(self.file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) }
        {
            0 => Ok(()),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }
}

impl Workload for Stream {
    fn prepare(&mut self, count: usize) -> Result<()> {
        self.file.set_len(0)?;
        self.file.rewind()?;
        if self.reads {
            (0..count).try_for_each(|_| self.file.write_all(&self.buffer))?;
            self.file.sync_all()?;
            self.drop_cache()?;
            self.file.rewind()?;
        }
        Ok(())
    }

    fn run(&mut self, count: usize) -> Result<Vec<Duration>> {
        let mut latencies = Vec::with_capacity(count);
        for _ in 0..count {
            let start = Instant::now();
            if self.reads {
                self.file.read_exact(&mut self.buffer)?;
            } else {
                self.file.write_all(&self.buffer)?;
            }
            latencies.push(start.elapsed());
        }
        self.file.sync_all()?;
        Ok(latencies)
    }

    /// No READ or WRITE carries more than 4 MiB.
    fn fewest_calls(&self, operations: usize) -> usize {
        (operations * self.buffer.len()).div_ceil(4 << 20)
    }
}
