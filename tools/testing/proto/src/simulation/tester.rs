// SPDX-License-Identifier: GPL-2.0

//! Carries out a test or a check over connections of its own.

use super::{
    call::SUBMOUNT_ROOT,
    client::SimulatedPath,
    network::{Handshake, CLIENT, SERVER},
    transport::{Omission, Surroundings},
    FILE_SYSTEM_OF,
};
use crate::{
    nfs::trunking::{
        compare, compare_exports, Comparison, Finding, QueryResult, Subject, TrunkingQuery,
    },
    policy::{
        path_probe::{Outcome, Role, Test, PATIENCE},
        Millis,
    },
};

const STALE: u32 = 70;
const BADSESSION: u32 = 10052;

pub struct Tester {
    pub test: Test<SimulatedPath>,
    /// Each with its connection.
    pub members: Vec<(SimulatedPath, Role, usize)>,
    reference: Option<usize>,
    reference_patience: Millis,
    deadline: Millis,
}

/// What the server at the end of `connection` says.
fn answer(query: &TrunkingQuery, connection: usize, around: &Surroundings) -> QueryResult<'static> {
    let connection = &around.network.connections[connection];
    let node = connection.server;
    let (version, handle) = (3, SUBMOUNT_ROOT);
    let is_submount = TrunkingQuery::about(Subject::File { version, handle }) == Some(*query);
    match query {
        _ if !around.network.answers(connection.route, around.servers) => QueryResult::Unreadable,
        TrunkingQuery::Session(session) => match around.servers[node].sessions.knows(session.id[0])
        {
            true => QueryResult::Found(&[], &[]),
            false => QueryResult::Failed(BADSESSION),
        },
        _ if is_submount && around.servers[node].lacks_submount => QueryResult::Failed(STALE),
        TrunkingQuery::File { .. } if FILE_SYSTEM_OF[node] == 0 => QueryResult::Found(b"root", &[]),
        TrunkingQuery::File { .. } => QueryResult::Failed(STALE),
        TrunkingQuery::Owner => QueryResult::Found(&b"012"[node..=node], &[]),
    }
}

impl Tester {
    pub fn new(
        test: Test<SimulatedPath>,
        paths: Vec<(SimulatedPath, Role)>,
        reference_patience: Millis,
        around: &mut Surroundings,
    ) -> Self {
        let now = around.cx.now;
        let members = paths.into_iter().map(|(path, role)| {
            let connection = around.network.connect(path.route, now);
            (path, role, connection)
        });
        Self {
            test,
            members: members.collect(),
            reference: None,
            reference_patience,
            deadline: now + PATIENCE,
        }
    }

    fn connections(&self) -> impl Iterator<Item = usize> + '_ {
        self.members
            .iter()
            .map(|member| member.2)
            .chain(self.reference)
    }

    /// Closes the connections.
    pub fn stop(&self, around: &mut Surroundings) {
        self.connections()
            .for_each(|id| around.network.stop(id, CLIENT));
    }

    /// Returns the members' outcomes once all have one.
    pub fn poll(&mut self, around: &mut Surroundings) -> Option<Vec<Outcome<()>>> {
        let now = around.cx.now;
        let is_pending = |id| around.network.handshake(id).is_pending();
        let is_waiting = match self.reference {
            Some(reference) => is_pending(reference),
            None => self.connections().any(is_pending),
        };
        if now < self.deadline && is_waiting {
            return None;
        }
        let mut needs_reference = false;
        let members = self.members.iter();
        let outcomes = members
            .map(|m| self.outcome(m.1, m.2, &mut needs_reference, around))
            .collect();
        if let (true, None, Some(path)) = (needs_reference, self.reference, &self.test.reference) {
            self.reference = Some(around.network.connect(path.route, now));
            self.deadline = now + self.reference_patience;
            return None;
        }
        self.stop(around);
        Some(outcomes)
    }

    fn outcome(
        &self,
        role: Role,
        id: usize,
        needs_reference: &mut bool,
        around: &Surroundings,
    ) -> Outcome<()> {
        let network = &*around.network;
        let (route, handshake) = (network.route_of(id), network.handshake(id));
        let loses_large = |from| route.passes(from, false) && !route.passes(from, true);
        match (handshake.failure(), &self.test.query) {
            (Some(failure), _) => Outcome::Failed(failure, ()),
            _ if handshake.is_pending() => Outcome::Silent,
            _ if role.transfer && loses_large(CLIENT) => Outcome::LosesLargePackets,
            _ if role.echo && network.passes_icmp && loses_large(SERVER) => {
                Outcome::LosesLargePackets
            }
            (_, Some(_)) if role.identify && around.omits(Omission::Comparison) => {
                Outcome::Passed(Some(Finding {
                    comparison: Comparison::Same,
                    ..Finding::default()
                }))
            }
            (_, Some(query)) if role.identify => {
                let is_known = matches!(answer(query, id, around), QueryResult::Found(..));
                let mut ask = |asked: &TrunkingQuery| {
                    *needs_reference = true;
                    let is_connected =
                        |&id: &usize| network.handshake(id) == Handshake::Established;
                    let expected = answer(asked, self.reference.filter(is_connected)?, around);
                    Some(compare(expected, answer(asked, id, around), expected))
                };
                let first = query.identify(is_known, &mut ask);
                let roots = &around.cx.exports[..self.test.exports.into()];
                let others = roots.iter().map(|root| ask(root.as_ref()?));
                let (comparison, exports) = compare_exports(first, others);
                Outcome::Passed(Some(Finding {
                    exports,
                    comparison,
                    ..Finding::default()
                }))
            }
            _ => Outcome::Passed(None),
        }
    }
}
