// SPDX-License-Identifier: GPL-2.0

//! NFSv4.1 and later with an entry: writes, the session itself and its backchannel fail over.

use super::*;
use crate::simulation::{
    call::Version::V42,
    network::{CLIENT, SERVER},
    nfs::SLOT_BUSY_DELAY,
    SECOND_NODE, STEP, UNRELATED,
};

impl World {
    /// Whether `server` has the first mount's session, and a recall would reach the client.
    fn can_recall(&self, server: usize) -> bool {
        let sessions = &self.servers[server].sessions;
        sessions
            .backchannel(self.clients[0].nfs.session)
            .is_some_and(|id| {
                let connection = &self.network.connections[id];
                !connection.ends[CLIENT].has_stopped
                    && self.network.answers(connection.route, &self.servers)
            })
    }

    fn sessions_made(&self) -> u32 {
        self.clients[0].nfs.sessions_made
    }
}

#[test]
fn a_write_that_fails_over_does_not_undo_a_second_writers_data() {
    rule_prevents(Omission::CacheThis, 10, |seed, omission| {
        let mut world = World::new(seed, two_links());
        world.servers[0].service_time = 200;
        world.mount(V42, 2, |client| {
            (client.omission, client.nfs.think_time) = (omission, 0);
            mixed_work(client);
        });
        world.warm_up();
        let dead = world.pick(&[0, 1]);
        world.network.routes[dead].flows = DEAD;
        world.run(2_000);
        world.file_systems[0].write_as_second_writer();
        assert!(world.complete_calls(70_000).is_some());
        world
            .repetitions()
            .iter()
            .any(|repetition| repetition.undoes)
    });
}

#[test]
fn a_restarted_server_gets_one_new_session_and_all_paths_again() {
    with_seeds(30, |seed| {
        let mut world = World::new(seed, mesh(&[1, 2], 2));
        world.mount(V42, 4, mixed_work);
        world.warm_up();
        world.crash(0);
        let time = world.random.between(1_000, 40_000);
        world.run(time);
        world.fix_everything();
        assert!(world.complete_calls(15_000).is_some());
        world.expect(40_000, |w| (0..4).all(|route| w.transports_on(route) == 1));
        assert_eq!(world.sessions_made(), 2);
        assert!(world.can_recall(0));
    });
}

#[test]
fn the_mount_follows_its_address_to_another_node() {
    rule_prevents(Omission::Comparison, 20, |seed, omission| {
        let mut world = World::new(seed, two_links());
        world.mount(V42, 2, |client| {
            client.omission = omission;
            mixed_work(client);
        });
        world.warm_up();
        world.network.routes[0].server = SECOND_NODE;
        world.run(40_000);
        let sessions = world.sessions_made();
        world.run(20_000);
        let has_settled = sessions == 2 && world.sessions_made() == 2;
        !(has_settled && world.complete_calls(1_000).is_some() && world.can_recall(SECOND_NODE))
    });
}

#[test]
fn a_second_address_that_moves_costs_no_session() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        let other = world.pick(&[SECOND_NODE, UNRELATED]);
        world.mount(V42, 2, mixed_work);
        world.warm_up();
        world.network.routes[1].server = other;
        world.run(30_000);
        assert!(world.longest_call() <= 7_000, "{}", world.longest_call());
        assert_eq!((world.sessions_made(), world.servers[other].calls), (1, 0));
        assert_eq!(world.transports_on(0), 2);
        world.assert_each_change_ran_once();
    });
}

#[test]
fn create_session_comes_from_the_address_of_its_exchange_id() {
    rule_prevents(Omission::SessionCalls, 20, |seed, omission| {
        let mut world = World::new(seed, mesh(&[1, 2], 1));
        world.mount(V42, 2, |client| {
            client.omission = omission;
            mixed_work(client);
        });
        if seed % 2 == 0 {
            world.warm_up();
            world.crash(0);
            world.fix_everything();
        }
        world.expect(20_000, |w| w.servers[0].sessions.has_unconfirmed_client());
        // The fault comes before the reply, or before CREATE_SESSION.
        let time = world.pick(&[0, STEP, 2 * STEP]);
        world.run(time);
        let used = world.clients[0].transports[0].route().unwrap();
        match world.pick(&[true, false]) {
            true => world.network.routes[used].flows = DEAD,
            false => world.set_drained(used, true),
        }
        world.run(20_000);
        world.fix_everything();
        assert!(world.complete_calls(15_000).is_some() || omission.is_some());
        world.clients[0].nfs.has_failed
    });
}

#[test]
fn another_address_stands_in_after_90_s_if_it_has_had_the_session() {
    with_seeds(20, |seed| {
        let mut routes = two_links();
        let has_had_session = seed % 2 == 0;
        if !has_had_session {
            routes[1].server = SECOND_NODE;
        }
        let mut world = World::new(seed, routes);
        world.mount(V42, 2, mixed_work);
        world.warm_up();
        world.network.routes[0].flows = DEAD;
        if world.pick(&[true, false]) {
            world.run(10_000);
        }
        let down_for = world
            .run_until(7_000, |w| w.condition(0) != Condition::Up)
            .unwrap();
        world.crash(0);
        world.servers[0].state = State::Running;

        let is_new = |w: &World| w.sessions_made() == 2;
        assert_eq!(
            world.run_until(if down_for == 0 { 83_000 } else { 89_000 }, is_new),
            None
        );
        assert_eq!(world.run_until(30_000, is_new).is_some(), has_had_session);
        assert_eq!(world.complete_calls(3_000).is_some(), has_had_session);
        assert_eq!(world.servers[SECOND_NODE].calls, 0);

        world.fix_everything();
        world.expect(15_000, |w| w.transports_on(0) != 0);
        assert!(world.complete_calls(15_000).is_some());
        assert_eq!(world.sessions_made(), 2);
    });
}

#[test]
fn no_address_stands_in_while_another_has_the_session() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, mesh(&[1], 3));
        world.mount(V42, 3, mixed_work);
        world.warm_up();
        world.network.routes[0].flows = DEAD;
        world.run(110_000);

        for connection in world.network.active.clone() {
            if world.network.connections[connection].route == 2 {
                world.network.stop(connection, SERVER);
            }
        }
        world.step();
        world.network.routes[2].server = SECOND_NODE;
        world.run(20_000);
        assert_eq!(
            (world.sessions_made(), world.servers[SECOND_NODE].calls),
            (1, 0)
        );
        assert_eq!(world.transports_on(1), 3);
    });
}

#[test]
fn a_session_that_was_begun_at_a_stand_in_is_finished_there() {
    with_seeds(10, |seed| {
        let mut world = World::new(seed, two_links());
        world.mount(V42, 2, mixed_work);
        world.warm_up();
        world.network.routes[0].flows = DEAD;
        world.run(10_000);
        world.crash(0);
        world.servers[0].state = State::Running;
        world.expect(120_000, |w| w.servers[0].sessions.has_unconfirmed_client());
        world.run(STEP);

        world.fix_everything();
        world.network.routes[1].flows = DEAD;
        world.run(15_000);
        world.fix_everything();
        assert!(world.complete_calls(20_000).is_some());
    });
}

#[test]
fn calls_go_on_beside_an_adapter_that_has_no_room_for_their_connection() {
    with_seeds(10, |seed| {
        let mut world = World::new(seed, two_links());
        world.network.routes[1].is_full = true;
        world.mount(V42, 2, mixed_work);
        world.warm_up();
        world.run(20_000);
        assert!(world.complete_calls(1_000).is_some());
        assert!(world.longest_call() <= 1_000, "{}", world.longest_call());
    });
}

#[test]
fn a_drain_does_not_close_an_idle_backchannel() {
    rule_prevents(Omission::Backchannel, 6, |seed, omission| {
        let mut world = World::new(seed, two_links());
        world.mount(V42, 1, |client| client.omission = omission);
        world.warm_up();
        world.set_drained(0, true);
        // As with any edit of the entry.
        world.clients[0].revision += 1;
        let is_lost = world.run_until(10_000, |w| !w.can_recall(0)).is_some();

        world.call(Operation::Getattr, 0);
        world.expect(1_000, |w| w.transports_on(1) == 1 && w.can_recall(0));
        is_lost
    });
}

#[test]
fn recalls_arrive_again_after_a_failover() {
    with_seeds(20, |seed| {
        let mut world = World::new(seed, two_links());
        world.mount(V42, 2, reads);
        world.warm_up();
        assert!(world.can_recall(0) && world.clients[0].transports[0].route() == Some(0));
        world.network.routes[0].flows = DEAD;
        world.expect(6_500, |w| w.can_recall(0));

        // It does not go home, as a recall could be lost on the way.
        world.fix_everything();
        assert_eq!(world.run_until(30_000, |w| !w.can_recall(0)), None);
        for connection in world.network.active.clone() {
            world.network.stop(connection, SERVER);
        }
        world.run(1_000);
        assert!(world.can_recall(0));
    });
}

#[test]
fn a_session_outlasts_any_mix_of_faults_restarts_moves_and_drains() {
    with_seeds(100, |seed| {
        let routes = if seed % 2 == 0 {
            two_links()
        } else {
            mesh(&[1, 2], 2)
        };
        let last = routes.len() - 1;
        let mut world = World::new(seed, routes);
        let transports = world.pick(&[1, 2, 4]);
        world.servers[0].service_time = world.pick(&[0, 200]);
        world.mount(V42, transports, mixed_work);
        for _ in 0..3 {
            world.warm_up();
            let mut has_crashed = false;
            for _ in 0..3 {
                match world.random.between(0, 5) {
                    0 => {
                        has_crashed = true;
                        world.crash(0);
                    }
                    1 => {
                        world.network.routes[last].server = world.pick(&[0, SECOND_NODE, UNRELATED])
                    }
                    2 => {
                        let route = world.pick(&[0, last]);
                        let is_drained = world.pick(&[true, false]);
                        world.set_drained(route, is_drained);
                    }
                    3 => world.fix_everything(),
                    _ => world.break_something(),
                }
                let time = world.random.between(0, 12_000);
                world.run(time);
            }
            world.fix_everything();
            assert!(world.complete_calls(15_000 + SLOT_BUSY_DELAY).is_some());
            assert_eq!(
                world.servers[SECOND_NODE].calls + world.servers[UNRELATED].calls,
                0
            );
            // A new session knows nothing of the old one's replies.
            let repetitions = std::mem::take(&mut world.file_systems[0].repetitions);
            assert!(has_crashed || repetitions.is_empty(), "{repetitions:?}");
            world.expect(3_000, |w| w.can_recall(0));
        }
    });
}

#[test]
fn calls_whose_session_is_hidden_keep_to_the_mounted_address() {
    with_seeds(10, |seed| {
        let mut world = World::new(seed, mesh(&[1, 2], 2));
        world.mount(V42, 4, |client| {
            client.nfs.is_encrypted = true;
            mixed_work(client);
        });
        let is_elsewhere = |w: &World| w.transports_on(1) + w.transports_on(3) != 0;
        assert_eq!(world.run_until(10_000, is_elsewhere), None);
        assert_eq!((world.transports_on(0), world.transports_on(2)), (2, 2));

        world.network.routes[0].flows = DEAD;
        world.network.routes[2].flows = DEAD;
        assert_eq!(world.run_until(30_000, is_elsewhere), None);
        world.network.routes[2].flows = [Flow::Pass; 2];
        assert!(world.complete_calls(15_000).is_some());
    });
}
