// SPDX-License-Identifier: GPL-2.0

//! The entries that an administrator has made, each with the paths to one server.

use super::path::Path;
use crate::proto::{
    path_list::Resend,
    recovery::{self, Millis},
};
use core::{
    fmt::{self, Formatter},
    mem,
    net::IpAddr,
};
use kernel::{
    new_mutex,
    prelude::*,
    str::CString,
    sync::{Arc, Mutex},
    time::{Instant, Monotonic},
};
use kernel_ext::{memalloc, net::NamespaceId};

pub(crate) type Paths = KVec<Arc<Path>>;

/// Whom an entry is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Destination {
    pub(crate) namespace: NamespaceId,
    pub(crate) server: IpAddr,
}

pub(crate) struct Entry {
    name: CString,
    destination: Option<Destination>,
    pub(crate) tos: Option<u8>,
    pub(crate) resend: Resend,
    pub(crate) paths: Paths,
}

impl Entry {
    pub(crate) fn server(&self) -> Option<IpAddr> {
        Some(self.destination?.server)
    }
}

/// # Invariants
///
/// No two entries have the same name or the same destination.
#[pin_data]
pub(crate) struct Table {
    /// Writeback may wait for this, so nothing under it may allocate with `__GFP_FS`.
    #[pin]
    entries: Mutex<KVec<Entry>>,
    created: Instant<Monotonic>,
}

impl Table {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            entries <- new_mutex!(KVec::new()),
            created: Instant::now(),
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    /// The time by which all paths and transports go. Zero, which stands for "never", is long ago.
    pub(crate) fn now(&self) -> Millis {
        const START: Millis = 3_600_000;
        START + self.created.elapsed().as_millis().unsigned_abs()
    }

    /// Calls `f` with the entry for `destination`, or an empty one. No other such call runs
    /// meanwhile.
    pub(crate) fn consult<R>(
        &self,
        destination: Destination,
        f: impl FnOnce(&recovery::Entry<'_, Arc<Path>>) -> R,
    ) -> R {
        let entries = self.entries.lock();
        let entry = entries.iter().find(|e| e.destination == Some(destination));
        f(&recovery::Entry {
            paths: entry.map_or(&[], |entry| &entry.paths),
            tos: entry.and_then(|entry| entry.tos),
            resend: entry.map(|entry| entry.resend).unwrap_or_default(),
        })
    }

    pub(crate) fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for entry in self.entries.lock().iter() {
            f.write_fmt(fmt!("entry: {}\n", &*entry.name))?;
            if let Some(server) = entry.server() {
                writeln!(f, "server: {server}")?;
            }
            entry.paths.iter().try_for_each(|path| path.show(f))?;
        }
        Ok(())
    }

    fn edit<R>(&self, f: impl FnOnce(&mut KVec<Entry>) -> R) -> R {
        memalloc::without_fs(|| f(&mut self.entries.lock()))
    }
}

/// Keeps an entry in the table.
pub(crate) struct EntryHandle {
    table: Arc<Table>,
    pub(crate) name: CString,
    namespace: NamespaceId,
}

impl EntryHandle {
    /// Adds an empty entry for the current task's network namespace.
    pub(crate) fn new(table: &Arc<Table>, name: &CStr) -> Result<Self> {
        let (own_name, namespace) = (name.try_into()?, NamespaceId::current().ok_or(ESRCH)?);
        let entry = Entry {
            name: name.try_into()?,
            destination: None,
            tos: None,
            resend: Resend::default(),
            paths: Paths::new(),
        };
        table.edit(|entries| match entries.iter().any(|e| *e.name == *name) {
            true => Err(EEXIST),
            false => Ok(entries.push(entry, GFP_KERNEL)?),
        })?;
        Ok(Self {
            table: table.clone(),
            name: own_name,
            namespace,
        })
    }

    fn find<'a>(&self, entries: &'a mut [Entry]) -> Result<&'a mut Entry> {
        let entry = entries.iter_mut().find(|e| *e.name == *self.name);
        entry.ok_or(ENOENT)
    }

    pub(crate) fn with_entry<R>(&self, f: impl FnOnce(&mut Entry) -> Result<R>) -> Result<R> {
        self.table.edit(|entries| f(self.find(entries)?))
    }

    /// Returns the server that was set, or `EEXIST` if another entry has the new one.
    pub(crate) fn replace_server(&self, server: Option<IpAddr>) -> Result<Option<IpAddr>> {
        let namespace = self.namespace;
        let destination = server.map(|server| Destination { namespace, server });
        self.table.edit(|entries| {
            let is_rival = |e: &Entry| e.destination == destination && *e.name != *self.name;
            if server.is_some() && entries.iter().any(is_rival) {
                return Err(EEXIST);
            }
            let old = mem::replace(&mut self.find(entries)?.destination, destination);
            Ok(old.map(|old| old.server))
        })
    }
}

impl Drop for EntryHandle {
    fn drop(&mut self) {
        self.table
            .edit(|entries| entries.retain(|entry| *entry.name != *self.name));
    }
}
