// SPDX-License-Identifier: GPL-2.0

//! Taking each write to a file as a whole value, as configfs means it.

use super::values::{
    report,
    store, //
};
use crate::multipath::table::EntryHandle;
use kernel::prelude::*;

#[derive(Default)]
pub(crate) struct FileWriter;

impl FileWriter {
    pub(crate) fn write(&mut self, handle: &EntryHandle, file: &CStr, bytes: &[u8]) -> Result {
        store(handle, file, bytes, None).map_err(|refusal| report(&handle.name, file, refusal))?;
        Ok(())
    }
}
