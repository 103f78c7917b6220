// SPDX-License-Identifier: GPL-2.0

//! `/proc/net/xprtrdma_rust`: the entries, paths and transports of one network namespace.
//!
//! Programs read this. `Documentation/admin-guide.rst` has the format, to which keys may only be
//! added.

use crate::{
    cause::Cause,
    multipath::{
        path::{
            state_name,
            Path, //
        },
        table::{
            append,
            starting_at,
            Entry,
            Table, //
        }, //
    },
    policy::{
        path::{
            Condition,
            PathRef as _, //
        },
        path_list::Pair,
        End, //
    },
    recovery::{
        now,
        report::Outage, //
    },
    xprt_rdma::{
        RdmaTransport,
        Transports, //
    }, //
};
use core::{
    fmt::{
        self,
        Display,
        Formatter,
        Write, //
    },
    net::IpAddr, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::{
        BootTime,
        Instant, //
    }, //
};
use kernel_ext::{
    net::NamespaceId,
    proc_net::Records,
    static_arc::StaticArc,
    sunrpc::{
        Xprt,
        XprtHandle, //
    }, //
};

/// The position of the first entry, and of the first transport. The header is at zero.
const ENTRIES: u64 = 1;
const TRANSPORTS: u64 = 1 << 62;

pub(crate) struct Status {
    pub(crate) table: Arc<Table>,
    pub(crate) transports: Arc<Transports>,
}

/// Keeps a transport in the status.
pub(crate) struct ListEntry {
    transports: Arc<Transports>,
    serial: u64,
}

impl ListEntry {
    pub(crate) fn new(xprt: &Xprt<RdmaTransport>) -> Result<Self> {
        let transports = xprt.transports.clone();
        let serial = append(&mut transports.lock(), xprt.handle())?;
        Ok(Self { transports, serial })
    }
}

impl Drop for ListEntry {
    fn drop(&mut self) {
        self.transports.lock().remove(&self.serial);
    }
}

impl Records for Status {
    const NAME: &'static CStr = c"xprtrdma_rust";

    fn place() -> &'static StaticArc<Self> {
        static PLACE: StaticArc<Status> = StaticArc::empty();
        &PLACE
    }

    fn find(&self, namespace: NamespaceId, position: u64) -> Option<u64> {
        let Some(first) = position.checked_sub(ENTRIES) else {
            return Some(0);
        };
        let entry = self.table.read(first, |entries| {
            let mut ours = entries.filter(|(_, entry)| entry.namespace == namespace);
            Some(ENTRIES + ours.next()?.0)
        });
        entry.or_else(|| {
            let transports = self.transports.lock();
            let mut rest = starting_at(&transports, position.saturating_sub(TRANSPORTS));
            let is_ours =
                |(_, xprt): &(_, &XprtHandle<RdmaTransport>)| xprt.net().id() == namespace;
            Some(TRANSPORTS + rest.find(is_ours)?.0)
        })
    }

    fn show(&self, namespace: NamespaceId, position: u64, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(serial) = position.checked_sub(TRANSPORTS) {
            let transports = self.transports.lock();
            let xprt = transports.get(&serial);
            return xprt.map_or(Ok(()), |xprt| show_transport(xprt, f));
        }
        let Some(serial) = position.checked_sub(ENTRIES) else {
            return writeln!(f, "format version=1 namespace={namespace}");
        };
        self.table.read(serial, |entries| match entries.next() {
            Some((found, entry)) if found == serial => show_entry(entry, f),
            _ => Ok(()),
        })
    }

    fn forget(&self, namespace: NamespaceId) {
        self.table.end_entries(namespace);
    }
}

/// A name, with what could end its field escaped as in `/proc/mounts`.
pub(crate) struct Escaped<'a>(pub(crate) &'a CStr);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.to_bytes().iter().try_for_each(|&byte| {
            if byte.is_ascii_graphic() && byte != b'\\' {
                f.write_char(byte.into())
            } else {
                write!(f, "\\{byte:03o}")
            }
        })
    }
}

fn optional(f: &mut Formatter<'_>, key: &str, value: Option<impl Display>) -> fmt::Result {
    value.map_or(Ok(()), |value| write!(f, " {key}={value}"))
}

fn addresses(f: &mut Formatter<'_>, key: &str, addresses: &[IpAddr]) -> fmt::Result {
    optional(f, key, addresses.first())?;
    let mut rest = addresses.iter().skip(1);
    rest.try_for_each(|address| write!(f, ",{address}"))
}

fn ends(f: &mut Formatter<'_>, pair: Pair) -> fmt::Result {
    write!(f, " local={} remote={}", pair.local, pair.remote)
}

fn seconds_since(when: Instant<BootTime>) -> i64 {
    when.elapsed().as_millis() / 1000
}

fn show_entry(entry: &Entry, f: &mut Formatter<'_>) -> fmt::Result {
    let settings = &entry.settings;
    write!(f, "entry name={}", Escaped(&entry.name))?;
    addresses(f, "server", &entry.servers)?;
    addresses(f, "drain", &entry.drained)?;
    write!(f, " transports={}", settings.transports(true))?;
    write!(
        f,
        " transports_set={}",
        u8::from(settings.transports.is_some())
    )?;
    write!(f, " resend={}", settings.resend.name())?;
    optional(f, "tos", settings.tos)?;
    optional(f, "probe", settings.probe)?;
    writeln!(f, " managed={}", entry.managed.unwrap_or(0))?;

    for path in &settings.paths {
        f.write_str("path")?;
        ends(f, path.pair)?;
        show_path(path, f)?;
    }
    Ok(())
}

/// Ends a line with the state and the counters of `path`.
pub(super) fn show_path(path: &Path, f: &mut Formatter<'_>) -> fmt::Result {
    let (seen, since) = path.snapshot();
    f.write_fmt(fmt!(" state={}", state_name(seen.shown())))?;
    write!(f, " age={}", seconds_since(since))?;
    write!(f, " drained={}", u8::from(seen.is_drained))?;
    write!(f, " transports={}", seen.transports)?;
    write!(f, " calls={} bytes={}", path.calls.get(), path.bytes.get())?;
    write!(f, " errors={}", path.errors.get())?;
    write!(f, " failovers={}", seen.failovers)?;
    optional(f, "rtt_us", path.round_trip_micros())?;
    optional(f, "cause", seen.shown().fault().map(Cause::from))?;
    writeln!(f)
}

fn show_transport(xprt: &Xprt<RdmaTransport>, f: &mut Formatter<'_>) -> fmt::Result {
    let history = xprt.reporter.history();
    let connection = xprt.with_connection(|conn| (conn.established.pair, conn.path.clone()));
    let is_connecting = connection.is_none() && xprt.has_tasks();
    let state = match (&connection, is_connecting) {
        (Some(_), _) => "connected",
        (None, true) => "connecting",
        (None, false) => "idle",
    };
    let (server, port) = (history.server.ip().to_canonical(), history.server.port());
    write!(f, "transport id={} switch={}", xprt.id, xprt.switch_id())?;
    write!(f, " server={server} port={port}")?;
    write!(f, " state={state} age={}", seconds_since(history.since))?;

    if let Some((pair, path)) = connection {
        let kind = match xprt.supervisor.with_entry(xprt, |entry| entry.lists(&path)) {
            _ if path.is_routed() => "routed",
            true => "listed",
            false => "removed",
        };
        ends(f, pair)?;
        write!(f, " path={kind}")?;
        optional(f, "rtt_us", path.round_trip_micros())?;
    }
    let counters = xprt.counters();
    write!(
        f,
        " connects={} sends={}",
        counters.connects, counters.sends
    )?;

    write!(f, " losses={}", history.losses)?;
    let keeps_to_mounted = (xprt.supervisor).decide(xprt, |p, cx| p.keeps_to_mounted(cx));
    optional(f, "keeps_to_mounted", keeps_to_mounted.then_some(1))?;

    let slots = xprt.sampler.slots();
    optional(f, "session_slots", slots.granted)?;
    optional(
        f,
        "slot_shortages",
        slots.granted.and(Some(slots.shortages)),
    )?;
    optional(
        f,
        "slot_shortage_age",
        slots.last_shortage.map(seconds_since),
    )?;

    if let Some((calls, origin)) = xprt.supervisor.held() {
        let (pair, age) = (origin.pair, now() - origin.ended);
        write!(f, " held={calls} held_local={}", pair.local)?;
        write!(f, " held_remote={} held_age={}", pair.remote, age / 1000)?;
    }

    let [.., last_end] = history.disconnects.map(|end| end.map(|(_, cause)| cause));
    let last_loss = last_end.filter(|cause| matches!(cause.end(), End::PathFailed(_)));
    let cause = history.connect_failure.or(last_loss);
    optional(f, "cause", cause.filter(|_| is_connecting))?;
    writeln!(f)?;

    if let Some(outage) = &history.last_outage {
        show_outage(outage, f)?;
    }
    xprt.supervisor.each_unusable(xprt, |path, fault| {
        f.write_str("unusable")?;
        ends(f, path.pair)?;
        f.write_fmt(fmt!(" state={}", state_name(Condition::Down(fault))))?;
        writeln!(f, " cause={}", Cause::from(fault))
    })
}

fn show_outage(outage: &Outage, f: &mut Formatter<'_>) -> fmt::Result {
    write!(f, "outage age={}", seconds_since(outage.since))?;
    ends(f, outage.pair)?;
    optional(
        f,
        "duration_ms",
        outage.duration.map(|time| time.as_millis()),
    )?;
    writeln!(f, " cause={}", outage.cause)
}
