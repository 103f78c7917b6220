// SPDX-License-Identifier: GPL-2.0

//! The promises of `Documentation/recovery.rst`, each under many seeds.

use super::{
    client::Client,
    network::{Flow, Operation, Route, CLIENT, SERVER},
    server::State,
    World,
};
use crate::{
    proto::{
        path_list::Resend,
        recovery::{
            path::{Condition, Fault, Path},
            Millis,
        },
    },
    support::seed,
};

const SMALL_WRITE: Operation = Operation::Write { is_large: false };
const LARGE_WRITE: Operation = Operation::Write { is_large: true };

/// Runs `scenario` under `count` seeds, and names the one that fails.
pub(super) fn with_seeds(count: u64, scenario: impl Fn(u64) + std::panic::RefUnwindSafe) {
    for run in seed() * count..(seed() + 1) * count {
        let result = std::panic::catch_unwind(|| scenario(run));
        assert!(result.is_ok(), "in run {run}, with PROTO_SEED={}", seed());
    }
}

pub(super) fn two_links() -> Vec<Route> {
    vec![Route::new(1, 1), Route::new(2, 2)]
}

pub(super) fn mixed_work(client: &mut Client) {
    for operation in [SMALL_WRITE, SMALL_WRITE, LARGE_WRITE, Operation::Read] {
        client.add_worker(operation);
    }
}

impl World {
    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.between(0, choices.len() as u64 - 1) as usize]
    }

    /// Lets the mount settle, and stops at any moment of its timers.
    pub(super) fn warm_up(&mut self) {
        let time = self.random.between(8_000, 10_000);
        self.run(time);
        self.clients.iter_mut().for_each(|c| c.longest_call = 0);
    }

    pub(super) fn condition(&self, route: usize) -> Condition<()> {
        self.clients[0].paths[route].with(|state| state.shown())
    }

    pub(super) fn transports_on(&self, route: usize) -> usize {
        let routes = self.clients.iter().map(|c| c.route(&self.network));
        routes.filter(|&on| on == Some(route)).count()
    }

    fn longest_call(&self) -> Millis {
        self.clients.iter().map(|c| c.longest_call).max().unwrap()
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

    pub(super) fn fix_everything(&mut self) {
        let routes = self.network.routes.iter_mut();
        routes.for_each(|route| route.flows = [Flow::Pass; 2]);
        self.servers[0].state = State::Running;
    }

    /// Promise 1. The exception needs every path from the call's address to have failed between the
    /// times at which the server took in its first copy and its last.
    fn assert_each_write_ran_once(&mut self, resend: Resend) {
        for repetition in std::mem::take(&mut self.servers[0].repetitions) {
            let (taken, source) = repetition.first_taken;
            let mut routes = self
                .network
                .routes
                .iter()
                .filter(|r| r.pair.local == source);
            let is_excepted = resend == Resend::Any
                && routes.all(|route| route.last_faulty >= taken)
                && repetition.last_taken > taken + 10_000
                && !repetition.undoes;
            assert!(
                is_excepted,
                "{:?} ran again: {repetition:?}",
                repetition.call
            );
        }
    }
}

#[test]
fn any_fault_leaves_writes_intact_and_is_recovered_from() {
    with_seeds(300, |seed| {
        let routes = match seed % 4 {
            0 => vec![Route::new(1, 1)],
            1 => vec![
                Route::new(1, 1),
                Route::new(1, 2),
                Route::new(2, 3),
                Route::new(2, 4),
            ],
            _ => two_links(),
        };
        let mut world = World::new(seed, routes);
        let resend = world.pick(&[Resend::Any, Resend::Any, Resend::SameSource]);
        let (transports, timeo) = (world.pick(&[1, 2, 4]), world.pick(&[5_000, 60_000]));
        world.network.passes_icmp = world.pick(&[true, true, false]);
        world.servers[0].service_time = world.pick(&[0, 200]);
        world.mount(transports, resend, |client| {
            (client.timeo, client.probe) = (timeo, (seed % 3 == 0).then_some(2_000));
            mixed_work(client);
        });

        for _ in 0..3 {
            world.warm_up();
            world.break_something();
            let time = world.pick(&[2_000, 8_000, 14_000, 30_000, 58_000]);
            let time = time + world.random.between(0, 2_000);
            world.run(time);
            let (state, routes) = (world.servers[0].state, world.network.routes.clone());
            world.fix_everything();

            // A server that is only slow has not been away, and `timeo` applies as it does in C.
            let limit = 15_000 + if state == State::Frozen { 4 * timeo } else { 0 };
            let took = world.complete_calls(limit);
            assert!(
                took.is_some(),
                "after {time} ms of {state:?} and {routes:?}"
            );
            world.assert_each_write_ran_once(resend);
        }
    });
}

#[test]
fn a_long_outage_is_recovered_from_with_any_timeo() {
    with_seeds(48, |seed| {
        let mut world = World::new(seed, two_links()[..1 + seed as usize % 2].to_vec());
        let timeo = world.pick(&[100, 1_000, 60_000, 600_000]);
        world.servers[0].service_time = 500;
        world.mount(1, Resend::Any, |client| {
            client.timeo = timeo;
            (0..4).for_each(|_| mixed_work(client));
        });
        world.warm_up();
        world.servers[0].state = world.pick(&[State::Paused, State::Stopped]);
        let time = world.random.between(60_000, 600_000);
        world.run(time);
        world.fix_everything();
        assert!(world.complete_calls(15_000).is_some());
        assert!(world.servers[0].repetitions.is_empty());
    });
}

#[test]
fn a_call_that_was_running_when_the_server_paused_is_answered_soon() {
    with_seeds(40, |seed| {
        let mut world = World::new(seed, two_links()[..1 + seed as usize % 2].to_vec());
        world.mount(1, Resend::Any, |client| client.add_worker(SMALL_WRITE));
        world.warm_up();
        let busy = world.random.between(1_000, 40_000);
        for (state, time) in [
            (State::Frozen, 3_000),
            (State::Paused, 12_000),
            (State::Frozen, busy),
        ] {
            world.servers[0].state = state;
            world.run(time);
        }
        world.fix_everything();
        assert!(world.complete_calls(15_000).is_some());
        assert!(world.servers[0].repetitions.is_empty());
    });
}

#[test]
fn failover_takes_10_s_for_reads_and_20_s_for_writes() {
    with_seeds(60, |seed| {
        let mut world = World::new(seed, two_links());
        let (operation, limit) = world.pick(&[(Operation::Read, 10_000), (SMALL_WRITE, 20_000)]);
        world.servers[0].service_time = world.pick(&[0, 200]);
        world.mount(2, Resend::Any, |client| client.add_worker(operation));
        world.warm_up();
        assert_eq!(world.transports_on(0), 1);

        world.network.routes[0].flows = [world.pick(&[Flow::Drop, Flow::Hold]); 2];
        world.run(60_000);
        assert_eq!(world.transports_on(1), 2);
        assert!(
            (3_000..=limit).contains(&world.longest_call()),
            "{}",
            world.longest_call()
        );

        world.fix_everything();
        assert!(world
            .run_until(15_000, |w| w.transports_on(0) == 1)
            .is_some());
        world.assert_each_write_ran_once(Resend::Any);
    });
}

#[test]
fn same_source_has_writes_wait_and_reads_go_on() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        world.servers[0].service_time = 200;
        world.mount(1, Resend::SameSource, |client| {
            client.think_time = 0;
            mixed_work(client);
        });
        world.warm_up();
        let (cut, used) = (world.now, world.clients[0].route(&world.network).unwrap());
        world.network.routes[used].flows = [Flow::Drop; 2];
        world.run(20_000);
        let calls = world.servers[0].calls;
        world.run(100_000);
        assert!(world.servers[0].calls > calls + 100);
        assert!(world.clients[0].oldest() <= cut + 200);

        world.fix_everything();
        assert!(world.complete_calls(15_000).is_some());
        assert!(world.servers[0].repetitions.is_empty());
    });
}

#[test]
fn a_path_that_loses_large_packets_is_left_until_it_carries_them() {
    with_seeds(40, |seed| {
        let mut world = World::new(seed, two_links());
        let (from, operation) = world.pick(&[(CLIENT, LARGE_WRITE), (SERVER, Operation::Read)]);
        world.network.server_slowness = 1;
        world.mount(2, Resend::Any, |client| client.add_worker(operation));
        world.warm_up();

        world.network.routes[0].flows[from] = Flow::DropLarge;
        assert!(world
            .run_until(15_000, |w| w.transports_on(1) == 2)
            .is_some());
        assert_eq!(world.condition(0), Condition::Down(Fault::LosesCalls));
        assert_eq!(world.run_until(120_000, |w| w.transports_on(0) != 0), None);
        assert!(world.complete_calls(1_000).is_some());

        world.fix_everything();
        assert!(world
            .run_until(15_000, |w| w.transports_on(0) == 1)
            .is_some());
    });
}

#[test]
fn one_failed_test_ends_no_connection_to_a_slow_server() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        world.mount(2, Resend::Any, |client| client.add_worker(LARGE_WRITE));
        world.warm_up();
        let connects = |w: &World| w.clients.iter().map(|c| c.connects).sum::<u32>();
        let (connected, tested) = (connects(&world), world.network.connections.len());

        await_failed_transfer(&mut world, 5_000);
        world.network.routes[0].flows[CLIENT] = Flow::Pass;

        let is_condemned = |w: &World| w.condition(0) != Condition::Up;
        assert_eq!(world.run_until(45_000, is_condemned), None);
        assert_eq!(connects(&world), connected);
        // Each path is tested at once and after 30 s, and the first once more.
        assert_eq!(world.network.connections.len() - tested, 5);
    });
}

/// Makes the first path fail until it has the longest hold-down.
fn flap(world: &mut World) {
    for _ in 0..5 {
        world.network.routes[0].flows = [Flow::Drop; 2];
        let is_down = |w: &World| w.condition(0) != Condition::Up;
        assert!(world.run_until(15_000, is_down).is_some());
        world.fix_everything();
        let is_used = |w: &World| w.transports_on(0) == 1 && w.condition(0) == Condition::Up;
        assert!(world.run_until(45_000, is_used).is_some());
        world.run(3_000);
    }
}

/// Freezes the server, and has the first path lose large calls. Returns when a test has found that.
fn await_failed_transfer(world: &mut World, limit: Millis) {
    world.servers[0].state = State::Frozen;
    world.run(1_000);
    world.network.routes[0].flows[CLIENT] = Flow::DropLarge;
    let has_failed = |w: &World| w.clients.iter().any(|c| c.failed_transfers != 0);
    assert!(world.run_until(limit, has_failed).is_some());
}

#[test]
fn a_rejected_test_of_a_stalled_path_is_repeated() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        world.mount(2, Resend::Any, |client| client.add_worker(LARGE_WRITE));
        world.warm_up();

        world.servers[0].state = State::Frozen;
        world.network.routes[0].rejects = true;
        world.run(5_000);
        world.network.routes[0].rejects = false;
        await_failed_transfer(&mut world, 6_000);
    });
}

#[test]
fn a_hold_down_outlasts_the_test_that_was_under_way() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        world.mount(2, Resend::Any, |client| {
            client.has_session = true;
            client.add_worker(LARGE_WRITE);
        });
        world.warm_up();
        flap(&mut world);

        // The other transport probes the silent path, and is still waiting when that goes down.
        for client in &mut world.clients {
            client.probe = Some(1_000);
        }
        world.network.routes[0].flows = [Flow::Drop; 2];
        world.run(8_000);
        assert_ne!(world.condition(0), Condition::Up);
        world.fix_everything();
        let is_up = |w: &World| w.condition(0) == Condition::Up;
        assert_eq!(world.run_until(15_000, is_up), None);
    });
}

#[test]
fn a_hold_down_ends_when_a_connection_needs_the_path() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        world.mount(2, Resend::Any, |client| client.add_worker(LARGE_WRITE));
        world.warm_up();
        flap(&mut world);

        for route in &mut world.network.routes {
            route.flows = [Flow::Drop; 2];
        }
        world.run(5_000);
        world.network.routes[0].flows = [Flow::Pass; 2];
        assert!(world.complete_calls(15_000).is_some());
        await_failed_transfer(&mut world, 5_000);
    });
}

#[test]
fn a_slow_server_condemns_no_path() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        let timeo = world.pick(&[1_000, 5_000]);
        world.mount(4, Resend::Any, |client| {
            client.timeo = timeo;
            mixed_work(client);
        });
        world.warm_up();
        world.servers[0].state = State::Frozen;
        world.servers[0].accept_time = world.pick(&[0, 500, 3_000]);
        let is_condemned = |w: &World| (0..2).any(|route| w.condition(route) != Condition::Up);
        assert_eq!(world.run_until(120_000, is_condemned), None);
        assert!(world.clients.iter().all(|client| client.connects > 1));
        assert!(world.servers[0].repetitions.is_empty());
    });
}

#[test]
fn a_path_that_rejects_connections_is_left_alone() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        world.servers[0].service_time = 200;
        world.mount(2, Resend::Any, mixed_work);
        world.warm_up();
        world.network.routes[1].rejects = true;
        for connection in world.network.active.clone() {
            world.network.stop(connection, SERVER);
        }
        assert!(world.complete_calls(20_000).is_some());
        world.run(60_000);
        assert!(world.clients.iter().all(|client| client.connects <= 4));
        world.assert_each_write_ran_once(Resend::Any);
    });
}

#[test]
fn dead_paths_do_not_delay_a_live_one() {
    with_seeds(10, |seed| {
        let dead = |number| Route {
            flows: [Flow::Drop; 2],
            ..Route::new(1, number)
        };
        let routes = (2..=64).map(dead).chain([Route::new(1, 1)]);
        let mut world = World::new(seed, routes.collect());
        world.mount(1, Resend::Any, mixed_work);
        assert!(world.complete_calls(3_000).is_some());

        world.warm_up();
        world.servers[0].state = State::Stopped;
        let time = world.random.between(1_000, 100_000);
        world.run(time);
        world.fix_everything();
        assert!(world.complete_calls(6_000).is_some());
    });
}

#[test]
fn a_path_to_another_server_carries_no_call() {
    with_seeds(40, |seed| {
        let mut routes = two_links();
        routes[1].server = 1;
        routes.rotate_left(seed as usize % 2);
        let wrong = 1 - seed as usize % 2;
        let mut world = World::new(seed, routes);
        let transports = world.pick(&[1, 2, 4]);
        world.mount(transports, Resend::Any, mixed_work);
        assert!(world.complete_calls(3_000).is_some());

        for _ in 0..3 {
            world.warm_up();
            assert_eq!(world.condition(wrong), Condition::Down(Fault::OtherServer));
            world.break_something();
            world.run(40_000);
            world.fix_everything();
            assert!(world.complete_calls(15_000).is_some());
            world.run(40_000);
        }
        assert_eq!(world.servers[1].calls, 0);
    });
}

#[test]
fn a_new_transport_does_not_try_a_path_to_another_server_first() {
    with_seeds(10, |seed| {
        let mut routes = two_links();
        routes[1].server = 1;
        let mut world = World::new(seed, routes);
        world.mount(1, Resend::Any, mixed_work);
        world.warm_up();

        let mut client = Client::new(1, world.clients[0].paths.clone(), Resend::Any, seed);
        mixed_work(&mut client);
        world.clients.push(client);
        let is_used = |world: &World| world.condition(1) != Condition::Down(Fault::OtherServer);
        assert_eq!(world.run_until(5_000, is_used), None);
        assert_eq!(world.transports_on(0), 2);
    });
}

/// Returns how long they took, and how many requests each made.
fn reconnect_1000_clients(backlog: usize) -> (Millis, f64) {
    let mut world = World::new(seed(), vec![Route::new(1, 1)]);
    for _ in 0..1000 {
        world.mount(1, Resend::Any, |client| {
            client.think_time = 5_000;
            client.add_worker(Operation::Read);
        });
    }
    world.run(1_000);
    world.servers[0].state = State::Stopped;
    world.run(10_000);

    let server = &mut world.servers[0];
    (server.state, server.requests) = (State::Running, 0);
    (server.accept_time, server.backlog) = (1000 / 50, backlog);
    let time = world.complete_calls(120_000).expect("some never connected");
    assert!(world.clients.iter().all(|client| client.connects == 2));
    let requests = world.servers[0].requests as f64 / 1000.0;
    println!("backlog {backlog}: all connected after {time} ms, with {requests} requests each");
    (time, requests)
}

#[test]
fn a_thousand_clients_reconnect_to_a_server_that_accepts_50_a_second() {
    // The server alone needs 20 s.
    let (time, requests) = reconnect_1000_clients(0);
    assert!(time <= 25_000 && requests <= 2.0);
    let (time, requests) = reconnect_1000_clients(32);
    assert!(time <= 35_000 && requests <= 5.0);
}
