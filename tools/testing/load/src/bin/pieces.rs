// SPDX-License-Identifier: GPL-2.0

//! Usage: pieces read|write FILE SIZE...
//!
//! Makes one direct read, or one direct write of random bytes, for each SIZE, and prints what
//! cksum(1) would of them all. The buffers do not start on a page boundary. It does in one process
//! what would take three, each of which costs an emulated debug kernel up to two seconds.

use std::{
    error::Error,
    fs::File,
    hash::{BuildHasher, RandomState},
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
};

const PAGE: usize = 4096;
const OFFSET_IN_PAGE: usize = 48;

/// POSIX's CRC, which covers the length too.
fn cksum(bytes: &[u8]) -> u32 {
    let step = |crc: u32, _| (crc << 1) ^ if crc >> 31 == 0 { 0 } else { 0x04c1_1db7 };
    let table: Vec<_> = (0..256).map(|byte| (0..8).fold(byte << 24, step)).collect();
    let len = std::iter::successors(Some(bytes.len()), |len| Some(len >> 8));
    let len = len.take_while(|len| *len != 0).map(|len| len as u8);
    !bytes.iter().copied().chain(len).fold(0, |crc: u32, byte| {
        (crc << 8) ^ table[usize::from((crc >> 24) as u8 ^ byte)]
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (writes, path, sizes) = match &arguments[..] {
        [mode, path, sizes @ ..] if mode == "read" || mode == "write" => {
            (mode == "write", path, sizes)
        }
        _ => return Err("usage: pieces read|write FILE SIZE...".into()),
    };
    let mut options = File::options();
    options
        .read(!writes)
        .write(writes)
        .create(writes)
        .custom_flags(libc::O_DIRECT);
    let mut file = options.open(path)?;

    let (random, mut all) = (RandomState::new(), Vec::new());
    for size in sizes {
        let size: usize = size.parse()?;
        let mut memory = vec![0; size + 2 * PAGE];
        let start = memory.as_ptr().align_offset(PAGE) + OFFSET_IN_PAGE;
        let buffer = &mut memory[start..][..size];
        let done = if writes {
            for (index, word) in buffer.chunks_mut(8).enumerate() {
                word.copy_from_slice(
                    &random.hash_one((all.len(), index)).to_ne_bytes()[..word.len()],
                );
            }
            file.write(buffer)?
        } else {
            file.read(buffer)?
        };
        if done != size {
            return Err(format!("{path}: {done} of {size} bytes").into());
        }
        all.extend_from_slice(buffer);
    }
    println!("{} {}", cksum(&all), all.len());
    Ok(())
}
