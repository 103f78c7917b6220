// SPDX-License-Identifier: GPL-2.0

//! `/sys/kernel/config/xprtrdma_rust`: a directory for each entry of the [`Table`].

use super::{
    table::{EntryHandle, Paths, Table},
    values::{show, Server, Tos, SUBSYSTEM},
    Writer,
};
use crate::proto::path_list::Resend;
use kernel::{
    configfs::{AttributeOperations, Group, GroupOperations, Subsystem},
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
    try_pin_init,
};
use kernel_ext::compat::{configfs_attrs, SubsystemData};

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
            attributes: [server: 0, paths: 1, tos: 2, resend: 3],
        };
        let handle = EntryHandle::new(&TABLE.get().ok_or(ENODEV)?, name)?;
        let directory = try_pin_init!(Directory {
            handle,
            server <- new_mutex!(Writer::new()),
            paths <- new_mutex!(Writer::new()),
            tos <- new_mutex!(Writer::new()),
            resend <- new_mutex!(Writer::new()),
        });
        Ok(Group::new(name.try_into()?, item_type, directory))
    }
}

#[pin_data]
pub(crate) struct Directory {
    handle: EntryHandle,
    #[pin]
    server: Mutex<Writer<Server>>,
    #[pin]
    paths: Mutex<Writer<Paths>>,
    #[pin]
    tos: Mutex<Writer<Tos>>,
    #[pin]
    resend: Mutex<Writer<Resend>>,
}

macro_rules! attribute {
    ($id:literal, $field:ident, $value:ty) => {
        #[vtable]
        impl AttributeOperations<$id> for Directory {
            type Data = Self;

            fn show(this: &Self, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
                show::<$value>(&this.handle, page)
            }

            fn store(this: &Self, bytes: &[u8]) -> Result {
                this.$field.lock().write(&this.handle, bytes)
            }
        }
    };
}

attribute!(0, server, Server);
attribute!(1, paths, Paths);
attribute!(2, tos, Tos);
attribute!(3, resend, Resend);
