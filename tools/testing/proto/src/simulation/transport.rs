// SPDX-License-Identifier: GPL-2.0

//! One transport: tells a [`Recovery`] what happens and obeys it, as the driver does.

use super::{
    call::{Operation, Queue, Version, SUNRPC_DELAY},
    client::SimulatedPath,
    dialer::Dialer,
    network::{Message, Network, CLIENT},
    nfs::Nfs,
    server::Server,
    tester::Tester,
};
use crate::{
    nfs::{trunking::Subject, ulb::Effect},
    policy::{
        mount::Context,
        path::PathRef,
        path_probe::{Outcome, PATIENCE},
        resend::{Calls, HOLD},
        watch::{Inquiry, PERIOD},
        End, Millis, Recovery, RepliesSeen,
    },
};
use std::ops::ControlFlow;

/// How long the driver waits for a request to a closed port to be rejected.
const CLOSED_PORT_PATIENCE: Millis = 800;

/// A rule that the simulated driver takes out, by misleading the policy or by disobeying it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Omission {
    /// Changes are reported as repeatable.
    Changes,
    /// `sa_cachethis` is never set.
    CacheThis,
    /// Every server is reported to be the same.
    Comparison,
    /// EXCHANGE_ID and CREATE_SESSION are reported as ordinary calls.
    SessionCalls,
    /// A probe takes the place of the request to a closed port.
    ClosedPort,
    /// An unrepeatable call is posted behind a probe.
    WaitForProbe,
    /// The policy is not told of the backchannel.
    Backchannel,
}

pub struct Surroundings<'a> {
    pub cx: Context<'a, SimulatedPath>,
    pub network: &'a mut Network,
    pub servers: &'a [Server],
    pub nfs: &'a Nfs,
    pub timeo: Millis,
    pub omission: Option<Omission>,
}

impl Surroundings<'_> {
    pub fn omits(&self, rule: Omission) -> bool {
        self.omission == Some(rule)
    }
}

struct Link {
    id: usize,
    path: SimulatedPath,
    delivered: RepliesSeen,
    heard: bool,
    is_probing: bool,
    /// When the request to a closed port ends, and whether with an answer.
    request: Option<(Millis, bool)>,
}

enum Phase {
    /// From then on, a call makes SUNRPC ask for a connection.
    Closed(Millis),
    Pausing(Millis),
    Dialing(Box<Dialer>),
    Connected,
}

pub struct Transport {
    recovery: Recovery<SimulatedPath>,
    is_main: bool,
    phase: Phase,
    link: Option<Link>,
    next_tick: Option<Millis>,
    tester: Option<Tester>,
    pub connects: usize,
    /// The tests whose packet of full size was lost.
    pub failed_transfers: u32,
}

fn count(queue: &Queue, now: Millis) -> Calls {
    Calls::count(queue.tasks.iter().map(|t| (&t.record, t.is_sent)), now)
}

impl Link {
    fn probe(&mut self, around: &mut Surroundings) {
        self.is_probing = true;
        around
            .network
            .send(self.id, CLIENT, Message::Probe, around.cx.now);
    }
}

impl Transport {
    pub fn new(recovery: Recovery<SimulatedPath>, is_main: bool) -> Self {
        Self {
            recovery,
            is_main,
            phase: Phase::Closed(0),
            link: None,
            next_tick: None,
            tester: None,
            connects: 0,
            failed_transfers: 0,
        }
    }

    /// The route of the connection.
    pub fn route(&self) -> Option<usize> {
        Some(self.link.as_ref()?.path.route)
    }

    pub fn step(&mut self, queue: &mut Queue, around: &mut Surroundings) {
        let now = around.cx.now;
        match &mut self.phase {
            Phase::Closed(at) if now >= *at && queue.next(now).is_some() => {
                self.phase = Phase::Pausing(now + self.recovery.connect_delay(now));
            }
            Phase::Pausing(until) if now >= *until => {
                self.phase = Phase::Dialing(Box::new(Dialer::new(&mut self.recovery, around)));
            }
            Phase::Dialing(dialer) => match dialer.step(&mut self.recovery, around) {
                ControlFlow::Break(Some((id, path))) => self.open(id, path, around),
                ControlFlow::Break(None) => self.phase = Phase::Closed(now + SUNRPC_DELAY),
                ControlFlow::Continue(()) => {}
            },
            _ => {}
        }
        let mut end = self.receive(queue, around);
        if end.is_none() {
            self.watch(queue, around);
            self.send(queue, around);
            let is_drained =
                self.recovery.is_quiescing() && self.recovery.quiesced(count(queue, now)).is_some();
            end = is_drained.then_some(End::Quiesced);
        }
        if let Some(end) = end {
            self.close(end, queue, around);
        }
    }

    fn open(&mut self, id: usize, path: SimulatedPath, around: &mut Surroundings) {
        let now = around.cx.now;
        (self.phase, self.next_tick) = (Phase::Connected, Some(now + PERIOD));
        self.connects += 1;
        self.link = Some(Link {
            id,
            path,
            delivered: RepliesSeen::default(),
            heard: false,
            is_probing: false,
            request: None,
        });
        if self.recovery.has_backchannel && self.recovery.is_multipath {
            let bind = around.nfs.call(Operation::Bind);
            around.network.send(id, CLIENT, bind.message(), now);
        }
    }

    /// Returns why the connection has to end, if it does.
    fn receive(&mut self, queue: &mut Queue, around: &mut Surroundings) -> Option<End<()>> {
        let (link, now) = (self.link.as_mut()?, around.cx.now);
        let end = &around.network.connections[link.id].ends[CLIENT];
        if end.has_stopped {
            return Some(match end.retries_exceeded {
                true => End::PathFailed(()),
                false => End::Broken,
            });
        }
        link.is_probing &= !end.is_acknowledged();
        while let Some((call, status)) = around.network.next_reply(link.id, now) {
            (link.heard, link.delivered.any_reply) = (true, true);
            link.delivered.full_packet |= Message::Reply(call, status).is_large();
            if (call.operation, call.version) == (Operation::Null, Version::V42) {
                self.recovery.has_backchannel = !around.omits(Omission::Backchannel);
            }
            // The transport's own BIND_CONN_TO_SESSION has no task.
            if call.xid != 0 {
                queue.complete(call, status);
            }
        }
        queue.has_timed_out(now).then_some(End::TimedOut)
    }

    fn watch(&mut self, queue: &Queue, around: &mut Surroundings) {
        let now = around.cx.now;
        if let Some(outcomes) = self.tester.as_mut().and_then(|tester| tester.poll(around)) {
            self.end_test(outcomes, around);
            self.recovery
                .reconsider(count(queue, now), false, &mut around.cx);
        }
        if let Some(link) = &mut self.link {
            if let Some((_, is_answered)) = link.request.take_if(|(at, _)| now >= *at) {
                if self.recovery.requested(is_answered) {
                    link.probe(around);
                }
            }
        }
        if self.next_tick.is_none_or(|at| now < at) || !(self.is_main || self.link.is_some()) {
            return;
        }

        let heard = self
            .link
            .as_mut()
            .is_some_and(|link| std::mem::take(&mut link.heard));
        let actions = self
            .recovery
            .tick(heard, count(queue, now), 1, &mut around.cx);
        self.next_tick = actions.keep_watching.then_some(now + PERIOD);
        match (actions.inquiry, &mut self.link) {
            (Some(Inquiry::ClosedPort), Some(link)) if !around.omits(Omission::ClosedPort) => {
                let is_answered = around.network.answers(link.path.route, around.servers);
                let wait = if is_answered { 0 } else { CLOSED_PORT_PATIENCE };
                link.request = Some((now + wait, is_answered));
            }
            (Some(_), Some(link)) => link.probe(around),
            _ => {}
        }
        if actions.is_test_due && self.tester.is_none() {
            let mut paths = Vec::new();
            let test = self
                .recovery
                .plan_test(&around.cx, |path, role| paths.push((path.clone(), role)));
            self.tester = Some(Tester::new(test, paths, PATIENCE, around));
        }
    }

    fn end_test(
        &mut self,
        outcomes: impl IntoIterator<Item = Outcome<()>>,
        around: &mut Surroundings,
    ) {
        let Some(tester) = self.tester.take() else {
            return;
        };
        tester.stop(around);
        for ((path, role, _), outcome) in tester.members.iter().zip(outcomes) {
            self.failed_transfers += u32::from(outcome == Outcome::LosesLargePackets);
            self.recovery
                .tested(&tester.test, (path, *role), outcome, &mut around.cx);
        }
    }

    fn send(&mut self, queue: &mut Queue, around: &mut Surroundings) {
        let (Some(link), recovery, now) = (&self.link, &mut self.recovery, around.cx.now) else {
            return;
        };
        while let Some(at) = queue.next(now) {
            // A new connection has one credit.
            if recovery.is_quiescing() || (!link.delivered.any_reply && queue.has_sent()) {
                return;
            }
            self.next_tick.get_or_insert(now + PERIOD);
            let is_doubted = link.path.with(|state| state.is_down()) && !queue.has_sent();
            let task = &mut queue.tasks[at];
            let subject = match recovery.needs_subject(&task.record) {
                true => task.call.subject(),
                false => Subject::Nothing,
            };
            let effect = &mut task.record.kind.effect;
            match (*effect, around.omission) {
                (Effect::Change | Effect::Uncached, Some(Omission::Changes))
                | (Effect::ExchangeId | Effect::CreateSession, Some(Omission::SessionCalls)) => {
                    *effect = Effect::Repeatable;
                }
                _ => {}
            }
            let can_cache = !task.call.is_encrypted && !around.omits(Omission::CacheThis);
            if recovery.wants_cached(&task.record) && can_cache {
                (task.call.cache_this, task.record.kind.effect) = (true, Effect::Cached);
            }

            let mut is_admitted = true;
            if is_doubted
                || !recovery.admits_at_once(&task.record, subject, || around.cx.mount.exports)
            {
                let calls = count(queue, now);
                is_admitted =
                    recovery.admit(&mut queue.tasks[at].record, subject, calls, &mut around.cx);
            }
            let task = &mut queue.tasks[at];
            let awaits_probe = link.is_probing && task.record.is_unrepeatable();
            match is_admitted {
                false => task.due = now + HOLD,
                true if recovery.is_quiescing() => return,
                true if awaits_probe && !around.omits(Omission::WaitForProbe) => return,
                true => {
                    recovery.sending(&task.record, || now);
                    around
                        .network
                        .send(link.id, CLIENT, task.call.message(), now);
                    task.is_sent = true;
                    task.due = now + around.timeo.max(recovery.shortest_reply_wait());
                }
            }
        }
    }

    fn close(&mut self, end: End<()>, queue: &mut Queue, around: &mut Surroundings) {
        let (link, now) = (self.link.take().unwrap(), around.cx.now);
        around.network.stop(link.id, CLIENT);
        self.end_test(std::iter::repeat(Outcome::Cancelled), around);
        self.recovery
            .disconnected(end, link.delivered, queue.requeue(now), &mut around.cx);
        self.phase = Phase::Closed(now);
    }
}
