// SPDX-License-Identifier: GPL-2.0

//! Putting a value together from several writes to its file, or from its old text and an append.

use super::values::{
    report,
    show,
    store,
    SUBSYSTEM, //
};
use crate::multipath::table::{
    EntryHandle,
    Value, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use kernel_ext::configfs::{
    mark_written,
    write_position,
    Position, //
};

/// What has been written to a file since it was opened, which may have taken several writes.
#[derive(Default)]
pub(crate) struct FileWriter {
    text: KVec<u8>,
    /// The value to go back to if a later write is refused.
    earlier: Option<Value>,
    refused: Option<Error>,
}

impl FileWriter {
    pub(crate) fn write(&mut self, handle: &EntryHandle, file: &CStr, bytes: &[u8]) -> Result {
        let path = [SUBSYSTEM, &handle.name, file];
        let position = write_position(path);
        match (position, self.refused) {
            (Position::Continued, Some(error)) => return Err(error),
            (Position::Continued, None) => {}
            _ => *self = Self::default(),
        }

        let mut add_text = || -> Result {
            if position == Position::End {
                self.text = KVec::from_elem(0, PAGE_SIZE, GFP_KERNEL)?;
                let len = show(handle, file, &mut self.text)?;
                self.text.truncate(len);
            }
            Ok(self.text.extend_from_slice(bytes, GFP_KERNEL)?)
        };
        let added = add_text().map_err(Into::into);
        match added.and_then(|()| store(handle, file, &self.text, self.earlier.as_ref())) {
            Ok(replaced) => _ = self.earlier.get_or_insert(replaced),
            Err(refusal) => {
                self.refused = Some(report(&handle.name, file, refusal));
                mark_written(path);
                self.earlier.take().map(|v| handle.replace(v)).transpose()?;
            }
        }
        self.refused.map_or(Ok(()), Err)
    }
}
