// SPDX-License-Identifier: GPL-2.0

//! Where transports go while their paths work, are drained, or are idle.

use super::{
    client::Client,
    network::{Flow, Operation, Route},
    promises::{mixed_work, two_links, with_seeds},
    World,
};
use crate::proto::{
    path_list::Resend,
    recovery::path::{Condition, Path},
};
use std::collections::BTreeSet;

fn mesh(locals: &[u8], remotes: u8) -> Vec<Route> {
    let from = |&local| (1..=remotes).map(move |remote| Route::new(local, remote));
    locals.iter().flat_map(from).collect()
}

fn reads(client: &mut Client) {
    client.add_worker(Operation::Read);
}

impl World {
    fn routes_in_use(&self) -> Vec<usize> {
        let routes = self.clients.iter().map(|c| c.route(&self.network));
        routes.map(Option::unwrap).collect()
    }

    fn connects(&self) -> u32 {
        self.clients.iter().map(|client| client.connects).sum()
    }

    fn set_drained(&self, route: usize, is_drained: bool) {
        self.clients[0].paths[route].with(|state| state.set_drained(is_drained));
    }
}

#[test]
fn adapters_come_first_and_server_addresses_second() {
    with_seeds(10, |seed| {
        let first = (seed % 100) as u8 + 1;
        let mut world = World::new(seed, mesh(&[first, first + 1], 4));
        world.mount(4, Resend::Any, reads);
        world.warm_up();
        let routes = world.routes_in_use().into_iter();
        let pairs = routes.map(|route| world.network.routes[route].pair);
        let local = world.network.routes[0].pair.local;
        assert_eq!(pairs.clone().filter(|pair| pair.local == local).count(), 2);
        assert_eq!(BTreeSet::from_iter(pairs.map(|pair| pair.remote)).len(), 4);
    });
}

#[test]
fn a_transport_for_each_path_uses_them_all_and_stays() {
    for (locals, remotes) in [(&[1, 2][..], 8), (&[1, 2, 3], 3), (&[1, 2, 3, 4], 4)] {
        let mut world = World::new(0, mesh(locals, remotes));
        let count = world.network.routes.len();
        world.mount(count, Resend::Any, reads);
        world.warm_up();
        assert_eq!(BTreeSet::from_iter(world.routes_in_use()).len(), count);
        let connects = world.connects();
        world.run(30_000);
        assert_eq!(world.connects(), connects);
    }
}

#[test]
fn hosts_start_at_different_server_addresses() {
    let mut hosts_on = [0; 8];
    for host in 1..=200 {
        let mut world = World::new(0, mesh(&[host], 8));
        world.mount(1, Resend::Any, reads);
        world.run(1_000);
        hosts_on[world.routes_in_use()[0]] += 1;
    }
    assert!(
        hosts_on.iter().all(|hosts| (12..=38).contains(hosts)),
        "{hosts_on:?}"
    );
}

#[test]
fn each_of_two_mounts_uses_both_paths_also_after_a_failover() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        world.mount(4, Resend::Any, reads);
        for (index, client) in (0..).zip(&mut world.clients) {
            client.recovery.set_switch(index % 2);
        }
        for _ in 0..2 {
            world.run(15_000);
            let routes = world.routes_in_use();
            assert!(
                routes[0] != routes[2] && routes[1] != routes[3],
                "{routes:?}"
            );
            let dead = world.pick(&[0, 1]);
            world.network.routes[dead].flows = [Flow::Drop; 2];
            world.run(15_000);
            world.fix_everything();
        }
    });
}

#[test]
fn a_drained_path_is_left_and_is_used_only_when_no_other_works() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        world.mount(2, Resend::Any, mixed_work);
        world.warm_up();
        world.set_drained(0, true);
        assert!(world
            .run_until(3_000, |w| w.transports_on(1) == 2)
            .is_some());
        assert_eq!(world.run_until(20_000, |w| w.transports_on(0) != 0), None);
        assert!(world.servers[0].repetitions.is_empty());

        world.network.routes[1].flows = [Flow::Drop; 2];
        assert!(world
            .run_until(10_000, |w| w.transports_on(0) == 2)
            .is_some());
        world.run(20_000);
        world.fix_everything();
        assert!(world
            .run_until(15_000, |w| w.transports_on(1) == 2)
            .is_some());

        world.set_drained(0, false);
        assert!(world
            .run_until(5_000, |w| w.transports_on(0) == 1)
            .is_some());
    });
}

#[test]
fn a_path_that_was_recabled_while_drained_carries_no_call() {
    let mut world = World::new(0, two_links());
    world.mount(2, Resend::Any, mixed_work);
    world.warm_up();
    world.set_drained(1, true);
    world.run(5_000);
    world.network.routes[1].server = 1;
    world.set_drained(1, false);
    world.run(20_000);
    assert_eq!((world.transports_on(0), world.servers[1].calls), (2, 0));
}

#[test]
fn only_a_probe_finds_an_idle_path_dead_and_back() {
    for (probe, dead) in [(None, 0), (Some(5_000), 0), (Some(5_000), 1)] {
        let mut world = World::new(0, two_links());
        world.mount(1, Resend::Any, |client| {
            (client.probe, client.think_time) = (probe, 600_000);
            reads(client);
        });
        world.warm_up();
        world.network.routes[dead].flows = [Flow::Drop; 2];
        let noticed = world.run_until(12_000, |w| w.condition(dead) != Condition::Up);
        assert_eq!(noticed.is_some(), probe.is_some());
        assert_eq!(world.condition(1 - dead), Condition::Up);
        world.fix_everything();
        assert!(world
            .run_until(12_000, |w| w.condition(dead) == Condition::Up)
            .is_some());
    }
}
