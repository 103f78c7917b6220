// SPDX-License-Identifier: GPL-2.0

//! What a path test asks a server, and what it makes of the answers.

use crate::{
    proto::{
        identity::{compare, Answer, Comparison::*, Method, Question},
        wire::{Writer, Xid},
    },
    support::{check, xdr},
};
use proptest::{collection::vec, prelude::*};

const NO_AUTH: [u32; 4] = [0; 4];
const HANDLE: [u32; 3] = [6, 0x0102_0304, 0x0506_0000];

fn question(version: u32, auth: &[u32], arguments: &[u32]) -> Question {
    let call = xdr(&[&[7, 0, 2, 100003, version, 1], auth, arguments].concat());
    Question::from_call(&call, false).unwrap()
}

fn gss(service: u32) -> [u32; 9] {
    [6, 20, 1, 0, 9, service, 0, 6, 0]
}

fn encoded(question: &Question) -> Vec<u8> {
    let mut bytes = vec![0; 1024];
    let mut out = Writer(&mut bytes);
    question.encode(Xid(1), &mut out).unwrap();
    let len = 1024 - out.0.len();
    bytes[..len].to_vec()
}

fn reply(results: &[u32]) -> Vec<u8> {
    xdr(&[&[1, 1, 0, 0, 0, 0], results].concat())
}

#[test]
fn the_question_follows_the_mount() {
    let putfh = |minor| [&[0, minor, 2, 22], &HANDLE[..]].concat();
    let in_integrity = [&[99, 9], &HANDLE[..]].concat();
    for (question, method, has_sessions, has_handle) in [
        (
            question(3, &NO_AUTH, &HANDLE),
            Method::Attributes3,
            false,
            true,
        ),
        (
            question(3, &gss(1), &HANDLE),
            Method::Attributes3,
            false,
            true,
        ),
        (
            question(3, &gss(2), &in_integrity),
            Method::Attributes3,
            false,
            true,
        ),
        (question(3, &gss(3), &HANDLE), Method::None, false, false),
        (
            question(4, &NO_AUTH, &putfh(0)),
            Method::Attributes4,
            false,
            true,
        ),
        (
            question(4, &NO_AUTH, &[0, 0, 1, 35]),
            Method::Owner,
            false,
            false,
        ),
        (question(4, &NO_AUTH, &putfh(2)), Method::Owner, true, false),
    ] {
        assert_eq!(
            (question.method, question.has_sessions),
            (method, has_sessions)
        );
        let has = encoded(&question)
            .windows(12)
            .any(|part| part == xdr(&HANDLE));
        assert_eq!(has, has_handle, "{method:?}");
    }
    assert!(Question::from_call(&xdr(&[7, 0, 2, 100003, 3, 0, 0, 0, 0, 0]), false).is_none());
}

#[test]
fn only_evidence_counts_against_a_server() {
    let attributes = |fileid, size, changed| {
        let mut words = [0; 22];
        (words[7], words[15], words[20]) = (size, fileid, changed);
        reply(&words)
    };
    let (old, new) = (attributes(5, 1, 100), attributes(5, 2, 102));
    let question = question(3, &NO_AUTH, &HANDLE);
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
        (&reply(&[70]), &reply(&[70]), &reply(&[70]), Inconclusive),
        (&reply(&[13]), &reply(&[13]), &reply(&[13]), Same),
        (&reply(&[13]), &reply(&[70]), &reply(&[13]), Different),
    ] {
        let [before, answer, after] = [before, answer, after].map(|bytes| question.decode(bytes));
        assert_eq!(
            compare(before, answer, after),
            expected,
            "{before:?} {answer:?}"
        );
    }
}

#[test]
fn the_nodes_of_a_cluster_have_one_owner() {
    let question = question(4, &NO_AUTH, &[0, 1, 1, 53]);
    let node = |minor, major| {
        reply(&[
            0, 0, 1, 42, 0, 1, minor, 1, 0, 0, 0, minor, 4, major, 4, 8, 0,
        ])
    };
    let (first, second, stranger) = (node(1, 7), node(2, 7), node(1, 9));
    let first = question.decode(&first);
    assert!(matches!(first, Answer::Found(..)));
    assert_eq!(compare(first, question.decode(&second), first), Same);
    assert_eq!(compare(first, question.decode(&stranger), first), Different);
}

#[test]
fn nfs_4_0_needs_both_the_owner_and_the_file_to_agree() {
    let question = question(4, &NO_AUTH, &[&[0, 0, 2, 22], &HANDLE[..]].concat());
    for (owner, file, expected) in [
        (Same, Same, Same),
        (Different, Same, Different),
        (Same, Different, Different),
        (Inconclusive, Same, Inconclusive),
    ] {
        let comparison = question.compare_by(|asked| match asked.method {
            Method::Owner => owner,
            _ => file,
        });
        assert_eq!(comparison, expected, "{owner:?} {file:?}");
    }
}

/// The nodes of a cluster serve the same files under different owners.
#[test]
fn nfs_3_goes_by_the_file_alone() {
    let comparison = question(3, &NO_AUTH, &HANDLE).compare_by(|asked| match asked.method {
        Method::Attributes3 => Same,
        _ => Different,
    });
    assert_eq!(comparison, Same);
}

#[test]
fn any_reply_agrees_with_itself() {
    let questions = [
        question(3, &NO_AUTH, &HANDLE),
        question(4, &NO_AUTH, &[&[0, 0, 2, 22], &HANDLE[..]].concat()),
        question(4, &NO_AUTH, &[0, 1, 1, 53]),
    ];
    let word = prop_oneof![6 => Just(0), 3 => 0..13u32, 1 => any::<u32>()];
    check((vec(word, 0..30), 0..3usize), |(words, which)| {
        let bytes = reply(&words);
        let answer = questions[which].decode(&bytes);
        prop_assert_ne!(compare(answer, answer, answer), Different);
        Ok(())
    });
}
