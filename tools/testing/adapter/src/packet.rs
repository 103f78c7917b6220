// SPDX-License-Identifier: GPL-2.0

//! What travels between two adapters. A whole message is one packet, whatever its length.

use crate::abi::{Gid, Sge, Status};
use std::time::Duration;

pub struct Packet {
    pub gid: Gid,
    pub qpn: u32,
    pub source_qpn: u32,
    pub body: Body,
}

pub enum Body {
    Datagram {
        source: Gid,
        data: Vec<u8>,
    },
    /// The numbers start at 0 on each connection, as a queue pair's number is not soon used again.
    Request {
        psn: u64,
        request: Request,
    },
    /// It acknowledges all earlier requests too.
    Response {
        psn: u64,
        response: Response,
    },
}

pub enum Request {
    Send {
        data: Vec<u8>,
        invalidate: Option<u32>,
    },
    Write {
        target: Sge,
        data: Vec<u8>,
    },
    Read {
        source: Sge,
    },
}

pub enum Response {
    Ack,
    Data(Vec<u8>),
    ReceiverNotReady { wait: Duration },
    Nak(Status),
}
