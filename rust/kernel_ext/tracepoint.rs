// SPDX-License-Identifier: GPL-2.0

//! Trace events that a module defines itself, which [`kernel::tracepoint`] cannot reach.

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

/// Declares a safe function for each trace event: `fn name = c_name(arguments);`.
#[macro_export]
macro_rules! declare_events {
    ($($vis:vis fn $name:ident = $event:ident($($arg:ident: $type:ty),*);)*) => {$(
        #[inline(always)]
        $vis fn $name($($arg: $type),*) {
            #[cfg(CONFIG_TRACEPOINTS)]
            ::kernel::macros::paste! {
                // SAFETY: It is always safe to query a tracepoint's static key.
                let enabled = unsafe {
                    ::kernel::jump_label::static_branch_unlikely!(
                        $crate::bindings::[< __tracepoint_ $event >],
                        $crate::bindings::tracepoint,
                        key
                    )
                };
                if enabled {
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
