// SPDX-License-Identifier: GPL-2.0

//! One transport: tells a [`Recovery`] what happens and obeys it, as the driver does.

use super::network::{
    Call, Handshake, Message, Network, Operation, Route, ACK_TIMEOUT, CLIENT, SERVER,
};
use crate::proto::{
    identity::{Comparison, Method},
    path_list::{Pair, Resend},
    recovery::{
        path::{Path, PathState},
        path_test::{Outcome, Role, Test, PATIENCE},
        resend::{Admission, CallKind, CallRecord},
        round::{AttemptId, Attempts, Failure, Round, Step},
        watch::{InFlight, PERIOD},
        Delivered, End, Entry, Established, Millis, Recovery,
    },
};
use std::{
    cell::RefCell,
    net::{Ipv4Addr, SocketAddr},
    rc::Rc,
};

/// `call_connect_status()` waits this long after a failure.
const SUNRPC_DELAY: Millis = 3_000;

#[derive(Clone)]
pub struct SimulatedPath {
    pub route: usize,
    pair: Pair,
    state: Rc<RefCell<PathState<()>>>,
}

impl SimulatedPath {
    fn new(route: usize, pair: Pair) -> Self {
        let state = Rc::new(RefCell::new(PathState::new()));
        Self { route, pair, state }
    }
}

impl Path for SimulatedPath {
    type Cause = ();

    fn pair(&self) -> Pair {
        self.pair
    }

    fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.state, &other.state)
    }

    fn adapter(&self) -> Option<u32> {
        None
    }

    fn with<R>(&self, f: impl FnOnce(&mut PathState<()>) -> R) -> R {
        f(&mut self.state.borrow_mut())
    }
}

/// The paths of one host's entry.
pub fn paths(network: &Network) -> Vec<SimulatedPath> {
    let routes = network.routes.iter().enumerate();
    let routes = routes.filter(|_| network.routes.len() > 1);
    routes
        .map(|(at, r)| SimulatedPath::new(at, r.pair))
        .collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Task {
    /// Ready to be sent from then on.
    Queued(Millis),
    /// It times out then.
    Sent(Millis),
}

/// A process that makes one call after another.
struct Worker {
    call: Call,
    record: CallRecord,
    task: Task,
    started: Millis,
}

enum Phase {
    /// SUNRPC asks for a connection then.
    Closed(Millis),
    Pausing(Millis),
    Dialing(Round, Vec<Attempts<SimulatedPath>>, Vec<(AttemptId, usize)>),
    Connected {
        id: usize,
        delivered: Delivered,
        heard: bool,
        next_tick: Millis,
    },
}

struct Testing {
    test: Test,
    deadline: Millis,
    members: Vec<(SimulatedPath, Role, usize)>,
}

pub struct Client {
    id: usize,
    pub paths: Vec<SimulatedPath>,
    resend: Resend,
    pub probe: Option<Millis>,
    /// As with NFS 4.1, no call is held back after a failure.
    pub has_session: bool,
    pub timeo: Millis,
    /// The pause between a worker's calls.
    pub think_time: Millis,
    pub recovery: Recovery<SimulatedPath>,
    workers: Vec<Worker>,
    phase: Phase,
    testing: Option<Testing>,
    pub connects: u32,
    /// The tests whose packet of full size was lost.
    pub failed_transfers: u32,
    /// The longest that a call has taken.
    pub longest_call: Millis,
}

fn kind(operation: Operation, has_session: bool) -> CallKind {
    CallKind {
        is_null: false,
        changes_state: operation != Operation::Read && !has_session,
        len: match operation {
            Operation::Write { is_large: true } => 65536,
            _ => 200,
        },
        reply_len: if operation == Operation::Read {
            65536
        } else {
            0
        },
    }
}

fn failure(handshake: Handshake) -> Option<Failure> {
    match handshake {
        Handshake::NoListener => Some(Failure::Refused),
        Handshake::Rejected => Some(Failure::Busy),
        Handshake::Unreachable => Some(Failure::Unreachable),
        _ => None,
    }
}

fn mounted() -> SocketAddr {
    SocketAddr::new(Route::new(1, 1).pair.remote, 20049)
}

impl Client {
    pub fn new(id: usize, paths: Vec<SimulatedPath>, resend: Resend, seed: u64) -> Self {
        let (local, remote) = (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into());
        let routed = SimulatedPath::new(0, Pair { local, remote });
        Self {
            id,
            paths,
            resend,
            probe: None,
            has_session: false,
            timeo: 60_000,
            think_time: 100,
            recovery: Recovery::new(routed, mounted(), seed),
            workers: Vec::new(),
            phase: Phase::Closed(0),
            testing: None,
            connects: 0,
            failed_transfers: 0,
            longest_call: 0,
        }
    }

    pub fn add_worker(&mut self, operation: Operation) {
        self.workers.push(Worker {
            call: Call {
                file: (self.id, self.workers.len()),
                number: 1,
                operation,
            },
            record: CallRecord::new(kind(operation, self.has_session)),
            task: Task::Queued(0),
            started: super::START,
        });
    }

    /// When the oldest call began that is not complete.
    pub fn oldest(&self) -> Millis {
        self.workers.iter().map(|w| w.started).min().unwrap()
    }

    /// The route of the connection.
    pub fn route(&self, network: &Network) -> Option<usize> {
        match self.phase {
            Phase::Connected { id, .. } => Some(network.connections[id].route),
            _ => None,
        }
    }

    fn in_flight(&self, now: Millis) -> InFlight {
        let sent = self
            .workers
            .iter()
            .filter(|w| matches!(w.task, Task::Sent(_)));
        InFlight::count(sent.map(|w| &w.record), now)
    }

    pub fn step(&mut self, network: &mut Network, now: Millis) {
        let paths = std::mem::take(&mut self.paths);
        let entry = &Entry {
            paths: &paths,
            resend: self.resend,
            probe: self.probe,
            ..Entry::NONE
        };
        match self.phase {
            Phase::Closed(at) if now >= at => {
                self.phase = Phase::Pausing(now + self.recovery.connect_delay(now));
            }
            Phase::Pausing(until) if now >= until => {
                let mut paths = Vec::new();
                let round = (self.recovery).start_round(mounted(), entry, now, |p| paths.push(p));
                self.phase = Phase::Dialing(round, paths, Vec::new());
            }
            Phase::Dialing(..) => self.dial(entry, network, now),
            Phase::Connected { id, .. } => {
                match self.exchange(id, entry, network, now) {
                    Some(end) => self.close(end, network, now),
                    None => self.test_paths(entry, network, now),
                };
            }
            _ => {}
        }
        self.paths = paths;
    }

    fn dial(&mut self, entry: &Entry<'_, SimulatedPath>, network: &mut Network, now: Millis) {
        let Phase::Dialing(round, paths, pending) = &mut self.phase else {
            return;
        };
        let packet_retries = entry.packet_retries();
        let handshake = |connection: usize| network.connections[connection].handshake;
        let winner = pending
            .iter()
            .position(|&(_, c)| handshake(c) == Handshake::Established);
        if let Some(winner) = winner {
            let (attempt, id) = pending.remove(winner);
            pending.iter().for_each(|&(_, c)| network.stop(c, CLIENT));
            let established = Established {
                pair: network.route_of(id).pair,
                tos: None,
                packet_retries,
                ack_timeout: Some(ACK_TIMEOUT),
            };
            self.recovery
                .connected(paths, attempt, established, entry, now);
            self.connects += 1;
            self.phase = Phase::Connected {
                id,
                delivered: Delivered::default(),
                heard: false,
                next_tick: now + PERIOD,
            };
            return;
        }

        pending.retain(|&(attempt, connection)| {
            let failure = failure(network.connections[connection].handshake);
            if let Some(failure) = failure {
                round.failed(paths, attempt, (failure, ()), now);
                network.stop(connection, CLIENT);
            }
            failure.is_none()
        });
        loop {
            match round.step(paths, now) {
                Step::Start(attempt) => {
                    if let Some(old) = pending.iter().position(|&(id, _)| id == attempt) {
                        network.stop(pending.remove(old).1, CLIENT);
                    }
                    let route = paths[attempt.path].path.route;
                    pending.push((attempt, network.connect(route, packet_retries, now)));
                }
                Step::Wait(_) => return,
                Step::Fail => break,
            }
        }
        pending.iter().for_each(|&(_, c)| network.stop(c, CLIENT));
        self.recovery.round_failed(paths, now);
        self.phase = Phase::Closed(now + SUNRPC_DELAY);
    }

    /// Receives, sends and watches. Returns why the connection has to end, if it does.
    fn exchange(
        &mut self,
        id: usize,
        entry: &Entry<'_, SimulatedPath>,
        network: &mut Network,
        now: Millis,
    ) -> Option<End<()>> {
        let Phase::Connected {
            delivered,
            heard,
            next_tick,
            ..
        } = &mut self.phase
        else {
            return None;
        };
        let end = &mut network.connections[id].ends[CLIENT];
        if end.has_stopped {
            return Some(if end.retries_exceeded {
                End::PathFailed(())
            } else {
                End::Broken
            });
        }
        for message in std::mem::take(&mut end.incoming) {
            match message {
                Message::ReadRequest(call) => {
                    network.send(id, CLIENT, Message::ReadResponse(call), now)
                }
                Message::Reply(call) => {
                    let worker = &mut self.workers[call.file.1];
                    assert!(worker.call == call && matches!(worker.task, Task::Sent(_)));
                    (*heard, delivered.any_reply) = (true, true);
                    delivered.full_packet |= call.operation == Operation::Read;
                    self.longest_call = self.longest_call.max(now - worker.started);
                    worker.call.number += 1;
                    worker.record = CallRecord::new(kind(call.operation, self.has_session));
                    worker.started = now + self.think_time;
                    worker.task = Task::Queued(worker.started);
                }
                _ => {}
            }
        }
        // A new connection has one credit.
        let credits = if delivered.any_reply { u32::MAX } else { 1 };

        if now >= *next_tick {
            *next_tick = now + PERIOD;
            let heard = std::mem::take(heard);
            if self
                .recovery
                .tick(heard, self.in_flight(now), 1, entry, now)
                .probe
            {
                network.send(id, CLIENT, Message::Probe, now);
            }
        }
        if self.recovery.drained(self.in_flight(now)).is_some() {
            return Some(End::Drained);
        }
        let is_late = |w: &Worker| matches!(w.task, Task::Sent(at) if now >= at);
        if self.workers.iter().any(is_late) {
            return Some(End::TimedOut);
        }
        self.send(id, credits, entry, network, now);
        None
    }

    fn send(
        &mut self,
        id: usize,
        credits: u32,
        entry: &Entry<'_, SimulatedPath>,
        network: &mut Network,
        now: Millis,
    ) {
        loop {
            let calls = self.in_flight(now);
            let queued = self
                .workers
                .iter_mut()
                .filter_map(|worker| match worker.task {
                    Task::Queued(at) if at <= now => Some((at, worker)),
                    _ => None,
                });
            let Some((_, worker)) = queued
                .min_by_key(|(at, _)| *at)
                .filter(|_| calls.all < credits)
            else {
                return;
            };
            self.recovery.set_method(Method::Attributes3);
            let admission = match self.recovery.admits_at_once(&worker.record) {
                true => Admission::Send,
                false => self.recovery.admit(&mut worker.record, entry, now),
            };
            match admission {
                Admission::Wait => return self.recovery.reconsider(calls, entry, now),
                Admission::Hold(time) => worker.task = Task::Queued(now + time),
                Admission::Send => {
                    self.recovery.sending(&mut worker.record);
                    let terms = self.recovery.terms(&worker.record);
                    let len = kind(worker.call.operation, self.has_session).len;
                    let message = match terms.in_chunk || len > 4096 {
                        true => Message::Chunked(worker.call),
                        false => Message::Inline(worker.call),
                    };
                    network.send(id, CLIENT, message, now);
                    worker.task = Task::Sent(now + self.timeo.max(terms.shortest_wait));
                }
            }
        }
    }

    fn close(&mut self, end: End<()>, network: &mut Network, now: Millis) {
        let Phase::Connected { id, delivered, .. } = self.phase else {
            return;
        };
        network.stop(id, CLIENT);
        for (.., connection) in self.testing.take().into_iter().flat_map(|t| t.members) {
            network.stop(connection, CLIENT);
        }
        let sent = self
            .workers
            .iter_mut()
            .filter(|w| matches!(w.task, Task::Sent(_)));
        // A resent call goes to the tail of the queue.
        let unanswered = sent.map(|worker| {
            worker.task = Task::Queued(now);
            &mut worker.record
        });
        self.recovery.disconnected(end, delivered, unanswered, now);
        self.phase = Phase::Closed(now);
    }

    fn test_paths(&mut self, entry: &Entry<'_, SimulatedPath>, network: &mut Network, now: Millis) {
        let Some(testing) = &mut self.testing else {
            let is_tick = matches!(self.phase, Phase::Connected { next_tick, .. } if next_tick == now + PERIOD);
            if self.recovery.awaits_test() || (is_tick && self.recovery.is_test_due(entry, now)) {
                let mut members = Vec::new();
                let test = self.recovery.plan_test(entry, now, |path, role| {
                    let connection = network.connect(path.route, entry.packet_retries(), now);
                    members.push((path.clone(), role, connection));
                });
                let deadline = now + PATIENCE;
                self.testing = test.map(|test| Testing {
                    test,
                    deadline,
                    members,
                });
            }
            return;
        };

        let handshake = |connection: usize| network.connections[connection].handshake;
        let members = testing.members.iter();
        let mut connected = members
            .clone()
            .filter(|m| handshake(m.2) == Handshake::Established);
        let any_connected = connected.clone().next().is_some();
        if any_connected {
            testing.deadline = testing.deadline.min(now + testing.test.patience);
        }
        let is_open = |c| matches!(handshake(c), Handshake::Requested(_) | Handshake::Queued);
        if now < testing.deadline && members.clone().any(|m| is_open(m.2)) {
            return;
        }

        let reference = connected.find(|m| m.1.is_reference);
        let reference = reference.map(|m| network.route_of(m.2).server);
        for (path, role, connection) in members {
            let route = network.route_of(*connection);
            let loses_large = |from| route.passes(from, false) && !route.passes(from, true);
            let outcome = match (handshake(*connection), failure(handshake(*connection))) {
                (_, Some(failure)) => Outcome::Failed(failure, ()),
                (Handshake::Established, _) => match () {
                    _ if role.transfer && loses_large(CLIENT) => Outcome::LosesLargePackets,
                    _ if role.echo && network.passes_icmp && loses_large(SERVER) => {
                        Outcome::LosesLargePackets
                    }
                    _ => Outcome::Passed(reference.map(|server| match server == route.server {
                        true => Comparison::Same,
                        false => Comparison::Different,
                    })),
                },
                _ => Outcome::Silent,
            };
            self.failed_transfers += u32::from(outcome == Outcome::LosesLargePackets);
            (self.recovery).tested(&testing.test, (path, *role), outcome, any_connected, now);
        }
        self.recovery.test_ended(&testing.test);
        for (.., connection) in self.testing.take().into_iter().flat_map(|t| t.members) {
            network.stop(connection, CLIENT);
        }
        self.recovery.reconsider(self.in_flight(now), entry, now);
    }
}
