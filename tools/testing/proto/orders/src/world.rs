// SPDX-License-Identifier: GPL-2.0

//! A state of the search, and the events that lead from it.

use crate::{
    driver::{Connection, Transport},
    rules::Outcome,
    server::{Reply, Server},
    sunrpc::{Holder, Step, Sunrpc},
    Scenario,
};
use std::{
    hash::{Hash, Hasher},
    ops::Deref,
};

pub const CALLS: usize = 3;

/// A call's number, which is also its task's and its XID.
pub type Call = usize;
/// A request's number. The pool is a stack, so three calls use only its top three.
pub type Slot = usize;

/// The scenario, which is the same in all states.
#[derive(Clone, Copy)]
pub struct Fixed(&'static Scenario);

impl Hash for Fixed {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Deref for Fixed {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        self.0
    }
}

#[derive(Clone, Hash)]
pub struct World {
    pub scenario: Fixed,
    /// How many more signals, disconnects and bad replies may come, in any mix.
    pub faults: u8,
    pub rpc: Sunrpc,
    pub transport: Transport,
    pub connection: Option<Connection>,
    pub server: Server,
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Start(Call),
    /// A task takes its next step.
    Run(Call, Step),
    /// A task that was slow to go to sleep sees that the connection is closing, and does not.
    SeesClose(Call),
    /// A task queued for the lock just as another sent its call, and is handed it all the same.
    HandedLockLate(Call),
    Signal(Call),
    /// The reply handler gets as far as claiming the call.
    Arrives(Call, Reply),
    /// It goes on to the credits and the fence.
    HandlerFinishes,
    /// The oldest signalled Send or local invalidation completes.
    Completion,
    /// The queue pair stops.
    LinkBreaks,
    /// The driver hears of that.
    Flush,
    /// The driver gives up on a queue pair that still works.
    InjectedDisconnect,
    Connect,
    CloseBegins,
    CloseEnds,
}

impl Event {
    fn is_fault(&self) -> bool {
        match self {
            Self::Signal(_) | Self::LinkBreaks | Self::InjectedDisconnect => true,
            Self::Arrives(_, reply) => !reply.is_honest(),
            _ => false,
        }
    }

    /// No task may have to count on any other event for its wake-up, not even on a further call.
    pub fn is_bound_to_happen(&self) -> bool {
        !self.is_fault()
            && !matches!(
                self,
                Self::Start(_) | Self::SeesClose(_) | Self::HandedLockLate(_)
            )
    }
}

impl World {
    pub fn new(scenario: &'static Scenario) -> Self {
        let mut world = Self {
            scenario: Fixed(scenario),
            faults: scenario.faults,
            rpc: Sunrpc::new(),
            transport: Transport::new(scenario),
            connection: None,
            server: Server::default(),
        };
        if let Some(grant) = scenario.earlier_grant {
            world.open();
            world.warm_up(grant);
        }
        world
    }

    pub fn is_idle(&self) -> bool {
        let is_idle = |step| matches!(step, Step::Unborn | Step::Done);
        self.rpc.tasks.iter().all(|task| is_idle(task.step))
    }

    /// Erases what can no longer make a difference, so that fewer states are distinct.
    pub fn forget_the_past(&mut self) {
        if self.rpc.tasks[self.scenario.calls.len() - 1].step != Step::Unborn {
            self.transport.pool.sort();
        }
        if let Some(connection) = self.connection.as_mut().filter(|c| c.ended) {
            connection.queues.receives = 0;
            (self.server.calls, self.server.granted) = Default::default();
        }
    }

    pub fn events(&self) -> Vec<Event> {
        let mut events = Vec::with_capacity(16);
        let mut add = |enabled: bool, event| events.extend(enabled.then_some(event));

        let tasks = &self.rpc.tasks[..self.scenario.calls.len()];
        let unborn = tasks.iter().position(|task| task.step == Step::Unborn);
        for (call, task) in tasks.iter().enumerate() {
            let may_signal = self.faults != 0 && task.step.heeds_signals();
            add(unborn == Some(call), Event::Start(call));
            add(self.can_run(call), Event::Run(call, task.step));
            if task.step == Step::AwaitReply {
                add(!task.in_flight, Event::SeesClose(call));
                add(self.rpc.lock_is_free(), Event::HandedLockLate(call));
            }
            add(may_signal, Event::Signal(call));
        }

        // Completions come one after another, and the drain waits for them.
        let connection = self.connection.as_ref();
        let handler_runs = connection.is_some_and(|c| c.handling.is_some());
        let lock = self.rpc.lock;
        add(handler_runs, Event::HandlerFinishes);
        add(lock == Holder::Connect, Event::Connect);
        add(lock == Holder::CloseQueued, Event::CloseBegins);
        add(lock == Holder::Close && !handler_runs, Event::CloseEnds);

        let Some(connection) = connection else {
            return events;
        };
        let queues = &connection.queues;
        let may_disconnect = self.faults != 0 && !queues.stopped && !connection.ended;
        add(may_disconnect, Event::LinkBreaks);
        add(may_disconnect, Event::InjectedDisconnect);
        if !handler_runs {
            add(queues.flush_due, Event::Flush);
            add(queues.can_complete(), Event::Completion);
            if !queues.stopped && !connection.ended {
                self.add_replies(&mut events);
            }
        }
        events
    }

    pub fn apply(&mut self, event: Event) -> Outcome {
        self.faults -= u8::from(event.is_fault());
        match event {
            Event::Start(call) => self.start(call),
            Event::Run(call, step) => return self.run(call, step),
            Event::SeesClose(call) => self.rpc.tasks[call].step = Step::Encode,
            Event::HandedLockLate(call) => self.rpc.hand_lock_late(call),
            Event::Signal(call) => self.rpc.signal(call),
            Event::Arrives(call, reply) => {
                return self.send_reply(call, reply);
            }
            Event::HandlerFinishes => return self.finish_reply(),
            Event::Completion => return self.complete_work(),
            Event::LinkBreaks => self.queues().stop(),
            Event::Flush => {
                self.queues().flush();
                self.give_up();
            }
            Event::InjectedDisconnect => self.fail(),
            Event::Connect => {
                self.open();
                self.rpc.connect_done();
            }
            Event::CloseBegins => {
                self.rpc.close_begins();
                self.queues().close();
            }
            Event::CloseEnds => {
                self.close()?;
                self.rpc.close_done();
            }
        }
        Ok(())
    }
}
