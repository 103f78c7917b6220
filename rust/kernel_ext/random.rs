// SPDX-License-Identifier: GPL-2.0

//! Random numbers.
//!
//! C header: [`include/linux/random.h`](srctree/include/linux/random.h)

/// A random number. This does not sleep.
pub fn get_u64() -> u64 {
    // SAFETY: The call has no requirements.
    unsafe { crate::bindings::get_random_u64() }
}
