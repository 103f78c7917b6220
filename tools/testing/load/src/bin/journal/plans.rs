// SPDX-License-Identifier: GPL-2.0

//! What each worker does. A late copy of a call must leave damage that no later step hides, as the
//! disk is only looked at when the fault is over.

use crate::operation::{
    Extent,
    Operation::{self, *},
    SHARED_FILES,
};
use std::iter;

pub type Plan = Box<dyn Iterator<Item = Operation> + Send>;

const INLINE_BYTES: usize = 200;
/// Needs a chunk, and packets of the full size.
const CHUNK_BYTES: usize = 12_001;
const STEP: usize = 32;

/// Each works in a directory of that name, as workers would wait for each other in a shared one.
pub fn all() -> [(&'static str, Plan); 10] {
    [
        ("inline", overwrites("inline/file", INLINE_BYTES)),
        ("chunk", overwrites("chunk/file", CHUNK_BYTES)),
        ("shared0", appends(SHARED_FILES[0])),
        ("shared1", appends(SHARED_FILES[1])),
        ("shared2", appends(SHARED_FILES[2])),
        ("read", reads("read/file")),
        ("truncate", truncates("truncate/file")),
        ("rename", renames()),
        ("remove", removes()),
        ("mkdir", directories()),
    ]
}

fn on_new_file(name: &str, rest: impl Iterator<Item = Operation> + Send + 'static) -> Plan {
    Box::new(iter::once(Create(name.into())).chain(rest))
}

/// Each write covers all but the start of the one before, so each leaves some bytes for good.
fn overwrites(name: &'static str, length: usize) -> Plan {
    let write = move |offset| Write(name.into(), Extent { offset, length });
    on_new_file(name, (0..).step_by(STEP).map(write))
}

/// No write covers another, so only a second copy can undo what the second writer has done.
fn appends(name: &'static str) -> Plan {
    let length = INLINE_BYTES;
    let write = move |offset| Write(name.into(), Extent { offset, length });
    on_new_file(name, (0..).step_by(length).map(write))
}

fn reads(name: &'static str) -> Plan {
    let extent = Extent {
        offset: 0,
        length: CHUNK_BYTES,
    };
    let reads = iter::repeat_with(move || Read(name.into(), extent));
    on_new_file(name, iter::once(Write(name.into(), extent)).chain(reads))
}

/// The file grows, so a late truncate leaves a hole.
fn truncates(name: &'static str) -> Plan {
    let steps = move |offset| {
        let length = INLINE_BYTES;
        [
            Write(name.into(), Extent { offset, length }),
            Truncate(name.into(), offset + STEP),
        ]
    };
    on_new_file(name, (0..).step_by(STEP).flat_map(steps))
}

/// A late rename takes the second file's name away.
fn renames() -> Plan {
    Box::new((0..).flat_map(|number: u64| {
        let (from, to) = (format!("rename/{number}"), format!("rename/{number}.old"));
        [Create(from.clone()), Rename(from.clone(), to), Create(from)]
    }))
}

/// A late remove takes the second file away.
fn removes() -> Plan {
    Box::new((0..).flat_map(|number: u64| {
        [Create, Remove, Create].map(|operation| operation(format!("remove/{number}")))
    }))
}

/// A late mkdir brings the directory back.
fn directories() -> Plan {
    Box::new((0..).flat_map(|number: u64| {
        [MakeDirectory, RemoveDirectory].map(|operation| operation(format!("mkdir/{number}")))
    }))
}
