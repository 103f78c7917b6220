// SPDX-License-Identifier: GPL-2.0

//! What a path has carried. Each connection counts in memory of its own, and a reader adds them up.

use crate::stats::Counter;
use kernel::{
    new_spinlock,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, SpinLock},
};

#[derive(Default)]
struct Counters {
    calls: Counter,
    bytes: Counter,
}

impl Counters {
    fn key(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}

/// Calls, and the bytes of RPC messages in both directions.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) calls: u64,
    pub(crate) bytes: u64,
}

impl Totals {
    fn plus(self, counters: &Counters) -> Self {
        Self {
            calls: self.calls.wrapping_add(counters.calls.get()),
            bytes: self.bytes.wrapping_add(counters.bytes.get()),
        }
    }
}

struct Connections {
    closed: Totals,
    open: RBTree<usize, Arc<Counters>>,
}

#[pin_data]
pub(crate) struct Traffic {
    #[pin]
    connections: SpinLock<Connections>,
}

impl Traffic {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let connections = Connections {
            closed: Totals::default(),
            open: RBTree::new(),
        };
        let traffic = pin_init!(Self { connections <- new_spinlock!(connections) });
        Arc::pin_init(traffic, GFP_KERNEL)
    }

    pub(crate) fn totals(&self) -> Totals {
        let Connections { closed, open } = &*self.connections.lock();
        open.values().fold(*closed, |sum, open| sum.plus(open))
    }
}

/// Counts for one connection.
pub(crate) struct TrafficMeter {
    counters: Arc<Counters>,
    traffic: Arc<Traffic>,
}

impl TrafficMeter {
    pub(crate) fn new(traffic: &Arc<Traffic>) -> Result<Self> {
        let counters = Arc::new(Counters::default(), GFP_KERNEL)?;
        let node = RBTreeNode::new(counters.key(), counters.clone(), GFP_KERNEL)?;
        traffic.connections.lock().open.insert(node);
        Ok(Self {
            counters,
            traffic: traffic.clone(),
        })
    }

    #[inline]
    pub(crate) fn add(&self, calls: usize, bytes: usize) {
        self.counters.calls.add(calls);
        self.counters.bytes.add(bytes);
    }
}

impl Drop for TrafficMeter {
    fn drop(&mut self) {
        let Connections { closed, open } = &mut *self.traffic.connections.lock();
        open.remove(&self.counters.key());
        *closed = closed.plus(&self.counters);
    }
}
