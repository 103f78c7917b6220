// SPDX-License-Identifier: GPL-2.0

//! `metrics`: the status in Prometheus's text format.

use crate::{
    kernel::{Path, Status},
    mounts::Mount,
    status::{self, MountStatus, State},
};
use anyhow::{Context, Result};
use std::{
    fmt::{self, Write},
    fs,
};

/// A name, its help, and its value for one subject. Names that end with `_total` are counters.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn flag(is_set: bool) -> Option<f64> {
    Some(u8::from(is_set).into())
}

const PATH_METRICS: [Metric<Path>; 10] = [
    ("path_up", "Whether the path is known to work.", |p| {
        flag(p.state == "up")
    }),
    ("path_faulty", "Whether the path is down or refused.", |p| {
        flag(p.is_faulty())
    }),
    ("path_drained", "Whether the path is drained.", |p| {
        flag(p.drained)
    }),
    (
        "path_state_age_seconds",
        "Time since the path's state changed.",
        |p| Some(p.age as f64),
    ),
    ("path_transports", "Transports assigned to the path.", |p| {
        Some(p.transports as f64)
    }),
    ("path_calls_total", "Calls sent.", |p| Some(p.calls as f64)),
    ("path_bytes_total", "Bytes of calls and replies.", |p| {
        Some(p.bytes as f64)
    }),
    (
        "path_errors_total",
        "Failed connects and tests, and lost connections.",
        |p| Some(p.errors as f64),
    ),
    (
        "path_failovers_total",
        "Transports that left as the path was down.",
        |p| Some(p.failovers as f64),
    ),
    (
        "path_round_trip_seconds",
        "Smoothed time from a call to its reply.",
        |p| Some(p.rtt_us? as f64 / 1e6),
    ),
];

fn label(key: &str, value: impl ToString) -> String {
    let value = value
        .to_string()
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    format!("{key}=\"{value}\"")
}

fn write<T>(out: &mut String, metrics: &[Metric<T>], subjects: &[(String, &T)]) -> fmt::Result {
    for (name, help, value) in metrics {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        writeln!(
            out,
            "# HELP xprtrdma_rust_{name} {help}\n# TYPE xprtrdma_rust_{name} {kind}"
        )?;
        for (labels, subject) in subjects {
            if let Some(value) = value(subject) {
                writeln!(out, "xprtrdma_rust_{name}{labels} {value}")?;
            }
        }
    }
    Ok(())
}

pub fn format(kernel: Option<&Status>, mounts: &[Mount]) -> Result<String> {
    let mut out = String::new();
    let loaded: Metric<bool> = ("loaded", "Whether the module is loaded.", |&is| flag(is));
    write(&mut out, &[loaded], &[(String::new(), &kernel.is_some())])?;
    let Some(kernel) = kernel else {
        return Ok(out);
    };

    let mount_metrics: [Metric<MountStatus<'_>>; 5] = [
        ("mount_up", "Whether the mount can reach its server.", |m| {
            flag(m.state != State::Down)
        }),
        (
            "mount_degraded",
            "Whether it does so with a path or a transport failing.",
            |m| flag(m.state == State::Degraded),
        ),
        ("mount_paths", "Paths in the mount's entry.", |m| {
            Some(m.entry.map_or(0, |e| e.paths.len()) as f64)
        }),
        (
            "mount_held_calls",
            "Changes that wait for their own path.",
            |m| Some(m.held as f64),
        ),
        (
            "mount_short_of_session_slots",
            "Whether all NFS 4.1 session slots were just in use.",
            |m| flag(m.short_of_session_slots.is_some()),
        ),
    ];
    let mounts = status::assess(kernel, mounts);
    let known = mounts
        .iter()
        .filter(|status| status.state != State::Unknown);
    let labelled = known.map(|status| {
        let labels = [
            label("mountpoint", &status.mount.mount_point),
            label("source", &status.mount.source),
        ];
        (format!("{{{}}}", labels.join(",")), status)
    });
    write(&mut out, &mount_metrics, &labelled.collect::<Vec<_>>())?;

    let paths = kernel
        .entries
        .iter()
        .flat_map(|entry| entry.paths.iter().map(move |path| (entry, path)));
    let labelled = paths.map(|(entry, path)| {
        let pair = path.pair;
        let labels = [
            label("entry", &entry.name),
            label("local", pair.local),
            label("remote", pair.remote),
        ];
        (format!("{{{}}}", labels.join(",")), path)
    });
    write(&mut out, &PATH_METRICS, &labelled.collect::<Vec<_>>())?;
    Ok(out)
}

pub fn run(output: Option<&std::path::Path>, out: &mut String) -> Result<()> {
    let kernel = Status::read_if_loaded()?;
    let mounts = kernel.as_ref().map_or(Ok(Vec::new()), status::all_mounts)?;
    let text = format(kernel.as_ref(), &mounts)?;
    let Some(file) = output else {
        *out += &text;
        return Ok(());
    };
    // The collector reads only names that end with ".prom".
    let draft = file.with_extension(format!("{}.new", std::process::id()));
    let written = fs::write(&draft, text).and_then(|()| fs::rename(&draft, file));
    written
        .inspect_err(|_| _ = fs::remove_file(&draft))
        .with_context(|| file.display().to_string())
}
