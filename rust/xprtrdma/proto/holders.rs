// SPDX-License-Identifier: GPL-2.0

//! Who holds a request: the RPC layer, its Send, or both. The last to let go frees it.

/// Whether a request's Send has let go of it. `R` is the right to use the request again.
pub(crate) enum SendHold<R> {
    None,
    /// The RPC layer has the request too.
    Shared,
    Last(R),
}

impl<R> SendHold<R> {
    pub(crate) fn send_posted(&mut self) {
        if let Self::None = self {
            *self = Self::Shared;
        }
    }

    /// Returns the request if the RPC layer has let go of it already.
    pub(crate) fn send_done(&mut self) -> Option<R> {
        match core::mem::replace(self, Self::None) {
            Self::Last(request) => Some(request),
            _ => None,
        }
    }

    /// Returns the request unless its Send still holds it.
    pub(crate) fn rpc_done(&mut self, request: R) -> Option<R> {
        if let Self::Shared = self {
            *self = Self::Last(request);
            return None;
        }
        Some(request)
    }
}
