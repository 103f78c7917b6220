// SPDX-License-Identifier: GPL-2.0

//! With or without an entry, nothing runs twice or hangs where it would not with the C client.
//!
//! Both clients make the same calls at the same times, and meet the same fault.

use super::*;
use crate::simulation::{
    c_client::CTransport,
    call::Version::{V3, V40, V42},
    nfs::SLOT_BUSY_DELAY,
};

/// Returns the world, and how long after the fault's end the calls were complete.
fn meet_fault(seed: u64, set_up: impl FnOnce(&mut Client)) -> (World, Millis) {
    let mut world = World::new(seed, two_links()[..1 + seed as usize % 2].to_vec());
    let version = world.pick(&[V3, V40, V42]);
    world.mount(version, 1, |client| {
        client.asks_for_transports = false;
        set_up(client);
    });
    world.run(3_000);
    world.servers[0].service_time = world.pick(&[200, 3_000, 12_000, 30_000]);
    let change = world.pick(&[SMALL_WRITE, LARGE_WRITE, Operation::Mkdir]);
    for (operation, is_made) in [
        (change, true),
        (Operation::Read, world.pick(&[true, false])),
    ] {
        let delay = world.random.between(0, 6_000);
        if is_made {
            world.call(operation, delay);
        }
    }
    let start = world.random.between(0, 10_000);
    world.run(start);

    let flows = world.pick(&[DEAD, DEAD, [Flow::Pass, Flow::Drop], [Flow::Hold; 2]]);
    match world.random.between(0, 4) {
        0 => world.servers[0].state = State::Paused,
        _ => world.network.routes[0].flows = flows,
    }
    let time = world.random.between(1_000, 14_000);
    world.run(time);
    // The reply cache may have forgotten by the time that a second copy comes.
    if world.pick(&[true, false]) {
        world.servers[0].forget_replies();
    }
    world.fix_everything();
    let took = world.complete_calls(300_000).expect("a call hangs");
    (world, took)
}

fn is_worse_than_c(seed: u64, omission: Option<Omission>) -> bool {
    let (with_c, c_took) = meet_fault(seed, |c| c.c_transport = Some(CTransport::default()));
    let (ours, took) = meet_fault(seed, |client| client.omission = omission);
    // A probe may cost a repeatable call its connection. The call then waits for a new one, perhaps
    // finds its slot busy, and starts from the beginning.
    let restart = 5_000 + SLOT_BUSY_DELAY + ours.servers[0].service_time;
    assert!(
        omission.is_some() || took <= c_took + restart,
        "{took} ms, and {c_took} ms with C"
    );
    ours.repetitions().len() > with_c.repetitions().len()
}

#[test]
fn no_change_runs_twice_that_runs_once_with_c() {
    rule_prevents(Omission::ClosedPort, 800, is_worse_than_c);
}

/// The probe's packet fails 4.3 s after it was posted, and would take the change with it.
#[test]
fn a_change_is_not_posted_behind_a_probe() {
    rule_prevents(Omission::WaitForProbe, 10, |seed, omission| {
        let repeats = |set_up: &dyn Fn(&mut Client)| {
            let mut world = World::new(seed, vec![Route::new(1, 1)]);
            world.mount(V40, 1, set_up);
            world.run(1_000);
            world.servers[0].service_time = 9_000;
            world.call(Operation::Read, 0);
            world.call(Operation::Mkdir, 4_000);
            world.run(500);
            world.network.routes[0].flows = [Flow::Pass, Flow::Drop];
            world.run(7_000);
            world.fix_everything();
            assert!(world.complete_calls(60_000).is_some());
            !world.repetitions().is_empty()
        };
        assert!(!repeats(&|c| c.c_transport = Some(CTransport::default())));
        repeats(&|client| client.omission = omission)
    });
}
