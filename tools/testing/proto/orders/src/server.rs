// SPDX-License-Identifier: GPL-2.0

//! A model of the server, which answers in any order and at any time.

use crate::{
    encoder::{write_list_and_reply_chunk, xdr},
    proto::plan::ReplyMode,
};
use crate::{
    marshal::SEGMENTS,
    rules::{require, Outcome},
    world::{Call, Event, World, CALLS},
};

#[derive(Clone, Copy, Debug, Hash)]
pub enum Reply {
    Honest {
        grant: u32,
        invalidates: bool,
    },
    Duplicate,
    /// It has the right XID, and returns a chunk that was never offered.
    Malformed,
    /// It invalidates the key of this other call.
    Invalidating(Call),
}

impl Reply {
    pub fn is_honest(&self) -> bool {
        matches!(self, Self::Honest { .. })
    }

    /// The Send that answers `call`, which has `offered` so many segments.
    pub fn bytes(self, call: Call, mode: ReplyMode, offered: usize) -> Vec<u8> {
        let (grant, offered) = match self {
            Self::Honest { grant, .. } => (grant, offered),
            _ => (u32::MAX, offered + 1),
        };
        let mode = match mode {
            ReplyMode::Inline if offered != 0 => ReplyMode::WriteChunk,
            _ => mode,
        };
        let (xid, procedure) = (call as u32, (mode == ReplyMode::ReplyChunk).into());
        let lists = write_list_and_reply_chunk(mode, &SEGMENTS[..offered]);
        xdr(&[&[xid, 1, grant, procedure, 0], &lists[..], &[xid, 1]].concat())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub enum Progress {
    #[default]
    Unheard,
    Working,
    Replied,
}

#[derive(Clone, Default, Hash)]
pub struct Server {
    /// The calls on the present connection.
    pub calls: [Progress; CALLS],
    /// The credits that the client must be using, once it has taken a reply on this connection.
    pub granted: Option<u32>,
    pub has_restarted: bool,
}

impl World {
    /// The largest Send that the server makes or takes on the present connection.
    pub fn server_threshold(&self) -> usize {
        self.scenario.thresholds[usize::from(self.server.has_restarted)]
    }

    pub fn add_replies(&self, events: &mut Vec<Event>) {
        let has_key = |call| self.valid_keys(call).first;
        let may_misbehave = self.faults != 0;

        for (call, progress) in self.server.calls.into_iter().enumerate() {
            let mut add = |reply| events.push(Event::Arrives(call, reply));
            if progress == Progress::Working {
                for &grant in self.scenario.grants {
                    for invalidates in [false, true] {
                        // A key that is gone ends the connection, which `LinkBreaks` stands for.
                        if !invalidates || has_key(call) {
                            add(Reply::Honest { grant, invalidates });
                        }
                    }
                }
            }
            match progress {
                Progress::Working if may_misbehave => {
                    add(Reply::Malformed);
                    let others = (0..CALLS).filter(|&other| other != call && has_key(other));
                    others.map(Reply::Invalidating).for_each(add);
                }
                Progress::Replied if may_misbehave => add(Reply::Duplicate),
                _ => {}
            }
        }
    }

    pub fn send_reply(&mut self, call: Call, reply: Reply) -> Outcome {
        // SUNRPC reuses a killed call's credit while the server still owes the reply. More replies
        // than Receives can then come, and that ends the connection.
        let mut calls = self.rpc.tasks.iter().zip(self.server.calls);
        let is_overdrawn = calls.any(|(task, at)| at == Progress::Working && !task.in_flight);

        self.server.calls[call] = Progress::Replied;
        let invalidated = match reply {
            Reply::Honest { invalidates, .. } => invalidates.then_some(call),
            Reply::Invalidating(other) => Some(other),
            _ => None,
        };
        let queues = self.queues();
        let Some(left) = queues.receives.checked_sub(1) else {
            queues.stop();
            return require(
                is_overdrawn || !reply.is_honest(),
                "rule 2: a reply finds no Receive",
            );
        };
        queues.receives = left;
        if let Some(owner) = invalidated {
            queues.valid[owner].first = false;
        }
        self.begin_reply(call, reply, invalidated)
    }
}
