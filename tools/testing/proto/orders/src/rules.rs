// SPDX-License-Identifier: GPL-2.0

//! What must hold, stated without the help of `proto`.
//!
//! Rules 3 and 4 concern a single Send and are in `marshal`. Wake-ups concern whole paths and are in
//! `search`.

use crate::{
    driver::Transport,
    queue_pair::{Keys, Work},
    server::Progress,
    sunrpc::ONE_CALL,
    world::{Call, World},
};

pub type Violation = &'static str;
pub type Outcome = Result<(), Violation>;

pub fn require(holds: bool, otherwise: Violation) -> Outcome {
    holds.then_some(()).ok_or(otherwise)
}

impl World {
    pub fn valid_keys(&self, call: Call) -> Keys {
        let connection = self.connection.as_ref();
        connection.map_or(Keys::default(), |link| link.queues.valid[call])
    }

    pub fn send_queue(&self) -> &[Work] {
        let connection = self.connection.as_ref();
        connection.map_or(&[], |link| &link.queues.send_queue)
    }

    /// Records what the client must make of `grant`, now that it has posted its Receives.
    pub fn note_grant(&mut self, grant: u32) {
        let wanted = grant.clamp(1, self.scenario.max_calls);
        let memory_is_short = self.scenario.reply_buffers != u32::MAX;
        self.server.granted = Some(match memory_is_short {
            true => wanted.min(self.queues().receives).max(1),
            false => wanted,
        });
    }

    /// The pages of `call` are about to be read, or to go back to their owner.
    pub fn check_pages_are_safe(&self, call: Call) -> Outcome {
        let reachable = self.valid_keys(call).any();
        require(!reachable, "pages are returned while registered")
    }

    /// `call` is about to go on the wire.
    pub fn check_send(&self, call: Call) -> Outcome {
        let link = self.connection.as_ref().unwrap();
        require(
            self.server.calls[call] == Progress::Unheard,
            "a call is sent twice on one connection",
        )?;
        // SUNRPC takes back the credit of a killed call, so only calls that have a task count.
        let calls = self.rpc.tasks.iter().zip(self.server.calls);
        let unanswered = calls.filter(|(task, at)| task.in_flight && *at != Progress::Replied);
        let unanswered = unanswered.count() as u32;
        require(
            link.ended || self.server.granted.is_some() || unanswered == 1,
            "rule 5: a second call goes out before the first reply",
        )?;
        require(
            link.ended || unanswered <= link.queues.receives,
            "rule 2: a call goes out with no Receive for its reply",
        )
    }

    pub fn check_state(&self) -> Outcome {
        self.check_requests()?;
        let holders = self.rpc.tasks.iter().filter(|task| task.has_credit);
        require(
            self.rpc.cong == holders.count() as u32 * ONE_CALL,
            "rule 5: the window's use is not that of its calls",
        )?;

        match (&self.connection, self.server.granted) {
            (Some(link), _) if link.ended => Ok(()),
            (_, Some(credits)) => require(
                self.rpc.cwnd == credits * ONE_CALL,
                "rule 2: the window is not what the last good reply granted",
            ),
            (_, None) => require(
                self.rpc.cwnd == ONE_CALL,
                "rule 5: the window is not one call before the first good reply",
            ),
        }
    }

    fn check_requests(&self) -> Outcome {
        let mut held_only_by_sends = 0;
        for slot in 0..Transport::slots_in_play(&self.scenario) {
            let tasks = self.rpc.tasks.iter().filter(|task| task.slot == Some(slot));
            let is_its_send =
                |work: &&Work| matches!(work, Work::Send { slot: s, .. } if *s == slot);
            let sends = self.send_queue().iter().filter(is_its_send);
            let pooled = self.transport.pool.iter().filter(|&&free| free == slot);

            match (pooled.count(), tasks.count(), sends.count()) {
                (1, 0, 0) | (0, 1, 0 | 1) => {}
                (0, 0, 1) => held_only_by_sends += 1,
                (0, 0, 0) => return Err("rule 1: a request is lost"),
                _ => return Err("rule 1: a request is free or used again while it is held"),
            }
        }

        let is_sweeper = |work: &Work| {
            matches!(
                work,
                Work::Send {
                    signalled: true,
                    ..
                }
            )
        };
        let usable = Transport::request_count(&self.scenario) - held_only_by_sends;
        require(
            self.send_queue().iter().any(is_sweeper) || usable >= self.scenario.max_calls as usize,
            "rule 1: unswept Sends hold more requests than the slack",
        )
    }
}
