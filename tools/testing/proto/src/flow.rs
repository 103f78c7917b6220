// SPDX-License-Identifier: GPL-2.0

//! Credits, queue sizes and the Send Queue's accounting.

use crate::{
    proto::{
        credits::{receives_to_post, Credits},
        limits::{DeviceLimits, Limits},
        send_budget::SendBudget,
    },
    support::*,
};
use proptest::{collection::vec, prelude::*};
use std::collections::VecDeque;

#[test]
fn grant_stays_between_one_and_the_maximum() {
    check(
        (prop_oneof![0..300u32, any::<u32>()], 1..=256u32),
        |(grant, max)| {
            let credits = Credits::granted(grant, max);
            prop_assert!(credits >= Credits::ONE);
            prop_assert_eq!(credits.get(), grant.clamp(1, max));
            Ok(())
        },
    );
}

#[test]
fn receives_cover_the_need_and_fit_the_queue() {
    check(
        (1..=300u32, 0..=316u32, 0..=316u32),
        |(max_calls, posted, needed)| {
            let limits = Limits {
                max_calls,
                regions_per_call: 7,
            };
            let (posted, needed) = (posted.min(limits.recv_depth()), needed.min(max_calls + 16));
            let more = receives_to_post(posted, needed, limits.receive_batch());
            prop_assert!((needed..=limits.recv_depth()).contains(&(posted + more)));
            prop_assert_eq!(more == 0, posted >= needed);
            Ok(())
        },
    );
}

#[test]
fn limits_are_the_largest_that_the_device_allows() {
    let cases = (4..=2048u32, 0..=40u32, 0..=8000u32, 0..=10000u32);
    check(
        cases,
        |(wanted, regions_per_call, work_requests, completions)| {
            let fits = |max_calls| {
                let limits = Limits {
                    max_calls,
                    regions_per_call,
                };
                let (send, recv) = (limits.send_depth(), limits.recv_depth());
                send + 1 < work_requests && recv < work_requests && send + recv + 3 <= completions
            };
            let device = DeviceLimits {
                work_requests,
                completions,
            };
            let calls = Limits::fit(wanted, regions_per_call, device).map_or(0, |l| l.max_calls);
            prop_assert!(calls <= wanted && (calls == 0 || fits(calls)));
            prop_assert!(calls == wanted || !fits(calls + 1));
            Ok(())
        },
    );
}

#[derive(Clone, Debug)]
enum Event {
    Send { regions: u32, urgent: bool },
    Completion,
    Fenced,
}

fn event() -> impl Strategy<Value = Event> {
    let send = (0..=24u32, prop::bool::weighted(0.02));
    prop_oneof![
        6 => send.prop_map(|(regions, urgent)| Event::Send { regions, urgent }),
        1 => Just(Event::Completion),
        4 => Just(Event::Fenced),
    ]
}

/// Keeps its own count of a Send Queue, in which every region may need an invalidation.
#[test]
fn send_queue_neither_overflows_nor_stalls() {
    let cases = (1..=130u32, 0..=24u32, vec(event(), 0..400));
    check(cases, |(max_calls, regions_per_call, events)| {
        let limits = Limits {
            max_calls,
            regions_per_call,
        };
        let mut budget = SendBudget::new(limits);
        let (mut sends, mut fences) = (VecDeque::new(), VecDeque::new());
        let ending = [vec![Event::Completion; 400], vec![Event::Fenced; 400]].concat();
        let mut entries = 0;

        for event in events.into_iter().chain(ending) {
            match event {
                Event::Send { regions, urgent } => {
                    let admissible = budget.has_room() && regions <= regions_per_call;
                    let admission = budget.admit(regions, urgent);
                    prop_assert_eq!(admission.is_some(), admissible);
                    if let Some(admission) = admission {
                        prop_assert!(admission.signalled || !urgent);
                        sends.push_back((admission.signalled, regions + 1, admission.send));
                        fences.push_back((regions, admission.fence));
                        entries += 2 * regions + 1;
                    }
                }
                Event::Completion => {
                    let signalled = sends.iter().position(|send| send.0);
                    for (_, work, charge) in sends.drain(..signalled.map_or(0, |at| at + 1)) {
                        budget.swept(charge);
                        entries -= work;
                    }
                }
                Event::Fenced => {
                    if let Some((work, charge)) = fences.pop_front() {
                        budget.fenced(charge);
                        entries -= work;
                    }
                }
            }
            prop_assert!(entries <= limits.send_depth());
            prop_assert!(sends.len() as u32 <= limits.send_ring());
        }

        // No completion is left to come, so nothing may depend on one.
        prop_assert!(budget.has_room());
        prop_assert!(sends.len() as u32 <= max_calls.div_ceil(8));
        Ok(())
    });
}

#[test]
fn small_calls_signal_one_send_in_sixteen() {
    let mut budget = SendBudget::new(Limits {
        max_calls: 128,
        regions_per_call: 7,
    });
    let signalled = (0..128).filter(|_| budget.admit(0, false).unwrap().signalled);
    assert_eq!(
        signalled.collect::<Vec<_>>(),
        [15, 31, 47, 63, 79, 95, 111, 127]
    );
}
