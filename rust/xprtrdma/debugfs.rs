// SPDX-License-Identifier: GPL-2.0

//! `/sys/kernel/debug/xprtrdma_rust`: a file of `key: value` lines for each transport.

use crate::{
    connection::Queues, multipath::table::Table, proto::plan::Registration,
    transport::RdmaTransport,
};
use core::fmt::{self, Formatter};
use kernel::{
    debugfs::{Dir, File},
    prelude::*,
    str::CString,
    sync::Arc,
};
use kernel_ext::ib;

#[pin_data]
pub(crate) struct Root {
    #[pin]
    _resources: File<()>,
    #[pin]
    _paths: File<Arc<Table>>,
    directory: Dir,
}

pub(crate) type TransportFile = Pin<KBox<File<Arc<RdmaTransport>>>>;

impl Root {
    pub(crate) fn new(table: Arc<Table>) -> Result<Pin<KBox<Self>>> {
        let directory = Dir::new(c"xprtrdma_rust");
        let root = pin_init!(Self {
            _resources <- directory.read_callback_file(c"resources", (), &show_resources),
            _paths <- directory.read_callback_file(c"paths", table, &show_paths),
            directory: directory.clone(),
        });
        KBox::pin_init(root, GFP_KERNEL)
    }

    pub(crate) fn add(&self, transport: Arc<RdmaTransport>) -> Result<TransportFile> {
        let name = CString::try_from_fmt(fmt!("xprt-{}", transport.id))?;
        let file = self
            .directory
            .read_callback_file(&name, transport, &show_transport);
        KBox::pin_init(file, GFP_KERNEL)
    }
}

fn show_resources((): &(), f: &mut Formatter<'_>) -> fmt::Result {
    let Some(census) = ib::census() else {
        return writeln!(f, "counted only with CONFIG_RUST_DEBUG_ASSERTIONS");
    };
    writeln!(f, "dma_mappings: {}", census.mappings)?;
    writeln!(f, "mrs: {}", census.regions)
}

fn show_paths(table: &Arc<Table>, f: &mut Formatter<'_>) -> fmt::Result {
    table.show(f)
}

fn show_transport(transport: &Arc<RdmaTransport>, f: &mut Formatter<'_>) -> fmt::Result {
    let history = transport.reporter.history();
    writeln!(f, "server: {}", history.server)?;
    match transport.queues() {
        Some(queues) => show_connection(&queues, f)?,
        None => writeln!(f, "state: disconnected")?,
    }
    writeln!(f, "credits: {}", transport.credits().get())?;

    let (requests, free) = transport.requests.lock().census();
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

fn show_connection(queues: &Queues, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "state: connected")?;
    if let Ok(name) = CStr::from_bytes_until_nul(&queues.domain().device().name()) {
        f.write_fmt(fmt!("device: {name}\n"))?;
    }
    if let Ok(source) = queues.domain().source() {
        writeln!(f, "source: {source}")?;
    }
    if let Some(path) = &queues.course.path {
        writeln!(f, "path: {}", path.pair)?;
    }
    if let Some(tos) = queues.course.tos {
        writeln!(f, "tos: {tos}")?;
    }

    let terms = &queues.terms;
    match terms.registration {
        Registration::Frwr { region_pages } => {
            writeln!(f, "registration: frwr")?;
            writeln!(f, "mr_pages: {region_pages}")?;
        }
        Registration::Physical => writeln!(f, "registration: physical")?,
    }
    writeln!(f, "inline_send: {}", terms.thresholds.send)?;
    writeln!(f, "inline_recv: {}", terms.thresholds.recv)?;
    writeln!(f, "max_payload: {}", terms.max_payload)?;
    writeln!(f, "max_credits: {}", terms.limits.max_calls)?;
    writeln!(f, "receives_posted: {}", queues.receives_posted())?;

    let (regions, free) = queues.regions.census();
    writeln!(f, "mrs: {regions}")?;
    writeln!(f, "mrs_free: {free}")
}
