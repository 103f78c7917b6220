// SPDX-License-Identifier: GPL-2.0

//! Paths, the connection manager and reliable connections, as far as failures show them.

use super::server::{Server, State};
use crate::proto::{path_list::Pair, recovery::Millis};
use std::{collections::VecDeque, net::Ipv4Addr};

pub const ACK_TIMEOUT: u8 = 17;
const REQUEST_PERIOD: Millis = 4_600;
const REQUEST_TRIES: Millis = 16;

/// Indexes what each side has, and the direction in which it sends.
pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;

/// What happens to packets in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Flow {
    #[default]
    Pass,
    Drop,
    /// They arrive when the flow changes, whether or not their sender still exists.
    Hold,
    DropLarge,
}

#[derive(Clone, Debug)]
pub struct Route {
    pub pair: Pair,
    pub server: usize,
    pub flows: [Flow; 2],
    /// The server cannot accept connections over it.
    pub rejects: bool,
    /// When it was last unfit for some packet.
    pub last_faulty: Millis,
}

impl Route {
    pub fn new(local: u8, remote: u8) -> Self {
        Self {
            pair: Pair {
                local: Ipv4Addr::new(10, 0, 0, local).into(),
                remote: Ipv4Addr::new(10, 0, 1, remote).into(),
            },
            server: 0,
            flows: Default::default(),
            rejects: false,
            last_faulty: 0,
        }
    }

    pub fn passes(&self, from: usize, is_large: bool) -> bool {
        self.flows[from] == Flow::Pass || (self.flows[from] == Flow::DropLarge && !is_large)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Read,
    Write { is_large: bool },
}

/// Each worker has a file of its own, and writes ever larger numbers to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub file: (usize, usize),
    pub number: u64,
    pub operation: Operation,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Message {
    Inline(Call),
    Chunked(Call),
    ReadRequest(Call),
    ReadResponse(Call),
    Reply(Call),
    Probe,
    Disconnect,
}

impl Message {
    fn is_large(self) -> bool {
        match self {
            Self::Inline(call) | Self::ReadResponse(call) => {
                call.operation == Operation::Write { is_large: true }
            }
            Self::Reply(call) => call.operation == Operation::Read,
            _ => false,
        }
    }
}

#[derive(Default)]
pub struct QueuePair {
    pub has_stopped: bool,
    pub retries_exceeded: bool,
    /// With whether the network has a copy.
    outgoing: VecDeque<(Message, bool)>,
    pub incoming: VecDeque<Message>,
    unacknowledged_since: Option<Millis>,
    pub reads_pending: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handshake {
    Requested(Millis),
    /// The server has the request, and has asked for more time.
    Queued,
    Established,
    NoListener,
    Rejected,
    Unreachable,
}

pub struct Connection {
    pub route: usize,
    pub handshake: Handshake,
    pub ends: [QueuePair; 2],
    packet_retries: u8,
}

pub struct Network {
    pub routes: Vec<Route>,
    pub connections: Vec<Connection>,
    /// The connections on which something can still happen.
    pub active: Vec<usize>,
    /// Requests that have just reached a server.
    pub arrivals: Vec<usize>,
    pub passes_icmp: bool,
    /// How many times the nominal time-out the server's device takes.
    pub server_slowness: Millis,
}

impl Network {
    pub fn new(routes: Vec<Route>, server_slowness: Millis) -> Self {
        Self {
            routes,
            connections: Vec::new(),
            active: Vec::new(),
            arrivals: Vec::new(),
            passes_icmp: true,
            server_slowness,
        }
    }

    pub fn connect(&mut self, route: usize, packet_retries: u8, now: Millis) -> usize {
        self.active.push(self.connections.len());
        self.connections.push(Connection {
            route,
            handshake: Handshake::Requested(now),
            ends: Default::default(),
            packet_retries,
        });
        self.connections.len() - 1
    }

    pub fn route_of(&self, connection: usize) -> &Route {
        &self.routes[self.connections[connection].route]
    }

    pub fn send(&mut self, connection: usize, from: usize, message: Message, now: Millis) {
        let end = &mut self.connections[connection].ends[from];
        if !end.has_stopped {
            end.outgoing.push_back((message, false));
            end.unacknowledged_since.get_or_insert(now);
        }
    }

    pub fn stop(&mut self, connection: usize, side: usize) {
        self.connections[connection].ends[side].stop();
    }

    pub fn step(&mut self, servers: &[Server], now: Millis) {
        for route in &mut self.routes {
            if route.flows != [Flow::Pass; 2] || route.rejects {
                route.last_faulty = now;
            }
        }
        self.active.retain(|&id| {
            let connection = &mut self.connections[id];
            let route = &self.routes[connection.route];
            let is_running = servers[route.server].state != State::Paused;
            match connection.handshake {
                Handshake::Established => {
                    for side in [CLIENT, SERVER] {
                        connection.transmit(side, route, is_running, now);
                    }
                    connection.expire(CLIENT, 1, now);
                    connection.expire(SERVER, self.server_slowness, now);
                    let is_over = |end: &QueuePair| end.has_stopped && end.outgoing.is_empty();
                    return !connection.ends.iter().all(is_over);
                }
                _ if connection.ends[CLIENT].has_stopped => return false,
                Handshake::Requested(at) if now - at > REQUEST_TRIES * REQUEST_PERIOD => {
                    connection.handshake = Handshake::Unreachable;
                }
                Handshake::Requested(at) if (now - at) % REQUEST_PERIOD == super::STEP => {
                    if is_running && route.passes(CLIENT, false) && route.passes(SERVER, false) {
                        connection.handshake = Handshake::Queued;
                        self.arrivals.push(id);
                    }
                }
                _ => {}
            }
            true
        });
    }
}

impl QueuePair {
    fn stop(&mut self) {
        if !std::mem::replace(&mut self.has_stopped, true) {
            self.outgoing.retain(|&(_, is_held)| is_held);
            self.outgoing.push_back((Message::Disconnect, false));
            self.incoming.clear();
        }
    }
}

impl Connection {
    fn transmit(&mut self, from: usize, route: &Route, is_running: bool, now: Millis) {
        let [client, server] = &mut self.ends;
        let (sender, receiver) = match from {
            CLIENT => (client, server),
            _ => (server, client),
        };
        if !is_running {
            return;
        }
        if route.flows[from] == Flow::Hold {
            sender
                .outgoing
                .iter_mut()
                .for_each(|(_, held)| *held = true);
        }
        let is_acknowledged = route.passes(1 - from, false) && !receiver.has_stopped;
        while let Some(&(message, _)) = sender.outgoing.front() {
            if !route.passes(from, message.is_large()) {
                if sender.has_stopped && route.flows[from] != Flow::Hold {
                    sender.outgoing.clear();
                }
                return;
            }
            sender.outgoing.pop_front();
            match message {
                Message::Disconnect => receiver.stop(),
                _ if receiver.has_stopped => {}
                _ => receiver.incoming.push_back(message),
            }
            if is_acknowledged {
                sender.unacknowledged_since = Some(now);
            }
        }
        if is_acknowledged && sender.reads_pending == 0 {
            sender.unacknowledged_since = None;
        }
    }

    fn expire(&mut self, side: usize, slowness: Millis, now: Millis) {
        let tries = Millis::from(self.packet_retries) + 1;
        let limit = ((slowness * tries * 4096) << ACK_TIMEOUT) / 1_000_000;
        let end = &mut self.ends[side];
        if !end.has_stopped && end.unacknowledged_since.is_some_and(|at| now - at >= limit) {
            end.retries_exceeded = true;
            end.stop();
        }
    }
}
