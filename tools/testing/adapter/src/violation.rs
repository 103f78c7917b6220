// SPDX-License-Identifier: GPL-2.0

//! What a driver or its user must not do, though an adapter might let it pass.

use strum::{Display, EnumString};

#[derive(Clone, Copy, Debug, Display, EnumString, PartialEq, Eq, PartialOrd, Ord)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    /// DMA to memory that is not mapped, or unmapping memory that the peer has a key to.
    Unmapped,
    /// DMA against the direction of its mapping.
    Direction,
    /// A key that was valid once, and is not now.
    StaleKey,
    /// A key that names no MR of the domain, or does not allow the access.
    WrongKey,
    /// rkey 0, even without data.
    ZeroKey,
    /// Registering an MR that is valid.
    StillValid,
    /// A registration that does not fit the MR or the device.
    BadRegistration,
    /// More entries than a queue has, or a message that has no Receive to hold it.
    Overrun,
    /// A command or a work request that the model does not know, or whose object is gone.
    BadRequest,
}

#[derive(Debug)]
pub struct Violation {
    pub kind: Kind,
    pub detail: String,
}

pub type Result<T = ()> = std::result::Result<T, Violation>;

impl Kind {
    pub fn because(self, detail: impl Into<String>) -> Violation {
        Violation {
            kind: self,
            detail: detail.into(),
        }
    }
}

/// Returns a violation of `kind` unless `condition` holds.
macro_rules! require {
    ($condition:expr, $kind:ident, $($detail:tt)*) => {
        if !$condition {
            return Err($crate::violation::Kind::$kind.because(format!($($detail)*)));
        }
    };
}
pub(crate) use require;
