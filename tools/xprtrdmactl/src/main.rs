// SPDX-License-Identifier: GPL-2.0

//! Sets up, watches and checks multipath. `Documentation/xprtrdmactl.rst` is its manual page.

mod add;
mod applied;
mod apply;
mod check;
mod config;
mod configfs;
mod drain;
mod follow;
mod host;
mod kernel;
mod metrics;
mod mounts;
mod notes;
mod parallel;
mod plan;
mod report;
mod status;
mod text;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use std::{
    io::{self, ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

/// The command itself has failed. 1 and 2 are what `status`, `add`, `check` and `drain` have found.
const FAILED: u8 = 3;

/// The module and the packages have the same.
const VERSION: &str = include_str!("../../../VERSION").trim_ascii();

#[derive(Parser)]
#[command(version = VERSION, about)]
enum Command {
    /// Find and check the paths to a server, write those that pass into the configuration, and apply it
    Add {
        /// The server's port for RDMA [default: that of its mounts, or 20049]
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
        port: Option<u16>,
        /// Give each mount this many connections, and spread NFS 3 and 4.0 over the paths too
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=64))]
        transports: Option<u32>,
        /// What is mounted
        #[arg(value_name = "SERVER:/EXPORT")]
        source: String,
    },
    /// Make the kernel's entries match the configuration, all or nothing
    Apply {
        /// Show what would change, and change nothing
        #[arg(short = 'n', long)]
        dry_run: bool,
        /// Wait this long for adapters and names, then go on without those that are missing
        #[arg(long, value_name = "SECONDS")]
        wait: Option<u16>,
        /// Instead of /etc/xprtrdma_rust.conf and /etc/xprtrdma_rust.conf.d/*.conf
        file: Option<PathBuf>,
    },
    /// Keep what was last applied in step with interfaces and DNS
    Follow,
    /// Show mounts and their paths; exit with 1 if one is degraded, and 2 if one is down
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Try all that a mount needs over each path, and name each remedy
    Check {
        /// The server's port for RDMA [default: that of its mounts, or 20049]
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
        port: Option<u16>,
        /// A name, an address or an entry
        #[arg(value_name = "SERVER[:/EXPORT]")]
        server: String,
    },
    /// Move transports off an adapter or a server's address, and return when they are gone
    Drain {
        /// Give up after this long
        #[arg(long, value_name = "SECONDS", default_value_t = 30)]
        wait: u16,
        /// An interface, an RDMA device, an address or a name
        #[arg(value_name = "LOCAL|REMOTE")]
        end: String,
    },
    /// Use drained paths again
    Undrain {
        /// As for drain [default: all]
        #[arg(value_name = "LOCAL|REMOTE")]
        end: Option<String>,
    },
    /// Print the status in Prometheus's text format
    Metrics {
        /// Replace FILE in one step, for node_exporter's textfile collector
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print what a bug report needs
    Report,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

/// Returns the exit status.
fn run(command: Command, out: &mut String) -> Result<u8> {
    let seconds = |seconds: u16| Duration::from_secs(seconds.into());
    match command {
        Command::Add {
            port,
            transports,
            source,
        } => return add::run(&source, port, transports, out),
        Command::Status { json } => return status::run(json, out),
        Command::Check { port, server } => return check::run(&server, port, out),
        Command::Drain { wait, end } => return drain::drain(&end, seconds(wait), out),
        Command::Apply {
            dry_run,
            wait,
            file,
        } => apply::run(file.as_deref(), dry_run, wait.map(seconds), out)?,
        Command::Follow => follow::run()?,
        Command::Undrain { end } => drain::undrain(end.as_deref(), out)?,
        Command::Metrics { output } => metrics::run(output.as_deref(), out)?,
        Command::Report => report::run(out)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "xprtrdmactl", &mut script);
            out.push_str(&String::from_utf8(script)?);
        }
    }
    Ok(0)
}

fn main() -> ExitCode {
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { FAILED } else { 0 });
        }
    };
    let mut out = String::new();
    let mut result = run(command, &mut out);
    match io::stdout().write_all(out.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => result = Err(error.into()),
        _ => {}
    }
    ExitCode::from(result.unwrap_or_else(|error| {
        text::warn(format_args!("{error:#}"));
        FAILED
    }))
}
