// SPDX-License-Identifier: GPL-2.0

//! The numbers and layouts that `vmw_pvrdma` and its device share. Fields that the model has no use
//! for are skipped.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const PAGE: u64 = 4096;
/// The first version that tells a queue pair's number from its handle.
pub const VERSION: u32 = 20;

pub type Gid = [u8; 16];

pub mod register {
    pub const VERSION: u64 = 0x00;
    pub const SHARED_LOW: u64 = 0x04;
    pub const SHARED_HIGH: u64 = 0x08;
    pub const CONTROL: u64 = 0x0c;
    pub const REQUEST: u64 = 0x10;
    pub const ERROR: u64 = 0x14;

    pub const CONTROL_RESET: u32 = 2;
}

pub mod doorbell {
    pub const QP: u64 = 0;
    pub const CQ: u64 = 4;

    pub const HANDLE: u32 = 0xff_ffff;
    pub const SEND: u32 = 1 << 30;
    /// Only says that the driver has found the queue empty.
    pub const POLL: u32 = 1 << 31;
}

pub mod command {
    pub const QUERY_PORT: u32 = 0;
    pub const QUERY_PKEY: u32 = 1;
    pub const CREATE_PD: u32 = 2;
    pub const DESTROY_PD: u32 = 3;
    pub const CREATE_MR: u32 = 4;
    pub const DESTROY_MR: u32 = 5;
    pub const CREATE_CQ: u32 = 6;
    pub const DESTROY_CQ: u32 = 8;
    pub const CREATE_QP: u32 = 9;
    pub const MODIFY_QP: u32 = 10;
    pub const QUERY_QP: u32 = 11;
    pub const DESTROY_QP: u32 = 12;
    pub const ADD_GID: u32 = 15;
    pub const DELETE_GID: u32 = 16;

    pub const RESPONSE: u32 = 1 << 31;
}

pub mod opcode {
    pub const RDMA_WRITE: u32 = 0;
    pub const SEND: u32 = 2;
    pub const RDMA_READ: u32 = 4;
    pub const SEND_WITH_INVALIDATE: u32 = 8;
    pub const LOCAL_INVALIDATE: u32 = 10;
    pub const REGISTER: u32 = 11;

    pub const COMPLETED_RECEIVE: u32 = 1 << 7;

    /// What a completion calls the work.
    pub fn completed(opcode: u32) -> u32 {
        match opcode {
            RDMA_WRITE => 1,
            RDMA_READ => 2,
            LOCAL_INVALIDATE => 7,
            REGISTER => 8,
            _ => 0,
        }
    }
}

pub mod access {
    pub const LOCAL_READ: u32 = 0;
    pub const LOCAL_WRITE: u32 = 1;
    pub const REMOTE_WRITE: u32 = 2;
    pub const REMOTE_READ: u32 = 4;
}

pub mod state {
    pub const READY_TO_RECEIVE: u32 = 2;
    pub const READY_TO_SEND: u32 = 3;
    pub const ERROR: u32 = 6;
}

/// Which attributes a command to modify a queue pair sets.
pub mod attribute {
    pub const STATE: u32 = 1 << 0;
    pub const ACCESS: u32 = 1 << 3;
    pub const ADDRESS: u32 = 1 << 7;
    pub const TIMEOUT: u32 = 1 << 9;
    pub const RETRY_COUNT: u32 = 1 << 10;
    pub const RNR_RETRY: u32 = 1 << 11;
    pub const RNR_TIMER: u32 = 1 << 15;
    pub const PEER_QPN: u32 = 1 << 20;
}

pub const QP_TYPE_GSI: u8 = 1;
pub const QP_TYPE_RC: u8 = 2;
pub const MR_FOR_DMA: u32 = 1;
pub const MR_FOR_FAST_REGISTRATION: u32 = 2;
pub const SEND_SIGNALLED: u32 = 2;
pub const WITH_GRH: u32 = 1;
pub const WITH_INVALIDATE: u32 = 4;
pub const WITH_NETWORK_TYPE: u32 = 64;

#[derive(Clone, Copy)]
pub enum Vector {
    Response,
    Event,
    Completion,
}

#[derive(Clone, Copy)]
pub enum Event {
    QpAccessError = 3,
    DeviceFatal = 8,
    PortActive = 9,
    PortError = 10,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    LocalLength = 1,
    LocalProtection = 4,
    Flushed = 5,
    RemoteInvalidRequest = 9,
    RemoteAccess = 10,
    RetriesExceeded = 12,
    RnrRetriesExceeded = 13,
}

/// Declares structures without padding that any bytes are a value of.
macro_rules! layouts {
    ($($(#[$doc:meta])* struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $name {
            $(pub $field: $type,)*
        }
    )*};
}

layouts! {
    struct RingPages {
        count: u32,
        _skipped: u32,
        directory: u64,
    }

    /// What the driver says about itself. The device's [`Capabilities`] follow it.
    struct SharedRegion {
        _driver: [u64; 2],
        command: u64,
        response: u64,
        events: RingPages,
        notifications: RingPages,
        _doorbell_page: u64,
    }

    struct Capabilities {
        _firmware: u64,
        node_guid: [u8; 8],
        image_guid: [u8; 8],
        max_mr_size: u64,
        page_sizes: u64,
        _atomic_sizes: u64,
        // The driver reads neither of these two. driver/extensions.c does.
        pose_as_driver: u32,
        sg_gaps: u32,
        _identity: [u32; 5],
        max_qp: u32,
        max_qp_wr: u32,
        _flags: u32,
        max_sge: u32,
        max_sge_rd: u32,
        max_cq: u32,
        max_cqe: u32,
        max_mr: u32,
        max_pd: u32,
        max_qp_rd_atom: u32,
        _other_reads: [u32; 2],
        max_qp_init_rd_atom: u32,
        _unsupported: [u32; 9],
        max_ah: u32,
        _fmr_and_srq: [u32; 5],
        max_uar: u32,
        gids: u32,
        pkeys: u16,
        _ack_delay: u8,
        ports: u8,
        _mode_and_atomics: [u8; 2],
        memory_extensions: u8,
        gid_types: u8,
        mr_pages: u32,
    }

    /// Of a command and of its response.
    struct Header {
        cookie: u64,
        command: u32,
        _error: u32,
    }

    struct PortAttributes {
        state: u32,
        max_mtu: u32,
        active_mtu: u32,
        gids: u32,
        _flags: u32,
        max_message: u32,
        _violations: [u32; 2],
        pkeys: u16,
        _infiniband: [u8; 9],
        width: u8,
        speed: u8,
        physical_state: u8,
        _skipped: [u8; 2],
    }

    struct CreateMr {
        _user_memory: [u64; 3],
        pd: u32,
        access: u32,
        flags: u32,
        pages: u32,
    }

    struct CreateCq {
        directory: u64,
        _context: u32,
        entries: u32,
        pages: u32,
        _skipped: u32,
    }

    struct CreateQp {
        directory: u64,
        pd: u32,
        send_cq: u32,
        recv_cq: u32,
        _srq: u32,
        send_depth: u32,
        recv_depth: u32,
        send_sges: u32,
        recv_sges: u32,
        _inline_and_access: [u32; 3],
        pages: u16,
        send_pages: u16,
        _atomics: u16,
        signal_all: u8,
        kind: u8,
        _skipped: u32,
    }

    struct QpAttributes {
        state: u32,
        _path: [u32; 6],
        peer_qpn: u32,
        access: u32,
        _keys_and_reads: [u8; 8],
        rnr_timer: u8,
        _port: u8,
        timeout: u8,
        retry_count: u8,
        rnr_retry: u8,
        _alternate_and_depths: [u8; 31],
        peer_gid: Gid,
        _routes: [u32; 16],
    }

    struct ModifyQp {
        handle: u32,
        mask: u32,
        attributes: QpAttributes,
    }

    struct AddGid {
        _mtu_and_vlan: [u32; 2],
        index: u32,
        gid: Gid,
    }

    struct Sge {
        address: u64,
        len: u32,
        key: u32,
    }

    /// Its scatter list follows it.
    struct ReceiveRequest {
        id: u64,
        sges: u32,
        _len: u32,
    }

    /// Its gather list follows it.
    struct SendRequest {
        id: u64,
        sges: u32,
        _len: u32,
        opcode: u32,
        flags: u32,
        invalidate: u32,
        _skipped: u32,
        // One of the next three structures, by the opcode and the kind of queue pair.
        operands: [u64; 6],
    }

    struct Rdma {
        address: u64,
        key: u32,
        _skipped: u32,
    }

    struct Registration {
        iova: u64,
        directory: u64,
        page_shift: u32,
        pages: u32,
        len: u32,
        access: u32,
        key: u32,
        _skipped: u32,
    }

    struct Destination {
        qpn: u32,
        _qkey_pd_and_class: [u32; 3],
        gid: Gid,
        _path_bits: u8,
        source_index: u8,
        _skipped: [u8; 2],
    }

    struct Completion {
        id: u64,
        qp_handle: u64,
        opcode: u32,
        status: u32,
        len: u32,
        invalidated: u32,
        source_qpn: u32,
        flags: u32,
        vendor_error: u32,
        _infiniband: [u8; 6],
        port: u8,
        _mac: [u8; 6],
        network_type: u8,
        _skipped: [u8; 6],
    }
}

const _: () = {
    assert!(size_of::<SharedRegion>() == 72 && size_of::<Capabilities>() == 208);
    assert!(size_of::<QpAttributes>() == 160 && size_of::<SendRequest>() == 80);
    assert!(size_of::<Completion>() == 64);
};

/// Reads a structure from the start of `bytes`, which the caller has made long enough.
pub fn decode<T: FromBytes>(bytes: &[u8]) -> T {
    T::read_from_prefix(bytes).expect("a short structure").0
}
