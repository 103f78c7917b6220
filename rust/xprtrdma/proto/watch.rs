// SPDX-License-Identifier: GPL-2.0

//! What to do about a connection, decided once a second while it is in use.

/// Seconds for which a move is not tried again after the calls in flight have failed to drain.
const MOVE_RETRY: u32 = 10;

/// What the last second has shown.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Second {
    /// The server has sent something.
    pub(crate) heard: bool,
    /// Calls are in flight.
    pub(crate) waiting: bool,
    /// The connection is not on the path where it should be.
    pub(crate) misplaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Orders {
    pub(crate) probe: bool,
    /// Hold back new calls, and close when none is in flight. Unlike a plain close, that sends no
    /// call twice.
    pub(crate) leave: bool,
    /// Look again in a second. Otherwise the next call will see to that.
    pub(crate) keep_watching: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Watch {
    silent_for: u32,
    leaving: bool,
    move_barred_for: u32,
}

impl Watch {
    /// `probe_after` is the seconds of silence between probes, or zero for none.
    pub(crate) fn observe(&mut self, second: Second, probe_after: u32) -> Orders {
        let silent = second.waiting && !second.heard;
        self.silent_for = match silent {
            true => self.silent_for.saturating_add(1),
            false => 0,
        };
        let probe = probe_after != 0 && self.silent_for >= probe_after;
        if probe {
            self.silent_for = 0;
        }

        // One slow call must not hold up all others.
        self.move_barred_for = match self.leaving && silent {
            true => MOVE_RETRY,
            false => self.move_barred_for.saturating_sub(1),
        };
        let may_leave = !second.waiting || (second.heard && self.move_barred_for == 0);
        self.leaving = second.misplaced && may_leave;

        Orders {
            probe,
            leave: self.leaving,
            keep_watching: second.waiting || second.heard,
        }
    }
}
