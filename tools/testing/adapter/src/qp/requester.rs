// SPDX-License-Identifier: GPL-2.0

//! Running the Send Queue: in order, and again from the oldest message after a time-out.

use super::QueuePair;
use crate::{
    abi::{access, decode, opcode, state, Destination, Rdma, SendRequest, Sge, Status},
    hardware::Hardware,
    packet::{Body, Packet, Request, Response},
    settings::Counter,
    violation::{require, Kind, Result},
};
use std::time::{Duration, Instant};
use zerocopy::IntoBytes;

const RNR_RETRY_FOR_EVER: u8 = 7;

/// How far the pending work has got.
#[derive(Default)]
pub(super) struct Progress {
    /// The packet sequence number of the oldest message that is pending.
    oldest_psn: u64,
    /// How many pending work requests have been started. A retry does not run a local one again.
    started: usize,
    deadline: Option<Instant>,
    /// Whether the deadline is that of an RNR NAK, until which nothing is sent.
    is_waiting: bool,
    retries: u8,
    rnr_retries: u8,
}

fn is_local(request: &SendRequest) -> bool {
    matches!(request.opcode, opcode::REGISTER | opcode::LOCAL_INVALIDATE)
}

impl QueuePair {
    /// Starts the work that is new.
    pub(super) fn transmit(&mut self, hardware: &mut Hardware, now: Instant) {
        self.run_from(hardware, self.progress.started, now);
    }

    fn run_from(&mut self, hardware: &mut Hardware, first: usize, now: Instant) {
        if self.attributes.state != state::READY_TO_SEND || self.progress.is_waiting {
            return;
        }
        let earlier = self.sends.pending.iter().take(first);
        let messages = earlier.filter(|work| !is_local(&work.request)).count();
        let mut psn = self.progress.oldest_psn + messages as u64;

        for index in first..self.sends.pending.len() {
            let request = self.sends.pending[index].request;
            let result = match (self.is_reliable, is_local(&request)) {
                (false, _) => self.send_datagram(hardware, index),
                (true, true) if index < self.progress.started => Ok(()),
                (true, true) => self.run_locally(hardware, &request),
                (true, false) => {
                    psn += 1;
                    self.send_request(hardware, index, psn - 1)
                }
            };
            if hardware.check(result).is_none() {
                (0..index).for_each(|_| self.finish_send(hardware, Status::Flushed));
                return self.fail_oldest(hardware, Status::LocalProtection);
            }
        }
        self.progress.started = self.sends.pending.len();
        self.finish_until(hardware, self.progress.oldest_psn);
        if self.progress.deadline.is_none() {
            self.restart_timer(now);
        }
    }

    fn sges(&self, index: usize) -> &[Sge] {
        let work = &self.sends.pending[index];
        &work.sges[..work.request.sges as usize]
    }

    fn gather(&self, hardware: &mut Hardware, index: usize) -> Result<Vec<u8>> {
        let extents = self.resolve(hardware, self.sges(index), access::LOCAL_READ)?;
        hardware.memory.gather(&extents)
    }

    fn send_datagram(&self, hardware: &mut Hardware, index: usize) -> Result {
        let to: Destination = decode(self.sends.pending[index].request.operands.as_bytes());
        let data = self.gather(hardware, index)?;
        // The address may have been deleted since the datagram was posted.
        if let Some(&source) = hardware.session.gids.get(&to.source_index.into()) {
            hardware.outbox.push(Packet {
                gid: to.gid,
                qpn: to.qpn,
                source_qpn: self.qpn,
                body: Body::Datagram { source, data },
            });
        }
        Ok(())
    }

    fn run_locally(&self, hardware: &mut Hardware, request: &SendRequest) -> Result {
        if request.opcode == opcode::LOCAL_INVALIDATE {
            hardware.count(Counter::LocalInvalidations);
            return hardware
                .session
                .regions
                .invalidate(self.pd, request.invalidate);
        }
        hardware.count(Counter::Registrations);
        let (regions, work) = (
            &mut hardware.session.regions,
            decode(request.operands.as_bytes()),
        );
        if regions.register(
            (self.pd, self.qpn),
            &work,
            &hardware.memory,
            &hardware.settings,
        )? {
            hardware.count(Counter::RegistrationsWithGaps);
        }
        Ok(())
    }

    /// Each try reads the memory anew, as an adapter keeps no copy.
    fn send_request(&self, hardware: &mut Hardware, index: usize, psn: u64) -> Result {
        let work = &self.sends.pending[index].request;
        let Rdma { address, key, .. } = decode(work.operands.as_bytes());
        let len = self.sges(index).iter().map(|sge| sge.len).sum();
        let remote = Sge { address, len, key };
        let request = match work.opcode {
            opcode::SEND | opcode::SEND_WITH_INVALIDATE => Request::Send {
                data: self.gather(hardware, index)?,
                invalidate: (work.opcode != opcode::SEND).then_some(work.invalidate),
            },
            opcode::RDMA_WRITE => {
                if len == 0 {
                    hardware.count(Counter::EmptyWrites);
                }
                Request::Write {
                    target: remote,
                    data: self.gather(hardware, index)?,
                }
            }
            opcode::RDMA_READ => Request::Read { source: remote },
            other => {
                return Err(Kind::BadRequest.because(format!("a work request of kind {other}")))
            }
        };
        // Chelsio's adapters fail an RDMA operation with this key, whatever its length.
        require!(
            matches!(request, Request::Send { .. }) || key != 0,
            ZeroKey,
            "an RDMA operation of {len} bytes with rkey 0"
        );
        self.send_to_peer(hardware, Body::Request { psn, request });
        Ok(())
    }

    /// Finishes the work ahead of the message `psn`. An RDMA Read whose data was lost stops that.
    fn finish_until(&mut self, hardware: &mut Hardware, psn: u64) {
        while let Some(work) = self
            .sends
            .pending
            .front()
            .filter(|_| self.progress.started != 0)
        {
            let is_message = self.is_reliable && !is_local(&work.request);
            if is_message
                && (self.progress.oldest_psn >= psn || work.request.opcode == opcode::RDMA_READ)
            {
                break;
            }
            self.finish_oldest(hardware, is_message);
        }
    }

    fn finish_oldest(&mut self, hardware: &mut Hardware, is_message: bool) {
        self.progress.oldest_psn += u64::from(is_message);
        self.progress.started -= 1;
        self.finish_send(hardware, Status::Success);
    }

    fn fail_oldest(&mut self, hardware: &mut Hardware, status: Status) {
        if hardware.settings.flush_receives_first {
            self.flush_receives(hardware);
        }
        self.finish_send(hardware, status);
        self.stop(hardware);
    }

    fn restart_timer(&mut self, now: Instant) {
        let exponent = self.attributes.timeout;
        let is_timed = self.progress.started != 0 && exponent != 0;
        self.progress.deadline = is_timed.then(|| now + Duration::from_nanos(4096 << exponent));
    }

    fn place(&self, hardware: &mut Hardware, data: &[u8]) -> Result {
        let extents = self.resolve(hardware, self.sges(0), access::LOCAL_WRITE)?;
        hardware.memory.scatter(&extents, data)
    }

    pub(super) fn take_response(
        &mut self,
        hardware: &mut Hardware,
        psn: u64,
        response: Response,
        now: Instant,
    ) {
        let before = self.progress.oldest_psn;
        self.finish_until(hardware, psn + u64::from(matches!(response, Response::Ack)));
        let is_for_oldest = psn == self.progress.oldest_psn && self.progress.started != 0;
        match response {
            Response::Data(data) if is_for_oldest => {
                let placed = self.place(hardware, &data);
                if hardware.check(placed).is_none() {
                    return self.fail_oldest(hardware, Status::LocalProtection);
                }
                self.finish_oldest(hardware, true);
                self.finish_until(hardware, psn + 1);
            }
            Response::Nak(status) if is_for_oldest => return self.fail_oldest(hardware, status),
            Response::ReceiverNotReady { wait } if is_for_oldest => {
                return self.wait_for_receiver(hardware, now + wait);
            }
            _ => {}
        }
        if self.progress.oldest_psn != before {
            self.progress = Progress {
                oldest_psn: self.progress.oldest_psn,
                started: self.progress.started,
                ..Progress::default()
            };
            self.restart_timer(now);
            self.transmit(hardware, now);
        }
    }

    fn wait_for_receiver(&mut self, hardware: &mut Hardware, until: Instant) {
        if self.attributes.rnr_retry != RNR_RETRY_FOR_EVER {
            if self.progress.rnr_retries == self.attributes.rnr_retry {
                return self.fail_oldest(hardware, Status::RnrRetriesExceeded);
            }
            self.progress.rnr_retries += 1;
        }
        self.progress.is_waiting = true;
        self.progress.deadline = Some(until);
    }

    pub fn tick(&mut self, hardware: &mut Hardware, now: Instant) {
        if self
            .progress
            .deadline
            .take_if(|deadline| *deadline <= now)
            .is_none()
        {
            return;
        }
        if !std::mem::take(&mut self.progress.is_waiting) {
            if self.progress.retries == self.attributes.retry_count {
                return self.fail_oldest(hardware, Status::RetriesExceeded);
            }
            self.progress.retries += 1;
        }
        hardware.count(Counter::Retries);
        self.run_from(hardware, 0, now);
    }
}
