// SPDX-License-Identifier: GPL-2.0

//! The values of an entry, and their text.

use crate::{
    multipath::{
        path::Path,
        table::{
            EntryHandle,
            Paths,
            Value, //
        }, //
    },
    policy::path_list::{
        self,
        BadLine, //
    }, //
};
use core::fmt::{
    Display,
    Write, //
};
use kernel::{
    prelude::*,
    str::{
        BStr,
        Formatter, //
    }, //
};
use kernel_ext::compat::ESTALE;

pub(crate) const SUBSYSTEM: &CStr = c"xprtrdma_rust";

/// The most of a refused line that the log repeats.
const QUOTED_LEN: usize = 96;

pub(crate) fn report(directory: &CStr, file: &CStr, refusal: BadValue<'_>) -> Error {
    match refusal {
        BadValue::Line(line) => {
            let text = BStr::from_bytes(line.text.get(..QUOTED_LEN).unwrap_or(line.text));
            let (number, why) = (line.number, line.mistake);
            pr_warn!("{directory}/{file}: refused: line {number}, '{text}': {why}\n");
            EINVAL
        }
        BadValue::Whole(error, why) => {
            pr_warn!("{directory}/{file}: refused: {why}\n");
            error
        }
    }
}

/// Why a text was not taken.
pub(crate) enum BadValue<'a> {
    Line(BadLine<'a>),
    Whole(Error, &'static CStr),
}

impl From<Error> for BadValue<'_> {
    fn from(error: Error) -> Self {
        match error {
            EEXIST => Self::Whole(error, c"another entry has that server"),
            ESTALE => Self::Whole(error, c"its network namespace has ended"),
            _ => Self::Whole(error, c"out of memory"),
        }
    }
}

impl<'a> From<BadLine<'a>> for BadValue<'a> {
    fn from(line: BadLine<'a>) -> Self {
        Self::Line(line)
    }
}

/// The values of all `lines`, each of them once.
fn collect<'a, T: PartialEq>(
    lines: impl Iterator<Item = Result<T, BadLine<'a>>>,
) -> Result<KVec<T>, BadValue<'a>> {
    let mut values = KVec::new();
    for line in lines {
        let value = line?;
        if !values.contains(&value) {
            values.push(value, GFP_KERNEL).map_err(Error::from)?;
        }
    }
    Ok(values)
}

/// A pair that the entry has, or had `earlier`, keeps its state, its transports and its counters.
fn parse_paths<'a>(
    handle: &EntryHandle,
    text: &'a [u8],
    earlier: Option<&Value>,
) -> Result<Paths, BadValue<'a>> {
    let pairs = collect(path_list::parse_pairs(text))?;
    let earlier: &[_] = match earlier {
        Some(Value::Paths(paths)) => paths,
        _ => &[],
    };
    Ok(handle.with_entry(|entry| {
        let mut paths = Paths::new();
        for pair in pairs {
            let mut known = [&entry.settings.paths, earlier].into_iter().flatten();
            let path = known.find(|path| path.pair == pair).cloned();
            paths.push(path.map_or_else(|| Path::new(pair), Ok)?, GFP_KERNEL)?;
        }
        Ok(paths)
    })?)
}

/// Makes `text` the value of `file`, and returns the one that it had. `earlier` is the value that
/// the file had when it was opened, if that has been replaced.
pub(super) fn store<'a>(
    handle: &EntryHandle,
    file: &CStr,
    text: &'a [u8],
    earlier: Option<&Value>,
) -> Result<Value, BadValue<'a>> {
    if text.len() > path_list::MAX_TEXT_LEN {
        return Err(BadValue::Whole(EFBIG, c"more than 4000 bytes"));
    }
    let value = match file.to_bytes() {
        b"server" => Value::Server(collect(path_list::parse_addresses(text))?),
        b"paths" => Value::Paths(parse_paths(handle, text, earlier)?),
        b"drain" => Value::Drain(collect(path_list::parse_addresses(text))?),
        b"tos" => Value::Tos(path_list::parse_tos(text)?),
        b"resend" => Value::Resend(path_list::parse_resend(text)?.unwrap_or_default()),
        b"transports" => Value::Transports(path_list::parse_transports(text)?),
        b"probe" => Value::Probe(path_list::parse_probe(text)?),
        b"managed" => Value::Managed(path_list::parse_flag(text)?),
        _ => return Err(ENOENT.into()),
    };
    Ok(handle.replace(value)?)
}

/// Writes each of `values` on a line of `page`, and returns the length of them all.
pub(super) fn lines(page: &mut [u8], values: impl IntoIterator<Item: Display>) -> Result<usize> {
    let mut out = Formatter::new(page);
    for value in values {
        writeln!(out, "{value}").map_err(|_| EFBIG)?;
    }
    Ok(out.bytes_written())
}

pub(super) fn show(handle: &EntryHandle, file: &CStr, page: &mut [u8]) -> Result<usize> {
    handle.with_entry(|entry| match file.to_bytes() {
        b"server" => lines(page, &entry.servers),
        b"paths" => lines(page, entry.settings.paths.iter().map(|path| path.pair)),
        b"drain" => lines(page, &entry.drained),
        b"tos" => lines(page, entry.settings.tos),
        b"resend" => lines(page, [entry.settings.resend.name()]),
        b"transports" => lines(page, entry.settings.transports),
        b"probe" => lines(page, entry.settings.probe),
        b"managed" => lines(page, entry.managed),
        b"ended" => lines(page, [u8::from(entry.has_ended)]),
        _ => Err(ENOENT),
    })
}
