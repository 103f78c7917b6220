// SPDX-License-Identifier: GPL-2.0

//! Why a connection could not be made or has ended, in words for an administrator.

use crate::policy::{
    path::PathFault,
    round::ConnectFailure,
    End, //
};
use core::fmt;
use kernel::prelude::*;
use kernel_ext::{
    compat::{
        EADDRNOTAVAIL,
        ECONNREFUSED,
        EHOSTUNREACH,
        ENETUNREACH,
        ENOBUFS,
        ENOTCONN,
        EPROTO, //
    },
    ib::{
        self,
        CmEvent,
        ConnectError,
        Rejection,
        WcStatus,
        Work, //
    }, //
};

#[derive(Clone, Copy, Default)]
pub(crate) enum Cause {
    Connect(ConnectError),
    NoLocalAddress,
    NoFastRegistration,
    NoLocalInvalidation,
    PagesTooLarge,
    QueuesTooSmall,
    LosesCalls,
    OtherServer,
    Unproven,

    Lost(CmEvent),
    Work(ib::WorkError),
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
    #[default]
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

impl From<PathFault<Cause>> for Cause {
    fn from(fault: PathFault<Cause>) -> Self {
        match fault {
            PathFault::Failed(cause) => cause,
            PathFault::NoAnswer => Self::Connect(ConnectError::Unreachable),
            PathFault::LosesCalls => Self::LosesCalls,
            PathFault::OtherServer => Self::OtherServer,
        }
    }
}

/// What tasks are told when a connect fails.
///
/// `call_connect_status()` retries each of these on a hard mount, except `ENETUNREACH` outside the
/// first network namespace. `mount.nfs` retries `EHOSTUNREACH` and `ECONNREFUSED`.
pub(crate) fn connect_error(failure: ConnectFailure, cause: Cause) -> Error {
    match (failure, cause) {
        (ConnectFailure::NoRoute, _) => ENETUNREACH,
        // mount.nfs has a hint about RDMA routing for this one.
        (ConnectFailure::NoDevice, _) => EPROTO,
        (_, Cause::Connect(ConnectError::Rejected(Rejection::Stale)) | Cause::Lost(_)) => ENOTCONN,
        (ConnectFailure::Local, _) | (_, Cause::Connect(ConnectError::Local(_))) => ENOBUFS,
        (ConnectFailure::Unreachable | ConnectFailure::Unproven, _) => EHOSTUNREACH,
        (ConnectFailure::Refused | ConnectFailure::Busy, _) => ECONNREFUSED,
    }
}

impl Cause {
    /// What this shows, if it has stopped an attempt to connect.
    pub(crate) fn failure(self) -> ConnectFailure {
        use ConnectError::*;
        match self {
            Self::Connect(Address(ENOMEM) | Local(ENOMEM)) => ConnectFailure::Local,
            Self::Connect(Address(ENETUNREACH)) => ConnectFailure::NoRoute,
            Self::Connect(Address(ENODEV | EADDRNOTAVAIL))
            | Self::NoLocalAddress
            | Self::NoFastRegistration
            | Self::NoLocalInvalidation
            | Self::PagesTooLarge
            | Self::QueuesTooSmall => ConnectFailure::NoDevice,
            Self::Unproven => ConnectFailure::Unproven,
            Self::Connect(Rejected(Rejection::NoListener)) => ConnectFailure::Refused,
            Self::Connect(Rejected(_)) | Self::Lost(CmEvent::Disconnected) => ConnectFailure::Busy,
            Self::Connect(_) | Self::Lost(CmEvent::DeviceRemoved) => ConnectFailure::Unreachable,
            _ => ConnectFailure::Local,
        }
    }

    /// What this shows, if it has ended a connection.
    pub(crate) fn end(self) -> End<Self> {
        match self {
            Self::Requested => End::Requested,
            Self::Moved | Self::LosesCalls => End::Quiesced,
            Self::TimedOut | Self::Retransmission => End::TimedOut,
            Self::Lost(CmEvent::DeviceRemoved) => End::PathFailed(self),
            Self::Lost(CmEvent::Disconnected) => End::Broken,
            Self::Work(failure) if failure.status == WcStatus::RETRIES_EXCEEDED => {
                End::PathFailed(self)
            }
            Self::Work(failure) if failure.status == WcStatus::FLUSHED => End::Broken,
            _ => End::Other,
        }
    }

    /// Whether a connection that ends for it counts as lost.
    pub(crate) fn is_failure(self) -> bool {
        !matches!(self, Self::Requested | Self::Moved)
    }

    /// Whether it may be no more than the result of a failure that is reported later.
    pub(crate) fn is_flush_or_disconnect(self) -> bool {
        matches!(self.end(), End::Broken)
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
            Self::Connect(Address(ETIMEDOUT)) => {
                c"no answer to ARP or neighbour discovery; check the cable, and that the server answers ping"
            }
            Self::Connect(Address(_)) => c"the route to the server cannot be used; check 'ip route get'",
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
            Self::NoLocalAddress => c"this host does not have the local address; check 'ip address'",
            Self::NoFastRegistration => c"the device lacks fast memory registration; use another",
            Self::NoLocalInvalidation => {
                c"the device cannot take memory back from the server (no LOCAL_INV); use another"
            }
            Self::PagesTooLarge => c"the device cannot register pages as small as the kernel's; use another",
            Self::QueuesTooSmall => c"the device's queues are too small; use another",
            Self::LosesCalls => {
                c"it connects but loses large packets; check the MTU of every port on the way"
            }
            Self::OtherServer => {
                c"it leads to another server, or the export does not admit its local address"
            }
            Self::Unproven => c"it could not be shown to lead to the mounted server; check the mounted address",

            Self::Lost(loss) | Self::Connect(Lost(loss)) => match loss {
                CmEvent::Disconnected => c"the server disconnected",
                CmEvent::AddressChanged => c"the local address moved to another port",
                CmEvent::DeviceRemoved => c"device removed; the mount resumes when a device is back",
            },
            Self::Work(failure) => match failure.status {
                WcStatus::RETRIES_EXCEEDED => c"retries exceeded; check the server and the path to it",
                WcStatus::RECEIVER_NOT_READY => c"the server had no Receive posted",
                WcStatus::TOO_LONG => {
                    c"protocol violation: the server's message was larger than the inline threshold"
                }
                WcStatus::FLUSHED => c"the queue pair was stopped by the server or the device",
                status => status.text(),
            },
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
            // Which work happened to be flushed first says nothing.
            Self::Work(failure) if failure.status != WcStatus::FLUSHED => {
                let work = match failure.work {
                    Work::Receive => "Receive",
                    Work::Send => "Send",
                    Work::Registration => "registration",
                    Work::Invalidation => "invalidation",
                    Work::Write | Work::Transfer | Work::Read => "probe",
                };
                match failure.vendor_error {
                    0 => write!(f, " ({work})"),
                    error => write!(f, " ({work}, vendor error {error:#x})"),
                }
            }
            _ => Ok(()),
        }
    }
}
