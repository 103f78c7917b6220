// SPDX-License-Identifier: GPL-2.0

//! A transport's counters, and its line in `/proc/self/mountstats`.

use crate::transport::RdmaTransport;
use kernel::{
    seq_file::SeqFile,
    seq_print,
    sync::atomic::{Atomic, Relaxed},
};
use kernel_ext::sunrpc::Xprt;

pub(crate) struct Counter(Atomic<u64>);

impl Default for Counter {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl Counter {
    pub(crate) fn add(&self, amount: usize) {
        if amount != 0 {
            self.0.add(amount as u64, Relaxed);
        }
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct Stats {
    pub(crate) read_segments: Counter,
    pub(crate) write_segments: Counter,
    pub(crate) reply_segments: Counter,
    /// Bytes of Write and Reply chunks that were offered.
    pub(crate) offered_bytes: Counter,
    /// Bytes that the server put in them.
    pub(crate) placed_bytes: Counter,
    /// Bytes of inline calls that were copied from beyond their heads.
    pub(crate) pulled_up_bytes: Counter,
    /// Bytes of inline replies that were copied into payload pages.
    pub(crate) fixed_up_bytes: Counter,
    pub(crate) failed_marshals: Counter,
    pub(crate) bad_replies: Counter,
    pub(crate) long_calls: Counter,
    pub(crate) regions_allocated: Counter,
    pub(crate) local_invalidations: Counter,
    pub(crate) send_queue_full: Counter,

    // Tools read mountstats by position, so these are in debugfs only.
    pub(crate) slot_waits: Counter,
    pub(crate) sends: Counter,
    pub(crate) sends_signalled: Counter,
    pub(crate) remote_invalidations: Counter,
    pub(crate) callbacks: Counter,
    pub(crate) probes: Counter,
}

pub(crate) fn print_mountstats(xprt: &Xprt<RdmaTransport>, file: &SeqFile) {
    // The C client prints these columns too, and nothing there ever changes them.
    const UNUSED: u64 = 0;

    let (rpc, stats) = (xprt.counters(), &xprt.stats);
    let columns: [u64; 27] = [
        UNUSED, // port
        rpc.binds as u64,
        rpc.connects as u64,
        rpc.connect_seconds as u64,
        rpc.idle_seconds as u64,
        rpc.sends as u64,
        rpc.receives as u64,
        rpc.bad_xids as u64,
        rpc.summed_in_flight,
        rpc.summed_backlog,
        stats.read_segments.get(),
        stats.write_segments.get(),
        stats.reply_segments.get(),
        stats.offered_bytes.get(),
        stats.placed_bytes.get(),
        stats.pulled_up_bytes.get(),
        stats.fixed_up_bytes.get(),
        rpc.regrown_bytes,
        stats.failed_marshals.get(),
        stats.bad_replies.get(),
        stats.long_calls.get(),
        UNUSED, // regions recycled
        UNUSED, // regions orphaned
        stats.regions_allocated.get(),
        stats.local_invalidations.get(),
        stats.send_queue_full.get(),
        UNUSED, // replies that waited for a Send
    ];

    seq_print!(file, "\txprt:\trdma");
    for column in columns {
        seq_print!(file, " {column}");
    }
    seq_print!(file, "\n");
}
