// SPDX-License-Identifier: GPL-2.0

//! Spreading transports over the paths that work.
//!
//! A transport moves only to a path whose [`Load`] is strictly less, so the moves come to an end.

use super::{path::Path, Recovery};
use crate::proto::path_list::{Pair, MAX_PATHS};
use core::net::IpAddr;

/// How many mounts a path counts apart. Further ones are spread only by the total.
const SWITCHES: usize = 16;

/// The transports that are assigned to a path.
#[derive(Debug)]
pub(super) struct Users {
    all: u32,
    /// A place is free while its count is zero.
    by_switch: [(u32, u32); SWITCHES],
}

impl Users {
    pub(super) const NONE: Self = Self {
        all: 0,
        by_switch: [(0, 0); SWITCHES],
    };

    pub(super) fn all(&self) -> u32 {
        self.all
    }

    fn count_of(&mut self, switch: u32) -> Option<&mut u32> {
        let mut places = self.by_switch.iter_mut();
        places.find_map(|(id, count)| (*id == switch && *count != 0).then_some(count))
    }

    pub(super) fn add(&mut self, switch: u32) {
        self.all += 1;
        if let Some(count) = self.count_of(switch) {
            *count += 1;
        } else if let Some(place) = self.by_switch.iter_mut().find(|(_, count)| *count == 0) {
            *place = (switch, 1);
        }
    }

    pub(super) fn remove(&mut self, switch: u32) {
        self.all = self.all.saturating_sub(1);
        if let Some(count) = self.count_of(switch) {
            *count -= 1;
        }
    }
}

/// How many other transports share a path's local adapter, the path itself, and its remote address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Sharing {
    adapter: u16,
    path: u16,
    remote: u16,
}

impl Sharing {
    fn add(&mut self, shares: [bool; 3], transports: u16) {
        let sums = [&mut self.adapter, &mut self.path, &mut self.remote];
        for (sum, _) in sums.into_iter().zip(shares).filter(|(_, shares)| *shares) {
            *sum = sum.saturating_add(transports);
        }
    }
}

/// How busy a path is for one transport. Its own mount counts first, so that each uses all paths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Load {
    own_mount: Sharing,
    all_mounts: Sharing,
}

/// Where the other transports are.
pub(super) struct Spread<'a, P> {
    listed: &'a [P],
    /// For each path, those of the transport's own mount and those of all.
    others: [[u16; 2]; MAX_PATHS],
}

impl<P: Path> Spread<'_, P> {
    pub(super) fn load(&self, path: &P) -> Load {
        let (pair, adapter, mut load) = (path.pair(), path.adapter(), Load::default());
        let used = self.listed.iter().zip(&self.others);
        for (other, &[own, all]) in used.filter(|(_, [_, all])| *all != 0) {
            let shares = [
                other.pair().local == pair.local
                    || (adapter.is_some() && other.adapter() == adapter),
                other.is(path),
                other.pair().remote == pair.remote,
            ];
            load.own_mount.add(shares, own);
            load.all_mounts.add(shares, all);
        }
        load
    }
}

impl<P: Path> Recovery<P> {
    pub(super) fn spread<'a>(&self, listed: &'a [P]) -> Spread<'a, P> {
        let mut others = [[0; 2]; MAX_PATHS];
        for (path, others) in listed.iter().zip(&mut others) {
            let counts = path.with(|state| {
                let own = state.users.count_of(self.switch).map_or(0, |count| *count);
                [own, state.users.all]
            });
            let ours = u32::from(self.is_assigned(path));
            *others = counts.map(|n| n.saturating_sub(ours).try_into().unwrap_or(u16::MAX));
        }
        Spread { listed, others }
    }
}

/// Breaks ties between paths. As the local address goes into it, each host has an order of its own.
pub(super) fn order(pair: Pair) -> u32 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let halves = [pair.local, pair.remote].map(|address| match address {
        IpAddr::V4(address) => [0, address.to_bits().into()],
        IpAddr::V6(address) => [(address.to_bits() >> 64) as u64, address.to_bits() as u64],
    });
    let mix = |hash: u64, half: &u64| {
        let product = (hash ^ half).wrapping_mul(GOLDEN_RATIO);
        product ^ (product >> 32)
    };
    halves.as_flattened().iter().fold(GOLDEN_RATIO, mix) as u32
}
