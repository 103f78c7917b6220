// SPDX-License-Identifier: GPL-2.0

//! An NFSv3 server with a reply cache that goes by the client's address, as nfsd's does.

use super::network::{Call, Handshake, Message, Network, Operation, CLIENT, SERVER};
use crate::proto::recovery::Millis;
use std::{
    collections::{HashMap, VecDeque},
    net::IpAddr,
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Running,
    /// It takes calls in, and finishes none.
    Frozen,
    /// Its device does not answer either.
    Paused,
    /// It does not listen. It keeps its reply cache, so that a resend is never to blame.
    Stopped,
}

type Key = ((usize, usize), u64);

/// A write that has run although it, or a later one, had run before.
#[derive(Debug)]
pub struct Repetition {
    pub call: Call,
    /// Whether it has overwritten a later write.
    pub undoes: bool,
    /// When and from where the server first took it in.
    pub first_taken: (Millis, IpAddr),
    /// When it took in the last copy.
    pub last_taken: Millis,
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
    pub repetitions: Vec<Repetition>,
    accept_queue: VecDeque<usize>,
    next_accept: Millis,
    running: Vec<(Millis, usize, Call)>,
    /// Whether the reply is ready.
    reply_cache: HashMap<(IpAddr, Key), bool>,
    taken: HashMap<Key, ((Millis, IpAddr), Millis)>,
    /// The largest number that has been written to each file.
    files: HashMap<(usize, usize), u64>,
}

impl Server {
    pub fn step(&mut self, id: usize, network: &mut Network, now: Millis) {
        if self.state == State::Paused {
            return;
        }
        self.accept(id, network, now);

        for index in 0..network.active.len() {
            let connection = network.active[index];
            if network.route_of(connection).server != id
                || network.connections[connection].handshake != Handshake::Established
            {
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

        if self.state != State::Frozen {
            let (done, running) = self.running.iter().partition(|(at, ..)| *at <= now);
            self.running = running;
            for (_, connection, call) in done {
                self.finish(call, network.route_of(connection).pair.local);
                network.send(connection, SERVER, Message::Reply(call), now);
            }
        }
    }

    fn accept(&mut self, id: usize, network: &mut Network, now: Millis) {
        let is_ours = |&request: &usize| network.route_of(request).server == id;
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
        let (key, source) = (
            (call.file, call.number),
            network.route_of(connection).pair.local,
        );
        if call.operation != Operation::Read {
            match self.reply_cache.get(&(source, key)) {
                Some(true) => return network.send(connection, SERVER, Message::Reply(call), now),
                Some(false) => return,
                None => self.reply_cache.insert((source, key), false),
            };
            self.taken.entry(key).or_insert(((now, source), now)).1 = now;
        }
        self.running
            .push((now + self.service_time, connection, call));
    }

    fn finish(&mut self, call: Call, source: IpAddr) {
        if call.operation == Operation::Read {
            return;
        }
        let key = (call.file, call.number);
        self.reply_cache.insert((source, key), true);
        let newest = self.files.entry(call.file).or_default();
        if call.number <= *newest {
            let (first_taken, last_taken) = self.taken[&key];
            self.repetitions.push(Repetition {
                call,
                undoes: call.number < *newest,
                first_taken,
                last_taken,
            });
        }
        *newest = call.number.max(*newest);
    }
}
