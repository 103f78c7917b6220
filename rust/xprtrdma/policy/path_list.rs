// SPDX-License-Identifier: GPL-2.0

//! The values of a multipath entry, as an administrator writes them.
//!
//! `xprtrdmactl` includes this file, so it may use only `core`.

use core::{
    fmt,
    net::IpAddr,
    ops::RangeInclusive, //
};

pub(crate) const MAX_PATHS: usize = 64;
/// As many IPv6 addresses fit a file of configfs.
pub(crate) const MAX_ADDRESSES: usize = 96;
/// configfs cuts a write at 4,095 bytes without saying so, and shows no more than that either.
pub(crate) const MAX_TEXT_LEN: usize = 4000;

pub(crate) const TOS: RangeInclusive<u32> = 0..=255;
pub(crate) const TRANSPORTS: RangeInclusive<u32> = 1..=64;
pub(crate) const PROBE_SECONDS: RangeInclusive<u32> = 0..=3600;

/// How many transports a mount gets for so many `paths`. The most is that of `nconnect`.
pub(crate) fn default_transports(paths: usize) -> usize {
    paths.clamp(1, 16)
}

/// The two ends of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pair {
    pub(crate) local: IpAddr,
    pub(crate) remote: IpAddr,
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.local, self.remote)
    }
}

/// Where a change that may have run already can be sent again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Resend {
    /// Over any path, once its own has been down for long.
    Any,
    /// Only between the same two addresses, where the server's reply cache knows it.
    #[default]
    SameSource,
}

impl Resend {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::SameSource => "same-source",
        }
    }
}

/// What is wrong with a line.
pub(crate) type Mistake = &'static str;

/// A line with a mistake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BadLine<'a> {
    /// Counted from 1.
    pub(crate) number: usize,
    pub(crate) text: &'a [u8],
    pub(crate) mistake: Mistake,
}

/// `text` without the white space around it, or the byte order mark that some editors put first.
fn trim(text: &[u8]) -> &[u8] {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.trim_ascii()
}

/// Mount sources have their IPv6 address in brackets.
pub(crate) fn parse_any_address(word: &str) -> Option<IpAddr> {
    let bare = word.strip_prefix('[').and_then(|w| w.strip_suffix(']'));
    Some(bare.unwrap_or(word).parse::<IpAddr>().ok()?.to_canonical())
}

/// Returns `address` if it can be the end of a path.
pub(crate) fn check_address(address: IpAddr) -> Result<IpAddr, Mistake> {
    match address {
        address if address.is_unspecified() || address.is_multicast() => {
            Err("a wildcard or multicast address names no host")
        }
        IpAddr::V6(address) if address.is_unicast_link_local() => {
            Err("link-local IPv6 addresses are not supported")
        }
        address => Ok(address),
    }
}

fn parse_address(word: &[u8]) -> Result<IpAddr, Mistake> {
    let address = core::str::from_utf8(word).ok().and_then(parse_any_address);
    check_address(address.ok_or("malformed address; give IPv4 or IPv6 without port or prefix")?)
}

fn parse_pair(line: &[u8]) -> Result<Pair, Mistake> {
    let words = line.split(u8::is_ascii_whitespace);
    let mut words = words.filter(|word| !word.is_empty());
    let (Some(local), Some(remote), None) = (words.next(), words.next(), words.next()) else {
        return Err("not a pair; give LOCAL and REMOTE with a space between");
    };
    let (local, remote) = (parse_address(local)?, parse_address(remote)?);
    if local.is_ipv4() != remote.is_ipv4() {
        return Err("mixed families; give two IPv4 or two IPv6 addresses");
    }
    Ok(Pair { local, remote })
}

/// Gives `parse` each line of `text` that is not blank, and how many such lines come before it.
fn parse_lines<T>(
    text: &[u8],
    parse: impl Fn(usize, &[u8]) -> Result<T, Mistake>,
) -> impl Iterator<Item = Result<T, BadLine<'_>>> {
    let lines = (1..).zip(text.split(|&byte| byte == b'\n').map(trim));
    let filled = lines.filter(|(_, line)| !line.is_empty()).enumerate();
    filled.map(move |(index, (number, text))| {
        parse(index, text).map_err(|mistake| BadLine {
            number,
            text,
            mistake,
        })
    })
}

/// The pairs in `text`, which has one on each line that is not blank.
pub(crate) fn parse_pairs(text: &[u8]) -> impl Iterator<Item = Result<Pair, BadLine<'_>>> {
    parse_lines(text, |index, line| {
        let mut earlier = parse_lines(text, |_, line| parse_pair(line)).take(index);
        match parse_pair(line)? {
            _ if index >= MAX_PATHS => Err("more than 64 paths"),
            pair if earlier.any(|other| other == Ok(pair)) => Err("the path is listed twice"),
            pair => Ok(pair),
        }
    })
}

/// The addresses in `text`, which has one on each line that is not blank. They may repeat.
pub(crate) fn parse_addresses(text: &[u8]) -> impl Iterator<Item = Result<IpAddr, BadLine<'_>>> {
    parse_lines(text, |index, line| match parse_address(line)? {
        _ if index >= MAX_ADDRESSES => Err("more than 96 addresses"),
        address => Ok(address),
    })
}

/// The value on the one line of a text that is not blank, if there is one.
type Single<'a, T> = Result<Option<T>, BadLine<'a>>;

fn parse_single<T>(text: &[u8], parse: impl Fn(&[u8]) -> Result<T, Mistake>) -> Single<'_, T> {
    let mut values = parse_lines(text, |index, line| match index {
        0 => parse(line),
        _ => Err("the file takes one value"),
    });
    values.try_fold(None, |_, value| value.map(Some))
}

pub(crate) fn parse_number<T: TryFrom<u32>>(word: &[u8], range: RangeInclusive<u32>) -> Option<T> {
    let word = core::str::from_utf8(word).ok()?;
    let number = match word.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => word.parse(),
    };
    T::try_from(number.ok().filter(|number| range.contains(number))?).ok()
}

pub(crate) fn parse_tos(text: &[u8]) -> Single<'_, u8> {
    let mistake = "not a traffic class; give a number from 0 to 255";
    parse_single(text, |w| parse_number(w, TOS).ok_or(mistake))
}

pub(crate) fn parse_transports(text: &[u8]) -> Single<'_, u8> {
    let mistake = "not a number of transports; give one from 1 to 64";
    parse_single(text, |w| parse_number(w, TRANSPORTS).ok_or(mistake))
}

pub(crate) fn parse_probe(text: &[u8]) -> Single<'_, u16> {
    let mistake = "not a number of seconds; give one from 0 to 3600";
    parse_single(text, |w| parse_number(w, PROBE_SECONDS).ok_or(mistake))
}

pub(crate) fn parse_flag(text: &[u8]) -> Single<'_, u8> {
    parse_single(text, |w| parse_number(w, 0..=1).ok_or("give 0 or 1"))
}

/// A pair, followed by the server's port.
pub(crate) fn parse_check(text: &[u8]) -> Single<'_, (Pair, u16)> {
    parse_single(text, |line| {
        let mut parts = line.rsplitn(2, u8::is_ascii_whitespace);
        let port = parts.next().and_then(|word| parse_number(word, 1..=65535));
        let port = port.ok_or("no port follows the pair; give LOCAL, REMOTE and PORT")?;
        Ok((parse_pair(parts.next().unwrap_or_default())?, port))
    })
}

pub(crate) fn parse_resend(text: &[u8]) -> Single<'_, Resend> {
    parse_single(text, |word| {
        let mut all = [Resend::Any, Resend::SameSource].into_iter();
        all.find(|resend| word.eq_ignore_ascii_case(resend.name().as_bytes()))
            .ok_or("give any or same-source")
    })
}
