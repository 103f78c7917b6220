// SPDX-License-Identifier: GPL-2.0

//! Visits every state of a scenario breadth first, so that the trace of a failure is a shortest one.

use crate::{
    rules::Violation,
    world::{Event, World},
    Scenario,
};
use std::{
    collections::{HashMap, VecDeque},
    hash::{Hash, Hasher},
};

/// A state as bytes. States are compared by all of these and not by a digest, so none is missed.
#[derive(Default)]
struct Encoding(Vec<u8>);

impl Hasher for Encoding {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Lengths, indices and discriminants come this way, and all are small.
    fn write_usize(&mut self, number: usize) {
        self.0.push(number.try_into().unwrap());
    }

    fn finish(&self) -> u64 {
        unreachable!("only the bytes are used")
    }
}

struct Node {
    /// The state before, and the event that led from there.
    origin: Option<(usize, Event)>,
    /// The states that lead here by an event that is bound to happen.
    bound_from: Vec<u32>,
    /// Whether such events alone can finish every call that has started.
    can_finish: bool,
}

#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    ids: HashMap<Box<[u8]>, usize>,
    unexplored: VecDeque<(usize, World)>,
    encoding: Encoding,
}

impl Graph {
    fn find_or_add(&mut self, world: World, origin: Option<(usize, Event)>) -> usize {
        self.encoding.0.clear();
        world.hash(&mut self.encoding);
        if let Some(&id) = self.ids.get(&self.encoding.0[..]) {
            return id;
        }
        let id = self.nodes.len();
        self.ids.insert(self.encoding.0[..].into(), id);
        self.nodes.push(Node {
            origin,
            bound_from: vec![],
            can_finish: world.is_idle(),
        });
        self.unexplored.push_back((id, world));
        id
    }

    fn report(&self, violation: Violation, mut last: Option<(usize, Event)>) -> String {
        let mut trace = String::new();
        while let Some((id, event)) = last {
            trace.insert_str(0, &format!("\n  {event:?}"));
            last = self.nodes[id].origin;
        }
        format!("{violation}, after:{trace}")
    }

    /// Finds a state in which a task spins, or sleeps until some luck wakes it.
    fn first_stuck(&mut self) -> Option<&Node> {
        let ids = 0..self.nodes.len();
        let mut work: Vec<_> = ids.filter(|&id| self.nodes[id].can_finish).collect();
        while let Some(id) = work.pop() {
            for before in std::mem::take(&mut self.nodes[id].bound_from) {
                if !std::mem::replace(&mut self.nodes[before as usize].can_finish, true) {
                    work.push(before as usize);
                }
            }
        }
        self.nodes.iter().find(|node| !node.can_finish)
    }
}

/// Returns the numbers of states and of transitions, or a broken rule with the events before it.
pub fn explore(scenario: &'static Scenario) -> Result<(usize, usize), String> {
    let mut graph = Graph::default();
    let (mut transitions, mut reached_goal) = (0, false);
    graph.find_or_add(World::new(scenario), None);

    while let Some((id, world)) = graph.unexplored.pop_front() {
        reached_goal |= (scenario.must_reach)(&world);
        let events = world.events();
        if !world.is_idle() && !events.iter().any(Event::is_bound_to_happen) {
            return Err(graph.report("lost wake-up: a task sleeps", graph.nodes[id].origin));
        }
        for event in events {
            let (mut next, origin) = (world.clone(), Some((id, event)));
            next.apply(event)
                .and_then(|()| next.check_state())
                .map_err(|violation| graph.report(violation, origin))?;
            next.forget_the_past();
            let next = graph.find_or_add(next, origin);
            if event.is_bound_to_happen() {
                graph.nodes[next].bound_from.push(id as u32);
            }
            transitions += 1;
        }
    }

    if let Some(origin) = graph.first_stuck().map(|node| node.origin) {
        return Err(graph.report("lost wake-up: a call can no longer finish", origin));
    }
    if !reached_goal {
        return Err("the scenario never reaches the situation that it is for".into());
    }
    Ok((graph.nodes.len(), transitions))
}
