// SPDX-License-Identifier: GPL-2.0

//! A model of the driver's code between the kernel and `proto`, to which it leaves every decision.
//!
//! Each function names the one that it stands for, and keeps that one's order of steps.

use crate::proto::{
    awaited::Awaited,
    call::Offer,
    credits::{new_credits, receives_to_post, Credits},
    holders::SendHold,
    limits::{signal_batch, Limits},
    plan::{ReplyMode, Thresholds, MAX_PAYLOAD},
    private_data,
    reply::{parse, Message},
    send_budget::{FenceCharge, SendBudget},
    wire::Xid,
};
use crate::{
    marshal::{marshal, PAGE_SIZE, SEGMENTS},
    queue_pair::{Fence, Keys, QueuePair, Work},
    rules::{require, Outcome, Violation},
    server::{Progress, Reply, Server},
    sunrpc::ONE_CALL,
    world::{Call, Slot, World, CALLS},
    Scenario,
};

const OFFERED_THRESHOLDS: Thresholds = Thresholds {
    send: 4096,
    recv: 4096,
};

#[derive(Clone, Hash)]
pub struct Transport {
    credits: Credits,
    pub pool: Vec<Slot>,
    holds: [SendHold<Slot>; CALLS],
}

impl Transport {
    /// `buffer_create`.
    pub fn request_count(scenario: &Scenario) -> usize {
        (scenario.max_calls + signal_batch(scenario.max_calls)) as usize
    }

    /// How many of the requests the calls of the search can come to use.
    pub fn slots_in_play(scenario: &Scenario) -> usize {
        CALLS.min(Self::request_count(scenario) - scenario.busy_requests)
    }

    pub fn new(scenario: &Scenario) -> Self {
        Self {
            credits: Credits::ONE,
            pool: (0..Self::slots_in_play(scenario)).collect(),
            holds: [const { SendHold::None }; CALLS],
        }
    }
}

/// A reply that the handler has matched, and has yet to act on.
#[derive(Clone, Hash)]
pub struct Handling {
    call: Call,
    reply: Reply,
    mode: ReplyMode,
    charge: FenceCharge,
}

#[derive(Clone, Hash)]
pub struct Connection {
    pub queues: QueuePair,
    pub ended: bool,
    pub handling: Option<Handling>,
    budget: SendBudget,
    awaited: [Awaited; CALLS],
    /// The number of segments in each request's offer.
    offered: [usize; CALLS],
    /// The reply buffers that are neither posted nor spare.
    buffers_in_use: u32,
}

pub enum SendError {
    /// `EBADSLT` or `EAGAIN`.
    Later,
    Broke(Violation),
}

impl From<Violation> for SendError {
    fn from(violation: Violation) -> Self {
        Self::Broke(violation)
    }
}

impl World {
    fn link(&mut self) -> &mut Connection {
        self.connection.as_mut().unwrap()
    }

    pub fn queues(&mut self) -> &mut QueuePair {
        &mut self.link().queues
    }

    fn limits(&self) -> Limits {
        let registration = self.scenario.registration;
        Limits {
            max_calls: self.scenario.max_calls,
            regions_per_call: registration.segments_per_call(MAX_PAYLOAD, PAGE_SIZE) as u32,
        }
    }

    /// `connection::open`.
    pub fn open(&mut self) {
        self.connection = Some(Connection {
            queues: QueuePair::default(),
            ended: false,
            handling: None,
            budget: SendBudget::new(self.limits()),
            awaited: Default::default(),
            offered: [0; CALLS],
            buffers_in_use: 0,
        });
        self.cover(Credits::ONE);
    }

    /// Leaves a new connection as earlier calls would have, whose replies granted `grant`.
    pub fn warm_up(&mut self, grant: u32) {
        self.transport.credits = self.cover(Credits::granted(grant, self.scenario.max_calls));
        self.rpc.cwnd = self.transport.credits.get() * ONE_CALL;
        self.rpc.connect_done();
        self.note_grant(grant);
    }

    /// `RdmaTransport::close`, and dropping the `Endpoint`.
    pub fn close(&mut self) -> Outcome {
        let queues = self.queues();
        queues.valid = Default::default();
        let mut work = std::mem::take(&mut queues.send_queue);
        for (call, _) in std::mem::take(&mut queues.registered).into_iter().flatten() {
            self.rpc.tasks[call].lent = false;
        }
        work.sort_by_key(|work| matches!(work, Work::Send { .. }));
        for work in work {
            self.finish_work(work, true)?;
        }
        self.connection = None;
        self.server = Server {
            has_restarted: true,
            ..Server::default()
        };

        self.transport.credits = Credits::ONE;
        self.rpc.reset_window(Credits::ONE.get() * ONE_CALL);
        Ok(())
    }

    /// `Health::fail`.
    pub fn fail(&mut self) {
        if !std::mem::replace(&mut self.link().ended, true) {
            self.rpc.force_disconnect();
        }
    }

    /// `frwr::give_up`.
    pub fn give_up(&mut self) {
        self.fail();
        for work in &mut self.connection.as_mut().unwrap().queues.send_queue {
            if let Work::Fence(fence) = work {
                if let Some(call) = fence.reply.take() {
                    self.rpc.tasks[call].claimed = false;
                }
            }
        }
    }

    /// `RdmaTransport::release_request`.
    fn release_request(&mut self, freed: Option<Slot>) {
        let unwanted = freed.and_then(|slot| self.rpc.offer_slot(slot));
        self.transport.pool.extend(unwanted);
    }

    /// `RdmaTransport::free_slot`.
    pub fn free_slot(&mut self, slot: Slot) {
        let freed = self.transport.holds[slot].rpc_done(slot);
        self.release_request(freed);
    }

    /// `Sender::settle`.
    fn settle(&mut self, change: impl FnOnce(&mut SendBudget)) {
        change(&mut self.link().budget);
        if self.link().budget.end_stall() {
            self.rpc.room_available();
        }
    }

    /// `rpc_rdma::send_call`, with `Draft::new` and `Draft::post`.
    pub fn send_call(&mut self, call: Call) -> Result<(), SendError> {
        let slot = self.rpc.tasks[call].slot.unwrap();
        if !self.rpc.take_credit(call) {
            return Err(SendError::Later);
        }
        if self.link().budget.stall_if_full() {
            self.rpc.write_space_wait = true;
            return Err(SendError::Later);
        }

        let server = self.server_threshold();
        let (send, recv) = (server, server);
        let theirs = private_data::encode(Thresholds { send, recv }, true);
        let thresholds = private_data::negotiate(OFFERED_THRESHOLDS, &theirs);
        let (kind, registration) = (self.scenario.calls[call], self.scenario.registration);
        let draft = marshal(kind, registration, thresholds, server)?;

        let link = self.link();
        let admission = link.budget.admit(draft.regions as u32, false);
        let admission = admission.ok_or("a call that was told of room is refused")?;
        link.awaited[slot] = Awaited::new(Xid(call as u32), draft.reply, admission.fence);
        link.offered[slot] = draft.offered;
        self.transport.holds[slot].send_posted();
        self.rpc.tasks[call].in_flight = true;

        let send = Work::Send {
            slot,
            charge: admission.send,
            signalled: admission.signalled,
        };
        Ok(self.post_send(call, send, draft.regions)?)
    }

    /// `QueuePair::post_send`, and what `Draft::post` does with a refusal.
    fn post_send(&mut self, call: Call, send: Work, regions: usize) -> Outcome {
        if self.queues().closed {
            self.fail();
            return self.finish_work(send, false);
        }
        self.check_send(call)?;
        self.server.calls[call] = Progress::Working;
        self.queues().send_queue.push(send);
        if regions != 0 {
            let keys = Keys {
                first: true,
                others: regions > 1,
            };
            let slot = self.rpc.tasks[call].slot.unwrap();
            self.queues().valid[call] = keys;
            self.queues().registered[slot] = Some((call, keys));
            self.rpc.tasks[call].lent = true;
        }
        Ok(())
    }

    /// `connection::cover`, with `Replies::refill`.
    fn cover(&mut self, credits: Credits) -> Credits {
        let (batch, memory) = (self.limits().receive_batch(), self.scenario.reply_buffers);
        let link = self.link();
        if link.ended {
            return Credits::ONE;
        }
        let posted = &mut link.queues.receives;
        let spare = memory - *posted - link.buffers_in_use;
        *posted += receives_to_post(*posted, credits.get(), batch).min(spare);
        Credits::granted(*posted, credits.get())
    }

    /// `reply_handler`, up to where it has a call and has dealt with the invalidation.
    pub fn begin_reply(&mut self, call: Call, reply: Reply, invalidated: Option<Call>) -> Outcome {
        let claim = self.rpc.claim(call);
        let link = self.link();
        let matched = claim.and_then(|slot| Some((slot, link.awaited[slot].conclude()?)));
        require(
            matched.is_none() || !matches!(reply, Reply::Duplicate),
            "a call has taken a second reply",
        )?;

        let is_proper = invalidated.is_none_or(|owner| match &matched {
            Some((slot, _)) => link.queues.accept_invalidation(*slot, owner),
            None => link.accept_late_invalidation(call, owner),
        });
        require(
            is_proper || !reply.is_honest(),
            "an honest invalidation ends the connection",
        )?;
        if let (Some((_, (mode, charge))), true) = (matched, is_proper) {
            link.buffers_in_use += 1;
            link.handling = Some(Handling {
                call,
                reply,
                mode,
                charge,
            });
            return Ok(());
        }

        if claim.is_some() {
            self.rpc.tasks[call].claimed = false;
        }
        if !is_proper {
            self.fail();
        }
        self.cover(self.transport.credits);
        Ok(())
    }

    /// The rest of `reply_handler`.
    pub fn finish_reply(&mut self) -> Outcome {
        let Handling {
            call,
            reply,
            mode,
            charge,
        } = self.link().handling.take().unwrap();
        let slot = self.rpc.tasks[call].slot.unwrap();
        let segments = &SEGMENTS[..std::mem::take(&mut self.link().offered[slot])];
        let bytes = reply.bytes(call, mode, segments.len());
        let Ok(Message::Reply(unchecked)) = parse(&bytes) else {
            return Err("a reply is not recognised");
        };
        let outcome = unchecked.check(Offer { mode, segments }, PAGE_SIZE);

        let (current, max) = (self.transport.credits, self.scenario.max_calls);
        if let Some(credits) = new_credits(current, max, &outcome, |c| self.cover(c)) {
            self.transport.credits = credits;
            self.rpc.cwnd = credits.get() * ONE_CALL;
            self.rpc.release_credit(call);
        }
        if let Reply::Honest { grant, .. } = reply {
            self.note_grant(grant);
        }
        self.fence(slot, charge, Some(call))
    }

    /// `RdmaTransport::recall`, with `frwr::abandon`.
    pub fn recall(&mut self, slot: Slot) -> Outcome {
        let link = self.connection.as_mut();
        match link.and_then(|link| link.awaited[slot].conclude()) {
            Some((_, charge)) => self.fence(slot, charge, None),
            None => Ok(()),
        }
    }

    /// `frwr::fence`, with `QueuePair::fence`.
    fn fence(&mut self, slot: Slot, charge: FenceCharge, reply: Option<Call>) -> Outcome {
        let queues = self.queues();
        let regions = queues.registered[slot].take();
        let fence = Work::Fence(Fence {
            lender: regions.map(|(call, _)| call),
            charge,
            reply,
        });
        if !regions.is_some_and(|(_, keys)| keys.any()) {
            return self.finish_work(fence, false);
        }
        queues.send_queue.push(fence);
        if queues.closed {
            self.give_up();
        }
        Ok(())
    }

    pub fn complete_work(&mut self) -> Outcome {
        let mut completed = self.queues().take_completed().into_iter();
        completed.try_for_each(|work| self.finish_work(work, false))
    }

    /// `Sender::sent` and `frwr::fenced`. In a `teardown`, regions are destroyed and not given back.
    fn finish_work(&mut self, work: Work, teardown: bool) -> Outcome {
        match work {
            Work::Send { slot, charge, .. } => {
                self.settle(|budget| budget.swept(charge));
                let freed = self.transport.holds[slot].send_done();
                self.release_request(freed);
                Ok(())
            }
            Work::Fence(fence) => {
                if let Some(call) = fence.lender {
                    self.rpc.tasks[call].lent = false;
                    if !teardown {
                        self.settle(|budget| budget.fenced(fence.charge));
                    }
                }
                fence.reply.map_or(Ok(()), |call| self.deliver(call))
            }
        }
    }

    /// `rpc_rdma::complete`.
    fn deliver(&mut self, call: Call) -> Outcome {
        require(!self.rpc.tasks[call].lent, "a fence has left a loan out")?;
        self.check_pages_are_safe(call)?;
        self.rpc.complete(call);
        self.rpc.tasks[call].claimed = false;
        self.link().buffers_in_use -= 1;
        self.cover(self.transport.credits);
        Ok(())
    }
}

impl Connection {
    /// `frwr::accept_late_invalidation`.
    fn accept_late_invalidation(&mut self, call: Call, owner: Call) -> bool {
        let Some(slot) = self.queues.tag_of(owner) else {
            return true;
        };
        let awaited = self.awaited[slot].xid();
        if awaited.is_some_and(|xid| xid != Xid(call as u32)) {
            return false;
        }
        self.queues.accept_invalidation(slot, owner);
        true
    }
}
