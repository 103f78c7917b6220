// SPDX-License-Identifier: GPL-2.0

//! The work items that make connections and watch them.
//!
//! They sleep and use the device, and leave each decision to [`crate::policy`], which they reach
//! through the transport's [`Supervisor`](crate::recovery::supervisor::Supervisor).
//!
//! | File            | Job                                                                  |
//! |-----------------|----------------------------------------------------------------------|
//! | `round.rs`      | SUNRPC's connect: tries the transport's paths until one answers      |
//! | `establish.rs`  | what a connection is asked for with, and the queues that it gets     |
//! | `watchdog.rs`   | the tick once a second, and the search for a silent server           |
//! | `path_probe.rs` | tests of paths, and the check of a new connection                    |
//! | `test_conn.rs`  | the connection of such a test; `echo.rs` adds ICMP to it             |
//! | `nconnect.rs`   | adds the transports that a multipath entry asks for                  |

mod echo;
mod establish;
pub(crate) mod nconnect;
pub(crate) mod path_probe;
pub(crate) mod round;
mod test_conn;
pub(crate) mod watchdog;
