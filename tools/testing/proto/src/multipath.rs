// SPDX-License-Identifier: GPL-2.0

//! Reading an entry's files.

use crate::{
    policy::path_list::{
        parse_addresses, parse_check, parse_pairs, parse_probe, parse_resend, parse_tos,
        parse_transports, BadLine, Mistake, Pair, Resend,
    },
    support::check,
};
use proptest::{collection::vec, prelude::*};
use std::net::{Ipv4Addr, Ipv6Addr};

fn pair(number: u8, is_ipv6: bool) -> Pair {
    let host = |host: u8| match is_ipv6 {
        true => Ipv6Addr::new(0x2001, 0xdb8, number.into(), 0, 0, 0, 0, host.into()).into(),
        false => Ipv4Addr::new(10, 0, number, host).into(),
    };
    Pair {
        local: host(2),
        remote: host(1),
    }
}

fn mistake_in(text: &str) -> Option<(usize, Mistake)> {
    parse_pairs(text.as_bytes())
        .find_map(Result::err)
        .map(without_remedy)
}

fn without_remedy(line: BadLine) -> (usize, Mistake) {
    (line.number, line.mistake.split(';').next().unwrap())
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (line, mistake) in [
        ("10.0.0.2", "not a pair"),
        ("10.0.0.2,10.0.0.1", "not a pair"),
        ("10.0.0.2 10.0.0.1 10.0.0.3", "not a pair"),
        ("10.0.0.2/24 10.0.0.1", "malformed address"),
        ("10.0.0.2 10.0.0.1:20049", "malformed address"),
        ("10.0.0.2 010.0.0.1", "malformed address"),
        ("client server", "malformed address"),
        (
            "0.0.0.0 10.0.0.1",
            "a wildcard or multicast address names no host",
        ),
        (
            "::2 ff02::1",
            "a wildcard or multicast address names no host",
        ),
        (
            "fe80::2 fe80::1",
            "link-local IPv6 addresses are not supported",
        ),
        ("10.0.0.2 2001:db8::1", "mixed families"),
        ("::ffff:10.0.9.2 10.0.9.1", "the path is listed twice"),
    ] {
        let text = format!("10.0.9.2 10.0.9.1\r\n\r\n{line}\r\n");
        assert_eq!(mistake_in(&text), Some((3, mistake)), "{line}");
    }
}

#[test]
fn the_65th_path_is_refused() {
    let list = |count| {
        (0..count).fold(String::new(), |all, n| {
            all + &format!("{}\n", pair(n, false))
        })
    };
    assert_eq!(mistake_in(&list(64)), None);
    assert_eq!(mistake_in(&list(65)), Some((65, "more than 64 paths")));
}

#[test]
fn lists_of_addresses() {
    let read = |text: &str| {
        let lines = parse_addresses(text.as_bytes());
        lines.collect::<Result<Vec<_>, _>>().map_err(without_remedy)
    };
    let both = vec![Ipv6Addr::LOCALHOST.into(), pair(1, false).remote];
    assert_eq!(read(" \r\n"), Ok(Vec::new()));
    assert_eq!(read("[::1]\r\n\r\n 10.0.1.1"), Ok(both));
    assert_eq!(read("::1\nfiler"), Err((2, "malformed address")));
    assert_eq!(read(&"::1\n".repeat(96)).map(|all| all.len()), Ok(96));
    assert_eq!(
        read(&"::1\n".repeat(97)),
        Err((97, "more than 96 addresses"))
    );
}

#[test]
fn single_values() {
    assert_eq!(parse_transports(b" \r\n"), Ok(None));
    assert_eq!(parse_transports(b"64\n"), Ok(Some(64)));
    assert!(parse_transports(b"0").is_err() && parse_transports(b"65").is_err());
    assert_eq!(parse_probe(b"3600"), Ok(Some(3600)));
    assert!(parse_probe(b"3601").is_err());
    assert_eq!(
        parse_check(b"10.0.1.2 \t10.0.1.1  20049\r\n"),
        Ok(Some((pair(1, false), 20049)))
    );
    for bad in [
        "10.0.1.2 10.0.1.1",
        "10.0.1.2 10.0.1.1 0",
        "10.0.1.1 20049",
        "20049",
    ] {
        assert!(parse_check(bad.as_bytes()).is_err(), "{bad}");
    }
    assert_eq!(parse_tos(b"\n0x60 \r\n"), Ok(Some(96)));
    assert_eq!(
        parse_resend(b" Same-Source\r\n"),
        Ok(Some(Resend::SameSource))
    );
    assert_eq!(parse_resend(b"any"), Ok(Some(Resend::Any)));
    assert!(parse_resend(b"same").is_err());
    for bad in ["256", "-1", "9 6", "96\n96"] {
        assert!(parse_tos(bad.as_bytes()).is_err(), "{bad}");
    }
}

#[test]
fn untidy_text_reads_like_clean() {
    let one_of = |choices: &'static [&str]| proptest::sample::select(choices);
    let line = (
        any::<bool>(),
        one_of(&["", " ", "\n\t", " \r\n"]),
        one_of(&[" ", "\t", " \t "]),
        one_of(&["\n", "\r\n", "\t \r\n"]),
    );
    check(vec(line, 0..8), |lines| {
        let (mut text, mut pairs) = (String::new(), Vec::new());
        for (number, (is_ipv6, before, between, after)) in (0..).zip(lines) {
            let pair = pair(number, is_ipv6);
            text += &format!("{before}{}{between}{}{after}", pair.local, pair.remote);
            pairs.push(pair);
        }
        let read: Result<Vec<_>, _> = parse_pairs(text.as_bytes()).collect();
        assert_eq!(read, Ok(pairs));
        Ok(())
    });
}
