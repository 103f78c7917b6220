// SPDX-License-Identifier: GPL-2.0

//! Why a connection could not be made or has ended, in words for an administrator.

use core::fmt;
use kernel::prelude::*;
use kernel_ext::{
    compat::{EADDRNOTAVAIL, ECONNREFUSED, ENETUNREACH, ENOBUFS, ENOTCONN, EPROTO},
    ib::{ConnectError, Loss, Rejection, Status},
};

#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Connect(ConnectError),
    NoFastRegistration,
    QueuesTooSmall,

    Lost(Loss),
    Work(Status),
    Post(Error),
    TimedOut,
    Retransmission,
    NoReplyExpected,
    CannotFence,
    ForeignInvalidation,
    TooManyCallbacks,
    Injected,
    /// The transport was assigned another path or traffic class.
    Moved,
    /// SUNRPC closed a healthy connection.
    Requested,
}

impl From<ConnectError> for Cause {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::Lost(loss) => Self::Lost(loss),
            _ => Self::Connect(error),
        }
    }
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        ConnectError::from(error).into()
    }
}

impl Cause {
    /// What tasks are told when this stops a connect.
    ///
    /// SUNRPC retries each of these on a hard mount. Any other error would reach the application.
    pub(crate) fn connect_error(self) -> Error {
        use ConnectError::*;
        match self {
            Self::Connect(Address(ENOMEM) | Local(_)) => ENOBUFS,
            Self::Connect(Address(ENETUNREACH) | Route | Unreachable) => ENETUNREACH,
            // mount.nfs has a hint about RDMA routing for this one.
            Self::Connect(Address(_)) | Self::NoFastRegistration | Self::QueuesTooSmall => EPROTO,
            Self::Connect(Rejected(Rejection::NoListener | Rejection::Other(_))) => ECONNREFUSED,
            _ => ENOTCONN,
        }
    }

    /// Whether another path to the same server might do better.
    pub(crate) fn blames_path(self) -> bool {
        use ConnectError::*;
        match self {
            Self::Connect(Address(ENOMEM) | Local(ENOMEM) | Rejected(Rejection::Stale)) => false,
            Self::Connect(_) | Self::NoFastRegistration | Self::QueuesTooSmall => true,
            Self::Lost(Loss::DeviceRemoved) | Self::Work(Status::RETRIES_EXCEEDED) => true,
            // On iWARP nothing else shows that a path has gone silent.
            Self::TimedOut => true,
            _ => false,
        }
    }

    /// The cause and, after a semicolon, any remedy.
    pub(crate) fn text(self) -> &'static CStr {
        use ConnectError::*;
        match self {
            Self::Connect(Address(ENOMEM) | Local(ENOMEM)) => c"out of memory",
            Self::Connect(Address(ENODEV | EADDRNOTAVAIL)) => {
                c"no RDMA device for that route; compare 'ip route get' with 'rdma link'"
            }
            Self::Connect(Address(ENETUNREACH)) => c"no route to the server; check 'ip route'",
            Self::Connect(Address(_)) => {
                c"cannot resolve the server's address; check that it answers ping"
            }
            Self::Connect(Route) => c"no path through the fabric; check 'rdma link' on both sides",
            Self::Connect(Unreachable) => {
                c"no answer to the connection request; check the server's RDMA device"
            }
            Self::Connect(Rejected(Rejection::NoListener)) => {
                c"nothing listening on the port; check for rdma in the server's /proc/fs/nfsd/portlist"
            }
            Self::Connect(Rejected(Rejection::Stale)) => {
                c"the server still holds an earlier connection"
            }
            Self::Connect(Rejected(Rejection::Other(_))) => {
                c"the server rejected the connection; see its log"
            }
            Self::Connect(Handshake(_)) => c"the handshake broke off",
            Self::Connect(Local(_)) => c"the device could not provide the connection's resources",
            Self::NoFastRegistration => c"the device lacks fast memory registration; use another",
            Self::QueuesTooSmall => c"the device's queues are too small; use another",

            Self::Lost(loss) | Self::Connect(Lost(loss)) => match loss {
                Loss::Disconnected => c"the server disconnected",
                Loss::AddressChanged => c"the local address moved to another port",
                Loss::DeviceRemoved => c"device removed; the mount resumes when a device is back",
            },
            Self::Work(Status::RETRIES_EXCEEDED) => {
                c"retries exceeded; check the server and the path to it"
            }
            Self::Work(Status::RECEIVER_NOT_READY) => c"the server had no Receive posted",
            Self::Work(Status::FLUSHED) => c"the queue pair was stopped by the server or the device",
            Self::Work(status) => status.text(),
            Self::Post(_) => c"the device refused a work request",
            Self::TimedOut => c"a call timed out; check the server, or raise timeo",
            Self::Retransmission => c"a call has to be sent again",
            Self::NoReplyExpected => c"a call that has no reply used up a credit",
            Self::CannotFence => c"an abandoned call's memory had to be taken from the server",
            Self::ForeignInvalidation => {
                c"protocol violation: the server invalidated another call's key"
            }
            Self::TooManyCallbacks => c"protocol violation: more callbacks than were granted",
            Self::Injected => c"fault injection",
            Self::Moved => c"moved to another path",
            Self::Requested => c"closed when idle or on request",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use ConnectError::*;
        kernel::fmt::Display::fmt(self.text(), f)?;
        match *self {
            Self::Connect(Address(error) | Local(error)) | Self::Post(error) => {
                write!(f, " ({error:?})")
            }
            Self::Connect(Handshake(status) | Rejected(Rejection::Other(status))) => {
                write!(f, " (status {status})")
            }
            _ => Ok(()),
        }
    }
}
