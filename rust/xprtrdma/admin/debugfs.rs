// SPDX-License-Identifier: GPL-2.0

//! `/sys/kernel/debug/xprtrdma_rust`: a file of `key: value` lines for each transport.

use super::status::show_path;
use crate::{
    multipath::table::{
        Entry,
        Table, //
    },
    policy::path::PathRef as _,
    proto::client::plan::MemregMode,
    xprt_rdma::{
        Connection,
        RdmaTransport, //
    }, //
};
use core::fmt::{
    self,
    Formatter, //
};
use kernel::{
    prelude::*,
    str::CString,
    sync::Arc, //
};
use kernel_ext::{
    debugfs::{
        Dir,
        File, //
    },
    ib, //
};

pub(crate) struct Root {
    _resources: File<()>,
    _paths: File<Arc<Table>>,
    directory: Dir,
}

pub(crate) type TransportFile = File<Arc<RdmaTransport>>;

impl Root {
    pub(crate) fn new(table: Arc<Table>) -> Result<Pin<KBox<Self>>> {
        let directory = Dir::new(c"xprtrdma_rust")?;
        let root = Self {
            _resources: directory.file(c"resources", (), show_resources)?,
            _paths: directory.file(c"paths", table, show_paths)?,
            directory,
        };
        Ok(KBox::pin(root, GFP_KERNEL)?)
    }

    pub(crate) fn add(&self, transport: Arc<RdmaTransport>) -> Result<TransportFile> {
        let name = CString::try_from_fmt(fmt!("xprt-{}", transport.id))?;
        self.directory.file(&name, transport, show_transport)
    }
}

fn show_resources((): &(), f: &mut Formatter<'_>) -> fmt::Result {
    let Some(counts) = ib::counts() else {
        return writeln!(f, "counted only with CONFIG_RUST_DEBUG_ASSERTIONS");
    };
    writeln!(f, "dma_mappings: {}", counts.mappings)?;
    writeln!(f, "mrs: {}", counts.mrs)
}

fn show_paths(table: &Arc<Table>, f: &mut Formatter<'_>) -> fmt::Result {
    let mut serial = 0;
    // One entry at a time, so that transports get their turn at the table.
    while let Some((shown, result)) = table.read(serial, |entries| {
        let (shown, entry) = entries.next()?;
        Some((shown, show_entry(entry, f)))
    }) {
        result?;
        serial = shown + 1;
    }
    Ok(())
}

fn show_entry(entry: &Entry, f: &mut Formatter<'_>) -> fmt::Result {
    f.write_fmt(fmt!("entry: {}\n", &*entry.name))?;
    if entry.has_ended {
        writeln!(f, "ended: 1")?;
    }
    for server in &entry.servers {
        writeln!(f, "server: {server}")?;
    }
    for path in &entry.settings.paths {
        write!(f, "path: {}", path.pair)?;
        show_path(path, f)?;
    }
    Ok(())
}

fn show_transport(transport: &Arc<RdmaTransport>, f: &mut Formatter<'_>) -> fmt::Result {
    let history = transport.reporter.history();
    writeln!(f, "server: {}", history.server)?;
    match transport.with_connection(|conn| show_connection(conn, f)) {
        Some(result) => result?,
        None => writeln!(f, "state: disconnected")?,
    }
    writeln!(f, "credits: {}", transport.credits().get())?;

    let (requests, free) = transport.buffer.counts();
    writeln!(f, "requests: {requests}")?;
    writeln!(f, "requests_free: {free}")?;

    let stats = &transport.stats;
    for (key, counter) in [
        ("slot_waits", &stats.slot_waits),
        ("sends", &stats.sends),
        ("sends_signalled", &stats.sends_signalled),
        ("remote_invalidations", &stats.remote_invalidations),
        ("callbacks", &stats.callbacks),
        ("probes", &stats.probes),
        ("inquiries", &stats.inquiries),
        ("holds", &stats.holds),
    ] {
        writeln!(f, "{key}: {}", counter.get())?;
    }

    for (when, cause) in history.disconnects.into_iter().flatten() {
        let seconds = when.elapsed().as_millis() / 1000;
        writeln!(f, "disconnect: {cause} ({seconds} s ago)")?;
    }
    if let Some(cause) = history.connect_failure {
        writeln!(f, "connect_failure: {cause}")?;
    }
    Ok(())
}

fn show_connection(conn: &Connection, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "state: connected")?;
    if let Ok(name) = CStr::from_bytes_until_nul(&conn.pd().device().name()) {
        f.write_fmt(fmt!("device: {name}\n"))?;
    }
    if let Ok(source) = conn.pd().source() {
        writeln!(f, "source: {source}")?;
    }
    if !conn.path.is_routed() {
        writeln!(f, "path: {}", conn.path.pair)?;
    }
    if let Some(tos) = conn.established.tos {
        writeln!(f, "tos: {tos}")?;
    }

    let params = &conn.params;
    match params.memreg {
        MemregMode::Frwr { mr_pages, .. } => {
            writeln!(f, "registration: frwr")?;
            writeln!(f, "mr_pages: {mr_pages}")?;
        }
        MemregMode::Physical => writeln!(f, "registration: physical")?,
    }
    writeln!(f, "inline_send: {}", params.thresholds.send)?;
    writeln!(f, "inline_recv: {}", params.thresholds.recv)?;
    writeln!(f, "max_payload: {}", params.max_payload)?;
    writeln!(f, "max_credits: {}", params.limits.max_calls)?;
    writeln!(f, "receives_posted: {}", conn.receives_posted())?;

    let (mrs, free) = match params.memreg {
        MemregMode::Frwr { .. } => conn.mr_counts(),
        MemregMode::Physical => (0, 0),
    };
    writeln!(f, "mrs: {mrs}")?;
    writeln!(f, "mrs_free: {free}")
}
