// SPDX-License-Identifier: GPL-2.0

//! One node's NFSv4.1 clients and sessions, after `fs/nfsd/nfs4state.c`.

use super::{
    call::{Call, Operation, Status},
    network::{Network, SERVER},
};
use std::{collections::BTreeMap, net::IpAddr};

#[derive(Default)]
struct Slot {
    sequence: u32,
    is_in_use: bool,
    cache_this: bool,
}

struct Session {
    mount: usize,
    slots: BTreeMap<usize, Slot>,
    /// The connection that was bound last.
    backchannel: usize,
}

#[derive(Default)]
pub struct SessionTable {
    /// For each mount, the source of its EXCHANGE_ID until CREATE_SESSION has confirmed that.
    clients: BTreeMap<usize, Option<IpAddr>>,
    sessions: BTreeMap<u32, Session>,
}

impl SessionTable {
    pub fn knows(&self, session: u32) -> bool {
        self.sessions.contains_key(&session)
    }

    pub fn has_unconfirmed_client(&self) -> bool {
        self.clients.values().any(Option::is_some)
    }

    pub fn backchannel(&self, session: u32) -> Option<usize> {
        Some(self.sessions.get(&session)?.backchannel)
    }

    /// Returns the reply if SEQUENCE settles it, and the call so does not run.
    pub fn begin(&mut self, call: Call) -> Option<Status> {
        let sequence = call.sequence?;
        let Some(session) = self.sessions.get_mut(&call.session) else {
            return Some(Status::BadSession);
        };
        let slot = session.slots.entry(call.worker).or_default();
        match sequence.wrapping_sub(slot.sequence) {
            0 if slot.is_in_use => Some(Status::Delay),
            // `replay_matches_cache()` wants the flag in both copies.
            0 if slot.cache_this && call.cache_this => Some(Status::Ok),
            0 => Some(Status::NotCached),
            1 if !slot.is_in_use => {
                (slot.sequence, slot.is_in_use, slot.cache_this) =
                    (sequence, true, call.cache_this);
                None
            }
            _ => Some(Status::Misordered),
        }
    }

    /// `call` has run. CREATE_SESSION leaves the new session's ID in it.
    pub fn finish(&mut self, call: &mut Call, connection: usize, network: &Network) -> Status {
        let source = network.route_of(connection).pair.local;
        match (call.operation, self.sessions.get_mut(&call.session)) {
            (Operation::ExchangeId, _) => {
                if self.clients.get(&call.mount) != Some(&None) {
                    self.clients.insert(call.mount, Some(source));
                }
            }
            (Operation::CreateSession, _) => {
                match self.clients.get(&call.mount) {
                    None => return Status::StaleClientId,
                    Some(Some(first)) if *first != source => return Status::ClientIdInUse,
                    Some(_) => self.clients.insert(call.mount, None),
                };
                // No other session, on any node, has the same connection and XID.
                call.session = ((connection as u32) << 20) | call.xid as u32;
                self.sessions.retain(|_, old| old.mount != call.mount);
                let session = Session {
                    mount: call.mount,
                    slots: BTreeMap::new(),
                    backchannel: connection,
                };
                self.sessions.insert(call.session, session);
            }
            (Operation::DestroySession, _) => drop(self.sessions.remove(&call.session)),
            (Operation::Bind, None) => return Status::BadSession,
            (Operation::Bind, Some(session)) => session.backchannel = connection,
            (_, Some(session)) => {
                session.slots.entry(call.worker).or_default().is_in_use = false;
                if network.connections[session.backchannel].ends[SERVER].has_stopped {
                    return Status::CallbackPathDown;
                }
            }
            (_, None) => {}
        }
        Status::Ok
    }
}
