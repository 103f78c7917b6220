// SPDX-License-Identifier: GPL-2.0

//! The values of an entry, and their text.

use super::{
    path::Path,
    table::{Entry, EntryHandle, Paths},
};
use crate::proto::path_list::{self, BadLine, Resend};
use core::{
    fmt::{self, Write},
    mem,
    net::IpAddr,
};
use kernel::{
    prelude::*,
    str::{BStr, Formatter},
};

pub(super) const SUBSYSTEM: &CStr = c"xprtrdma_rust";

/// configfs cuts a write at 4,095 bytes without saying so, and shows no more than that either.
const MAX_TEXT_LEN: usize = 4000;
/// The most of a refused line that the log repeats.
const QUOTED_LEN: usize = 96;

pub(super) fn check_len(len: usize) -> Result<(), Refusal<'static>> {
    if len > MAX_TEXT_LEN {
        return Err(Refusal::Whole(EFBIG, c"more than 4000 bytes"));
    }
    Ok(())
}

pub(super) fn show<V: Value>(handle: &EntryHandle, page: &mut [u8]) -> Result<usize> {
    let mut out = Formatter::new(page);
    handle.with_entry(|entry| V::show(entry, &mut out).map_err(|_| EFBIG))?;
    Ok(out.bytes_written())
}

pub(super) fn report(directory: &CStr, file: &CStr, refusal: Refusal<'_>) -> Error {
    match refusal {
        Refusal::Line(line) => {
            let text = BStr::from_bytes(line.text.get(..QUOTED_LEN).unwrap_or(line.text));
            let (number, why) = (line.number, line.mistake.text());
            pr_warn!("{directory}/{file}: refused: line {number}, '{text}': {why}\n");
            EINVAL
        }
        Refusal::Whole(error, why) => {
            pr_warn!("{directory}/{file}: refused: {why}\n");
            error
        }
    }
}

/// Why a text was not taken.
pub(super) enum Refusal<'a> {
    Line(BadLine<'a>),
    Whole(Error, &'static CStr),
}

impl From<Error> for Refusal<'_> {
    fn from(error: Error) -> Self {
        match error {
            EEXIST => Self::Whole(error, c"another entry has that server"),
            _ => Self::Whole(error, c"out of memory"),
        }
    }
}

pub(super) trait Value: Sized {
    const FILE: &'static CStr;

    /// `earlier` is the value that the file had when it was opened, if that has been replaced.
    fn parse<'a>(
        text: &'a [u8],
        handle: &EntryHandle,
        earlier: Option<&Self>,
    ) -> Result<Self, Refusal<'a>>;

    /// Returns the value that the entry had.
    fn install(self, handle: &EntryHandle) -> Result<Self>;

    fn show(entry: &Entry, out: &mut impl Write) -> fmt::Result;
}

pub(super) struct Server(Option<IpAddr>);

impl Value for Server {
    const FILE: &'static CStr = c"server";

    fn parse<'a>(text: &'a [u8], _: &EntryHandle, _: Option<&Self>) -> Result<Self, Refusal<'a>> {
        path_list::parse_server(text)
            .map(Self)
            .map_err(Refusal::Line)
    }

    fn install(self, handle: &EntryHandle) -> Result<Self> {
        handle.replace_server(self.0).map(Self)
    }

    fn show(entry: &Entry, out: &mut impl Write) -> fmt::Result {
        entry.server().map_or(Ok(()), |ip| writeln!(out, "{ip}"))
    }
}

pub(super) struct Tos(Option<u8>);

impl Value for Tos {
    const FILE: &'static CStr = c"tos";

    fn parse<'a>(text: &'a [u8], _: &EntryHandle, _: Option<&Self>) -> Result<Self, Refusal<'a>> {
        path_list::parse_tos(text).map(Self).map_err(Refusal::Line)
    }

    fn install(self, handle: &EntryHandle) -> Result<Self> {
        handle.with_entry(|entry| Ok(Self(mem::replace(&mut entry.tos, self.0))))
    }

    fn show(entry: &Entry, out: &mut impl Write) -> fmt::Result {
        entry.tos.map_or(Ok(()), |tos| writeln!(out, "{tos}"))
    }
}

impl Value for Resend {
    const FILE: &'static CStr = c"resend";

    fn parse<'a>(text: &'a [u8], _: &EntryHandle, _: Option<&Self>) -> Result<Self, Refusal<'a>> {
        let resend = path_list::parse_resend(text).map_err(Refusal::Line)?;
        Ok(resend.unwrap_or_default())
    }

    fn install(self, handle: &EntryHandle) -> Result<Self> {
        handle.with_entry(|entry| Ok(mem::replace(&mut entry.resend, self)))
    }

    fn show(entry: &Entry, out: &mut impl Write) -> fmt::Result {
        writeln!(out, "{}", entry.resend.name())
    }
}

impl Value for Paths {
    const FILE: &'static CStr = c"paths";

    /// A pair that the entry has already keeps its state, its transports and its counters.
    fn parse<'a>(
        text: &'a [u8],
        handle: &EntryHandle,
        earlier: Option<&Self>,
    ) -> Result<Self, Refusal<'a>> {
        let pairs = path_list::parse(text).map_err(Refusal::Line)?;
        Ok(handle.with_entry(|entry| {
            let mut paths = Self::new();
            for pair in pairs {
                let mut known = [Some(&entry.paths), earlier]
                    .into_iter()
                    .flatten()
                    .flatten();
                let path = known.find(|path| path.pair == pair).cloned();
                paths.push(path.map_or_else(|| Path::new(pair), Ok)?, GFP_KERNEL)?;
            }
            Ok(paths)
        })?)
    }

    fn install(self, handle: &EntryHandle) -> Result<Self> {
        handle.with_entry(|entry| Ok(mem::replace(&mut entry.paths, self)))
    }

    fn show(entry: &Entry, out: &mut impl Write) -> fmt::Result {
        let mut paths = entry.paths.iter();
        paths.try_for_each(|path| writeln!(out, "{}", path.pair))
    }
}
