// SPDX-License-Identifier: GPL-2.0

//! The entries that an administrator has made, each with the paths to one server.

use super::path::Path;
use crate::policy::{
    path_list::Resend,
    EntrySettings, //
};
use core::{
    mem::swap,
    net::IpAddr, //
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    str::{
        BStr,
        CString, //
    },
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    }, //
};
use kernel_ext::{
    compat::ESTALE,
    memalloc,
    net::{
        Namespace,
        NamespaceId, //
    }, //
};

pub(crate) type Paths = KVec<Arc<Path>>;
pub(crate) type Addresses = KVec<IpAddr>;

/// Adds `item` under a serial number that is above all earlier ones, and returns that.
pub(crate) fn append<T>(tree: &mut RBTree<u64, T>, item: T) -> Result<u64> {
    static NEXT: Atomic<u64> = Atomic::new(0);
    let serial = NEXT.fetch_add(1u64, Relaxed);
    tree.try_create_and_insert(serial, item, GFP_KERNEL)?;
    Ok(serial)
}

/// The items from `serial` on. A reader of `/proc` so finds its place again after any change.
pub(crate) fn starting_at<T>(
    tree: &RBTree<u64, T>,
    serial: u64,
) -> impl Iterator<Item = (u64, &T)> {
    let first_from = |serial| {
        let found = *tree.cursor_lower_bound(&serial)?.current().0;
        Some((found, tree.get(&found)?))
    };
    core::iter::successors(first_from(serial), move |(last, _)| first_from(last + 1))
}

/// The value of one of an entry's files.
pub(crate) enum Value {
    Server(Addresses),
    Paths(Paths),
    Drain(Addresses),
    Tos(Option<u8>),
    Resend(Resend),
    Transports(Option<u8>),
    Probe(Option<u16>),
    Managed(Option<u8>),
}

pub(crate) struct Entry {
    pub(crate) name: CString,
    pub(crate) namespace: NamespaceId,
    pub(crate) servers: Addresses,
    /// What the transports go by.
    pub(crate) settings: EntrySettings<Paths>,
    /// A path is drained if either of its addresses is here.
    pub(crate) drained: Addresses,
    /// Means nothing to the module. `xprtrdmactl` knows its own entries by it.
    pub(crate) managed: Option<u8>,
    /// Whether its namespace is gone. configfs lets a module remove only the directories that it
    /// has made itself, so the entry stays until `rmdir`.
    pub(crate) has_ended: bool,
}

impl Entry {
    fn swap(&mut self, value: &mut Value) {
        match value {
            Value::Server(servers) => swap(servers, &mut self.servers),
            Value::Paths(paths) => swap(paths, &mut self.settings.paths),
            Value::Drain(drained) => swap(drained, &mut self.drained),
            Value::Tos(tos) => swap(tos, &mut self.settings.tos),
            Value::Resend(resend) => swap(resend, &mut self.settings.resend),
            Value::Transports(count) => swap(count, &mut self.settings.transports),
            Value::Probe(seconds) => swap(seconds, &mut self.settings.probe),
            Value::Managed(flag) => swap(flag, &mut self.managed),
        }
        for path in &self.settings.paths {
            let ends = [path.pair.local, path.pair.remote];
            path.set_drained(ends.iter().any(|end| self.drained.contains(end)));
        }
    }

    fn is_for(&self, namespace: NamespaceId, server: IpAddr) -> bool {
        self.namespace == namespace && self.servers.contains(&server)
    }
}

/// # Invariants
///
/// No two entries have the same name, or are for the same server in one namespace.
#[pin_data]
pub(crate) struct Table {
    /// Writeback may wait for this, so nothing under it may allocate with `__GFP_FS`.
    #[pin]
    entries: Mutex<RBTree<u64, Entry>>,
}

impl Table {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let entries = new_mutex!(RBTree::new());
        Arc::pin_init(pin_init!(Self { entries <- entries }), GFP_KERNEL)
    }

    /// Calls `f` with the entry for `server`, or an empty one. No other such call runs meanwhile.
    pub(crate) fn consult<R>(
        &self,
        namespace: NamespaceId,
        server: Option<IpAddr>,
        f: impl FnOnce(&EntrySettings<Paths>) -> R,
    ) -> R {
        let entries = self.entries.lock();
        let entry = server.and_then(|to| entries.values().find(|e| e.is_for(namespace, to)));
        f(entry.map_or(&EntrySettings::default(), |entry| &entry.settings))
    }

    /// Calls `f` with the entries from `serial` on. Transports wait meanwhile, so it must be brief.
    pub(crate) fn read<R>(
        &self,
        serial: u64,
        f: impl FnOnce(&mut dyn Iterator<Item = (u64, &Entry)>) -> R,
    ) -> R {
        let entries = self.entries.lock();
        let mut rest = starting_at(&entries, serial);
        f(&mut rest)
    }

    /// `namespace` is gone.
    pub(crate) fn end_entries(&self, namespace: NamespaceId) {
        let mut entries = self.entries.lock();
        for entry in entries.values_mut().filter(|e| e.namespace == namespace) {
            entry.has_ended = true;
            let name = BStr::from_bytes(entry.name.to_bytes());
            pr_info!("{name}: its network namespace has ended; rmdir the entry\n");
        }
    }

    fn edit<R>(&self, f: impl FnOnce(&mut RBTree<u64, Entry>) -> R) -> R {
        memalloc::without_fs(|| f(&mut self.entries.lock()))
    }
}

/// Keeps an entry in the table.
pub(crate) struct EntryHandle {
    table: Arc<Table>,
    pub(crate) name: CString,
    serial: u64,
}

impl EntryHandle {
    /// Adds an empty entry for the current task's network namespace.
    pub(crate) fn new(table: &Arc<Table>, name: &CStr) -> Result<Self> {
        let own_name = name.try_into()?;
        let entry = Entry {
            name: name.try_into()?,
            namespace: Namespace::with_current(Namespace::id).ok_or(ESRCH)?,
            servers: Addresses::new(),
            settings: EntrySettings::default(),
            drained: Addresses::new(),
            managed: None,
            has_ended: false,
        };
        let serial = table.edit(|entries| {
            if entries.values().any(|entry| *entry.name == *name) {
                return Err(EEXIST);
            }
            append(entries, entry)
        })?;
        Ok(Self {
            table: table.clone(),
            name: own_name,
            serial,
        })
    }

    pub(crate) fn with_entry<R>(&self, f: impl FnOnce(&Entry) -> Result<R>) -> Result<R> {
        self.table
            .edit(|entries| f(entries.get(&self.serial).ok_or(ENOENT)?))
    }

    /// Gives the entry `value`, and returns the one that it had. Even idle transports then look at
    /// the entry again. This fails with `ESTALE` if no value could have an effect, and with `EEXIST`
    /// for a server that another entry has.
    pub(crate) fn replace(&self, mut value: Value) -> Result<Value> {
        self.table.edit(|entries| {
            let entry = entries.get(&self.serial).ok_or(ENOENT)?;
            if entry.has_ended {
                return Err(ESTALE);
            }
            if let Value::Server(servers) = &value {
                let mut others = entries.values().filter(|other| *other.name != *self.name);
                if others.any(|other| servers.iter().any(|&to| other.is_for(entry.namespace, to))) {
                    return Err(EEXIST);
                }
            }
            let entry = entries.get_mut(&self.serial).ok_or(ENOENT)?;
            // No two entries have had the same.
            entry.settings.revision = entry.settings.revision.max(self.serial << 32) + 1;
            entry.swap(&mut value);
            Ok(value)
        })
    }
}

impl Drop for EntryHandle {
    fn drop(&mut self) {
        self.table.edit(|entries| entries.remove(&self.serial));
    }
}
