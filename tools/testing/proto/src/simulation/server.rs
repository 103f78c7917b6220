// SPDX-License-Identifier: GPL-2.0

//! One node of an NFS server, with a reply cache that goes by the client's address, as nfsd's does.

use super::{
    call::{Call, Operation, Status, Version, SUBMOUNT},
    files::FileSystem,
    network::{Handshake, Message, Network, CLIENT, SERVER},
    session_table::SessionTable,
};
use crate::policy::Millis;
use std::{
    collections::{BTreeMap, VecDeque},
    net::IpAddr,
};

/// nfsd's `RC_EXPIRE`.
const CACHE_LIFETIME: Millis = 120_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Running,
    /// It takes calls in, and finishes none.
    Frozen,
    /// Its device does not answer either.
    Paused,
    /// It does not listen. It keeps its reply cache and its sessions.
    Stopped,
}

#[derive(Default)]
pub struct Server {
    pub state: State,
    pub service_time: Millis,
    /// The time that accepting a connection takes.
    pub accept_time: Millis,
    /// Requests beyond so many are rejected, unless it is zero.
    pub backlog: usize,
    pub requests: usize,
    pub calls: usize,
    /// Whether it exports only the mounted file system.
    pub lacks_submount: bool,
    pub sessions: SessionTable,
    accept_queue: VecDeque<usize>,
    next_accept: Millis,
    running: Vec<(Millis, usize, Call)>,
    /// For a mount, an XID and a source, when the reply was made. It has none while the call runs.
    reply_cache: BTreeMap<(usize, u64, IpAddr), Option<Millis>>,
}

impl Server {
    /// Other clients' calls have pushed all replies out of the cache.
    pub fn forget_replies(&mut self) {
        self.reply_cache.retain(|_, made| made.is_none());
    }

    /// Loses all that is in memory, and stays silent until its state is set again.
    pub fn crash(&mut self, id: usize, network: &mut Network) {
        self.state = State::Paused;
        self.sessions = SessionTable::default();
        self.accept_queue.clear();
        self.running.clear();
        self.reply_cache.clear();
        for connection in network.connections.iter_mut().filter(|c| c.server == id) {
            if connection.handshake == Handshake::Established {
                connection.ends[SERVER].vanish();
            }
        }
    }

    pub fn step(&mut self, id: usize, files: &mut FileSystem, network: &mut Network, now: Millis) {
        if self.state == State::Paused {
            return;
        }
        self.accept(id, network, now);
        if self.requests == 0 && self.calls == 0 {
            return;
        }

        for index in 0..network.active.len() {
            let connection = network.active[index];
            let ours = &network.connections[connection];
            if ours.server != id || !matches!(ours.handshake, Handshake::Established) {
                continue;
            }
            if self.state == State::Stopped {
                network.stop(connection, SERVER);
            }
            while let Some(message) = network.connections[connection].ends[SERVER]
                .incoming
                .pop_front()
            {
                self.receive(message, connection, network, now);
            }
        }

        if self.state != State::Frozen && self.running.iter().any(|(at, ..)| *at <= now) {
            let (done, running) = self.running.iter().partition(|(at, ..)| *at <= now);
            self.running = running;
            for (_, connection, mut call) in done {
                if call.operation.is_change() {
                    files.change(call, now);
                }
                let key = (
                    call.mount,
                    call.xid,
                    network.route_of(connection).pair.local,
                );
                if Self::caches(call) {
                    self.reply_cache.insert(key, Some(now));
                }
                let status = self.sessions.finish(&mut call, connection, network);
                network.send(connection, SERVER, Message::Reply(call, status), now);
            }
        }
    }

    fn caches(call: Call) -> bool {
        call.version == Version::V3 && call.operation.is_change()
    }

    fn accept(&mut self, id: usize, network: &mut Network, now: Millis) {
        if network.arrivals.is_empty() && self.accept_queue.is_empty() {
            return;
        }
        let is_ours = |&request: &usize| network.connections[request].server == id;
        let (ours, others): (Vec<_>, _) = network.arrivals.iter().copied().partition(is_ours);
        network.arrivals = others;
        for request in ours {
            self.requests += 1;
            let rejects = network.route_of(request).rejects;
            let handshake = &mut network.connections[request].handshake;
            match self.state {
                State::Stopped => *handshake = Handshake::NoListener,
                _ if rejects || (1..=self.accept_queue.len()).contains(&self.backlog) => {
                    *handshake = Handshake::Rejected;
                }
                _ => self.accept_queue.push_back(request),
            }
        }
        if self.state == State::Stopped {
            // As after a crash: those that were asked to wait hear nothing more.
            self.accept_queue.clear();
        }

        // A request costs the same if its client has given up.
        while now >= self.next_accept {
            let Some(request) = self.accept_queue.pop_front() else {
                break;
            };
            self.next_accept = now + self.accept_time;
            let connection = &mut network.connections[request];
            if !connection.ends[CLIENT].has_stopped {
                connection.handshake = Handshake::Established;
            }
        }
    }

    fn receive(&mut self, message: Message, connection: usize, network: &mut Network, now: Millis) {
        let reads = &mut network.connections[connection].ends[SERVER].reads_pending;
        let call = match message {
            Message::Inline(call) => call,
            Message::Chunked(call) => {
                *reads += 1;
                return network.send(connection, SERVER, Message::ReadRequest(call), now);
            }
            Message::ReadResponse(call) => {
                *reads -= 1;
                call
            }
            _ => return,
        };

        self.calls += 1;
        assert!(!(self.lacks_submount && call.operation == SUBMOUNT));
        let mut status = self.sessions.begin(call);
        if Self::caches(call) {
            let key = (
                call.mount,
                call.xid,
                network.route_of(connection).pair.local,
            );
            match self.reply_cache.get(&key) {
                // `RC_DROPIT`: the reply will go to the connection of the first copy.
                Some(None) => return,
                Some(Some(made)) if now - made < CACHE_LIFETIME => status = Some(Status::Ok),
                _ => drop(self.reply_cache.insert(key, None)),
            }
        }
        let uses_disk = call.operation.is_change() || call.operation == Operation::Read;
        let done = now + if uses_disk { self.service_time } else { 0 };
        match status {
            Some(status) => network.send(connection, SERVER, Message::Reply(call, status), now),
            None => self.running.push((done, connection, call)),
        }
    }
}
