// SPDX-License-Identifier: GPL-2.0

//! Listening, and one reliable connection, on librdmacm and libibverbs. All `unsafe` is here.

use rdma_mummy_sys::*;
use std::{
    collections::VecDeque,
    io::{Error, Result},
    mem,
    ptr::{self, null_mut},
    slice,
    time::Duration,
};

/// More than the client's calls and callback replies together.
const RECEIVES: usize = 192;
const SEND_DEPTH: usize = 1024;
/// Room for the data of unfinished work: twice the largest payload.
const STAGING_LEN: usize = 2 << 20;
/// The identifier of all work but Receives, which have their buffer's number.
const OUTBOUND: u64 = u64::MAX;

fn check(status: i32) -> Result<()> {
    match status {
        0 => Ok(()),
        1.. => Err(Error::from_raw_os_error(status)),
        _ => Err(Error::last_os_error()),
    }
}

fn made<T>(pointer: *mut T) -> Result<*mut T> {
    match pointer.is_null() {
        true => Err(Error::last_os_error()),
        false => Ok(pointer),
    }
}

/// Waits until one of `files` can be read, and says which can.
fn readable<const N: usize>(files: [i32; N], patience: Duration) -> [bool; N] {
    let mut files = files.map(|fd| libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    });
    // SAFETY: The array has that many entries.
    unsafe { libc::poll(files.as_mut_ptr(), N as _, patience.as_millis() as _) };
    files.map(|file| file.revents != 0)
}

pub struct Listener(*mut rdma_event_channel);

impl Listener {
    pub fn new(port: u16) -> Result<Self> {
        // SAFETY: Each call gets what the one before it made. Zeros are the wildcard address.
        unsafe {
            let channel = made(rdma_create_event_channel())?;
            let (mut id, space) = (null_mut(), rdma_port_space::RDMA_PS_TCP);
            check(rdma_create_id(channel, &mut id, null_mut(), space))?;
            let mut address: libc::sockaddr_in = mem::zeroed();
            address.sin_family = libc::AF_INET as _;
            address.sin_port = port.to_be();
            check(rdma_bind_addr(id, (&raw mut address).cast()))?;
            check(rdma_listen(id, 64))?;
            Ok(Self(channel))
        }
    }

    pub fn next_request(&self) -> Result<Request> {
        loop {
            // SAFETY: The event and its private data are read before it is acknowledged.
            unsafe {
                let mut event = null_mut();
                check(rdma_get_cm_event(self.0, &mut event))?;
                if (*event).event != rdma_cm_event_type::RDMA_CM_EVENT_CONNECT_REQUEST {
                    rdma_ack_cm_event(event);
                    continue;
                }
                let (id, peer) = ((*event).id, (*event).param.conn);
                let private_data = match peer.private_data_len.into() {
                    0 => Vec::new(),
                    len => slice::from_raw_parts(peer.private_data.cast(), len).to_vec(),
                };
                rdma_ack_cm_event(event);

                let channel = made(rdma_create_event_channel())?;
                check(rdma_migrate_id(id, channel))?;
                return Ok(Request {
                    id,
                    channel,
                    concurrent_reads: peer.initiator_depth,
                    private_data,
                });
            }
        }
    }
}

/// A client's wish to connect. It owns the identifier, which has a channel to itself.
pub struct Request {
    id: *mut rdma_cm_id,
    channel: *mut rdma_event_channel,
    concurrent_reads: u8,
    pub private_data: Vec<u8>,
}

// SAFETY: The libraries tie nothing to a thread.
unsafe impl Send for Request {}

impl Request {
    fn events(&self) -> i32 {
        // SAFETY: We own the channel.
        unsafe { (*self.channel).fd }
    }

    /// Waits for an event, and fails if it says that the client has gone.
    pub fn watch(&self, patience: Duration) -> Result<()> {
        if readable([self.events()], patience) == [false] {
            return Ok(());
        }
        // SAFETY: The event is read before it is acknowledged.
        let kind = unsafe {
            let mut event = null_mut();
            check(rdma_get_cm_event(self.channel, &mut event))?;
            let kind = (*event).event;
            rdma_ack_cm_event(event);
            kind
        };
        match kind {
            rdma_cm_event_type::RDMA_CM_EVENT_ESTABLISHED => Ok(()),
            _ => Err(Error::other(format!("the client left (CM event {kind})"))),
        }
    }

    pub fn reject(self) -> Result<()> {
        // SAFETY: We own the identifier.
        check(unsafe { rdma_reject(self.id, ptr::null(), 0) })
    }

    /// Accepts with Receives of exactly `receive_len` bytes, so that a longer Send is an error.
    pub fn accept(self, private_data: &[u8], receive_len: usize) -> Result<Link> {
        let id = self.id;
        let mut link = Link {
            request: self,
            notices: null_mut(),
            queue: null_mut(),
            region: null_mut(),
            memory: vec![0; STAGING_LEN + RECEIVES * receive_len],
            receive_len,
            staged: 0,
            unfinished: 0,
            inbox: VecDeque::new(),
            failure: None,
        };
        // SAFETY: Each call gets what those before it made, and `link` owns all of it. Zeros are
        // valid for both structures. The private data is copied.
        unsafe {
            link.notices = made(ibv_create_comp_channel((*id).verbs))?;
            let entries = (SEND_DEPTH + RECEIVES) as _;
            let queue = ibv_create_cq((*id).verbs, entries, null_mut(), link.notices, 0);
            link.queue = made(queue)?;
            check(ibv_req_notify_cq(queue, 0))?;

            let mut attributes: ibv_qp_init_attr = mem::zeroed();
            (attributes.send_cq, attributes.recv_cq) = (queue, queue);
            attributes.cap.max_send_wr = SEND_DEPTH as _;
            attributes.cap.max_recv_wr = RECEIVES as _;
            (attributes.cap.max_send_sge, attributes.cap.max_recv_sge) = (1, 1);
            attributes.qp_type = ibv_qp_type::IBV_QPT_RC;
            attributes.sq_sig_all = 1;
            check(rdma_create_qp(id, null_mut(), &mut attributes))?;

            let (start, len) = (link.memory.as_mut_ptr().cast(), link.memory.len());
            let access = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 as _;
            link.region = made(ibv_reg_mr((*id).pd, start, len, access))?;
            (0..RECEIVES).try_for_each(|number| link.post_receive(number))?;

            let mut terms: rdma_conn_param = mem::zeroed();
            terms.private_data = private_data.as_ptr().cast();
            terms.private_data_len = private_data.len() as _;
            terms.initiator_depth = link.request.concurrent_reads;
            check(rdma_accept(id, &mut terms))?;
        }
        Ok(link)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // SAFETY: We own both, and have acknowledged every event.
        unsafe {
            rdma_destroy_id(self.id);
            rdma_destroy_event_channel(self.channel);
        }
    }
}

/// Why the queue pair stopped.
#[derive(Clone, Copy, Debug)]
pub enum Failure {
    /// The client's device refused access to its memory.
    Refused,
    /// The client had no Receive posted.
    NoReceive,
    /// The client sent more than the inline threshold.
    Oversized,
    Other,
}

/// An accepted connection. Its work is posted without waiting, so that replies can form a burst.
pub struct Link {
    request: Request,
    notices: *mut ibv_comp_channel,
    queue: *mut ibv_cq,
    region: *mut ibv_mr,
    /// The staging area, then the Receive buffers. The device writes it, so it is only ever
    /// reached through raw pointers.
    memory: Vec<u8>,
    receive_len: usize,
    staged: usize,
    unfinished: usize,
    /// The client's Sends, oldest first.
    pub inbox: VecDeque<Vec<u8>>,
    pub failure: Option<Failure>,
}

impl Link {
    fn span(&mut self, start: usize, len: usize) -> ibv_sge {
        assert!(start + len <= self.memory.len());
        ibv_sge {
            addr: self.memory.as_mut_ptr() as u64 + start as u64,
            length: len as _,
            // SAFETY: We own the region.
            lkey: unsafe { (*self.region).lkey },
        }
    }

    /// The device must have finished with `span`.
    fn contents(span: ibv_sge) -> Vec<u8> {
        // SAFETY: Every span lies in `memory`.
        unsafe { slice::from_raw_parts(span.addr as *const u8, span.length as _) }.to_vec()
    }

    fn receive_span(&mut self, number: usize, len: usize) -> ibv_sge {
        self.span(STAGING_LEN + number * self.receive_len, len)
    }

    fn post_receive(&mut self, number: usize) -> Result<()> {
        let mut work = ibv_recv_wr {
            wr_id: number as _,
            next: null_mut(),
            sg_list: &mut self.receive_span(number, self.receive_len),
            num_sge: 1,
        };
        // SAFETY: The buffer is registered, and outlives the queue pair.
        check(unsafe { ibv_post_recv((*self.request.id).qp, &mut work, &mut null_mut()) })
    }

    /// Handles all completions that there are.
    pub fn reap(&mut self) -> Result<()> {
        // SAFETY: Zeros are a valid completion.
        let mut done: ibv_wc = unsafe { mem::zeroed() };
        // SAFETY: We own the queue.
        while unsafe { ibv_poll_cq(self.queue, 1, &mut done) } > 0 {
            self.failure = match done.status {
                ibv_wc_status::IBV_WC_SUCCESS => None,
                ibv_wc_status::IBV_WC_REM_ACCESS_ERR => Some(Failure::Refused),
                ibv_wc_status::IBV_WC_RNR_RETRY_EXC_ERR => Some(Failure::NoReceive),
                ibv_wc_status::IBV_WC_LOC_LEN_ERR => Some(Failure::Oversized),
                _ => Some(Failure::Other),
            };
            if let Some(failure) = self.failure {
                let status = done.status;
                return Err(Error::other(format!("{failure:?} (work status {status})")));
            }
            if done.wr_id == OUTBOUND {
                self.unfinished -= 1;
            } else {
                let message = self.receive_span(done.wr_id as _, done.byte_len as _);
                self.inbox.push_back(Self::contents(message));
                self.post_receive(done.wr_id as _)?;
            }
        }
        Ok(())
    }

    fn notices(&self) -> i32 {
        // SAFETY: We own the channel.
        unsafe { (*self.notices).fd }
    }

    /// Sleeps until something completes.
    fn await_completion(&mut self) -> Result<()> {
        // SAFETY: We own the channel and its only queue.
        unsafe {
            let (mut queue, mut context) = (null_mut(), null_mut());
            check(ibv_get_cq_event(self.notices, &mut queue, &mut context))?;
            ibv_ack_cq_events(queue, 1);
            check(ibv_req_notify_cq(queue, 0))?;
        }
        self.reap()
    }

    /// Sleeps until something happens, and fails if that is the end of the connection.
    pub fn wait(&mut self, patience: Duration) -> Result<()> {
        match readable([self.notices(), self.request.events()], patience) {
            [true, _] => self.await_completion(),
            [_, true] => self.request.watch(Duration::ZERO),
            _ => Ok(()),
        }
    }

    /// Waits until the client's device has acknowledged all work.
    pub fn settle(&mut self) -> Result<()> {
        while self.unfinished != 0 {
            self.await_completion()?;
        }
        self.staged = 0;
        Ok(())
    }

    /// Posts work on a copy of `bytes`, and returns where that is.
    fn post(
        &mut self,
        opcode: ibv_wr_opcode::Type,
        bytes: &[u8],
        rkey: u32,
        remote_addr: u64,
    ) -> Result<ibv_sge> {
        if bytes.len() > STAGING_LEN {
            return Err(Error::other("a segment is too long"));
        }
        if self.staged + bytes.len() > STAGING_LEN || self.unfinished == SEND_DEPTH {
            self.settle()?;
        }
        let mut span = self.span(self.staged, bytes.len());
        self.staged += bytes.len();
        self.unfinished += 1;

        // SAFETY: No unfinished work uses the span, which is registered and outlives the queue
        // pair. Zeros are a valid work request.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), span.addr as *mut u8, bytes.len());
            let mut work: ibv_send_wr = mem::zeroed();
            (work.wr_id, work.opcode) = (OUTBOUND, opcode);
            (work.sg_list, work.num_sge) = (&mut span, (!bytes.is_empty()).into());
            work.imm_data_invalidated_rkey_union.invalidated_rkey = rkey;
            work.wr.rdma = rdma_t { remote_addr, rkey };
            let pair = (*self.request.id).qp;
            check(ibv_post_send(pair, &mut work, &mut null_mut()))?;
        }
        Ok(span)
    }

    pub fn send(&mut self, bytes: &[u8], invalidate: Option<u32>) -> Result<()> {
        let opcode = match invalidate {
            Some(_) => ibv_wr_opcode::IBV_WR_SEND_WITH_INV,
            None => ibv_wr_opcode::IBV_WR_SEND,
        };
        self.post(opcode, bytes, invalidate.unwrap_or(0), 0)?;
        Ok(())
    }

    pub fn write(&mut self, key: u32, address: u64, bytes: &[u8]) -> Result<()> {
        self.post(ibv_wr_opcode::IBV_WR_RDMA_WRITE, bytes, key, address)?;
        Ok(())
    }

    pub fn read(&mut self, key: u32, address: u64, len: usize) -> Result<Vec<u8>> {
        let span = self.post(ibv_wr_opcode::IBV_WR_RDMA_READ, &vec![0; len], key, address)?;
        self.settle()?;
        Ok(Self::contents(span))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let id = self.request.id;
        // SAFETY: We own whatever was made, and each thing goes before what it uses.
        unsafe {
            if !(*id).qp.is_null() {
                rdma_disconnect(id);
                rdma_destroy_qp(id);
            }
            if !self.region.is_null() {
                ibv_dereg_mr(self.region);
            }
            if !self.queue.is_null() {
                ibv_destroy_cq(self.queue);
            }
            if !self.notices.is_null() {
                ibv_destroy_comp_channel(self.notices);
            }
        }
    }
}
