// SPDX-License-Identifier: GPL-2.0

//! `/sys/kernel/config/xprtrdma_rust`: a folder for each entry of the [`Table`].

use super::{
    table::{Listing, Paths, Table},
    values::{Refusal, Server, Tos, Value},
};
use kernel::{
    configfs::{AttributeOperations, Group, GroupOperations, Subsystem},
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    str::{BStr, Formatter},
    sync::{Arc, Mutex},
    try_pin_init,
};
use kernel_ext::{
    compat::{configfs_attrs, SubsystemData},
    configfs::{mark_written, write_position, Position},
};

const SUBSYSTEM: &CStr = c"xprtrdma_rust";

/// configfs cuts a write at 4,095 bytes without saying so, and shows no more than that either.
const MAX_TEXT_LEN: usize = 4000;
/// The most of a refused line that the log repeats.
const QUOTED_LEN: usize = 96;

pub(crate) type Registration = Pin<KBox<Subsystem<Root>>>;

static TABLE: SubsystemData<Table> = SubsystemData::empty();

/// Stands for [`TABLE`].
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
        child: Folder,
        attributes: [],
    };
    TABLE.set(Some(table));
    let subsystem = Subsystem::new(SUBSYSTEM, item_type, Ok(Root));
    KBox::pin_init(subsystem, GFP_KERNEL)
}

#[vtable]
impl GroupOperations for Root {
    type Child = Folder;

    fn make_group(&self, name: &CStr) -> Result<impl PinInit<Group<Folder>, Error>> {
        let item_type = configfs_attrs! {
            container: Group<Folder>,
            data: Folder,
            attributes: [server: 0, paths: 1, tos: 2],
        };
        let listing = Listing::new(&TABLE.get().ok_or(ENODEV)?, name)?;
        let folder = try_pin_init!(Folder {
            listing,
            server <- new_mutex!(Writing::new()),
            paths <- new_mutex!(Writing::new()),
            tos <- new_mutex!(Writing::new()),
        });
        Ok(Group::new(name.try_into()?, item_type, folder))
    }
}

#[pin_data]
pub(crate) struct Folder {
    listing: Listing,
    #[pin]
    server: Mutex<Writing<Server>>,
    #[pin]
    paths: Mutex<Writing<Paths>>,
    #[pin]
    tos: Mutex<Writing<Tos>>,
}

fn show<V: Value>(listing: &Listing, page: &mut [u8]) -> Result<usize> {
    let mut out = Formatter::new(page);
    listing.with_entry(|entry| V::show(entry, &mut out).map_err(|_| EFBIG))?;
    Ok(out.bytes_written())
}

/// What has been written to a file since it was opened, which may have taken several writes.
struct Writing<V> {
    text: KVec<u8>,
    /// The value to go back to if a later write is refused.
    earlier: Option<V>,
    refused: Option<Error>,
}

impl<V: Value> Writing<V> {
    fn new() -> Self {
        Self {
            text: KVec::new(),
            earlier: None,
            refused: None,
        }
    }

    fn write(&mut self, listing: &Listing, bytes: &[u8]) -> Result {
        let file = [SUBSYSTEM, &listing.name, V::FILE];
        let position = write_position(file);
        match (position, self.refused) {
            (Position::Continued, Some(error)) => return Err(error),
            (Position::Continued, None) => {}
            _ => *self = Self::new(),
        }

        let Err(refusal) = self.apply(listing, position, bytes) else {
            return Ok(());
        };
        let error = report(&listing.name, V::FILE, refusal);
        self.refused = Some(error);
        mark_written(file);
        self.earlier
            .take()
            .map(|v| v.install(listing))
            .transpose()?;
        Err(error)
    }

    fn apply(
        &mut self,
        listing: &Listing,
        position: Position,
        bytes: &[u8],
    ) -> Result<(), Refusal<'_>> {
        if position == Position::End {
            self.text = KVec::from_elem(0, PAGE_SIZE, GFP_KERNEL).map_err(Error::from)?;
            let len = show::<V>(listing, &mut self.text)?;
            self.text.truncate(len);
        }
        if self.text.len() + bytes.len() > MAX_TEXT_LEN {
            return Err(Refusal::Whole(EFBIG, c"more than 4000 bytes"));
        }
        let text = &mut self.text;
        text.extend_from_slice(bytes, GFP_KERNEL)
            .map_err(Error::from)?;

        let replaced = V::parse(text, listing, self.earlier.as_ref())?.install(listing)?;
        self.earlier.get_or_insert(replaced);
        Ok(())
    }
}

fn report(folder: &CStr, file: &CStr, refusal: Refusal<'_>) -> Error {
    match refusal {
        Refusal::Line(line) => {
            let text = BStr::from_bytes(line.text.get(..QUOTED_LEN).unwrap_or(line.text));
            let (number, why) = (line.number, line.mistake.text());
            pr_warn!("{folder}/{file}: refused: line {number}, '{text}': {why}\n");
            EINVAL
        }
        Refusal::Whole(error, why) => {
            pr_warn!("{folder}/{file}: refused: {why}\n");
            error
        }
    }
}

macro_rules! attribute {
    ($id:literal, $field:ident, $value:ty) => {
        #[vtable]
        impl AttributeOperations<$id> for Folder {
            type Data = Self;

            fn show(this: &Self, page: &mut [u8; PAGE_SIZE]) -> Result<usize> {
                show::<$value>(&this.listing, page)
            }

            fn store(this: &Self, bytes: &[u8]) -> Result {
                this.$field.lock().write(&this.listing, bytes)
            }
        }
    };
}

attribute!(0, server, Server);
attribute!(1, paths, Paths);
attribute!(2, tos, Tos);
