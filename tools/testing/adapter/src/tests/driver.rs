// SPDX-License-Identifier: GPL-2.0

//! A driver that does what it is told, right or wrong, for two adapters with a connection.

use crate::{
    abi::*,
    device::Device,
    fabric::Fabric,
    memory::{Direction, Memory},
    ring::{Ring, RECEIVE_INDICES, SEND_INDICES},
};
use std::{
    fs::File,
    time::{Duration, Instant},
};
use vmm_sys_util::tempfile::TempFile;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;
pub const DEPTH: u32 = 4;
pub const RETRIES: u8 = 3;
/// About 67 ms.
const TIMEOUT_EXPONENT: u8 = 14;
pub const TIMEOUT: Duration = Duration::from_nanos(4096 << TIMEOUT_EXPONENT);

/// The queues lie below this, and are always mapped.
pub const BUFFER: u64 = 64 * PAGE;
const PD: u32 = 1;

struct Guest {
    ram: File,
    /// The guest's own view of it.
    memory: Memory,
    next_page: u64,
    shared: SharedRegion,
    handle: u32,
    cq: u32,
    dma_key: u32,
    queues: Option<[Ring; 3]>,
}

pub struct Lab {
    pub fabric: Fabric,
    guests: Vec<Guest>,
    now: Instant,
}

impl Guest {
    fn new() -> Self {
        let ram = TempFile::new().unwrap().into_file();
        ram.set_len(2 * BUFFER).unwrap();
        let mut memory = Memory::default();
        memory
            .map(0..2 * BUFFER, ram.try_clone().unwrap(), 0, Direction::Both)
            .unwrap();
        Self {
            ram,
            memory,
            next_page: PAGE,
            shared: SharedRegion::default(),
            handle: 0,
            cq: 0,
            dma_key: 0,
            queues: None,
        }
    }

    fn allocate(&mut self, count: u64) -> Vec<u64> {
        self.next_page += count * PAGE;
        (1..=count)
            .rev()
            .map(|back| self.next_page - back * PAGE)
            .collect()
    }

    fn directory(&mut self, pages: &[u64]) -> u64 {
        let own = self.allocate(2);
        self.memory.write(own[0], own[1].as_bytes()).unwrap();
        self.memory.write(own[1], pages.as_bytes()).unwrap();
        own[0]
    }

    fn ring_pages(&mut self) -> RingPages {
        let pages = self.allocate(2);
        RingPages {
            count: 2,
            directory: self.directory(&pages),
            ..RingPages::default()
        }
    }
}

impl Lab {
    pub fn new(cq_entries: u32) -> Self {
        let mut lab = Self {
            fabric: Fabric::new(1),
            guests: vec![Guest::new(), Guest::new()],
            now: Instant::now(),
        };
        let qpns = [CLIENT, SERVER].map(|side| lab.set_up(side, cq_entries));
        for side in [CLIENT, SERVER] {
            let attributes = QpAttributes {
                state: state::READY_TO_SEND,
                peer_qpn: qpns[side ^ 1],
                peer_gid: [side as u8 ^ 1; 16],
                access: access::REMOTE_READ | access::REMOTE_WRITE,
                timeout: TIMEOUT_EXPONENT,
                retry_count: RETRIES,
                ..QpAttributes::default()
            };
            let (handle, mask) = (lab.guests[side].handle, u32::MAX);
            lab.command::<()>(
                side,
                command::MODIFY_QP,
                ModifyQp {
                    handle,
                    mask,
                    attributes,
                },
            );
        }
        lab
    }

    /// Returns the number of its queue pair.
    fn set_up(&mut self, side: usize, cq_entries: u32) -> u32 {
        self.map(side, 0, BUFFER, Direction::Both);
        self.map(side, BUFFER, PAGE, Direction::Both);
        let guest = &mut self.guests[side];
        let slots = guest.allocate(2);
        guest.shared = SharedRegion {
            command: slots[0],
            response: slots[1],
            events: guest.ring_pages(),
            notifications: guest.ring_pages(),
            ..SharedRegion::default()
        };
        guest.memory.write(0, guest.shared.as_bytes()).unwrap();
        let (cq_pages, qp_pages) = (guest.allocate(2), guest.allocate(3));
        let directories = (guest.directory(&cq_pages), guest.directory(&qp_pages));
        guest.queues = Some([
            Ring::new(qp_pages[0] + SEND_INDICES, &qp_pages[1..], DEPTH, 128),
            Ring::new(qp_pages[0] + RECEIVE_INDICES, &qp_pages[2..], DEPTH, 32),
            Ring::new(
                cq_pages[0] + RECEIVE_INDICES,
                &cq_pages[1..],
                cq_entries,
                64,
            ),
        ]);
        self.device(side).write_register(register::SHARED_HIGH, 0);

        let gid = AddGid {
            gid: [side as u8; 16],
            ..AddGid::default()
        };
        self.command::<()>(side, command::ADD_GID, gid);
        self.guests[side].dma_key = self.create_mr(side, MR_FOR_DMA);
        let cq = CreateCq {
            directory: directories.0,
            entries: cq_entries,
            pages: 2,
            ..CreateCq::default()
        };
        let cq = self.command(side, command::CREATE_CQ, cq);
        self.guests[side].cq = cq;
        let qp = CreateQp {
            directory: directories.1,
            pd: PD,
            send_cq: cq,
            recv_cq: cq,
            send_depth: DEPTH,
            recv_depth: DEPTH,
            send_sges: 1,
            recv_sges: 1,
            pages: 3,
            send_pages: 1,
            kind: QP_TYPE_RC,
            ..CreateQp::default()
        };
        let [qpn, handle] = self.command(side, command::CREATE_QP, qp);
        self.guests[side].handle = handle;
        qpn
    }

    pub fn device(&mut self, side: usize) -> &mut Device {
        &mut self.fabric.ports[side].device
    }

    pub fn memory(&self, side: usize) -> &Memory {
        &self.guests[side].memory
    }

    pub fn map(&mut self, side: usize, at: u64, len: u64, direction: Direction) {
        let ram = self.guests[side].ram.try_clone().unwrap();
        self.device(side)
            .hardware
            .memory
            .map(at..at + len, ram, at, direction)
            .unwrap();
    }

    pub fn command<R: FromBytes>(
        &mut self,
        side: usize,
        command: u32,
        body: impl IntoBytes + Immutable,
    ) -> R {
        let slots = self.guests[side].shared;
        let header = Header {
            command,
            ..Header::default()
        };
        self.memory(side)
            .write(
                slots.command,
                &[header.as_bytes(), body.as_bytes()].concat(),
            )
            .unwrap();
        self.device(side).write_register(register::REQUEST, 0);
        self.memory(side)
            .read(slots.response + size_of::<Header>() as u64)
            .unwrap()
    }

    /// Returns its key.
    pub fn create_mr(&mut self, side: usize, flags: u32) -> u32 {
        let mr = CreateMr {
            pd: PD,
            access: access::LOCAL_WRITE,
            flags,
            pages: 1,
            ..CreateMr::default()
        };
        self.command::<[u32; 2]>(side, command::CREATE_MR, mr)[1]
    }

    /// Posts work with the first `len` bytes of the buffer.
    fn post(&mut self, side: usize, queue: usize, request: &[u8], len: u32, bit: u32) {
        let (guest, now) = (&self.guests[side], self.now);
        let sge = Sge {
            address: BUFFER,
            len,
            key: guest.dma_key,
        };
        let ring = &guest.queues.as_ref().unwrap()[queue];
        ring.push(&guest.memory, &[request, sge.as_bytes()].concat())
            .unwrap();
        let value = guest.handle | bit;
        self.device(side).ring_doorbell(doorbell::QP, value, now);
        self.fabric.settle(now);
    }

    pub fn post_send(&mut self, side: usize, request: SendRequest, len: u32) {
        self.post(
            side,
            0,
            SendRequest { sges: 1, ..request }.as_bytes(),
            len,
            doorbell::SEND,
        );
    }

    pub fn post_receive(&mut self, side: usize, len: u32) {
        let request = ReceiveRequest {
            sges: 1,
            ..ReceiveRequest::default()
        };
        self.post(side, 1, request.as_bytes(), len, 0);
    }

    /// The client registers the first `len` bytes of its buffer, which keep their addresses.
    pub fn register(&mut self, key: u32, len: u32, access: u32) {
        let registration = Registration {
            iova: BUFFER,
            directory: self.guests[CLIENT].directory(&[BUFFER]),
            page_shift: PAGE.ilog2(),
            pages: 1,
            len,
            access,
            key,
            ..Registration::default()
        };
        self.post_send(CLIENT, work(opcode::REGISTER, registration), 0);
    }

    pub fn arm(&mut self, side: usize) {
        let (cq, now) = (self.guests[side].cq, self.now);
        self.device(side).ring_doorbell(doorbell::CQ, cq, now);
    }

    /// The opcodes and statuses of all completions.
    pub fn poll(&mut self, side: usize) -> Vec<(u32, u32)> {
        let guest = &self.guests[side];
        let entries = std::iter::from_fn(|| {
            guest.queues.as_ref().unwrap()[2]
                .pop(&guest.memory)
                .unwrap()
        });
        entries
            .map(|entry| decode::<Completion>(&entry))
            .map(|entry| (entry.opcode, entry.status))
            .collect()
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        self.fabric.tick(self.now);
    }
}

/// A signalled work request.
pub fn work(opcode: u32, operands: impl IntoBytes + Immutable) -> SendRequest {
    let mut request = SendRequest {
        opcode,
        flags: SEND_SIGNALLED,
        ..SendRequest::default()
    };
    operands
        .write_to_prefix(request.operands.as_mut_bytes())
        .unwrap();
    request
}

/// An RDMA Write or Read at the peer's buffer.
pub fn rdma(opcode: u32, key: u32) -> SendRequest {
    work(
        opcode,
        Rdma {
            address: BUFFER,
            key,
            ..Rdma::default()
        },
    )
}
