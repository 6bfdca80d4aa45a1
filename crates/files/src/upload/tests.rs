//! What needs real Git, real keys and real backups is tested in `tests/uploads.rs`.

use nkeys::KeyPair;
use proptest::prelude::*;

use super::*;
use crate::checks;

fn secret_in(text: &str) -> Option<Secret> {
    Secret::in_content(text.as_bytes(), text.len() as u64)
}

#[test]
fn text_that_only_looks_like_a_key_is_no_secret() {
    let digest = "0123456789abcdef".repeat(4);
    for text in [
        format!("START = b\"-----BEGIN OPENSSH PRIVATE KEY-----\"\nDIGEST = '{digest}'"),
        "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----\n".into(),
        format!("-----BEGIN PUBLIC KEY-----\n{digest}\n-----END PUBLIC KEY-----\n"),
        format!(">protein\nSU{}\n", "ACDEFGH".repeat(8)),
        KeyPair::new_user().public_key(),
    ] {
        assert_eq!(secret_in(&text), None, "{text}");
    }
}

#[test]
fn the_keys_of_other_tools_are_recognised() {
    let body = "A".repeat(58);
    for text in [
        format!("# created: today\nAGE-SECRET-KEY-1{body}\n"),
        format!("PuTTY-User-Key-File-3: ssh-ed25519\nPrivate-Lines: 1\n{body}\n"),
        format!("-----BEGIN PGP PRIVATE KEY BLOCK-----\r\nComment: mine\r\n\r\n{body}\r\n"),
    ] {
        assert_eq!(secret_in(&text), Some(Secret::PrivateKey), "{text}");
    }
}

#[test]
fn a_link_leads_out_if_it_is_absolute_or_climbs_above_the_top() {
    for (name, target, expected) in [
        ("a", "b", false),
        ("src/a", "../b", false),
        ("a", "./src/../b", false),
        ("a", "../b", true),
        ("src/a", "../../project/b", true),
        ("a", "/data", true),
    ] {
        assert_eq!(leads_out(name.as_ref(), target.as_ref()), expected, "{name} -> {target}");
    }
}

proptest! {
    #[test]
    fn any_bytes_can_be_examined(content in prop::collection::vec(any::<u8>(), 0..1200)) {
        checks::file_content(&content);
    }

    #[test]
    fn no_text_hides_a_key_that_follows_it(text in "(-----|BEGIN |PRIVATE KEY|[0-9]{1,12}|[.\n\\\\é]){0,12}") {
        checks::file_content(text.as_bytes());
    }

    #[test]
    fn a_seed_is_found_among_any_text(raw: [u8; 32], before in "\\PC{0,40}", after in "\\PC{0,40}") {
        let seed = KeyPair::new_from_raw(nkeys::KeyPairType::User, raw).unwrap().seed().unwrap();
        prop_assert_eq!(secret_in(&format!("{before}\"{seed}\"{after}")), Some(Secret::Credential));
    }
}
