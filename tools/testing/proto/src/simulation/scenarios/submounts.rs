// SPDX-License-Identifier: GPL-2.0

//! NFSv3 shows a further export while a transport uses another address than the mounted one.

use super::*;
use crate::simulation::{
    call::{Version::V3, SUBMOUNT},
    SECOND_NODE,
};

/// A mount with a transport on each of two nodes. Returns the one on the second node too.
fn on_two_nodes(seed: u64, lacks_submount: bool) -> (World, usize) {
    let mut world = World::new(seed, two_links());
    world.network.routes[1].server = SECOND_NODE;
    world.servers[SECOND_NODE].lacks_submount = lacks_submount;
    world.mount(V3, 2, |client| {
        client.nfs.think_time = 3_600_000;
        client.add_workers(Operation::Fsinfo { is_submount: false });
    });
    world.warm_up();
    let away = world.spread();
    (world, away)
}

impl World {
    /// Has both transports connect, and returns the one on the second node.
    fn spread(&mut self) -> usize {
        for transport in [0, 1, 0, 1] {
            self.call_on(transport, Operation::Getattr);
            self.run(2_500);
        }
        let away = self.transports().position(|t| t.route() == Some(1));
        away.expect("no transport is on the second node")
    }

    fn call_on(&mut self, transport: usize, operation: Operation) {
        let nfs = &mut self.clients[0].nfs;
        nfs.add_worker(operation, transport, self.now);
    }

    /// Starts `operation` on the second node, where it takes `time`.
    fn start_slow_call(&mut self, away: usize, operation: Operation, time: Millis) {
        self.servers[SECOND_NODE].service_time = time;
        self.call_on(away, operation);
        self.run(3_000);
    }

    /// Has a write run on the second node, and its path die before the reply.
    fn hold_a_change(&mut self, away: usize) {
        self.servers[SECOND_NODE].service_time = 200;
        self.call_on(away, SMALL_WRITE);
        self.run(100);
        self.network.routes[1].flows = DEAD;
        self.call_on(away, Operation::Read);
        self.expect(10_000, |w| w.transports_on(0) == 2);
    }

    fn calls(&self) -> usize {
        self.servers.iter().map(|server| server.calls).sum()
    }
}

#[test]
fn a_slow_call_does_not_hold_up_a_new_submount() {
    with_seeds(12, |seed| {
        // A change keeps its connection, so calls can pass it only where that may carry them.
        let cases = [
            (SMALL_WRITE, false),
            (Operation::Read, false),
            (Operation::Read, true),
        ];
        let (slow, lacks_submount) = cases[seed as usize % 3];
        let (mut world, away) = on_two_nodes(seed, lacks_submount);
        world.start_slow_call(away, slow, 50_000);

        let calls = world.calls();
        world.call_on(away, SUBMOUNT);
        world.expect(4_000, |w| w.calls() > calls);
        assert!(world.complete_calls(50_000).is_some());
        world.assert_each_change_ran_once();
    });
}

#[test]
fn a_slow_change_keeps_its_connection_to_a_node_that_lacks_the_submount() {
    with_seeds(6, |seed| {
        let (mut world, away) = on_two_nodes(seed, true);
        world.start_slow_call(away, SMALL_WRITE, 30_000);
        let connects = world.connects();
        world.call_on(away, SUBMOUNT);
        world.run(25_000);
        assert_eq!(world.connects(), connects);
        assert!(world.complete_calls(5_000).is_some());
        world.assert_each_change_ran_once();
    });
}

/// The second node lacks the submount that is entered while the change waits.
fn hold_a_change_past_a_submount(seed: u64) -> (World, usize) {
    let (mut world, away) = on_two_nodes(seed, true);
    world.hold_a_change(away);
    world.call_on(seed as usize % 2, SUBMOUNT);
    world.run(5_000);
    assert_eq!(world.clients[0].held_calls(world.now), 1);
    (world, away)
}

#[test]
fn a_waiting_change_returns_to_a_node_that_lacks_a_later_submount() {
    with_seeds(12, |seed| {
        let (mut world, away) = hold_a_change_past_a_submount(seed);
        // The node fails the test if it gets one of these.
        world.clients[0].nfs.think_time = 100;
        world.call_on(away, SUBMOUNT);
        let calls = world.servers[SECOND_NODE].calls;
        world.fix_everything();
        world.expect(15_000, |w| w.servers[SECOND_NODE].calls > calls);
        world.clients[0].nfs.think_time = 3_600_000;
        assert!(world.complete_calls(8_000).is_some());
        world.run(10_000);
        assert_eq!(world.transports_on(0), 2);
        assert_eq!(world.servers[SECOND_NODE].calls, calls + 1);
        world.assert_each_change_ran_once();
    });
}

#[test]
fn a_waiting_change_stays_away_from_a_node_that_has_lost_its_export() {
    with_seeds(6, |seed| {
        let (mut world, away) = on_two_nodes(seed, false);
        world.call_on(away, SUBMOUNT);
        let away = world.spread();
        world.hold_a_change(away);

        world.servers[SECOND_NODE].lacks_submount = true;
        world.fix_everything();
        let (calls, connects) = (world.servers[SECOND_NODE].calls, world.connects());
        world.run(40_000);
        assert_eq!(world.servers[SECOND_NODE].calls, calls);
        assert_eq!(world.connects(), connects);
        assert_eq!(world.clients[0].held_calls(world.now), 1);
    });
}
