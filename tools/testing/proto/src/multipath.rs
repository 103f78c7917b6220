// SPDX-License-Identifier: GPL-2.0

//! Reading an entry's files, and spreading transports over its paths.

use crate::{
    proto::{
        balance::{rest, to_connect, to_move_to, Condition, Standing},
        path_list::{parse, parse_server, parse_tos, Mistake, Pair},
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
    let line = parse(text.as_bytes()).err()?;
    Some((line.number, line.mistake))
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (line, mistake) in [
        ("10.0.0.2", Mistake::NotAPair),
        ("10.0.0.2,10.0.0.1", Mistake::NotAPair),
        ("10.0.0.2 10.0.0.1 10.0.0.3", Mistake::NotAPair),
        ("10.0.0.2/24 10.0.0.1", Mistake::MalformedAddress),
        ("10.0.0.2 10.0.0.1:20049", Mistake::MalformedAddress),
        ("10.0.0.2 010.0.0.1", Mistake::MalformedAddress),
        ("client server", Mistake::MalformedAddress),
        ("0.0.0.0 10.0.0.1", Mistake::NotAHost),
        ("::2 ff02::1", Mistake::NotAHost),
        ("fe80::2 fe80::1", Mistake::LinkLocal),
        ("10.0.0.2 2001:db8::1", Mistake::MixedFamilies),
        ("::ffff:10.0.9.2 10.0.9.1", Mistake::Repeated),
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
    assert_eq!(mistake_in(&list(65)), Some((65, Mistake::TooMany)));
}

#[test]
fn single_values() {
    assert_eq!(parse_server(b" \r\n"), Ok(None));
    assert_eq!(
        parse_server(b"[::1]\n"),
        Ok(Some(Ipv6Addr::LOCALHOST.into()))
    );
    assert_eq!(parse_tos(b"\n0x60 \r\n"), Ok(Some(96)));
    for bad in ["256", "-1", "9 6", "96\n96"] {
        assert!(parse_tos(bad.as_bytes()).is_err(), "{bad}");
    }
}

#[test]
fn a_flapping_path_rests_ever_longer() {
    let rests = std::iter::successors(Some(0), |&last| Some(rest(last, 5_000)));
    let rests: Vec<_> = rests.skip(1).take(6).collect();
    assert_eq!(rests, [2_000, 4_000, 8_000, 16_000, 30_000, 30_000]);
    assert_eq!(rest(30_000, 60_000), 2_000);
}

/// How the transport in `seats[me]` sees the paths.
fn standings<'a>(
    paths: &'a [Condition],
    seats: &'a [usize],
    me: usize,
) -> impl Iterator<Item = (usize, Standing)> + 'a {
    paths.iter().enumerate().map(move |(at, &condition)| {
        let is_current = seats.get(me) == Some(&at);
        let all = seats.iter().filter(|&&seat| seat == at).count() as u32;
        let others = all - u32::from(is_current);
        let standing = Standing {
            condition,
            others,
            is_current,
        };
        (at, standing)
    })
}

/// Whether all `seats` are on `usable` paths, and no two of those differ by more than one.
fn is_even(paths: &[Condition], seats: &[usize], usable: impl Fn(Condition) -> bool) -> bool {
    let loads = (0..paths.len())
        .filter(|&at| usable(paths[at]))
        .map(|at| seats.iter().filter(|&&seat| seat == at).count());
    let loads: Vec<_> = loads.collect();
    loads.iter().sum::<usize>() == seats.len()
        && loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1
}

fn conditions() -> impl Strategy<Value = Vec<Condition>> {
    let condition = prop_oneof![
        Just(Condition::Up),
        Just(Condition::Untested),
        (0..9u64).prop_map(Condition::Down),
    ];
    vec(condition, 1..6)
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
        assert_eq!(parse(text.as_bytes()).unwrap().collect::<Vec<_>>(), pairs);
        Ok(())
    });
}

#[test]
fn new_transports_spread_evenly() {
    check((conditions(), 1..17usize), |(paths, count)| {
        let mut seats = Vec::new();
        for me in 0..count {
            seats.push(to_connect(standings(&paths, &seats, me)).unwrap());
        }
        let age = |condition: &Condition| match *condition {
            Condition::Down(age) => Some(age),
            _ => None,
        };
        match paths.iter().all(|path| age(path).is_some()) {
            true => assert_eq!(age(&paths[seats[0]]), paths.iter().filter_map(age).max()),
            false => assert!(is_even(&paths, &seats, |path| age(&path).is_none())),
        }
        Ok(())
    });
}

#[test]
fn moves_end_in_balance() {
    check(
        (conditions(), vec(0..7usize, 1..17)),
        |(paths, mut seats)| {
            let mut moves = 0;
            while let Some((me, to)) = (0..seats.len())
                .find_map(|me| Some((me, to_move_to(standings(&paths, &seats, me))?)))
            {
                seats[me] = to;
                moves += 1;
                assert!(moves <= 2 * seats.len());
            }
            match paths.contains(&Condition::Up) {
                true => assert!(is_even(&paths, &seats, |path| path == Condition::Up)),
                false => assert_eq!(moves, 0),
            }
            Ok(())
        },
    );
}
