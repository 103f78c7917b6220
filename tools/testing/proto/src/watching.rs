// SPDX-License-Identifier: GPL-2.0

//! When the watchdog probes a connection, and when it has one moved.

use crate::proto::watch::{Orders, Second, Watch};

/// Shows a watch a second for each letter: `b`usy, `s`ilent with calls in flight, `f`inishing or
/// `i`dle. Returns a `+` for each one whose orders `pick` chooses.
fn watch(seconds: &str, misplaced: bool, probe_after: u32, pick: fn(Orders) -> bool) -> String {
    let mut watch = Watch::default();
    let observe = |letter| {
        let second = Second {
            heard: "bf".contains(letter),
            waiting: "bs".contains(letter),
            misplaced,
        };
        match pick(watch.observe(second, probe_after)) {
            true => '+',
            false => '.',
        }
    };
    seconds.chars().map(observe).collect()
}

#[test]
fn only_silence_with_calls_in_flight_is_probed() {
    let probes = |seconds, after| watch(seconds, false, after, |orders| orders.probe);
    assert_eq!(probes("bssfii", 1), ".++...");
    assert_eq!(probes("ssbssssssi", 3), ".....+..+.");
    assert_eq!(probes("ssssss", 0), "......");
}

#[test]
fn an_idle_connection_is_not_watched() {
    assert_eq!(watch("bsfi", false, 1, |o| o.keep_watching), "+++.");
}

#[test]
fn a_move_holds_calls_back_only_while_replies_come() {
    let leaves = |seconds, misplaced| watch(seconds, misplaced, 1, |orders| orders.leave);
    assert_eq!(leaves("bfi", false), "...");
    assert_eq!(leaves("sbbfi", true), ".++++");
    assert_eq!(leaves("bsbbbbbbbbbb", true), "+..........+");
    assert_eq!(leaves("bsbf", true), "+..+");
}
