//! CMS allows BER, but the crate that reads it takes only DER.

use asn1_rs::{Any, FromBer};
use der::{Encode, Length};

use super::INVALID;
use crate::{OrRefuse, Result, refuse};

const MAX_DEPTH: usize = 32;
/// Reading a set takes time by the square of its size.
const MAX_ITEMS: usize = 256;
const CONSTRUCTED: u8 = 0x20;
const OCTET_STRING: u8 = 0x04;
/// The number in a tag's first byte that says that more bytes follow.
const LONG_TAG: u8 = 0x1f;

/// Makes every length definite and minimal, and joins the pieces of octet strings.
pub fn to_der(ber: &[u8]) -> Result<Vec<u8>> {
    encode(read_all(ber, MAX_DEPTH)?)
}

/// The tag and DER content of each item.
fn read_all(mut ber: &[u8], depth: usize) -> Result<Vec<(u8, Vec<u8>)>> {
    let mut items = Vec::new();
    while let Some(&tag) = ber.first() {
        if depth == 0 || items.len() == MAX_ITEMS {
            refuse!("{INVALID}: it has too many parts");
        }
        let Some((rest, item)) = Any::from_ber(ber).ok().filter(|_| tag & LONG_TAG != LONG_TAG)
        else {
            refuse!("{INVALID}: it is not ASN.1")
        };
        items.push(if tag & CONSTRUCTED == 0 {
            (tag, item.data.to_vec())
        } else if tag == OCTET_STRING | CONSTRUCTED {
            let pieces = read_all(item.data, depth - 1)?;
            (OCTET_STRING, pieces.into_iter().flat_map(|(_, piece)| piece).collect())
        } else {
            (tag, encode(read_all(item.data, depth - 1)?)?)
        });
        ber = rest;
    }
    Ok(items)
}

fn encode(items: Vec<(u8, Vec<u8>)>) -> Result<Vec<u8>> {
    let mut der = Vec::new();
    for (tag, content) in items {
        der.push(tag);
        der.extend(Length::try_from(content.len()).and_then(|it| it.to_der()).or_refuse(INVALID)?);
        der.extend(content);
    }
    Ok(der)
}
