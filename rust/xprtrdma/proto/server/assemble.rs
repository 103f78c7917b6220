// SPDX-License-Identifier: GPL-2.0

//! Puts a call together from its Send and its Read chunks (RFC 8166, section 3.4.5).
//!
//! The call goes into a run of pages, *the buffer*. Its head is in the first page, and the rest
//! starts with the second. The head ends early where that puts a WRITE's data at the start of a
//! page.

use super::call::{
    CallFault,
    ReadSegment, //
};
use crate::proto::{
    header::Segment,
    xdr::{
        xdr_pad,
        Reader, //
    }, //
};
use core::ops::Range;

const RPCSEC_GSS: u32 = 6;
const RPCSEC_GSS_DATA: u32 = 0;
const RPC_GSS_SVC_NONE: u32 = 1;

/// A run of the call's bytes, which is never empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Piece<'a> {
    /// From the Send, or padding.
    Bytes(&'a [u8]),
    /// To be fetched.
    Remote(Segment),
}

impl Piece<'_> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Remote(segment) => segment.length as usize,
        }
    }

    /// Takes up to `len` bytes off the front.
    fn take(&mut self, len: usize) -> Self {
        match self {
            Self::Bytes(bytes) => {
                let (front, rest) = bytes.split_at_checked(len).unwrap_or((bytes, &[]));
                *bytes = rest;
                Self::Bytes(front)
            }
            Self::Remote(segment) => Self::Remote(segment.take(len)),
        }
    }
}

/// What a call is made of.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub(crate) inline: &'a [u8],
    /// Sorted.
    pub(crate) reads: &'a [ReadSegment],
}

impl<'a> Parts<'a> {
    /// Calls `each` with every piece and its position, in order. Returns the call's length.
    fn walk<E: From<CallFault>>(
        self,
        mut each: impl FnMut(usize, Piece<'a>) -> Result<(), E>,
    ) -> Result<usize, E> {
        let mut put = |len: &mut usize, piece: Piece<'a>| -> Result<(), E> {
            let position = *len;
            *len = len.checked_add(piece.len()).ok_or(CallFault::TooLong)?;
            match piece.len() {
                0 => Ok(()),
                _ => each(position, piece),
            }
        };
        let padding = |len| Piece::Bytes([0; 3].get(..xdr_pad(len)).unwrap_or_default());

        // The other chunks are inserted into the Send's bytes, or the chunk at position zero.
        let long = self.reads.partition_point(|read| read.position == 0);
        let (long, inserted) = self.reads.split_at_checked(long).unwrap_or_default();
        let mut long = long.iter().map(|read| Piece::Remote(read.segment));
        let (mut base, mut len) = (Piece::Bytes(self.inline), 0);

        for chunk in inserted.chunk_by(|one, next| one.position == next.position) {
            let position = chunk.first().map_or(0, |read| read.position as usize);
            if xdr_pad(position) != 0 {
                return Err(CallFault::Position.into());
            }
            while let gap @ 1.. = position.checked_sub(len).ok_or(CallFault::Position)? {
                if base.len() == 0 {
                    base = long.next().ok_or(CallFault::Position)?;
                }
                put(&mut len, base.take(gap))?;
            }
            for read in chunk {
                put(&mut len, Piece::Remote(read.segment))?;
            }
            let padding = padding(len);
            put(&mut len, padding)?;
        }
        put(&mut len, base)?;
        for piece in long {
            put(&mut len, piece)?;
        }
        let padding = padding(len);
        put(&mut len, padding)?;
        Ok(len)
    }

    /// Where the first Read chunk starts, if the head may end there.
    ///
    /// `svcauth_gss_accept()` takes the RPC header to be in one piece, and unwrapping counts on a head
    /// like TCP's.
    fn early_head(self) -> Option<usize> {
        let position = self.reads.first()?.position as usize;
        let mut head = Reader(self.inline.get(..position)?);
        let [.., flavour] = head.words::<7>()?;
        let credential = head.opaque()?;
        head.word().and_then(|_| head.opaque())?;
        let is_plain = flavour != RPCSEC_GSS
            || matches!(
                Reader(credential).words(),
                Some([_, RPCSEC_GSS_DATA, _, RPC_GSS_SVC_NONE])
            );
        is_plain.then_some(position)
    }
}

/// Where a call lies in its buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) len: usize,
    pub(crate) head_len: usize,
    /// The pages that RDMA Reads go into.
    pub(crate) fetched: Range<usize>,
    /// The bytes of the first page that the head leaves unused, if anything follows.
    gap: usize,
}

impl Layout {
    /// Checks all positions and lengths. `page_size` is a power of two.
    pub(crate) fn new(
        parts: Parts<'_>,
        max_len: usize,
        page_size: usize,
    ) -> Result<Self, CallFault> {
        let mut remote: Option<Range<usize>> = None;
        let len = parts.walk(|position, piece| {
            if let Piece::Remote(_) = piece {
                let end = position.saturating_add(piece.len());
                remote.get_or_insert(position..end).end = end;
            }
            Ok(())
        })?;
        if len > max_len {
            return Err(CallFault::TooLong);
        }
        let head_room = parts.early_head().unwrap_or(page_size).min(page_size);
        let mut layout = Self {
            len,
            head_len: head_room.min(len),
            fetched: 0..0,
            gap: page_size.saturating_sub(head_room),
        };
        if let Some(remote) = remote {
            let page = |position| layout.place(position).checked_div(page_size).unwrap_or(0);
            layout.fetched =
                page(remote.start)..page(remote.end.saturating_sub(1)).saturating_add(1);
        }
        Ok(layout)
    }

    fn place(&self, position: usize) -> usize {
        match position < self.head_len {
            true => position,
            false => position.saturating_add(self.gap),
        }
    }

    /// Calls `each` with every piece of the same `parts`, and its offset in the buffer. An early head
    /// ends where a chunk starts, so no piece is cut.
    pub(crate) fn pieces<'a, E>(
        &self,
        parts: Parts<'a>,
        mut each: impl FnMut(usize, Piece<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        let walked = parts.walk(|position, piece| {
            each(self.place(position), piece).map_err(|error| Stopped(Some(error)))
        });
        match walked {
            Err(Stopped(Some(error))) => Err(error),
            _ => Ok(()),
        }
    }
}

/// The caller's error, or a fault that [`Layout::new`] has ruled out.
struct Stopped<E>(Option<E>);

impl<E> From<CallFault> for Stopped<E> {
    fn from(_: CallFault) -> Self {
        Self(None)
    }
}
