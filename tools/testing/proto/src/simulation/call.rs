// SPDX-License-Identifier: GPL-2.0

//! NFS calls, and SUNRPC's tasks that carry them.

use super::network::Message;
use crate::{
    nfs::{session::Session, trunking::Subject, ulb::Effect},
    policy::{
        resend::{CallKind, CallRecord},
        Millis,
    },
};

/// `call_connect_status()` waits this long after a failure.
pub const SUNRPC_DELAY: Millis = 3_000;

pub const SUBMOUNT: Operation = Operation::Fsinfo { is_submount: true };
pub const SUBMOUNT_ROOT: &[u8] = b"below";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Version {
    #[default]
    V3,
    /// Its replies are too long for nfsd's reply cache, as on an export without `fsid=`.
    V40,
    V42,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Read,
    Write {
        is_large: bool,
    },
    /// A change whose reply NFS has a session cache.
    Mkdir,
    Getattr,
    /// The first call for an NFSv3 export: the mounted one, or a submount.
    Fsinfo {
        is_submount: bool,
    },
    Null,
    ExchangeId,
    CreateSession,
    DestroySession,
    Bind,
}

impl Operation {
    pub fn is_change(self) -> bool {
        matches!(self, Self::Write { .. } | Self::Mkdir)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Ok,
    /// Success, with `SEQ4_STATUS_CB_PATH_DOWN`.
    CallbackPathDown,
    Delay,
    /// `NFS4ERR_RETRY_UNCACHED_REP` or `NFS4ERR_SEQ_FALSE_RETRY`. NFS then makes a new request.
    NotCached,
    Misordered,
    BadSession,
    StaleClientId,
    ClientIdInUse,
}

/// Each worker has a file and a slot of its own, and writes ever larger numbers to the file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub version: Version,
    pub operation: Operation,
    pub mount: usize,
    pub worker: usize,
    pub xid: u64,
    pub number: u64,
    pub started: Millis,
    pub session: u32,
    /// The slot's sequence ID, if the call begins with SEQUENCE.
    pub sequence: Option<u32>,
    pub cache_this: bool,
    /// Whether krb5p hides its arguments.
    pub is_encrypted: bool,
}

impl Call {
    /// What `nfs/ulb.rs` makes of it.
    pub fn kind(&self) -> CallKind {
        let has_sessions = self.version == Version::V42;
        let effect = match self.operation {
            Operation::ExchangeId => Effect::ExchangeId,
            Operation::CreateSession => Effect::CreateSession,
            Operation::Fsinfo { .. } => Effect::NewExport,
            operation if operation.is_change() && !has_sessions => Effect::Change,
            Operation::Write { .. } => Effect::Uncached,
            _ => Effect::Repeatable,
        };
        let size = |is_large| if is_large { 65536 } else { 200 };
        CallKind {
            effect,
            has_sessions,
            len: size(self.is_large()),
            reply_len: size(self.operation == Operation::Read),
        }
    }

    pub fn is_large(&self) -> bool {
        self.operation == Operation::Write { is_large: true }
    }

    pub fn subject(&self) -> Subject<'static> {
        let handle = if self.operation == SUBMOUNT {
            SUBMOUNT_ROOT
        } else {
            b"root"
        };
        let file = |version| Subject::File { version, handle };
        match self.version {
            _ if self.operation == Operation::Null => Subject::Nothing,
            _ if self.is_encrypted => Subject::Kerberos,
            Version::V3 => file(3),
            Version::V40 => file(4),
            Version::V42 if self.sequence.is_none() => Subject::Nothing,
            Version::V42 => Subject::Session(Session {
                id: [self.session; 4],
                minor_version: 2,
            }),
        }
    }

    pub fn message(self) -> Message {
        match self.is_large() {
            true => Message::Chunked(self),
            false => Message::Inline(self),
        }
    }
}

pub struct Task {
    pub call: Call,
    pub record: CallRecord,
    pub is_sent: bool,
    /// When it may be sent or, once it has been, when it times out.
    pub due: Millis,
}

/// The tasks of one transport.
#[derive(Default)]
pub struct Queue {
    pub tasks: Vec<Task>,
    pub replies: Vec<(Call, Status)>,
}

impl Queue {
    /// The position of the task that is to be sent next.
    pub fn next(&self, now: Millis) -> Option<usize> {
        let tasks = self.tasks.iter().enumerate();
        let ready = tasks.filter(|(_, task)| !task.is_sent && task.due <= now);
        ready.min_by_key(|(_, task)| task.due).map(|(at, _)| at)
    }

    pub fn has_sent(&self) -> bool {
        self.tasks.iter().any(|task| task.is_sent)
    }

    pub fn has_timed_out(&self, now: Millis) -> bool {
        self.tasks.iter().any(|t| t.is_sent && now >= t.due)
    }

    pub fn complete(&mut self, call: Call, status: Status) {
        let is_it = |task: &Task| task.is_sent && task.call.xid == call.xid;
        let at = self.tasks.iter().position(is_it);
        self.tasks.remove(at.expect("a reply has no call"));
        self.replies.push((call, status));
    }

    /// Puts the calls in flight at the tail of the queue, and returns their records.
    pub fn requeue(&mut self, now: Millis) -> impl Iterator<Item = &mut CallRecord> {
        let sent = self.tasks.iter_mut().filter(|task| task.is_sent);
        sent.map(move |task| {
            (task.is_sent, task.due) = (false, now);
            &mut task.record
        })
    }
}
