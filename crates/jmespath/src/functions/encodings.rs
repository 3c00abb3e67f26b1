//! Conversions between types, encodings and digests.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use kanon_value::{SyntaxError, Value, go, json, x509, yaml};
use sha2::Digest;

use super::{ANY, Arguments, Function, Outcome, STRING, Type, number};
use crate::Error;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "type",
        &[ANY],
        Type::String,
        "null, boolean, number, string, array or object",
        |it| Ok(it.value(0).type_name().into()),
    )
    .standard(),
    Function::new(
        "to_array",
        &[ANY],
        Type::Array,
        "an array as it is, and anything else in an array of one",
        to_array,
    )
    .standard(),
    Function::new(
        "to_string",
        &[ANY],
        Type::String,
        "a string as it is, and anything else as JSON",
        to_string,
    )
    .standard(),
    Function::new(
        "to_number",
        &[ANY],
        Type::Number,
        "a number as it is, a string's number, and otherwise null",
        to_number,
    )
    .standard(),
    Function::new(
        "to_boolean",
        &[STRING],
        Type::Bool,
        "reads true or false, in any case",
        to_boolean,
    ),
    Function::new("parse_json", &[STRING], Type::Any, "the value that a JSON text holds", |it| {
        it.budget().spend(it.text(0).len() / 4)?;
        it.budget().hold(json::weight(it.text(0).as_bytes()))?;
        json::parse(it.text(0).as_bytes()).map_err(|error| unreadable(&error, error.cause.clone()))
    }),
    Function::new("parse_yaml", &[STRING], Type::Any, "the first document of a YAML text", |it| {
        it.budget().spend(200 + it.text(0).len() * 4)?;
        it.budget().hold(yaml::weight(it.text(0)))?;
        yaml::parse(it.text(0)).map_err(|error| unreadable(&error, format!("yaml: {error}")))
    }),
    Function::new("base64_encode", &[STRING], Type::String, "the string in padded base64", |it| {
        Ok(STANDARD.encode(it.text(0)).into())
    }),
    Function::new(
        "base64_decode",
        &[STRING],
        Type::String,
        "the string that padded base64 stands for",
        base64_decode,
    ),
    Function::new(
        "x509_decode",
        &[STRING],
        Type::Object,
        "the fields of an RSA certificate or signing request in PEM",
        |it| {
            it.budget().spend(2_000 + it.text(0).len())?;
            let fields = x509::decode(it.text(0)).map_err(Error::invalid)?;
            it.budget().hold(fields.weight())?;
            Ok(fields)
        },
    ),
    Function::new(
        "sha256",
        &[STRING],
        Type::String,
        "the SHA-256 digest, in hexadecimal",
        digest::<sha2::Sha256>,
    ),
    Function::new(
        "sha1",
        &[STRING],
        Type::String,
        "the SHA-1 digest, in hexadecimal",
        digest::<sha1::Sha1>,
    ),
    Function::new(
        "md5",
        &[STRING],
        Type::String,
        "the MD5 digest, in hexadecimal",
        digest::<md5::Md5>,
    ),
];

/// `[]` reads an invalid text as null, so padding must not make a valid one invalid.
fn unreadable(error: &SyntaxError, message: String) -> Error {
    if error.is_limit {
        Error::Limit("a text is too deep or too large to parse")
    } else {
        Error::Invalid(message)
    }
}

fn to_array(arguments: &Arguments<'_>) -> Outcome {
    Ok(match arguments.value(0).clone() {
        list @ Value::List(_) => list,
        other => vec![other].into(),
    })
}

fn to_string(arguments: &Arguments<'_>) -> Outcome {
    Ok(match arguments.value(0) {
        text @ Value::String(_) => text.clone(),
        other => {
            arguments.budget().ensure_room_for_text(other)?;
            go::json(other).into()
        }
    })
}

fn to_number(arguments: &Arguments<'_>) -> Outcome {
    Ok(match arguments.value(0) {
        number @ (Value::Int(_) | Value::Float(_)) => number.clone(),
        Value::String(text) => text.parse().ok().and_then(|it| number(it).ok()).into(),
        _ => Value::Null,
    })
}

fn to_boolean(arguments: &Arguments<'_>) -> Outcome {
    let text = arguments.text(0);
    text.to_lowercase().parse().map(Value::Bool).map_err(|_| {
        arguments
            .error(format!("lowercase argument must be 'true' or 'false' (provided: '{text}')"))
    })
}

fn base64_decode(arguments: &Arguments<'_>) -> Outcome {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    let text = arguments.text(0);
    let bytes = LENIENT.decode(text.replace(['\r', '\n'], "")).map_err(|_| {
        let is_foreign = |c: char| !c.is_ascii_alphanumeric() && !"+/\r\n".contains(c);
        let offset = text.find(is_foreign).unwrap_or(text.len() - text.len() % 4);
        Error::Invalid(format!("illegal base64 data at input byte {offset}"))
    })?;
    Ok(String::from_utf8_lossy(&bytes).as_ref().into())
}

fn digest<D: Digest>(arguments: &Arguments<'_>) -> Outcome {
    arguments.budget().spend(16 + arguments.text(0).len() / 4)?;
    Ok(hex::encode(D::digest(arguments.text(0))).into())
}
