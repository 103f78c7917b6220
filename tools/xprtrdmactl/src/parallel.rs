// SPDX-License-Identifier: GPL-2.0

//! Waiting for several things at once.

use std::{panic, thread};

/// Calls `f` for each item, in a thread of its own.
pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    f: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let f = &f;
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(move || f(item)))
            .collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|why| panic::resume_unwind(why)))
            .collect()
    })
}
