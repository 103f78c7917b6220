// SPDX-License-Identifier: GPL-2.0

//! The few x86-64 instructions that the plugin tells apart.

use std::fmt;

/// NOPs whose displacements spell words. `load` has the same bytes.
pub const START: &[u8] = b"\x0f\x1f\x80from";
pub const STOP: &[u8] = b"\x0f\x1f\x80upto";

#[derive(Clone, Copy)]
pub enum Kind {
    /// A direct call, or a jump such as a tail call, with its target.
    Call(u64),
    /// `rep movs` or `rep stos`, which QEMU executes once for each step under `-icount`.
    String,
    Other,
}

impl Kind {
    pub fn of(address: u64, bytes: &[u8]) -> Self {
        match *bytes {
            [0xe8 | 0xe9, a, b, c, d] => {
                let distance = i64::from(i32::from_le_bytes([a, b, c, d]));
                Self::Call(address.wrapping_add_signed(distance + bytes.len() as i64))
            }
            [0xf3, 0xa4 | 0xa5 | 0xaa | 0xab] | [0xf3, 0x48, 0xa5 | 0xab] => Self::String,
            _ => Self::Other,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(target) => write!(f, "{target:x}"),
            Self::String => f.write_str("string"),
            Self::Other => f.write_str("-"),
        }
    }
}

pub fn is_kernel(address: u64) -> bool {
    address >> 63 == 1
}
