//! DER by hand, so that a test can write what no library would.

use x509_cert::der::{Decode, Encode, Length};
use x509_cert::spki::ObjectIdentifier;

pub type Der = Vec<u8>;

pub const PAST: &str = "20200101000000Z";
pub const FUTURE: &str = "29990101000000Z";
pub const ECDSA_WITH_SHA256: &str = "1.2.840.10045.4.3.2";

pub fn tagged(tag: u8, content: impl AsRef<[u8]>) -> Der {
    let length = Length::try_from(content.as_ref().len()).unwrap().to_der().unwrap();
    [&[tag][..], &length, content.as_ref()].concat()
}

pub fn sequence(items: &[Der]) -> Der {
    tagged(0x30, items.concat())
}

pub fn integer(value: u32) -> Der {
    value.to_der().unwrap()
}

pub fn octets(content: impl AsRef<[u8]>) -> Der {
    tagged(0x04, content)
}

pub fn oid(text: &str) -> Der {
    ObjectIdentifier::new(text).unwrap().to_der().unwrap()
}

pub fn time(text: &str) -> Der {
    tagged(0x18, text)
}

pub fn algorithm(id: &str) -> Der {
    sequence(&[oid(id)])
}

pub fn extension(id: &str, critical: bool, value: Der) -> Der {
    let flag = if critical { tagged(0x01, [0xff]) } else { Vec::new() };
    sequence(&[oid(id), flag, octets(value)])
}

/// `content`, followed by `key`'s signature of it.
pub fn signed(content: Der, key: &rcgen::KeyPair) -> Der {
    let bits = [vec![0], rcgen::SigningKey::sign(key, &content).unwrap()].concat();
    sequence(&[content, algorithm(ECDSA_WITH_SHA256), tagged(0x03, bits)])
}

pub fn fields(certificate: &[u8]) -> x509_cert::TbsCertificate {
    x509_cert::Certificate::from_der(certificate).unwrap().tbs_certificate
}
