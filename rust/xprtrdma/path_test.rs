// SPDX-License-Identifier: GPL-2.0

//! Carries out a test of paths over connections of its own, while the transport goes on.

pub(crate) mod echo;
pub(crate) mod test_link;

use self::test_link::TestLink;
use crate::{
    attempt::{Attempt, Signal},
    cause::Cause,
    multipath::path::Path,
    proto::{
        identity::{compare, Comparison, Question},
        path_list::MAX_PATHS,
        recovery::{
            path::Path as _,
            path_test::{Outcome, Role, Test, PATIENCE},
            round::Failure,
            Millis,
        },
    },
    xprt::RdmaTransport,
};
use core::{mem, net::SocketAddr};
use kernel::{prelude::*, sync::Arc, time::Msecs};
use kernel_ext::{
    ib::{ConnectError, Poll},
    memalloc,
    sunrpc::{Xprt, XprtHandle},
    worker::Job,
};

/// How often a test checks that it is still wanted.
const CHECK_PERIOD: Millis = 250;

pub(crate) struct PathTester(pub(crate) XprtHandle<RdmaTransport>);

enum Stage {
    NotStarted,
    Attempt(KBox<Option<Attempt>>),
    Connected(TestLink),
    /// Its outcome waits for the end, when it is known whether any path has connected.
    Failed(Cause),
    /// Its outcome has been reported. A reference keeps its connection.
    Done(Option<TestLink>),
}

struct Member {
    path: Arc<Path>,
    role: Role,
    stage: Stage,
}

struct Run<'a> {
    xprt: &'a Xprt<RdmaTransport>,
    test: Test,
    server: SocketAddr,
    tos: Option<u8>,
    packet_retries: u8,
    question: Question,
    members: KVVec<Member>,
    signal: Arc<Signal>,
    deadline: Millis,
    any_connected: bool,
    /// For a probe from a transport without a connection: how often that had been closed.
    closes: Option<u64>,
}

impl Job for PathTester {
    fn run(&self) -> Option<Msecs> {
        // Writeback may be waiting for the result.
        memalloc::without_fs(|| {
            let mut run = Run::new(&self.0)?;
            run.connect_and_examine();
            run.finish();
            None
        })
    }
}

impl<'a> Run<'a> {
    fn new(xprt: &'a Xprt<RdmaTransport>) -> Option<Self> {
        // Freeing this may sleep, so it stays outside `update`.
        let mut members = KVVec::with_capacity(MAX_PATHS + 3, GFP_KERNEL).ok()?;
        let signal = Signal::new().ok()?;
        let closes = xprt.stats().closes.get();
        let run = xprt.supervisor().update(xprt, |guarded, entry, now| {
            let question = guarded.question?;
            let test = guarded.machine.plan_test(entry, now, |path, role| {
                let (path, stage) = (path.clone(), Stage::NotStarted);
                let _ = members.push_within_capacity(Member { path, role, stage });
            })?;
            Some(Self {
                xprt,
                test,
                server: guarded.machine.server(),
                tos: entry.tos,
                packet_retries: entry.packet_retries(),
                question,
                members: KVVec::new(),
                signal,
                deadline: now + PATIENCE,
                any_connected: false,
                // As `plan_test` saw it, or a test at the gate could give way to its own calls.
                closes: (!guarded.machine.is_connected()).then_some(closes),
            })
        })?;
        Some(Self { members, ..run })
    }

    /// A test gives way to the transport's own connecting, and to its destruction.
    fn is_wanted(&self) -> bool {
        match self.closes {
            None => self.xprt.with_connection(|_| ()).is_some(),
            Some(closes) => closes == self.xprt.stats().closes.get() && !self.xprt.has_tasks(),
        }
    }

    fn connect_and_examine(&mut self) {
        while self.is_wanted() {
            let now = self.xprt.supervisor().now();
            let is_late = now >= self.deadline;
            for index in 0..self.members.len() {
                self.advance(index);
            }
            let is_trying = |member: &Member| matches!(member.stage, Stage::Attempt(_));
            let awaits_reference = !is_late
                && self.members.iter().any(|m| {
                    m.role.is_reference && (is_trying(m) || matches!(m.stage, Stage::NotStarted))
                });

            // The reference goes first, so that the others find it done.
            let connected = self.members.iter().enumerate().filter(|(_, member)| {
                matches!(member.stage, Stage::Connected(_))
                    && !(member.role.identify && awaits_reference)
            });
            let next = connected.min_by_key(|(_, member)| !member.role.is_reference);
            let is_open = |m: &Member| is_trying(m) || matches!(m.stage, Stage::Connected(_));
            match next.map(|(index, _)| index) {
                Some(index) => {
                    self.examine(index);
                    // The others have not been polled meanwhile.
                    self.deadline += self.xprt.supervisor().now() - now;
                }
                None if is_late || !self.members.iter().any(is_open) => return,
                None => _ = self.signal.wait(CHECK_PERIOD),
            }
        }
        // Those that are left have not had their time, so nothing is reported of them.
        self.abandon_attempts();
    }

    /// Takes a member's next step toward a connection.
    fn advance(&mut self, index: usize) {
        let needs_reference =
            |m: &Member| m.role.identify && matches!(m.stage, Stage::Connected(_));
        let is_demanded = self.members.iter().any(needs_reference);
        let Some(member) = self.members.get_mut(index) else {
            return;
        };
        let (xprt, now) = (self.xprt, self.xprt.supervisor().now());

        let mut step = || -> Result<Option<Stage>, Cause> {
            let place = match &mut member.stage {
                Stage::NotStarted if is_demanded || !member.role.on_demand => {
                    let (path, signal) = (&member.path, self.signal.clone());
                    let attempt = Attempt::start(xprt.net(), path, self.server, self.tos, signal)?;
                    let attempt = KBox::new(Some(attempt), GFP_KERNEL).map_err(Error::from)?;
                    self.deadline = now + PATIENCE;
                    return Ok(Some(Stage::Attempt(attempt)));
                }
                Stage::Attempt(place) => place,
                _ => return Ok(None),
            };
            let request = |route| Ok(TestLink::request(route, self.packet_retries)?);
            let attempt = place.take().ok_or(EINVAL)?;
            match attempt.poll(xprt.net(), &member.path, request)? {
                Poll::Pending(attempt) => **place = Some(attempt),
                Poll::Done(link) => {
                    if !mem::replace(&mut self.any_connected, true) {
                        self.deadline = self.deadline.min(now + self.test.patience);
                    }
                    return Ok(Some(Stage::Connected(TestLink::new(link, &self.signal)?)));
                }
            }
            Ok(None)
        };
        if let Some(stage) = step().unwrap_or_else(|cause| Some(Stage::Failed(cause))) {
            member.stage = stage;
        }
    }

    /// Does with a member that has connected what its role asks, and reports the outcome.
    fn examine(&mut self, index: usize) {
        let Some(member) = self.members.get_mut(index) else {
            return;
        };
        let Stage::Connected(mut link) = mem::replace(&mut member.stage, Stage::Done(None)) else {
            return;
        };
        let (path, role) = (member.path.clone(), member.role);
        let outcome = match self.loses_large_packets(&path, role, &mut link) {
            Ok(true) => Outcome::LosesLargePackets,
            Ok(false) => Outcome::Passed(role.identify.then(|| self.identify(&mut link)).flatten()),
            Err(error) => Outcome::Failed(Failure::Local, error.into()),
        };
        if let (Some(member), true) = (self.members.get_mut(index), role.is_reference) {
            member.stage = Stage::Done(Some(link));
        }
        self.report(&path, role, outcome);
    }

    fn loses_large_packets(
        &self,
        path: &Arc<Path>,
        role: Role,
        link: &mut TestLink,
    ) -> Result<bool> {
        let (table, net) = (self.xprt.supervisor().table(), self.xprt.net());
        if role.transfer && !link.send_full_size(table, &self.question)? {
            return Ok(true);
        }
        match link.roce_mtu.filter(|_| role.echo && !path.is_routed()) {
            Some(mtu) => echo::loses_large_packets(table, net, path.pair, mtu, &self.signal),
            None => Ok(false),
        }
    }

    /// Compares the server behind `link` with the reference's, if that has connected.
    fn identify(&mut self, link: &mut TestLink) -> Option<Comparison> {
        let reference = self.members.iter_mut().find_map(|m| match &mut m.stage {
            Stage::Done(link) => link.as_mut(),
            _ => None,
        })?;
        let (xprt, table) = (self.xprt, self.xprt.supervisor().table());
        let mut ask_all = |question: &Question| {
            let (before, answer) = (reference.ask(table, question)?, link.ask(table, question)?);
            let after = reference.ask(table, question)?;
            let [before, answer, after] = [&before, &answer, &after].map(|r| r.answer(question));
            Some(compare(before, answer, after))
        };
        let ask = |question: &Question| ask_all(question).unwrap_or(Comparison::Inconclusive);
        let comparison = self.question.compare_by(ask);
        if comparison == Comparison::Inconclusive {
            xprt.supervisor().renew_question();
        }
        Some(comparison)
    }

    fn report(&self, path: &Arc<Path>, role: Role, outcome: Outcome<Cause>) {
        path.errors
            .add(usize::from(!matches!(outcome, Outcome::Passed(_))));
        self.xprt.supervisor().update(self.xprt, |guarded, _, now| {
            let machine = &mut guarded.machine;
            machine.tested(&self.test, (path, role), outcome, self.any_connected, now);
        });
    }

    fn abandon_attempts(&mut self) {
        for member in &mut self.members {
            if let Stage::Attempt(mut place) = mem::replace(&mut member.stage, Stage::Done(None)) {
                if let Some(attempt) = place.take() {
                    attempt.abandon(self.xprt.abandoned());
                }
            }
        }
    }

    fn finish(mut self) {
        for member in &self.members {
            let outcome = match &member.stage {
                // `rdma_resolve_addr()` is about to time out too, and no request has been sent.
                Stage::Attempt(attempt)
                    if self.test.patience == PATIENCE
                        && matches!(**attempt, Some(Attempt::Resolving(..))) =>
                {
                    let cause = Cause::Connect(ConnectError::Address(ETIMEDOUT));
                    Outcome::Failed(cause.failure(), cause)
                }
                Stage::Attempt(_) => Outcome::Silent,
                Stage::Failed(cause) => Outcome::Failed(cause.failure(), *cause),
                _ => continue,
            };
            self.report(&member.path, member.role, outcome);
        }
        self.xprt
            .supervisor()
            .update(self.xprt, |guarded, entry, now| {
                guarded.machine.test_ended(&self.test);
                guarded.reconsider(self.xprt, entry, now);
            });
        self.abandon_attempts();
    }
}
