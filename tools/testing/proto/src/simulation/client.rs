// SPDX-License-Identifier: GPL-2.0

//! One mount: its entry, its transports and what they share.

use super::{
    c_client::CTransport,
    call::{Operation, Queue, Version},
    network::{mounted, Network},
    nfs::Nfs,
    server::Server,
    transport::{Omission, Surroundings, Transport},
    START,
};
use crate::nfs::trunking::TrunkingQuery;
use crate::policy::{
    mount::{Context, Mount, PathTrunking},
    path::{PathFault, PathRef, PathState},
    path_list::{Pair, Resend},
    EntrySettings, Millis, Recovery,
};
use std::{cell::RefCell, net::Ipv4Addr, rc::Rc};

#[derive(Clone)]
pub struct SimulatedPath {
    pub route: usize,
    pair: Pair,
    state: Rc<RefCell<PathState<()>>>,
}

impl SimulatedPath {
    fn new(route: usize, pair: Pair) -> Self {
        let state = Rc::new(RefCell::new(PathState::default()));
        Self { route, pair, state }
    }
}

impl PathRef for SimulatedPath {
    type Cause = ();
    type List = Vec<Self>;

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

/// The paths of one host's entry. With a single route there is no entry.
pub fn paths(network: &Network) -> Vec<SimulatedPath> {
    let routes = network.routes.iter().enumerate();
    let routes = routes.filter(|_| network.routes.len() > 1);
    routes
        .map(|(at, r)| SimulatedPath::new(at, r.pair))
        .collect()
}

pub struct Client {
    pub paths: Vec<SimulatedPath>,
    pub resend: Resend,
    pub probe: Option<Millis>,
    pub tos: Option<u8>,
    /// Whether the entry has a value in `transports`. If not, they come from `nconnect`.
    pub asks_for_transports: bool,
    pub revision: u64,
    pub timeo: Millis,
    pub omission: Option<Omission>,
    pub nfs: Nfs,
    /// The first is the main one.
    pub transports: Vec<Transport>,
    /// If there is one, it takes the place of the main transport.
    pub c_transport: Option<CTransport>,
    queues: Vec<Queue>,
    mount: Mount,
    trunkings: Vec<Option<PathTrunking<SimulatedPath>>>,
    exports: [Option<TrunkingQuery>; 2],
}

impl Client {
    pub fn new(id: usize, version: Version, network: &Network) -> Self {
        Self {
            paths: paths(network),
            resend: Resend::default(),
            probe: None,
            tos: None,
            asks_for_transports: true,
            revision: 0,
            timeo: 60_000,
            omission: None,
            nfs: Nfs::new(id, version),
            transports: Vec::new(),
            c_transport: None,
            queues: Vec::new(),
            mount: Mount::default(),
            trunkings: vec![None; network.routes.len()],
            exports: [None; 2],
        }
    }

    pub fn add_transport(&mut self, network: &Network, seed: u64) {
        let (local, remote) = (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into());
        let routed = SimulatedPath::new(network.routed(), Pair { local, remote });
        let recovery = Recovery::new(routed, mounted(), seed);
        self.transports
            .push(Transport::new(recovery, self.queues.is_empty()));
        self.queues.push(Queue::default());
    }

    /// Gives each transport a worker.
    pub fn add_workers(&mut self, operation: Operation) {
        for transport in 0..self.transports.len() {
            self.nfs.add_worker(operation, transport, START);
        }
    }

    pub fn remove_path(&mut self, route: usize) {
        self.paths.retain(|path| path.route != route);
        self.revision += 1;
    }

    /// How many calls `status` would show as waiting for their path.
    pub fn held_calls(&self, now: Millis) -> usize {
        let tasks = self.queues.iter().flat_map(|queue| &queue.tasks);
        tasks
            .filter(|task| task.record.held_for(now).is_some())
            .count()
    }

    /// What `status` would show as the mount's objection to each path.
    pub fn objections(&self) -> Vec<Option<PathFault<()>>> {
        let cx = Context {
            entry: &EntrySettings::default(),
            mount: &mut self.mount.clone(),
            trunkings: &mut self.trunkings.clone(),
            exports: &mut [],
            now: START,
        };
        self.paths.iter().map(|path| cx.objection(path)).collect()
    }

    pub fn step(&mut self, network: &mut Network, servers: &[Server], now: Millis) {
        self.nfs.step(&mut self.queues, now);
        if let Some(transport) = &mut self.c_transport {
            return transport.step(&mut self.queues[0], self.timeo, network, now);
        }
        let entry = EntrySettings {
            paths: self.paths.clone(),
            tos: self.tos,
            resend: self.resend,
            transports: self.asks_for_transports.then_some(self.queues.len() as u8),
            probe: self.probe.map(|period| (period / 1000) as u16),
            revision: self.revision,
        };
        let mut around = Surroundings {
            cx: Context {
                entry: &entry,
                mount: &mut self.mount,
                trunkings: &mut self.trunkings,
                exports: &mut self.exports,
                now,
            },
            network,
            servers,
            nfs: &self.nfs,
            timeo: self.timeo,
            omission: self.omission,
        };
        for (transport, queue) in self.transports.iter_mut().zip(&mut self.queues) {
            transport.step(queue, &mut around);
        }
    }
}
