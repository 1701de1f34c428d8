//! The signed cookies, and the file that keeps their secrets.

use proptest::prelude::*;

use super::{START, seeded};
use crate::engine::SECOND;
use crate::engine::shield::{Keys, Kind, Token};
use crate::message::cookies::without_own_cookies;
use crate::state::secrets::Secrets;

const TOKEN: Token = Token { id: 0x0123_4567_89ab_cdef, issued: START };
/// Browsers and disks hold these, so every later version must read them.
const COOKIE_V1: &str = "01066517289880000123456789abcdefbfbc15364dc5699916bc64f89ab64bb4";
const SECRETS_V1: &str = r#"{"version":1,"rotations":2,"secrets":["the second secret","the first secret"]}"#;

fn keys() -> Keys {
    Keys::new(Secrets::parse(SECRETS_V1.as_bytes()).unwrap().secrets)
}

#[test]
fn a_version_1_cookie_is_read_and_written_with_a_version_1_secrets_file() {
    assert_eq!(keys().verify(Kind::Reader, COOKIE_V1.as_bytes(), START), Some((TOKEN, true)));
    assert_eq!(keys().sign(Kind::Reader, TOKEN), COOKIE_V1);
}

#[test]
fn a_cookie_with_any_bit_changed_is_refused() {
    let keys = keys();
    for bit in 0..256 {
        let mut bytes = hex::decode(COOKIE_V1).unwrap();
        bytes[bit / 8] ^= 1 << (bit % 8);

        assert_eq!(keys.verify(Kind::Reader, hex::encode(bytes).as_bytes(), START), None, "bit {bit}");
    }
}

#[test]
fn a_token_is_good_only_as_its_own_kind_and_under_its_own_secret() {
    assert_eq!(keys().verify(Kind::Pass, COOKIE_V1.as_bytes(), START), None);
    assert_eq!(Keys::new(["another secret"]).verify(Kind::Reader, COOKIE_V1.as_bytes(), START), None);
}

#[test]
fn a_token_is_good_from_a_minute_before_its_time_until_it_expires() {
    for (kind, seconds) in [(Kind::Reader, 30 * 86_400), (Kind::Pass, 3600)] {
        let (text, end) = (keys().sign(kind, TOKEN), START + seconds * SECOND);
        let good = |now| keys().verify(kind, text.as_bytes(), now).is_some();

        assert_eq!([START - 61 * SECOND, START - 60 * SECOND, end - 1, end].map(good), [false, true, true, false]);
    }
}

#[test]
fn a_cookie_outlives_one_rotation_but_not_two() {
    let once = Secrets::parse(SECRETS_V1.as_bytes()).unwrap().rotated().unwrap();
    let verify = |secrets: &Secrets| Keys::new(&secrets.secrets).verify(Kind::Reader, COOKIE_V1.as_bytes(), START);

    assert_eq!(verify(&once), Some((TOKEN, false)));
    assert_eq!(verify(&once.rotated().unwrap()), None);
}

#[test]
fn secrets_that_an_editor_has_saved_with_a_bom_are_read() {
    assert!(Secrets::parse(format!("\u{feff}{SECRETS_V1}").as_bytes()) == Secrets::parse(SECRETS_V1.as_bytes()));
}

#[test]
fn secrets_of_an_unknown_version_or_with_no_secret_are_not_read() {
    for json in [&SECRETS_V1.replace(":1,", ":2,"), r#"{"version":1,"rotations":1,"secrets":[]}"#, "{", ""] {
        assert!(Secrets::parse(json.as_bytes()).is_none(), "{json}");
    }
}

#[test]
fn only_the_shields_own_cookies_are_taken_out() {
    let lines = ["a=1; tanggul_reader=x;tanggul_readers=2", " tanggul_pass = y; b=tanggul_pass"];

    assert_eq!(without_own_cookies(lines.map(str::as_bytes).into_iter()), b"a=1; tanggul_readers=2; b=tanggul_pass");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_made_up_text_is_a_token(text in "01[0-9a-f]{62}|.{0,80}") {
        prop_assert_eq!(keys().verify(Kind::Reader, text.as_bytes(), START), None);
    }
}

#[test]
fn a_node_that_started_with_a_wrong_clock_shares_cookies_once_that_is_corrected() {
    let ahead = 7 * 3600 * SECOND;
    let (corrected, own) = (keys().with_drift(-(ahead as i64)), Token { issued: START + ahead, ..TOKEN });

    assert_eq!(corrected.sign(Kind::Reader, own), COOKIE_V1);
    assert_eq!(corrected.verify(Kind::Reader, COOKIE_V1.as_bytes(), START + ahead), Some((own, true)));
}
