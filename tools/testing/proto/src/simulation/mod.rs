// SPDX-License-Identifier: GPL-2.0

//! Drives `proto::recovery` through outages, delays, partial loss and slow servers.
//!
//! Every decision is the module's own. The network, the devices, the server with its reply cache,
//! and SUNRPC's tasks are a model, which `promises.rs` holds against `Documentation/recovery.rst`.

mod client;
mod network;
mod promises;
mod server;
mod spreading;

use crate::proto::{
    path_list::Resend,
    recovery::{Jitter, Millis},
};
use client::Client;
use network::{Network, Route};
use server::Server;

const STEP: Millis = 20;
/// As in the module, zero is long ago.
const START: Millis = 3_600_000;

struct World {
    now: Millis,
    random: Jitter,
    network: Network,
    /// The mounted server, and another.
    servers: [Server; 2],
    clients: Vec<Client>,
}

impl World {
    /// The first route is the routing table's. With more than one, all are listed in an entry.
    fn new(seed: u64, routes: Vec<Route>) -> Self {
        let mut random = Jitter::new(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        Self {
            now: START,
            network: Network::new(routes, random.between(1, 4)),
            random,
            servers: Default::default(),
            clients: Vec::new(),
        }
    }

    /// Adds a host with one mount, which has `transports` connections.
    fn mount(&mut self, transports: usize, resend: Resend, set_up: impl Fn(&mut Client)) {
        let paths = client::paths(&self.network);
        for _ in 0..transports {
            let seed = self.random.between(0, u32::MAX.into());
            let mut client = Client::new(self.clients.len(), paths.clone(), resend, seed);
            set_up(&mut client);
            self.clients.push(client);
        }
    }

    fn step(&mut self) {
        self.now += STEP;
        self.network.step(&self.servers, self.now);
        for (id, server) in self.servers.iter_mut().enumerate() {
            server.step(id, &mut self.network, self.now);
        }
        for client in &mut self.clients {
            client.step(&mut self.network, self.now);
        }
    }

    fn run(&mut self, time: Millis) {
        self.run_until(time, |_| false);
    }

    /// Returns how long it took, unless that is more than `limit`.
    fn run_until(&mut self, limit: Millis, is_done: impl Fn(&Self) -> bool) -> Option<Millis> {
        let start = self.now;
        while !is_done(self) {
            if self.now - start >= limit {
                return None;
            }
            self.step();
        }
        Some(self.now - start)
    }

    /// Runs until every call that has begun by now is complete.
    fn complete_calls(&mut self, limit: Millis) -> Option<Millis> {
        let now = self.now;
        self.run_until(limit, |world| {
            world.clients.iter().all(|c| c.oldest() > now)
        })
    }
}
