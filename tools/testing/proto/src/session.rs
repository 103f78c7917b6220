// SPDX-License-Identifier: GPL-2.0

//! Reading the session's slots from SEQUENCE, as RFC 8881 lays it out in section 18.46.

use crate::{
    proto::session::{slots_granted, slots_used},
    support::check,
};
use proptest::{collection::vec, prelude::*};

const SESSION_AND_SEQUENCE: [u32; 5] = [0xa, 0xb, 0xc, 0xd, 77];
/// No tag, minor version 2, and one operation: SEQUENCE.
const COMPOUND: [u32; 4] = [0, 2, 1, 53];
/// Success, no tag, and one operation: SEQUENCE, with success.
const RESULTS: [u32; 5] = [0, 0, 1, 53, 0];
const AUTH_NONE: [u32; 2] = [0, 0];
const GSS_VERIFIER: [u32; 4] = [6, 8, 0xff, 0xff];
/// The length and the sequence number of krb5i.
const INTEGRITY: [u32; 2] = [200, 9];

fn bytes(parts: &[&[u32]]) -> Vec<u8> {
    let words = parts.concat();
    words.into_iter().flat_map(u32::to_be_bytes).collect()
}

#[test]
fn a_call_shows_the_highest_slot_in_use() {
    let call = |version, authentication: &[u32]| {
        let (header, slots) = ([1, 0, 2, 100003, version, 1], [3, 41, 0]);
        bytes(&[
            &header,
            authentication,
            &COMPOUND,
            &SESSION_AND_SEQUENCE,
            &slots,
        ])
    };
    let gss = |service| [&[6, 20, 1, 0, 9, service, 0][..], &GSS_VERIFIER, &INTEGRITY].concat();
    assert_eq!(slots_used(&call(4, &[0; 4])), Some(42));
    assert_eq!(slots_used(&call(4, &gss(2))), Some(42));
    assert_eq!(slots_used(&call(4, &gss(3))), None);
    assert_eq!(slots_used(&call(3, &[0; 4])), None);
}

#[test]
fn a_reply_grants_the_least_of_three_limits() {
    let granted = |verifier: &[u32], wrapping: &[u32], highest, target| {
        let (header, slots) = ([1, 1, 0], [3, highest, target, 0]);
        let parts = [
            &header,
            verifier,
            &[0],
            wrapping,
            &RESULTS,
            &SESSION_AND_SEQUENCE,
            &slots,
        ];
        slots_granted(&bytes(&parts))
    };
    assert_eq!(granted(&AUTH_NONE, &[], 63, 29), Some(30));
    assert_eq!(granted(&AUTH_NONE, &[], 29, 63), Some(30));
    assert_eq!(granted(&AUTH_NONE, &[], u32::MAX, u32::MAX), Some(1024));
    assert_eq!(granted(&GSS_VERIFIER, &[], 63, 63), Some(64));
    assert_eq!(granted(&GSS_VERIFIER, &INTEGRITY, 63, 63), Some(64));
}

#[test]
fn no_words_panic() {
    let word = prop_oneof![0..4u32, Just(53), Just(u32::MAX)];
    check(vec(word, 0..32), |words| {
        let call = bytes(&[&[1, 0, 2, 100003, 4, 1], &words]);
        prop_assert_ne!(slots_used(&call), Some(0));
        prop_assert!(slots_granted(&bytes(&[&words])).is_none_or(|n| (1..=1024).contains(&n)));
        Ok(())
    });
}
