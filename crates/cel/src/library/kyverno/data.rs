//! Reading and writing JSON, YAML, gzip and certificates.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use kanon_value::{Value, go, json, x509, yaml};

use crate::error::{Fallible, fail};
use crate::library::{Call, Function, function};
use crate::limits::MAX_RESULT_SIZE;
use crate::val::json::with_doubles;
use crate::val::{Outcome, Val};
use crate::{EvalError, Evaluation, Output};

pub(crate) const FUNCTIONS: &[Function] = &[
    function("<json.Json>.unmarshal(dyn) dyn", |call| {
        let text = Output(call.value(1)).to_str()?;
        call.charge(text.len() / 4)?;
        call.ensure_room(json::weight(text.as_bytes()))?;
        decoded(call, json::parse(text.as_bytes()).map_err(|error| EvalError::new(error.cause))?)
    }),
    function("<json.Json>.marshal(dyn) string", |call| {
        let value = call.json(call.value(1))?;
        call.budget.ensure_room_for_text(&value)?;
        call.string(&go::json(&value))
    }),
    function("<yaml.Yaml>.parse(string) dyn", |call| {
        call.charge(200 + call.str(1)?.len() * 4)?;
        call.ensure_room(yaml::weight(call.str(1)?))?;
        decoded(call, yaml::parse(call.str(1)?).map_err(EvalError::new)?)
    }),
    function("x509.decode(string) dyn", |call| {
        call.charge(2_000 + call.str(0)?.len())?;
        decoded(call, x509::decode_for_cel(call.str(0)?).map_err(EvalError::new)?)
    }),
    function("gzip.compress(dyn) bytes", compress),
    function("gzip.decompress(bytes) string", decompress),
    function(
        "listObjToMap|transform.listObjToMap(list(A), list(B), string, string) map(dyn, dyn)",
        zip_objects,
    ),
];

/// Keeps a value that was decoded from text, with its numbers as Go decodes them.
pub(crate) fn decoded<'a>(evaluation: &Evaluation<'a>, value: Value) -> Outcome<'a> {
    evaluation.reserve(evaluation.budget.weigh(&value)?)?;
    evaluation.keep(with_doubles(value))
}

/// What setting up a compressor or a decompressor costs.
const GZIP_COST: usize = 2_000;

fn compress<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let text = Output(call.value(0)).to_str()?;
    call.charge(GZIP_COST + text.len())?;
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let compressed = encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish());
    call.bytes(&compressed.map_err(EvalError::new)?)
}

fn decompress<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let mut bytes = Vec::new();
    let read = MultiGzDecoder::new(call.octets(0)?)
        .take(MAX_RESULT_SIZE as u64 + 1)
        .read_to_end(&mut bytes);
    call.charge(GZIP_COST + bytes.len() / 8)?;
    match read {
        Ok(..=MAX_RESULT_SIZE) => call.string(&String::from_utf8_lossy(&bytes)),
        Ok(_) => Err(EvalError::limit("result size")),
        Err(cause) => fail!("gzip: {cause}"),
    }
}

/// A map from a field of each object in one list to a field of its partner in another.
fn zip_objects<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let (keys, values) = (call.items(0)?, call.items(1)?);
    if keys.len() != values.len() {
        let (keys, values) = (keys.len(), values.len());
        return fail!(
            "listObjToMap must take lists of equal length. list1: {keys}, list2: {values}"
        );
    }
    let entry = |objects| {
        let (Val::Map(key), Val::Map(value)) = objects else {
            return fail!(
                "object cannot be handled as a map string to any in the value object list"
            );
        };
        let Some(key @ Val::String(_)) = key.field(call.str(2)?) else {
            return fail!(
                "the passed key name cannot be handled as a string in the key object list"
            );
        };
        Ok((key, value.field(call.str(3)?).unwrap_or(Val::Null)))
    };
    call.map(keys.iter().zip(values.iter()).map(entry).collect::<Fallible<_>>()?).map(Val::Map)
}
