// SPDX-License-Identifier: GPL-2.0

//! Where transports go while their paths work, are drained, or are idle.

use super::*;
use crate::simulation::{
    call::Version::{V3, V40, V42},
    UNRELATED,
};
use std::collections::BTreeSet;

impl World {
    fn routes_in_use(&self) -> Vec<usize> {
        self.transports().map(|t| t.route().unwrap()).collect()
    }
}

#[test]
fn adapters_come_first_and_server_addresses_second() {
    with_seeds(10, |seed| {
        let first = (seed % 100) as u8 + 1;
        let mut world = World::new(seed, mesh(&[first, first + 1], 4));
        world.mount(V3, 4, reads);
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
        world.mount(V3, count, reads);
        world.warm_up();
        assert_eq!(BTreeSet::from_iter(world.routes_in_use()).len(), count);
        let connects = world.connects();
        world.run(30_000);
        assert_eq!(world.connects(), connects);
    }
}

#[test]
fn hosts_go_on_to_different_server_addresses() {
    let mut hosts_on = [0; 8];
    for host in 1..=200 {
        let mut world = World::new(0, mesh(&[host], 8));
        world.mount(V42, 2, reads);
        world.run(1_000);
        let routes = world.routes_in_use();
        assert_eq!(routes[0], 0, "the first transport starts at home");
        hosts_on[routes[1]] += 1;
    }
    assert!(
        hosts_on[1..].iter().all(|hosts| (14..=43).contains(hosts)),
        "{hosts_on:?}"
    );
}

#[test]
fn each_of_two_mounts_uses_both_paths_also_after_a_failover() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        world.mount(V3, 2, reads);
        let paths = world.clients[0].paths.clone();
        world.mount(V3, 2, |client| {
            client.paths = paths;
            reads(client);
        });
        for _ in 0..2 {
            world.run(15_000);
            let routes = world.routes_in_use();
            assert!(
                routes[0] != routes[1] && routes[2] != routes[3],
                "{routes:?}"
            );
            let dead = world.pick(&[0, 1]);
            world.network.routes[dead].flows = DEAD;
            world.run(15_000);
            world.fix_everything();
        }
    });
}

#[test]
fn a_drained_path_is_left_and_is_used_only_when_no_other_works() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        world.mount(V3, 2, mixed_work);
        world.warm_up();
        world.set_drained(0, true);
        world.expect(3_000, |w| w.transports_on(1) == 2);
        assert_eq!(world.run_until(20_000, |w| w.transports_on(0) != 0), None);
        world.assert_each_change_ran_once();

        world.network.routes[1].flows = DEAD;
        world.expect(10_000, |w| w.transports_on(0) == 2);
        world.run(20_000);
        world.fix_everything();
        world.expect(15_000, |w| w.transports_on(1) == 2);

        world.set_drained(0, false);
        world.expect(5_000, |w| w.transports_on(0) == 1);
    });
}

#[test]
fn a_path_that_was_recabled_while_drained_carries_no_call() {
    let mut world = World::new(0, two_links());
    world.mount(V3, 2, mixed_work);
    world.warm_up();
    world.set_drained(1, true);
    world.run(5_000);
    world.network.routes[1].server = UNRELATED;
    world.set_drained(1, false);
    world.run(20_000);
    assert_eq!(
        (world.transports_on(0), world.servers[UNRELATED].calls),
        (2, 0)
    );
}

#[test]
fn only_a_probe_finds_an_idle_path_dead_and_back() {
    for (probe, dead) in [(None, 0), (Some(5_000), 0), (Some(5_000), 1)] {
        let mut world = World::new(0, two_links());
        world.mount(V3, 1, |client| {
            (client.probe, client.nfs.think_time) = (probe, 600_000);
            reads(client);
        });
        world.warm_up();
        world.network.routes[dead].flows = DEAD;
        let noticed = world.run_until(12_000, |w| w.condition(dead) != Condition::Up);
        assert_eq!(noticed.is_some(), probe.is_some());
        assert_eq!(world.condition(1 - dead), Condition::Up);
        world.fix_everything();
        world.expect(12_000, |w| w.condition(dead) == Condition::Up);
    }
}

#[test]
fn without_a_session_transports_stay_at_home_unless_the_entry_asks_for_them() {
    with_seeds(12, |seed| {
        let mut world = World::new(seed, mesh(&[1, 2], 2));
        let version = [V3, V40, V42][seed as usize % 3];
        world.mount(version, 4, |client| {
            client.asks_for_transports = false;
            reads(client);
        });
        world.warm_up();
        let at_home = if version == V42 { 1 } else { 4 };
        assert_eq!(world.transports_on(0), at_home);

        world.network.routes[0].flows = DEAD;
        world.run(1_000);
        assert!(world.complete_calls(6_000).is_some());
        world.fix_everything();
        world.expect(15_000, |w| w.transports_on(0) == at_home);
    });
}

#[test]
fn a_change_of_tos_never_gives_up_the_only_working_connection() {
    with_seeds(12, |seed| {
        let mut world = World::new(seed, mesh(&[1, 2, 3], 1));
        let version = world.pick(&[V3, V42]);
        world.mount(version, 1, mixed_work);
        world.warm_up();
        let used = world.routes_in_use()[0];
        for route in (0..3).filter(|&route| route != used) {
            world.network.routes[route].flows = DEAD;
        }
        world.clients[0].probe = Some(2_000);
        world.run(15_000);

        let connects = world.connects();
        world.clients[0].remove_path(used);
        world.clients[0].tos = Some(96);
        world.run(20_000);
        assert_eq!(
            (world.routes_in_use(), world.connects()),
            (vec![used], connects)
        );
        assert!(world.longest_call() < 1_000);

        world.fix_everything();
        world.expect(15_000, |w| w.connects() == connects + 1);
        world.clients[0].tos = Some(32);
        world.expect(3_000, |w| w.connects() == connects + 2);
        world.assert_each_change_ran_once();
    });
}
