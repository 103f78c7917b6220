// SPDX-License-Identifier: GPL-2.0

//! `/sys/kernel/config/xprtrdma_rust`: a directory for each multipath entry.

use super::{
    check::{
        check,
        error_for, //
    },
    values::{
        lines,
        report,
        show,
        BadValue,
        SUBSYSTEM, //
    },
    FileWriter, //
};
use crate::{
    cause::Cause,
    multipath::table::{
        EntryHandle,
        Table, //
    },
    policy::path_list::parse_check, //
};
use kernel::{
    configfs::{
        AttributeOperations,
        Group,
        GroupOperations,
        Subsystem, //
    },
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    try_pin_init, //
};
use kernel_ext::compat::{
    configfs_attrs,
    SubsystemData, //
};

pub(crate) type Registration = Pin<KBox<Subsystem<Root>>>;

static TABLE: SubsystemData<Table> = SubsystemData::empty();

/// The subsystem's data, which is kept in [`TABLE`]: see [`SubsystemData`].
pub(crate) struct Root;

impl Drop for Root {
    fn drop(&mut self) {
        TABLE.set(None);
    }
}

pub(crate) fn register(table: Arc<Table>) -> Result<Registration> {
    let item_type = configfs_attrs! {
        container: Subsystem<Root>,
        data: Root,
        child: Directory,
        attributes: [],
    };
    TABLE.set(Some(table));
    let subsystem = Subsystem::new(SUBSYSTEM, item_type, Ok(Root));
    KBox::pin_init(subsystem, GFP_KERNEL)
}

#[vtable]
impl GroupOperations for Root {
    type Child = Directory;

    fn make_group(&self, name: &CStr) -> Result<impl PinInit<Group<Directory>, Error>> {
        let item_type = configfs_attrs! {
            container: Group<Directory>,
            data: Directory,
            attributes: [
                server: 0, paths: 1, tos: 2, resend: 3, transports: 4, probe: 5, drain: 6,
                managed: 7, check: 8, ended: 9,
            ],
        };
        let handle = EntryHandle::new(&TABLE.get().ok_or(ENODEV)?, name)?;
        let directory = try_pin_init!(Directory {
            handle,
            writers <- new_mutex!(<[FileWriter; 8]>::default()),
            check_failure <- new_mutex!(None),
        });
        Ok(Group::new(name.try_into()?, item_type, directory))
    }
}

#[pin_data]
pub(crate) struct Directory {
    handle: EntryHandle,
    #[pin]
    writers: Mutex<[FileWriter; 8]>,
    #[pin]
    check_failure: Mutex<Option<Cause>>,
}

macro_rules! attribute {
    ($id:literal, $file:literal) => {
        #[vtable]
        impl AttributeOperations<$id> for Directory {
            type Data = Self;

            fn show(this: &Self, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
                show(&this.handle, $file, page)
            }

            fn store(this: &Self, bytes: &[u8]) -> Result {
                let writers = &mut *this.writers.lock();
                writers[$id].write(&this.handle, $file, bytes)
            }
        }
    };
}

attribute!(0, c"server");
attribute!(1, c"paths");
attribute!(2, c"tos");
attribute!(3, c"resend");
attribute!(4, c"transports");
attribute!(5, c"probe");
attribute!(6, c"drain");
attribute!(7, c"managed");

/// A write to `check` tries a path, and several can run at once. A read gives the cause if the last
/// to end has failed.
#[vtable]
impl AttributeOperations<8> for Directory {
    type Data = Self;

    fn show(this: &Self, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
        lines(page, *this.check_failure.lock())
    }

    fn store(this: &Self, bytes: &[u8]) -> Result {
        let refuse = |line| report(&this.handle.name, c"check", BadValue::Line(line));
        let Some((pair, port)) = parse_check(bytes).map_err(refuse)? else {
            return Ok(());
        };
        let tos = this.handle.with_entry(|entry| Ok(entry.settings.tos))?;
        let failure = check(pair, port, tos)?;
        *this.check_failure.lock() = failure;
        failure.map(error_for).map_or(Ok(()), Err)
    }
}

/// `ended` can only be read.
#[vtable]
impl AttributeOperations<9> for Directory {
    type Data = Self;

    fn show(this: &Self, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
        show(&this.handle, c"ended", page)
    }
}
