// SPDX-License-Identifier: GPL-2.0

//! What a path test asks a server, and what it makes of the answers.

use crate::{
    nfs::{
        session::Session,
        trunking::{
            compare, compare_exports, encode_null, Comparison::*, Fingerprint, QueryResult,
            Subject, TrunkingQuery,
        },
    },
    proto::{header::Xid, xdr::Writer},
    support::{check, xdr},
};
use proptest::{collection::vec, prelude::*};

const NO_AUTH: [u32; 4] = [0; 4];
const HANDLE: [u32; 3] = [6, 0x0102_0304, 0x0506_0000];
const SESSION: Session = Session {
    id: [0xa, 0xb, 0xc, 0xd],
    minor_version: 2,
};

fn file(version: u32) -> Subject<'static> {
    Subject::File {
        version,
        handle: &[1, 2, 3, 4, 5, 6],
    }
}

fn about_file(version: u32) -> TrunkingQuery {
    TrunkingQuery::about(file(version)).unwrap()
}

fn gss(service: u32) -> [u32; 9] {
    [6, 20, 1, 0, 9, service, 0, 6, 0]
}

fn encoded(query: &TrunkingQuery) -> Vec<u8> {
    let mut bytes = vec![0; 1024];
    let mut out = Writer(&mut bytes);
    query.encode(Xid(1), &mut out).unwrap();
    let len = 1024 - out.0.len();
    bytes[..len].to_vec()
}

fn reply(results: &[u32]) -> Vec<u8> {
    xdr(&[&[1, 1, 0, 0, 0, 0], results].concat())
}

#[test]
fn a_call_shows_its_file_or_its_session() {
    let putfh = |minor| [&[0, minor, 2, 22], &HANDLE[..]].concat();
    // It has a tag of five bytes.
    let sequence = [5, 9, 9, 2, 3, 53, 0xa, 0xb, 0xc, 0xd];
    let signed = |arguments: &[u32]| [&[99, 9], arguments].concat();
    let session = Subject::Session(SESSION);
    let cases: [(_, &[u32], &[u32], _); 16] = [
        ([100003, 3, 7], &NO_AUTH, &HANDLE, file(3)),
        ([100227, 3, 1], &NO_AUTH, &HANDLE, file(3)),
        ([100003, 3, 1], &gss(1), &HANDLE, Subject::Kerberos),
        ([100003, 4, 1], &gss(2), &signed(&putfh(0)), file(4)),
        ([100003, 3, 1], &gss(3), &HANDLE, Subject::Kerberos),
        ([100003, 3, 1], &NO_AUTH, &HANDLE[..2], Subject::Nothing),
        ([100003, 3, 0], &NO_AUTH, &HANDLE, Subject::Nothing),
        ([100003, 4, 0], &gss(3), &[], Subject::Nothing),
        ([100003, 4, 1], &NO_AUTH, &putfh(0), file(4)),
        ([100003, 4, 1], &NO_AUTH, &putfh(2), Subject::Nothing),
        ([100003, 4, 1], &NO_AUTH, &[0, 0, 1, 35], Subject::Nothing),
        ([100003, 4, 1], &NO_AUTH, &sequence, session),
        ([100003, 4, 1], &gss(1), &sequence, session),
        ([100003, 4, 1], &gss(2), &signed(&sequence), session),
        ([100003, 4, 1], &gss(3), &sequence, Subject::Kerberos),
        ([100003, 4, 1], &NO_AUTH, &sequence[..9], Subject::Nothing),
    ];
    for (procedure, auth, arguments, expected) in cases {
        let call = xdr(&[&[7, 0, 2][..], &procedure, auth, arguments].concat());
        assert_eq!(
            Subject::of(&call),
            expected,
            "{procedure:?} {auth:?} {arguments:?}"
        );
    }
}

#[test]
fn questions_are_the_rfcs_calls() {
    let call = |version, procedure, arguments: &[u32]| {
        let root = [1, 20, 0, 0, 0, 0, 0, 0, 0];
        xdr(&[&[1, 0, 2, 100003, version, procedure][..], &root, arguments].concat())
    };
    assert_eq!(encoded(&about_file(3)), call(3, 1, &HANDLE));
    let getattr = [&[0, 0, 2, 22], &HANDLE[..], &[9, 2, 0x10_0100, 0x10_0000]].concat();
    assert_eq!(encoded(&about_file(4)), call(4, 1, &getattr));
    let sequence = [0, 2, 1, 53, 0xa, 0xb, 0xc, 0xd, 1, u32::MAX, 0, 0];
    assert_eq!(
        encoded(&TrunkingQuery::Session(SESSION)),
        call(4, 1, &sequence)
    );

    for (query, version) in [
        (None, 3),
        (Some(about_file(3)), 3),
        (Some(TrunkingQuery::Session(SESSION)), 4),
    ] {
        let mut bytes = [0xff; 60];
        encode_null(query.as_ref(), Xid(1), &mut Writer(&mut bytes)).unwrap();
        assert_eq!(bytes[..], call(version, 0, &[]));
    }
}

#[test]
fn a_question_has_the_subject_that_it_is_about() {
    check((vec(any::<u8>(), 0..140), 3..=4u32), |(handle, version)| {
        let subject = Subject::File {
            version,
            handle: &handle,
        };
        let call = TrunkingQuery::about(subject).map(|query| encoded(&query));
        let expected = (handle.len() <= 128).then_some(subject);
        prop_assert_eq!(call.as_deref().map(Subject::of), expected);
        Ok(())
    });
}

#[test]
fn only_badslot_shows_that_a_server_has_the_session() {
    let query = TrunkingQuery::Session(SESSION);
    let sequence = |status| reply(&[status, 0, 1, 53, status]);
    assert!(matches!(
        query.decode(&sequence(10053)),
        QueryResult::Found(..)
    ));
    for status in [0, 10008, 10021, 10052, 10078] {
        assert_eq!(query.decode(&sequence(status)), QueryResult::Failed(status));
    }
    assert_eq!(query.decode(&xdr(&[1, 1, 1, 1, 5])), QueryResult::Denied);
    assert_eq!(
        query.decode(&xdr(&[1, 1, 0, 0, 0, 2, 10053])),
        QueryResult::Denied
    );
    assert_eq!(query.decode(&reply(&[])), QueryResult::Unreadable);

    assert_eq!(
        query.identify(true, |_| panic!("it needs no reference")),
        Same
    );
    for (with_reference, expected) in [
        (Some(Different), Different),
        (Some(Unconfirmed), Inconclusive),
        (None, Inconclusive),
    ] {
        assert_eq!(query.identify(false, |_| with_reference), expected);
    }
}

#[test]
fn only_evidence_counts_against_a_server() {
    let attributes = |fileid, size, changed| {
        let mut words = [0; 22];
        (words[7], words[15], words[20]) = (size, fileid, changed);
        reply(&words)
    };
    let (old, new) = (attributes(5, 1, 100), attributes(5, 2, 102));
    let query = about_file(3);
    for (before, answer, after, expected) in [
        (&old, &old, &old, Same),
        (&old, &attributes(5, 9, 101), &new, Same),
        (&old, &attributes(5, 1, 99), &new, Inconclusive),
        (&old, &new, &old, Different),
        (&old, &attributes(6, 1, 100), &new, Different),
        (&old, &reply(&[70]), &old, Different),
        (&old, &reply(&[13]), &old, Different),
        (&old, &reply(&[10008]), &old, Inconclusive),
        (&old, &reply(&[70]), &reply(&[70]), Inconclusive),
        (&reply(&[70]), &reply(&[70]), &reply(&[70]), StaleHandle),
        (&reply(&[13]), &reply(&[13]), &reply(&[13]), Unconfirmed),
        (&reply(&[13]), &reply(&[70]), &reply(&[13]), Inconclusive),
    ] {
        let [before, answer, after] = [before, answer, after].map(|bytes| query.decode(bytes));
        assert_eq!(
            compare(before, answer, after),
            expected,
            "{before:?} {answer:?}"
        );
    }
}

#[test]
fn an_owner_is_its_minor_id_its_major_id_and_its_scope() {
    let node = |client, minor, major, scope| {
        reply(&[
            0, 0, 1, 42, 0, 1, client, 1, 0, 0, 0, minor, 4, major, 4, scope, 0,
        ])
    };
    let first = node(1, 1, 7, 8);
    let first = TrunkingQuery::Owner.decode(&first);
    for (other, expected) in [
        (node(2, 1, 7, 8), Same),
        (node(1, 2, 7, 8), Different),
        (node(1, 1, 9, 8), Different),
        (node(1, 1, 7, 9), Different),
    ] {
        assert_eq!(
            compare(first, TrunkingQuery::Owner.decode(&other), first),
            expected
        );
    }
}

#[test]
fn nfs_4_0_s_attributes_are_split_into_name_and_time() {
    let attributes = |bitmap: &[u32], values: &[u32]| {
        let lengths = [bitmap.len() as u32, 4 * values.len() as u32];
        reply(
            &[
                &[0, 0, 2, 22, 0, 9, 0, lengths[0]],
                bitmap,
                &[lengths[1]],
                values,
            ]
            .concat(),
        )
    };
    let (name, time) = (xdr(&[1, 2, 3, 4, 5, 6]), xdr(&[7, 8, 9]));
    let with_time = attributes(&[0x10_0100, 0x10_0000], &[1, 2, 3, 4, 5, 6, 7, 8, 9]);
    assert_eq!(
        about_file(4).decode(&with_time),
        QueryResult::Found(&name, &time)
    );
    let without = attributes(&[0x10_0100], &[1, 2, 3, 4, 5, 6]);
    assert_eq!(
        about_file(4).decode(&without),
        QueryResult::Found(&name, &[])
    );
}

#[test]
fn nfs_4_0_needs_both_the_owner_and_the_file_to_agree() {
    for (owner, file, expected) in [
        (Same, Same, Same),
        (Different, Same, Different),
        (Same, Different, Different),
        (Inconclusive, Same, Inconclusive),
        // Neither server speaks NFSv4.1.
        (Unconfirmed, Same, Same),
        (Unconfirmed, Unconfirmed, Inconclusive),
    ] {
        let comparison = about_file(4).identify(true, |asked| match asked {
            TrunkingQuery::Owner => Some(owner),
            _ => Some(file),
        });
        assert_eq!(comparison, expected, "{owner:?} {file:?}");
    }
}

/// The nodes of a cluster serve the same files under different owners.
#[test]
fn nfs_3_goes_by_the_file_alone() {
    let comparison = about_file(3).identify(true, |asked| match asked {
        TrunkingQuery::File { .. } => Some(Same),
        _ => Some(Different),
    });
    assert_eq!(comparison, Same);
}

#[test]
fn without_a_reference_a_file_proves_nothing() {
    for version in [3, 4] {
        assert_eq!(about_file(version).identify(true, |_| None), Unconfirmed);
        assert_eq!(about_file(version).identify(false, |_| None), Inconclusive);
    }
}

#[test]
fn any_reply_agrees_with_itself() {
    let queries = [
        about_file(3),
        about_file(4),
        TrunkingQuery::Owner,
        TrunkingQuery::Session(SESSION),
    ];
    let word = prop_oneof![6 => Just(0), 3 => 0..13u32, 1 => any::<u32>()];
    check(
        (vec(word, 0..30), 0..4usize, 0..4usize),
        |(words, which, cut)| {
            let bytes = reply(&words);
            let answer = queries[which].decode(&bytes[..bytes.len() - cut]);
            prop_assert_ne!(compare(answer, answer, answer), Different);
            Ok(())
        },
    );
}

#[test]
fn any_call_shows_only_what_is_in_it() {
    let word =
        prop_oneof![6 => 0..4u32, 2 => prop_oneof![Just(6), Just(22), Just(53)], 1 => any::<u32>()];
    check(
        (3..=4u32, vec(word, 0..24), vec(any::<u8>(), 0..8)),
        |(version, words, tail)| {
            let call = [xdr(&[7, 0, 2, 100003, version, 1]), xdr(&words), tail].concat();
            let shown = match Subject::of(&call) {
                Subject::Session(session) => xdr(&session.id),
                Subject::File { handle, .. } => handle.to_vec(),
                Subject::Kerberos | Subject::Nothing => return Ok(()),
            };
            prop_assert!((24..=call.len()).any(|at| call[at..].starts_with(&shown)));
            Ok(())
        },
    );
}

#[test]
fn every_export_must_agree_unless_the_mounted_address_has_lost_it() {
    let all = |first, others: &[_]| compare_exports(first, others.iter().copied());
    assert_eq!(
        all(Same, &[Some(Same), Some(StaleHandle), Some(Unconfirmed)]),
        (Same, 3)
    );
    assert_eq!(all(Same, &[Some(Same), Some(Different)]), (Different, 1));
    assert_eq!(
        all(Same, &[Some(Inconclusive), Some(Same)]),
        (Inconclusive, 0)
    );
    assert_eq!(all(Same, &[None]), (Inconclusive, 0));
    assert_eq!(all(Different, &[Some(Same)]), (Different, 0));
    assert_eq!(all(Unconfirmed, &[None]), (Unconfirmed, 0));
}

#[test]
fn a_server_is_known_again_by_its_names_and_a_time_that_has_not_gone_back() {
    let of = |file: &[u8], changed: u8, owner: &[u8]| {
        let mut fingerprint = Fingerprint::default();
        fingerprint.add(QueryResult::Found(file, &[0, 0, 0, changed]));
        fingerprint.add(QueryResult::Found(owner, &[]));
        fingerprint
    };
    let earlier = of(b"root", 5, b"one");
    assert!(of(b"root", 5, b"one").follows(&earlier));
    assert!(of(b"root", 6, b"one").follows(&earlier));
    assert!(!of(b"root", 4, b"one").follows(&earlier));
    assert!(!of(b"toor", 5, b"one").follows(&earlier));
    assert!(!of(b"root", 5, b"two").follows(&earlier));
    assert!(!earlier.follows(&Fingerprint::default()));
}
