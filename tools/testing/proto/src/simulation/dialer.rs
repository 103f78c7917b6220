// SPDX-License-Identifier: GPL-2.0

//! One connect: makes the requests of a [`Round`], and checks the connection that comes of it.

use super::{
    client::SimulatedPath,
    network::{Handshake, CLIENT},
    tester::Tester,
    transport::Surroundings,
};
use crate::{
    nfs::{
        session::Session,
        trunking::{Finding, TrunkingQuery},
    },
    policy::{
        path_probe::{Outcome, Role, PATIENCE_IN_CHECK},
        round::{AttemptId, Attempts, ConnectFailure, Round, Step},
        Established, Recovery,
    },
};
use std::ops::ControlFlow::{self, Break, Continue};

type Attempt = (AttemptId, usize);

pub struct Dialer {
    round: Round,
    paths: Vec<Attempts<SimulatedPath>>,
    pending: Vec<Attempt>,
    check: Option<(Attempt, Tester)>,
    tos: Option<u8>,
}

impl Dialer {
    pub fn new(recovery: &mut Recovery<SimulatedPath>, around: &mut Surroundings) -> Self {
        let source = around.network.routes[around.network.routed()].pair.local;
        let mut paths = Vec::new();
        Self {
            round: recovery.start_round(Some(source), &mut around.cx, |path| paths.push(path)),
            paths,
            pending: Vec::new(),
            check: None,
            tos: around.cx.entry.tos,
        }
    }

    /// Ends with the connection and its path, or without if the round has failed.
    pub fn step(
        &mut self,
        recovery: &mut Recovery<SimulatedPath>,
        around: &mut Surroundings,
    ) -> ControlFlow<Option<(usize, SimulatedPath)>> {
        let now = around.cx.now;
        if let Some((attempt, tester)) = &mut self.check {
            let Some(outcomes) = tester.poll(around) else {
                return Continue(());
            };
            let found = match outcomes[0] {
                Outcome::Passed(Some(found)) => found,
                _ => Finding::default(),
            };
            let (attempt, test) = (*attempt, &tester.test);
            let session = test.query.as_ref().and_then(TrunkingQuery::session);
            if recovery.checked(test, &tester.members[0].0, found, &mut around.cx) {
                return self.finish(attempt, session, recovery, around);
            }
            self.check = None;
            around.network.stop(attempt.1, CLIENT);
            self.round.failed(
                &mut self.paths,
                attempt.0,
                (ConnectFailure::Unproven, ()),
                now,
            );
        }

        let is_established = |a: &Attempt| around.network.handshake(a.1) == Handshake::Established;
        if let Some(winner) = self.pending.iter().position(is_established) {
            let attempt = self.pending.remove(winner);
            let path = &self.paths[attempt.0.path].path;
            let Some(test) = recovery.plan_check(path, &around.cx) else {
                return self.finish(attempt, None, recovery, around);
            };
            let role = Role {
                identify: true,
                ..Role::default()
            };
            let tester = Tester::new(test, vec![(path.clone(), role)], PATIENCE_IN_CHECK, around);
            self.check = Some((attempt, tester));
            return Continue(());
        }

        self.pending.retain(|&(attempt, connection)| {
            let failure = around.network.handshake(connection).failure();
            if let Some(failure) = failure {
                self.round
                    .failed(&mut self.paths, attempt, (failure, ()), now);
                around.network.stop(connection, CLIENT);
            }
            failure.is_none()
        });
        if !recovery.is_round_current(&self.paths, &around.cx) {
            self.withdraw(around);
            *self = Self::new(recovery, around);
        }
        loop {
            match self.round.step(&mut self.paths, now) {
                Step::Start(attempt) => {
                    if let Some(old) = self.pending.iter().position(|&(id, _)| id == attempt) {
                        around.network.stop(self.pending.remove(old).1, CLIENT);
                    }
                    let route = self.paths[attempt.path].path.route;
                    if around.network.routes[route].is_full {
                        (self.round).failed(
                            &mut self.paths,
                            attempt,
                            (ConnectFailure::Local, ()),
                            now,
                        );
                        continue;
                    }
                    self.pending
                        .push((attempt, around.network.connect(route, now)));
                }
                Step::Wait(_) => return Continue(()),
                Step::Fail => break,
            }
        }
        self.withdraw(around);
        recovery.round_failed(&self.paths, &mut around.cx);
        Break(None)
    }

    fn withdraw(&self, around: &mut Surroundings) {
        for &(_, connection) in &self.pending {
            around.network.stop(connection, CLIENT);
        }
    }

    fn finish(
        &self,
        (attempt, connection): Attempt,
        session: Option<Session>,
        recovery: &mut Recovery<SimulatedPath>,
        around: &mut Surroundings,
    ) -> ControlFlow<Option<(usize, SimulatedPath)>> {
        self.withdraw(around);
        let established = Established {
            pair: around.network.route_of(connection).pair,
            tos: self.tos,
            is_iwarp: false,
            session,
        };
        recovery.connected(&self.paths, attempt, established, &mut around.cx);
        Break(Some((connection, self.paths[attempt.path].path.clone())))
    }
}
