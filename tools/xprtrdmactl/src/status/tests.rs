// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::{host::tests::host, metrics};

const MOUNTS: &[u8] = b"filer:/export /mnt/a\\040\"b\\012\\134\xff nfs4 rw,vers=4.2,proto=rdma,port=20049,addr=192.0.2.1 0 0
filer:/export /mnt/tcp nfs4 rw,vers=4.2,proto=tcp,addr=192.0.2.1 0 0";
const DOWN: &str = "down cause=retries exceeded; check";
const CONNECTED: &str = "connected local=192.0.2.2 remote=192.0.2.1 path=listed";
const HOLDING: &str = "held=3 held_local=198.51.100.2 held_remote=198.51.100.1 held_age=70";
const FAILING: &str = "connecting cause=no answer";

/// Each argument is a state, and what follows it on the line.
fn kernel(first: &str, second: &str, transport: &str) -> Status {
    let counters = "age=3 transports=1 calls=7 bytes=4000000 errors=0 failovers=0 rtt_us=400";
    let drained = u8::from(second.contains("drained"));
    Status::parse(&format!(
        "format version=1\nfuture line=1
entry name=a\\042\\033b server=192.0.2.1,198.51.100.1 transports=2 resend=any managed=1 future=1
path local=192.0.2.2 remote=192.0.2.1 {counters} drained=0 state={first}
path local=198.51.100.2 remote=198.51.100.1 {counters} drained={drained} state={second}
transport id=1 switch=1 server=192.0.2.1 port=20049 age=1 connects=1 sends=7 state={transport}"
    ))
    .unwrap()
}

#[test]
fn the_state_of_a_mount() {
    for (first, second, transport, state) in [
        ("up", "untested", CONNECTED, State::Ok),
        ("up", "up", "idle", State::Ok),
        ("up", "down drained", CONNECTED, State::Ok),
        ("up", DOWN, CONNECTED, State::Degraded),
        ("up", "refused", "idle", State::Degraded),
        (
            "up",
            "down drained",
            &format!("{CONNECTED} {HOLDING}"),
            State::Degraded,
        ),
        ("up", "up", FAILING, State::Down),
        (DOWN, DOWN, CONNECTED, State::Down),
    ] {
        let (kernel, mounts) = (kernel(first, second, transport), mounts::parse(MOUNTS));
        let states: Vec<_> = assess(&kernel, &mounts)
            .iter()
            .map(|mount| mount.state)
            .collect();
        assert_eq!(states, [state], "{first}, {second}, {transport}");
    }
}

#[test]
fn the_text_names_the_cause_and_obeys_no_name() {
    let short = format!("{CONNECTED} session_slots=64 slot_shortages=3 slot_shortage_age=1");
    let (kernel, mut earlier) = (kernel("up", DOWN, &short), kernel("up", "up", CONNECTED));
    earlier.entries[0].paths[0].bytes = 0;
    let printer = print::Printer {
        kernel: &kernel,
        earlier: &earlier,
        elapsed: Duration::from_secs(2),
        host: &host(),
    };
    let mut out = String::new();
    printer
        .print(&assess(&kernel, &mounts::parse(MOUNTS)), &mut out)
        .unwrap();
    let [mount, up, down, slots] = out.lines().collect::<Vec<_>>()[..] else {
        panic!("{out}")
    };
    assert_eq!(
        mount,
        r#"/mnt/a "b\n\\xff  filer:/export  NFS 4.2  DEGRADED, 1 of 2 paths"#
    );
    assert_eq!(
        up,
        "  eth0 rdma0  192.0.2.2     -> 192.0.2.1     up    1 transport  2.0 MB/s  0.4 ms"
    );
    assert!(down.starts_with("  eth1 rdma1  198.51.100.2  -> 198.51.100.1  down  since "));
    assert!(down.ends_with(": retries exceeded; check"));
    assert!(slots.starts_with("  short of session slots: all 64"));
}

#[test]
fn names_stay_text_in_labels() {
    let text =
        metrics::format(Some(&kernel("up", DOWN, CONNECTED)), &mounts::parse(MOUNTS)).unwrap();
    for line in [
        r#"xprtrdma_rust_mount_degraded{mountpoint="/mnt/a \"b\n\\\\xff",source="filer:/export"} 1"#,
        "xprtrdma_rust_path_up{entry=\"a\\\"\x1bb\",local=\"198.51.100.2\",remote=\"198.51.100.1\"} 0",
    ] {
        assert!(text.lines().any(|written| written == line), "{text}");
    }
}

#[test]
fn held_changes_are_shown_with_what_releases_them() {
    let mut kernel = kernel(
        "up",
        DOWN,
        &format!("{CONNECTED} {HOLDING} cause=no answer"),
    );
    kernel.entries[0].resend = "same-source".into();
    let (mounts, mut out) = (mounts::parse(MOUNTS), String::new());
    let printer = print::Printer {
        kernel: &kernel,
        earlier: &kernel,
        elapsed: INTERVAL,
        host: &host(),
    };
    printer.print(&assess(&kernel, &mounts), &mut out).unwrap();
    for part in [
        "waiting: 3 changes for the path 198.51.100.2 -> 198.51.100.1, since ",
        "Repair the path",
        "take the path out of its section, or add 'resend = any'",
        "65 s after its connection ended, and may then run twice",
    ] {
        assert!(out.contains(part), "{out}");
    }
    let json = &serde_json::to_value(&kernel).unwrap()["transports"][0];
    for field in HOLDING.split(' ') {
        let (key, value) = field.split_once('=').unwrap();
        assert_eq!(json[key].to_string().trim_matches('"'), value);
    }
    let metrics = metrics::format(Some(&kernel), &mounts).unwrap();
    assert!(metrics
        .lines()
        .any(|l| l.contains("mount_held_calls{") && l.ends_with(" 3")));
}

#[test]
fn an_entry_that_was_made_by_hand_gets_its_own_remedy() {
    let mut kernel = kernel("up", "up", CONNECTED);
    let mounts = mounts::parse(b"filer:/a /a nfs rdma,vers=3,addr=192.0.2.1 0 0");
    kernel.entries[0].managed = false;
    assert_eq!(all_notes(&kernel, &mounts), [""; 0]);
    let line = "entry name=a server=192.0.2.1 transports=2 transports_set=0 resend=any managed=0";
    kernel.entries[0].transports_set = Status::parse(line).unwrap().entries[0].transports_set;
    assert!(
        all_notes(&kernel, &mounts)[0].contains("write 2 to /sys/kernel/config/xprtrdma_rust/a")
    );
}
