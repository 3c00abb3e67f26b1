//! Base64 and JSON text.

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use base64::{DecodeError, Engine, alphabet};
use kanon_value::go;

use crate::error::{Fallible, fail};
use crate::library::{Function, function};

pub(crate) const FUNCTIONS: &[Function] = &[
    function("base64.decode(string) bytes", |call| call.bytes(&decode_base64(call.str(0)?)?)),
    function("base64.encode(bytes) string", |call| {
        call.string(&BASE64_STANDARD.encode(call.octets(0)?))
    }),
    function("json.encode(dyn) string", |call| call.string(&go::json(&call.json(call.value(0))?))),
];

/// As Go reads it: padding is optional, and line breaks are passed over.
pub(crate) fn decode_base64(text: &str) -> Fallible<Vec<u8>> {
    let config = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    let joined = text.replace(['\r', '\n'], "");
    GeneralPurpose::new(&alphabet::STANDARD, config).decode(&joined).or_else(|error| {
        let at = match error {
            DecodeError::InvalidByte(at, _) => at,
            _ => joined.len().saturating_sub(1),
        };
        fail!("illegal base64 data at input byte {at}")
    })
}
