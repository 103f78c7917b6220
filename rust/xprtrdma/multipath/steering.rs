// SPDX-License-Identifier: GPL-2.0

//! Which path one transport is assigned to.

use super::{
    path::{Path, Seat},
    table::{Destination, Entry, Table},
};
use crate::{
    proto::{
        balance::{self, Standing},
        path_list::MAX_PATHS,
    },
    trace,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// How a connection reaches its server.
#[derive(Clone)]
pub(crate) struct Course {
    pub(crate) destination: Destination,
    /// `None` leaves the choice to the routing table.
    pub(crate) path: Option<Arc<Path>>,
    pub(crate) tos: Option<u8>,
    /// Whether the server has other paths, so that waiting long for this one would be a waste.
    pub(crate) has_rivals: bool,
}

/// The positions in an entry's list that one connect has tried.
#[derive(Default)]
pub(crate) struct Tried(u64);

static_assert!(MAX_PATHS <= u64::BITS as usize);

#[pin_data]
pub(crate) struct Steering {
    xprt_id: u32,
    table: Arc<Table>,
    /// Where the transport belongs. Its connection may not have moved there yet.
    #[pin]
    seat: Mutex<Option<Seat>>,
}

fn is_same(a: Option<&Arc<Path>>, b: Option<&Arc<Path>>) -> bool {
    a.map(Arc::as_ptr) == b.map(Arc::as_ptr)
}

fn paths_of(entry: Option<&Entry>) -> &[Arc<Path>] {
    entry.map_or(&[], |entry| &entry.paths)
}

fn standings<'a>(
    paths: &'a [Arc<Path>],
    seat: &'a Option<Seat>,
) -> impl Iterator<Item = (usize, Standing)> + 'a {
    let is_current = |path| is_same(Some(path), seat.as_ref().map(Seat::path));
    let standings = paths.iter().map(move |p| p.standing(is_current(p)));
    standings.enumerate()
}

impl Steering {
    pub(crate) fn new(xprt_id: u32, table: Arc<Table>) -> impl PinInit<Self> {
        pin_init!(Self {
            xprt_id,
            table,
            seat <- new_mutex!(None),
        })
    }

    fn assign(&self, seat: &mut Option<Seat>, to: Option<&Arc<Path>>) {
        if is_same(seat.as_ref().map(Seat::path), to) {
            return;
        }
        if let Some(from) = core::mem::replace(seat, to.map(Seat::new)) {
            let from = from.path();
            from.failovers.add(from.is_down().into());
            let to = to.map_or(c"none", |path| &path.name);
            trace::failover(self.xprt_id, &from.name, to);
        }
    }

    /// Assigns the best path that is not among `tried`, and adds it to those.
    pub(crate) fn next_course(
        &self,
        destination: Destination,
        tried: &mut Tried,
    ) -> Option<Course> {
        self.table.consult(destination, |entry| {
            let (paths, mut seat) = (paths_of(entry), self.seat.lock());
            let is_new = |position: usize| tried.0 & (1 << position) == 0;
            let position = match paths {
                [] => is_new(0).then_some(0),
                _ => balance::to_connect(standings(paths, &seat).filter(|(at, _)| is_new(*at))),
            }?;
            tried.0 |= 1 << position;
            self.assign(&mut seat, paths.get(position));
            Some(Course {
                destination,
                path: paths.get(position).cloned(),
                tos: entry.and_then(|entry| entry.tos),
                has_rivals: paths.len() > 1,
            })
        })
    }

    /// Assigns a better path if there is one, and says whether a connection on `course` should go.
    pub(crate) fn reconsider(&self, course: &Course) -> bool {
        self.table.consult(course.destination, |entry| {
            let (paths, mut seat) = (paths_of(entry), self.seat.lock());
            let better = balance::to_move_to(standings(paths, &seat));
            if paths.is_empty() || better.is_some() {
                self.assign(&mut seat, better.and_then(|position| paths.get(position)));
            }

            let assigned = seat.as_ref().map(Seat::path);
            let has_changed = !is_same(assigned, course.path.as_ref())
                || entry.and_then(|entry| entry.tos) != course.tos;
            has_changed && !assigned.is_some_and(|path| path.is_down())
        })
    }

    /// Stops counting the transport, which has no use for a connection.
    pub(crate) fn release(&self) {
        *self.seat.lock() = None;
    }

    /// A course to `destination` whose trial is due.
    pub(crate) fn next_trial(&self, destination: Destination) -> Option<Course> {
        self.table.consult(destination, |entry| {
            let due = paths_of(entry).iter();
            let due = due.filter_map(|path| Some((path.trial_overdue()?, path)));
            let (_, path) = due.max_by_key(|(overdue, _)| *overdue)?;
            Some(Course {
                destination,
                path: Some(path.clone()),
                tos: entry?.tos,
                has_rivals: true,
            })
        })
    }
}
