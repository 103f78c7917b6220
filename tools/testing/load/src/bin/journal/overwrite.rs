// SPDX-License-Identifier: GPL-2.0

//! The second writer. It runs in the server, where it sees a WRITE that the client has not yet
//! heard the end of, and overwrites and syncs its bytes. It prints the file's name and size each time.

use crate::{
    operation::{SECOND_WRITERS_BYTE, SHARED_FILES},
    Result,
};
use std::{fs::File, io, os::unix::fs::FileExt, thread, time::Duration};

/// Much less than a failover takes.
const PAUSE: Duration = Duration::from_millis(200);

pub fn run() -> Result<()> {
    let mut files = Vec::new();
    for name in SHARED_FILES {
        files.push((name, File::options().write(true).open(name)?, 0));
    }
    let order_to_end = thread::spawn(|| io::stdin().read_line(&mut String::new()));
    loop {
        let is_last_pass = order_to_end.is_finished();
        for (name, file, done) in &mut files {
            let size = file.metadata()?.len();
            if size > *done {
                file.write_all_at(&vec![SECOND_WRITERS_BYTE; (size - *done) as usize], *done)?;
                file.sync_data()?;
                println!("{name} {size}");
                *done = size;
            }
        }
        if is_last_pass {
            return Ok(());
        }
        thread::sleep(PAUSE);
    }
}
