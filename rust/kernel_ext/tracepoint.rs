// SPDX-License-Identifier: GPL-2.0

//! Trace events that a module defines itself, which [`kernel::tracepoint`] cannot reach.

use crate::bindings;
use kernel::prelude::*;

mod sealed {
    pub trait Sealed {}
    impl Sealed for u32 {}
    impl Sealed for u64 {}
    impl Sealed for &core::ffi::CStr {}
}

/// A type of which every value is safe to hand to a trace event.
pub trait Argument: sealed::Sealed {
    /// The type in the event's prototype.
    type Raw;

    /// Converts to that type.
    fn raw(self) -> Self::Raw;
}

impl Argument for u32 {
    type Raw = u32;

    fn raw(self) -> u32 {
        self
    }
}

impl Argument for u64 {
    type Raw = u64;

    fn raw(self) -> u64 {
        self
    }
}

impl Argument for &CStr {
    type Raw = *const c_char;

    fn raw(self) -> *const c_char {
        self.as_char_ptr()
    }
}

/// Returns whether anything is attached to `tracepoint`, as `static_key_enabled()` does.
///
/// `static_branch_unlikely!` would need a generated file that distributions' headers lack.
///
/// # Safety
///
/// `tracepoint` must point to a tracepoint that C has defined.
#[inline(always)]
pub unsafe fn is_enabled(tracepoint: *const bindings::tracepoint) -> bool {
    // SAFETY: By the contract, the fields are in bounds.
    let enabled = unsafe { &raw const (*tracepoint).key.key.enabled.counter };
    // SAFETY: C accesses the counter only atomically, and this is the `READ_ONCE()` of
    // `atomic_read()`. `Atomic::load` would be a call into C.
    unsafe { enabled.read_volatile() != 0 }
}

/// Moves the branch that calls it out of the usual path.
#[cold]
#[inline(always)]
pub fn cold_path() {}

/// Declares a safe function for each trace event: `fn name = c_name(arguments);`.
#[macro_export]
macro_rules! declare_events {
    ($($vis:vis fn $name:ident = $event:ident($($arg:ident: $type:ty),*);)*) => {$(
        #[inline(always)]
        $vis fn $name($($arg: $type),*) {
            #[cfg(CONFIG_TRACEPOINTS)]
            ::kernel::macros::paste! {
                let tracepoint = &raw const $crate::bindings::[< __tracepoint_ $event >];
                // SAFETY: `DEFINE_TRACE()` has defined it.
                if unsafe { $crate::tracepoint::is_enabled(tracepoint) } {
                    $crate::tracepoint::cold_path();
                    $(let $arg = $crate::tracepoint::Argument::raw($arg);)*
                    // SAFETY: The events take integers, and strings that they copy at once.
                    unsafe { $crate::bindings::[< rust_do_trace_ $event >]($($arg),*) };
                }
            }
            #[cfg(not(CONFIG_TRACEPOINTS))]
            let _ = ($($arg),*);
        }
    )*};
}
