// SPDX-License-Identifier: GPL-2.0

//! An exhaustive search of the orders in which things can happen to up to three calls.
//!
//! The decisions are the shipped ones of `proto`: who holds a request, which Sends are signalled,
//! when a task stalls and wakes, who concludes a call, credits, Receives, the chunk plan and the
//! codec. All that surrounds them is a model, and must be kept in step with the code that it names.
//! One event is atomic. Timeouts, callbacks and physical addressing are left out.

#![cfg(test)]

#[path = "../../src/encoder.rs"]
mod encoder;
#[expect(dead_code, reason = "some of it is for the property tests")]
#[path = "../../../../../rust/xprtrdma/proto/mod.rs"]
mod proto;

mod driver;
mod marshal;
mod queue_pair;
mod rules;
mod search;
mod server;
mod sunrpc;
mod world;

use marshal::Kind;
use proto::plan::Registration;
use std::io::Write;
use sunrpc::{Holder, Step};
use world::World;

pub struct Scenario {
    calls: &'static [Kind],
    max_calls: u32,
    registration: Registration,
    /// Requests that other tasks hold throughout.
    busy_requests: usize,
    /// How many reply buffers there is memory for.
    reply_buffers: u32,
    /// The server's inline threshold on the first connection, and on later ones.
    thresholds: [usize; 2],
    /// What the server has granted on a connection that is there from the start.
    earlier_grant: Option<u32>,
    /// What each reply may grant.
    grants: &'static [u32],
    /// The most signals, disconnects and bad replies together. `PROTO_MORE_FAULTS` adds to it.
    faults: u8,
    /// The situation that the scenario is for. It fails if no state is like that.
    must_reach: fn(&World) -> bool,
}

/// Nine slots are the fewest with which some Sends are unsignalled.
const USUAL: Scenario = Scenario {
    calls: &[Kind::Read(8192), Kind::Write(8192), Kind::Small],
    max_calls: 9,
    registration: Registration::Frwr { region_pages: 256 },
    busy_requests: 0,
    reply_buffers: u32::MAX,
    thresholds: [4096, 4096],
    earlier_grant: Some(3),
    grants: &[3],
    faults: 1,
    must_reach: |world| world.rpc.tasks.iter().all(|task| task.in_flight),
};

fn search(mut scenario: Scenario) {
    if let Ok(more) = std::env::var("PROTO_MORE_FAULTS") {
        scenario.faults += more
            .parse::<u8>()
            .expect("PROTO_MORE_FAULTS must be a number");
    }
    let (calls, faults) = (scenario.calls.len(), scenario.faults);
    let (states, transitions) =
        search::explore(Box::leak(Box::new(scenario))).unwrap_or_else(|trace| panic!("{trace}"));

    // `println!` would show only if the test failed.
    let thread = std::thread::current();
    let name = thread.name().unwrap_or_default();
    let size =
        format!("{calls} calls, {faults} faults, {states} states, {transitions} transitions");
    let mut out = std::io::stdout();
    writeln!(out, "{name}: {size}").unwrap();
}

#[test]
fn three_calls_in_flight() {
    search(USUAL);
}

#[test]
fn faults_meet_each_other() {
    search(Scenario {
        calls: &[Kind::Read(8192), Kind::Write(8192)],
        faults: 3,
        must_reach: |world| {
            world.rpc.tasks[0].step == Step::AwaitLoan && world.rpc.lock == Holder::Close
        },
        ..USUAL
    });
}

#[test]
fn window_opens_and_shrinks() {
    search(Scenario {
        calls: &[Kind::Read(8192), Kind::Small, Kind::Small],
        max_calls: 4,
        earlier_grant: None,
        grants: &[0, 1000],
        must_reach: |world| world.rpc.cwnd_wait,
        ..USUAL
    });
}

#[test]
fn reply_buffers_run_out() {
    search(Scenario {
        reply_buffers: 2,
        must_reach: |world| world.server.granted == Some(1),
        ..USUAL
    });
}

#[test]
fn requests_run_out() {
    search(Scenario {
        busy_requests: 9,
        faults: 2,
        must_reach: |world| {
            let [first, _, third] = world.rpc.tasks;
            (first.step, third.step) == (Step::Done, Step::InBacklog)
        },
        ..USUAL
    });
}

#[test]
fn send_queue_fills_up() {
    search(Scenario {
        calls: &[Kind::Largest, Kind::Small, Kind::Small],
        registration: Registration::Frwr { region_pages: 1 },
        thresholds: [4096, 1024],
        must_reach: |world| world.rpc.write_space_wait && world.server.has_restarted,
        ..USUAL
    });
}

#[test]
fn thresholds_shrink_on_reconnect() {
    search(Scenario {
        calls: &[Kind::Read(1000), Kind::Write(1000)],
        thresholds: [4096, 1024],
        faults: 2,
        must_reach: |world| world.rpc.tasks[..2].iter().all(|task| task.lent),
        ..USUAL
    });
}
