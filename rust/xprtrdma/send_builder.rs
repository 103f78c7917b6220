// SPDX-License-Identifier: GPL-2.0

//! Building one Send, and posting it.

use crate::{
    cause::Cause,
    connection::Connection,
    proto::{plan::MemregMode, private_data::MIN_THRESHOLD, wire::Segment},
    send_queue::Purpose,
    xprt::RdmaTransport,
};
use core::mem::{self, ManuallyDrop};
use kernel::prelude::*;
use kernel_ext::{
    compat::ENOTCONN,
    ib::{MappedMrs, PostError, SendBuffer, SendWork},
    sunrpc::SendLocked,
};

/// A Send in the making. Dropping it undoes everything.
pub(crate) struct SendBuilder<'a> {
    conn: &'a Connection,
    slot: usize,
    buffer: Option<SendBuffer>,
    /// Goes back to the request. Dropping even an empty vector would call the allocator.
    pub(crate) segments: ManuallyDrop<KVec<Segment>>,
    pub(crate) mrs: MappedMrs,
}

impl<'a> SendBuilder<'a> {
    /// Starts the Send of the request in `slot`, or fails with `EAGAIN` until there is room.
    ///
    /// Only the holder of the send lock takes room, so it is still there in [`Self::post`].
    pub(crate) fn new(
        xprt: &SendLocked<'_, RdmaTransport>,
        conn: &'a Connection,
        slot: usize,
    ) -> Result<Self> {
        let (segments, buffer) = conn.send_queue.start(slot, || {
            xprt.wait_for_buffer_space();
            xprt.stats.send_queue_full.add(1);
        })?;
        Ok(Self {
            conn,
            slot,
            segments: ManuallyDrop::new(segments),
            buffer,
            mrs: MappedMrs::default(),
        })
    }

    pub(crate) fn capacity(&self) -> usize {
        self.buffer.as_ref().map_or(0, SendBuffer::capacity)
    }

    /// Makes the buffer hold `len` bytes.
    pub(crate) fn reserve(&mut self, len: usize) -> Result {
        if self.capacity() < len {
            let len = len.next_power_of_two().max(MIN_THRESHOLD);
            self.buffer = Some(SendBuffer::new(self.conn.pd(), len)?);
        }
        Ok(())
    }

    /// Has `write` fill the first `len` bytes of the buffer exactly, given the builder's segments.
    pub(crate) fn fill(
        &mut self,
        len: usize,
        write: impl for<'b> FnOnce(&[Segment], &'b mut [u8]) -> Option<&'b mut [u8]>,
    ) -> Result {
        let params = &self.conn.params;
        if len > params.thresholds.send || self.registrations() > params.limits.mrs_per_call {
            return Err(EMSGSIZE);
        }
        self.reserve(len)?;
        let bytes = self
            .buffer
            .as_mut()
            .and_then(|b| b.bytes_mut().get_mut(..len));
        match bytes.and_then(|bytes| write(&self.segments, bytes)) {
            Some([]) => Ok(()),
            _ => Err(EINVAL),
        }
    }

    fn registrations(&self) -> u32 {
        match self.conn.params.memreg {
            MemregMode::Frwr { .. } => self.mrs.count(),
            MemregMode::Physical => 0,
        }
    }

    /// Posts the `len` bytes that were filled in. `commit` runs just before, and no reply is looked
    /// at in between.
    ///
    /// If posting fails, so does the connection, and SUNRPC sends a call again on the next one.
    pub(crate) fn post(mut self, len: usize, purpose: Purpose, commit: impl FnOnce()) -> Result {
        let (conn, slot) = (self.conn, self.slot);
        let xprt = conn.xprt();
        let mrs = self.registrations();
        let (segments, buffer) = (&mut *self.segments, &mut self.buffer);
        let post = |buffer, signalled, context| {
            xprt.with_requests(|requests| requests.send_posted(slot));
            commit();
            let work = SendWork {
                slot,
                mrs: mem::take(&mut self.mrs),
                buffer,
                len,
                signalled,
                context,
            };
            (signalled, conn.post_send(work))
        };
        let (signalled, result) = conn
            .send_queue
            .post(slot, mrs, purpose, segments, buffer, post)?;

        xprt.stats.sends.add(1);
        xprt.stats.sends_signalled.add(signalled.into());
        match result {
            Ok(()) => {}
            Err(PostError::Failed(error)) => conn.health.fail(Cause::Post(error)),
            Err(PostError::Refused(work)) => {
                conn.health.fail(Cause::Post(ENOTCONN));
                conn.mrs.put(work.mrs.unmap());
                conn.retire_send(work.buffer, work.context);
            }
        }
        Ok(())
    }
}

impl Drop for SendBuilder<'_> {
    fn drop(&mut self) {
        self.conn.mrs.put(mem::take(&mut self.mrs).unmap());
        if self.buffer.is_none() && self.segments.capacity() == 0 {
            return;
        }
        let (segments, buffer) = (mem::take(&mut *self.segments), self.buffer.take());
        self.buffer = self.conn.send_queue.cancel(self.slot, segments, buffer);
    }
}
