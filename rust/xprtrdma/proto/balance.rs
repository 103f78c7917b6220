// SPDX-License-Identifier: GPL-2.0

//! Which of a server's paths a transport should use.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Untested,
    Up,
    /// The last failure was so many milliseconds ago.
    Down(u64),
}

/// A path, as one transport sees it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    pub(crate) condition: Condition,
    /// The transports that are assigned to it, besides this one.
    pub(crate) others: u32,
    pub(crate) is_current: bool,
}

/// The position of the path to connect over.
///
/// It is the least used one that is not down. If all are, it is the one that failed longest ago.
pub(crate) fn to_connect(paths: impl Iterator<Item = (usize, Standing)>) -> Option<usize> {
    let rank = |path: &Standing| match path.condition {
        Condition::Down(age) => (true, u64::MAX - age, !path.is_current),
        _ => (false, path.others.into(), !path.is_current),
    };
    Some(paths.min_by_key(|(_, path)| rank(path))?.0)
}

/// The position of a path that is worth leaving a connection for.
///
/// Only a path that is known to work is, so that a mistyped one cannot interrupt a mount.
pub(crate) fn to_move_to(paths: impl Iterator<Item = (usize, Standing)>) -> Option<usize> {
    let (position, best) = paths
        .filter(|(_, path)| path.condition == Condition::Up)
        .min_by_key(|(_, path)| (path.others, !path.is_current))?;
    (!best.is_current).then_some(position)
}

const SHORTEST_REST: u64 = 2_000;
const LONGEST_REST: u64 = 30_000;
/// A path that was up for this long has its earlier failures forgotten.
const PROBATION: u64 = 60_000;

/// How many milliseconds to leave a path alone that has failed after being up for `uptime`.
///
/// A path that accepts connections but loses large packets would otherwise stall I/O over and over.
pub(crate) fn rest(last_rest: u64, uptime: u64) -> u64 {
    match uptime < PROBATION {
        true => last_rest
            .saturating_mul(2)
            .clamp(SHORTEST_REST, LONGEST_REST),
        false => SHORTEST_REST,
    }
}
