// SPDX-License-Identifier: GPL-2.0

//! Generated bindings to SUNRPC, the RDMA core and the shims in `rust/helpers`.
//!
//! bindgen's assertions of each type's size, alignment and field offsets are kept, so a layout that
//! differs from C's stops the build.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unsafe_op_in_unsafe_fn
)]

// The `kernel` crate has bindings for it and for all that it refers to.
pub use kernel::bindings::tracepoint;

include!(env!("EXT_BINDINGS"));
