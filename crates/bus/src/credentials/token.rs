//! The token of an invitation: one line with all that a machine needs in order to reach the broker and to trust it.
//!
//! A NATS server lets in only those who show a JWT, and a JWT is some 600 characters long. So the token holds only the
//! values that differ from one invitation to the next, with the JWT's signature, and the machine puts the JWT together
//! again. The claims must therefore never change under the same [`PREFIX`]. They allow one request, which is to join.

use std::{fmt, str::FromStr};

use accelbus_protocol::{
    HostName, Timestamp,
    operation::{FromMachine, Route, machine_inbox},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use nkeys::{KeyPair, KeyPairType};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Credentials, jwt};

const PREFIX: &str = "accelbus1-";
const CHECKSUM_BYTES: usize = 4;
const FOR_A_HOST: u8 = 1;
const HAS_A_CA: u8 = 2;

/// The SHA-256 of a certificate.
pub type Fingerprint = [u8; 32];

/// An invitation's token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    pub id: Uuid,
    pub is_for_a_host: bool,
    /// In whole seconds.
    pub expires_at: Timestamp,
    pub server: String,
    /// That of the CA which the server must have, if it has one of its own.
    pub ca: Option<Fingerprint>,
    account: [u8; 32],
    signature: [u8; 64],
}

/// Why some text is no token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("this is no token of `accelbus invite`, which starts with `{PREFIX}`")]
    Foreign,
    #[error("this token is damaged or cut short; copy all of it again")]
    Damaged,
}

impl Token {
    /// Makes a new token, which `account` signs.
    pub fn new(
        account: &KeyPair,
        is_for_a_host: bool,
        expires_at: Timestamp,
        server: String,
        ca: Option<Fingerprint>,
    ) -> Result<Self, nkeys::error::Error> {
        let mut token = Self {
            id: Uuid::new_v4(),
            is_for_a_host,
            expires_at: Timestamp::from_second(expires_at.as_second()).unwrap_or(expires_at),
            server,
            ca,
            account: nkeys::from_public_key(&account.public_key())?.1,
            signature: [0; 64],
        };
        let signature = account.sign(token.unsigned_jwt()?.as_bytes())?;
        token.signature.copy_from_slice(&signature);
        Ok(token)
    }

    /// What the invitation is called in subjects.
    pub fn name(&self) -> HostName {
        format!("invitation-{}", self.id.simple()).parse().expect("it has only plain characters")
    }

    /// The credential with which to spend it.
    pub fn credentials(&self) -> Result<Credentials, nkeys::error::Error> {
        let jwt = format!("{}.{}", self.unsigned_jwt()?, BASE64.encode(self.signature));
        Ok(Credentials::new(&jwt, &self.key()?.seed()?))
    }

    /// This key proves nothing. The secret is the signature.
    fn key(&self) -> Result<KeyPair, nkeys::error::Error> {
        KeyPair::new_from_raw(KeyPairType::User, Sha256::digest(self.id).into())
    }

    fn unsigned_jwt(&self) -> Result<String, nkeys::error::Error> {
        let (name, key) = (self.name(), self.key()?.public_key());
        let (account, expiry) = (account_name(self.account), self.expires_at.as_second());
        let (publish, inbox) = (FromMachine::prefix(&name), machine_inbox(&name));
        // It is written out, since its bytes must not depend on the order in which a library writes fields.
        let claims = format!(
            r#"{{"iat":1,"exp":{expiry},"iss":"{account}","sub":"{key}","name":"machine.{name}","nats":{{"type":"user","version":2,"pub":{{"allow":["{publish}.inventory.join"]}},"sub":{{"allow":["{inbox}.>"]}},"subs":8,"data":-1,"payload":4096}}}}"#
        );
        Ok(jwt::unsigned(&claims))
    }
}

/// An account's public key as NATS writes it: its kind, the key and a CRC-16, in base 32.
fn account_name(key: [u8; 32]) -> String {
    let mut bytes = [&[0][..], &key].concat();
    bytes.extend(crc::Crc::<u16>::new(&crc::CRC_16_XMODEM).checksum(&bytes).to_le_bytes());
    data_encoding::BASE32_NOPAD.encode(&bytes)
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags =
            FOR_A_HOST * u8::from(self.is_for_a_host) + HAS_A_CA * u8::from(self.ca.is_some());
        let mut bytes = [
            &[flags][..],
            &self.expires_at.as_second().to_be_bytes(),
            self.id.as_bytes(),
            &self.account,
            &self.signature,
            self.ca.as_ref().map_or(&[], |ca| ca),
            self.server.as_bytes(),
        ]
        .concat();
        bytes.extend_from_slice(&Sha256::digest(&bytes)[..CHECKSUM_BYTES]);
        write!(f, "{PREFIX}{}", BASE64.encode(bytes))
    }
}

/// A mail or a chat program may have broken the line, or put quotes around it.
impl FromStr for Token {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        let text: String = text.split_whitespace().collect();
        let text = text.trim_matches(['"', '\'', '`']);
        let encoded = text.strip_prefix(PREFIX).ok_or(TokenError::Foreign)?;
        BASE64.decode(encoded).ok().and_then(|bytes| read(&bytes)).ok_or(TokenError::Damaged)
    }
}

fn read(bytes: &[u8]) -> Option<Token> {
    fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
        rest.split_off(..N)?.try_into().ok()
    }
    let (mut rest, checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    if !Sha256::digest(rest).starts_with(checksum) {
        return None;
    }
    let [flags] = take(&mut rest)?;
    Some(Token {
        is_for_a_host: flags & FOR_A_HOST != 0,
        expires_at: Timestamp::from_second(i64::from_be_bytes(take(&mut rest)?)).ok()?,
        id: Uuid::from_bytes(take(&mut rest)?),
        account: take(&mut rest)?,
        signature: take(&mut rest)?,
        ca: if flags & HAS_A_CA != 0 { Some(take(&mut rest)?) } else { None },
        server: String::from_utf8(rest.into()).ok()?,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_token_survives_line_breaks_and_gives_a_jwt_that_its_account_has_signed(
            server in "\\PC{0,60}", ca: Option<Fingerprint>, is_for_a_host: bool, second in 0..1_i64 << 35, at in 0..100_usize,
        ) {
            let (account, expires_at) = (KeyPair::new_account(), Timestamp::from_second(second).unwrap());
            let token = Token::new(&account, is_for_a_host, expires_at, server, ca).unwrap();
            let mut text = token.to_string();
            prop_assert_eq!(text[..text.len() - 1 - at].parse::<Token>(), Err(TokenError::Damaged));
            text.insert_str(at, "\r\n ");
            prop_assert_eq!(&format!("'{text}'\n").parse::<Token>().unwrap(), &token);

            let credentials = token.credentials().unwrap();
            let (signed, signature) = credentials.jwt().unwrap().rsplit_once('.').unwrap();
            account.verify(signed.as_bytes(), &BASE64.decode(signature).unwrap()).unwrap();
            prop_assert_eq!(credentials.issuer(), Some(account.public_key()));
        }
    }
}
