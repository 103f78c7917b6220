// SPDX-License-Identifier: GPL-2.0

//! The scenarios, and what they have in common.

mod against_c;
mod changes;
mod cost;
mod promises;
mod sessions;
mod spreading;
mod status;
mod submounts;

use super::{
    call::Operation,
    client::Client,
    files::Repetition,
    network::{Flow, Route},
    server::State,
    transport::{Omission, Transport},
    World,
};
use crate::{
    policy::{
        path::{Condition, PathRef},
        Millis,
    },
    support::seed,
};
use std::{panic::RefUnwindSafe, sync::Mutex};

const SMALL_WRITE: Operation = Operation::Write { is_large: false };
const LARGE_WRITE: Operation = Operation::Write { is_large: true };
const DEAD: [Flow; 2] = [Flow::Drop; 2];

/// Runs `scenario` under `count` seeds, and names the one that fails.
fn with_seeds(count: u64, scenario: impl Fn(u64) + RefUnwindSafe) {
    for run in seed() * count..(seed() + 1) * count {
        let result = std::panic::catch_unwind(|| scenario(run));
        assert!(result.is_ok(), "in run {run}, with PROTO_SEED={}", seed());
    }
}

/// Of the times that `scenario` measures under 60 seeds.
fn median_and_longest(scenario: impl Fn(u64) -> Millis + RefUnwindSafe) -> (Millis, Millis) {
    let times = Mutex::new(Vec::new());
    with_seeds(60, |seed| times.lock().unwrap().push(scenario(seed)));
    let mut times = times.into_inner().unwrap();
    times.sort();
    println!("median {} ms, longest {} ms", times[30], times[59]);
    (times[30], times[59])
}

/// Asserts that a fault shows under none of `count` seeds, and under some once `rule` is taken out.
fn rule_prevents(
    rule: Omission,
    count: u64,
    has_fault: impl Fn(u64, Option<Omission>) -> bool + RefUnwindSafe,
) {
    with_seeds(count, |seed| assert!(!has_fault(seed, None)));
    let mut seeds = seed() * count..(seed() + 1) * count;
    assert!(
        seeds.any(|seed| has_fault(seed, Some(rule))),
        "nothing goes wrong without {rule:?}"
    );
}

fn two_links() -> Vec<Route> {
    vec![Route::new(1, 1), Route::new(2, 2)]
}

fn mesh(locals: &[u8], remotes: u8) -> Vec<Route> {
    let from = |&local| (1..=remotes).map(move |remote| Route::new(local, remote));
    locals.iter().flat_map(from).collect()
}

fn reads(client: &mut Client) {
    client.add_workers(Operation::Read);
}

fn mixed_work(client: &mut Client) {
    for operation in [SMALL_WRITE, Operation::Mkdir, LARGE_WRITE, Operation::Read] {
        client.add_workers(operation);
    }
}

impl World {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.between(0, choices.len() as u64 - 1) as usize]
    }

    /// Lets the mount settle, and stops at any moment of its timers.
    fn warm_up(&mut self) {
        let time = self.random.between(8_000, 10_000);
        self.run(time);
        self.clients.iter_mut().for_each(|c| c.nfs.longest_call = 0);
    }

    /// Runs until `is_done`, which must be within `limit`.
    #[track_caller]
    fn expect(&mut self, limit: Millis, is_done: impl Fn(&Self) -> bool) -> Millis {
        self.run_until(limit, is_done).expect("it took too long")
    }

    /// Has the first mount's main transport make one call.
    fn call(&mut self, operation: Operation, delay: Millis) {
        let nfs = &mut self.clients[0].nfs;
        nfs.think_time = 3_600_000;
        nfs.add_worker(operation, 0, self.now + delay);
    }

    fn condition(&self, route: usize) -> Condition<()> {
        self.clients[0].paths[route].with(|state| state.shown())
    }

    fn set_drained(&self, route: usize, is_drained: bool) {
        self.clients[0].paths[route].with(|state| state.set_drained(is_drained));
    }

    fn transports(&self) -> impl Iterator<Item = &Transport> {
        self.clients.iter().flat_map(|client| &client.transports)
    }

    fn transports_on(&self, route: usize) -> usize {
        self.transports()
            .filter(|t| t.route() == Some(route))
            .count()
    }

    fn connects(&self) -> usize {
        self.transports().map(|t| t.connects).sum()
    }

    fn longest_call(&self) -> Millis {
        self.clients[0].nfs.longest_call
    }

    fn repetitions(&self) -> &[Repetition] {
        &self.file_systems[0].repetitions
    }

    #[track_caller]
    fn assert_each_change_ran_once(&self) {
        assert!(self.repetitions().is_empty(), "{:?}", self.repetitions());
    }

    fn crash(&mut self, server: usize) {
        self.servers[server].crash(server, &mut self.network);
    }

    fn break_something(&mut self) {
        let flow = self.pick(&[Flow::Drop, Flow::Hold, Flow::Hold, Flow::DropLarge]);
        let flows = self.pick(&[[flow, Flow::Pass], [Flow::Pass, flow], [flow, flow]]);
        let routes = &mut self.network.routes;
        let route = self.random.between(0, routes.len() as u64 - 1) as usize;
        let local = routes[route].pair.local;
        match self.random.between(0, 6) {
            0 | 1 => routes[route].flows = flows,
            2 => {
                (routes.iter_mut().filter(|r| r.pair.local == local)).for_each(|r| r.flows = flows)
            }
            3 => routes.iter_mut().for_each(|route| route.flows = flows),
            4 => self.servers[0].state = State::Frozen,
            5 => self.servers[0].state = State::Paused,
            _ => self.servers[0].state = State::Stopped,
        }
    }

    fn fix_everything(&mut self) {
        let routes = self.network.routes.iter_mut();
        routes.for_each(|route| route.flows = [Flow::Pass; 2]);
        self.servers[0].state = State::Running;
    }
}
