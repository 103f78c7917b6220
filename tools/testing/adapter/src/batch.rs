// SPDX-License-Identifier: GPL-2.0

//! The completions that an adapter holds back, so that its driver finds many at once. A batch is
//! measured in Receives and not in time, which would make its size depend on the host's load.

use crate::{
    abi::{opcode::COMPLETED_RECEIVE, Completion},
    hardware::Retired,
};
use std::time::{Duration, Instant};

/// How long a batch that is not full waits for its next Receive.
pub const PATIENCE: Duration = Duration::from_millis(100);

pub struct Held {
    pub cq: u32,
    pub completion: Completion,
    pub retires: (Retired, u64),
}

#[derive(Default)]
pub struct Batch {
    held: Vec<Held>,
    receives: usize,
    /// The first tick after its latest Receive, or after its first completion if it has none.
    quiet_since: Option<Instant>,
}

impl Batch {
    pub fn hold(&mut self, cq: u32, completion: &Completion, retires: (Retired, u64)) {
        if completion.opcode == COMPLETED_RECEIVE {
            self.receives += 1;
            self.quiet_since = None;
        }
        self.held.push(Held {
            cq,
            completion: *completion,
            retires,
        });
    }

    /// With a size of one, the Send Queue's completions do not wait for a Receive either.
    pub fn is_full(&self, size: u16) -> bool {
        size == 1 || self.receives >= size.into()
    }

    pub fn is_overdue(&mut self, now: Instant) -> bool {
        !self.held.is_empty() && now - *self.quiet_since.get_or_insert(now) >= PATIENCE
    }

    pub fn take(&mut self) -> Vec<Held> {
        std::mem::take(self).held
    }
}
