// SPDX-License-Identifier: GPL-2.0

use super::{words::Remote, *};

const CLEAN: &str = "[filer]\nserver = filer.example\nremote = 192.0.2.11-192.0.2.13\n\
                     local = eth0, eth1\ntos = 96\nresend = same-source\n";

/// The values, without where they stand.
fn meaning(text: &str) -> String {
    let sections = parse(text).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    let values = sections.iter().map(|s| {
        (
            &s.name,
            &s.server.items,
            &s.remote.items,
            &s.local.items,
            &s.options,
        )
    });
    format!("{:?}", values.collect::<Vec<_>>())
}

#[test]
fn a_clean_file() {
    let [section] = &parse(CLEAN).unwrap()[..] else {
        panic!()
    };
    let remotes = (11..=13).map(|host| Remote::Address([192, 0, 2, host].into()));
    assert_eq!(section.remote.items, remotes.collect::<Vec<_>>());
    assert_eq!(section.server.items, [Remote::Name("filer.example".into())]);
    assert_eq!(text::join(&section.local.items, " "), "eth0 eth1");
    assert_eq!(
        (section.options.tos, section.options.is_same_source),
        (Some(96), true)
    );
}

#[test]
fn untidy_files_mean_the_same() {
    for (clean, untidy) in [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", " \t\n\n; so\n"),
        ("\n", "# [not] = this\n  "),
        ("[filer]", "\u{feff}[ filer ] ; rack 7"),
        (" = ", "="),
        (" = ", "\u{a0}=\t"),
        ("server = filer.example", "Server = \"Filer.Example\""),
        ("-192.0.2.13", "-13"),
        ("-192.0.2.13", " \u{2013} 192.0.2.13"),
        ("-192.0.2.13", ";192.0.2.12 ::ffff:192.0.2.13,"),
        ("eth0, eth1", "eth0, \\\r\n    eth1"),
        ("eth0, eth1", "'eth0' 'eth1'"),
        ("96", "0X60\nprobe ="),
        ("same-source", "Same-Source"),
    ] {
        assert_eq!(
            meaning(&CLEAN.replace(clean, untidy)),
            meaning(CLEAN),
            "{untidy:?}"
        );
    }
}

#[test]
fn a_mistake_has_its_line_cause_and_remedy() {
    for (line, message) in [
        (
            "remote = 192.0.2.256",
            "'192.0.2.256' is not an address; give four",
        ),
        ("remote = 192.0.2.010", "'192.0.2.010' is not an address;"),
        ("remote = 192.0.2.9-3", "runs backwards; give"),
        ("remote = 192.0.2.9-::1", "is not a range; give"),
        (
            "remote = 192.0.2.1-65",
            "has more than 64 addresses; give fewer",
        ),
        (
            "remote = 2001:db8::1-2001:db9::1",
            "has more than 64 addresses;",
        ),
        (
            "remote = 192.0.2.1-40, 192.0.3.1-40",
            "the list has more than 64",
        ),
        ("remote = 192.0.2.0/24", "is a subnet; give"),
        (
            "remote = filer:/export",
            "give the host without export or port",
        ),
        ("remote = fe80::1", "link-local address; give"),
        (
            "tos = 256",
            "tos cannot be '256'; give a whole number from 0 to 255",
        ),
        ("transports = 0", "from 1 to 64"),
        ("resend = never", "give any or same-source"),
        ("remotes = a", "there is no setting 'remotes'; give"),
        ("server = other", "server was set in line 2 already;"),
        ("eth1", "'eth1' has no '=';"),
        ("[other", "does not end with ']';"),
        ("[../other]", "cannot name an entry;"),
        ("[other]", "[other] has no server; add"),
    ] {
        let error = parse(&format!("[filer]\r\nserver = filer\r\n\r\n{line}\r\n"))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("conf:4: ") && error.contains(message),
            "{line}: {error}"
        );
    }
    let error = |text| parse(text).unwrap_err().to_string();
    assert!(error("server = filer").starts_with("conf:1: server is in no section"));
    assert!(error("[\0f\0]\0").starts_with("conf:1: the file is UTF-16"));
    assert_eq!(error("[filer]\ntos = x\nprobe = y").lines().count(), 2);
}

#[test]
fn a_later_file_overrides_an_earlier_one() {
    let mut reader = Reader::default();
    reader.read("first", CLEAN.as_bytes());
    reader.read("second", b"# M\xfcller\n[FILER]\ntos = 8");
    let [section] = &reader.finish().unwrap()[..] else {
        panic!()
    };
    assert_eq!(
        (section.options.tos, section.remote.items.len()),
        (Some(8), 3)
    );
}
