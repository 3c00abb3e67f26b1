//! `http`, `globalContext` and `image.GetMetadata`.

use kanon_value::{Map, Value, json};

use crate::error::{Fallible, fail};
use crate::library::{Call, Function, function};
use crate::limits::LOOKUP_COST;
use crate::val::json::with_doubles;
use crate::val::{Opaque, Outcome};
use crate::{Effect, EvalError, Evaluation, HttpCall, HttpReply};

pub(crate) const FUNCTIONS: &[Function] = &[
    function("<http.Context>.Get|get(string) any", get).with_effect(Effect::Http),
    function("<http.Context>.Get|get(string, map(string, string)) any", get)
        .with_effect(Effect::Http),
    function("<http.Context>.Post|post(string, any) any", post).with_effect(Effect::Http),
    function("<http.Context>.Post|post(string, any, map(string, string)) any", post)
        .with_effect(Effect::Http),
    function("<http.Context>.Client|client(string) http.Context", |call| match call.str(1)? {
        "" => Ok(call.value(0)),
        certificates if certificates.contains("-----BEGIN CERTIFICATE-----") => {
            call.opaque(Opaque::HttpClient(Some(certificates.into())))
        }
        _ => fail!("request failed: failed to parse PEM CA bundle for APICall"),
    }),
    function("<globalcontext.Context>.Get|get(string) dyn", global)
        .with_effect(Effect::GlobalContext),
    function("<globalcontext.Context>.Get|get(string, string) dyn", global)
        .with_effect(Effect::GlobalContext),
    function("<imagedata.Context>.GetMetadata|getMetadata(string) dyn", |call| {
        call.charge(LOOKUP_COST)?;
        match call.host.image_metadata(call.str(1)?) {
            Ok(metadata) => call.keep(metadata),
            Err(cause) => fail!("failed to get image data: {cause}"),
        }
    })
    .with_effect(Effect::ImageMetadata),
];

fn global<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    // An entry is in memory already, so a loop may read it often.
    call.charge(LOOKUP_COST / 50)?;
    let projection = if call.arguments.len() > 2 { call.str(2)? } else { "" };
    match call.host.global_context(call.str(1)?, projection) {
        Ok(entry) => call.keep(entry),
        Err(cause) => fail!("failed to get global reference: {cause}"),
    }
}

fn get<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    request(call, None, 2)
}

fn post<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    request(call, Some(call.json(call.value(2))?), 3)
}

/// The status, and the body if it is JSON.
pub(crate) fn fetch(evaluation: &Evaluation<'_>, request: HttpCall<'_>) -> Fallible<(u16, Value)> {
    evaluation.charge(LOOKUP_COST)?;
    let HttpReply { status, body } = evaluation
        .host
        .http(request)
        .map_err(|cause| EvalError::new(format_args!("request failed: {cause}")))?;
    evaluation.reserve(json::weight(&body))?;
    Ok((status, json::parse(&body).unwrap_or_default()))
}

fn request<'a>(call: &Call<'_, 'a>, body: Option<Value>, headers: usize) -> Outcome<'a> {
    let ca_bundle =
        if let Opaque::HttpClient(Some(pem)) = call.own(0)? { Some(pem.as_str()) } else { None };
    let request =
        HttpCall { url: call.str(1)?, headers: call.string_pairs(headers)?, body, ca_bundle };
    let (status, body) = fetch(call, request)?;
    let mut reply = match with_doubles(body) {
        object @ Value::Map(_) => object,
        other => Map::from_iter([("body", other)]).into(),
    };
    reply.set_at(&["statusCode"], i64::from(status));
    call.keep(reply)
}
