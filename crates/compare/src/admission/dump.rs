//! Reads the requests and responses that Kyverno logs with `--dumpPayload`, as text or as JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kanon_engine::admission::route::Round;
use kanon_engine::{Request, User};
use kanon_value::{Str, Value, json};

const MESSAGE: &str = "admission request dump";
/// The loggers of the webhooks that run policies. The others check policies and exceptions.
const RUN_POLICIES: [&str; 4] = ["resource", "vpol", "mpol", "ivpol"];

#[derive(Debug, thiserror::Error)]
#[error("cannot read this request: {0}")]
pub struct DumpError(String);

fn invalid(cause: impl ToString) -> DumpError {
    DumpError(cause.to_string())
}

/// One call of one webhook.
pub struct Call {
    pub time: Timestamp,
    pub round: Round,
    pub request: Request,
    pub refusal: Option<Str>,
    pub warnings: Vec<Str>,
    pub patch: Vec<Value>,
}

/// The calls in any number of logs. They are parsed again when they are compared, which saves memory.
#[derive(Default)]
pub struct DumpLog {
    /// By who asked for what, and then by the call's UID, so that a line which is read twice counts once.
    pub(super) lines: BTreeMap<String, BTreeMap<Str, Box<str>>>,
    pub(super) period: Option<(Timestamp, Timestamp)>,
}

impl DumpLog {
    /// Whether `line` was a call of a webhook that runs policies.
    pub fn add(&mut self, line: &str) -> Result<bool, DumpError> {
        let Some(Call { time, request, .. }) = parse(line)? else { return Ok(false) };
        let (first, last) = self.period.unwrap_or((time, time));
        self.period = Some((first.min(time), last.max(time)));
        let Request { user, operation, resource, subresource, namespace, dry_run, .. } = &request;
        let version = request.old_object.str_at(&["metadata", "resourceVersion"]);
        let (user, plural, name) = (&user.username, &resource.resource, request.stable_name());
        let key = format!(
            "{user} {operation} {plural} {subresource} {namespace} {name} {version} {dry_run}"
        );
        self.lines.entry(key).or_default().insert(request.uid, line.into());
        Ok(true)
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }
}

/// The JSON value that `text` starts with, and the rest.
fn leading_json(text: &str) -> Result<(Value, &str), DumpError> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let value = values.next().ok_or_else(|| invalid("the line is cut short"))?.map_err(invalid)?;
    Ok((value, text.get(values.byte_offset()..).unwrap_or_default()))
}

/// The line's fields, as the JSON format has them. `None` if it only quotes the message.
fn fields(line: &str) -> Result<Option<Value>, DumpError> {
    let Some((prefix, body)) = line.find('{').map(|at| line.split_at(at)) else { return Ok(None) };
    let time = prefix.split_whitespace().find(|word| word.parse::<Timestamp>().is_ok());
    let mut found = match prefix.split_once(MESSAGE) {
        Some((_, name)) if name.trim() == "admission.request=" => {
            let (request, rest) = leading_json(body)?;
            let missing = || invalid("the line is cut short");
            let (response, rest) =
                leading_json(rest.strip_prefix(" admission.response=").ok_or_else(missing)?)?;
            let logger = rest.split_once(" logger=").ok_or_else(missing)?.1.split(' ').next();
            kanon_value::value!({"admission.request": request, "admission.response": response, "logger": logger})
        }
        None if !prefix.contains('=') => match leading_json(body)?.0 {
            own if own.get("admission.request").is_some() => own,
            // A log system's wrapping.
            other => match other
                .as_map()
                .into_iter()
                .flatten()
                .find(|(key, _)| ["log", "line"].contains(&key.as_str()))
            {
                Some((_, inner)) => {
                    return fields(
                        &anstream::adapter::strip_str(inner.as_str().unwrap_or_default())
                            .to_string(),
                    );
                }
                None => return Ok(None),
            },
        },
        _ => return Ok(None),
    };
    time.into_iter().for_each(|time| found.set_at(&["time"], time));
    Ok(Some(found))
}

pub fn parse(line: &str) -> Result<Option<Call>, DumpError> {
    if !line.contains(MESSAGE) {
        return Ok(None);
    }
    let Some(fields) = fields(&anstream::adapter::strip_str(line).to_string())? else {
        return Ok(None);
    };
    let mut logger = fields.str_at(&["logger"]).rsplit('/');
    let round = if logger.next() == Some("mutate") { Round::Mutating } else { Round::Validating };
    if !logger.next().is_some_and(|webhook| RUN_POLICIES.contains(&webhook)) {
        return Ok(None);
    }
    let time = fields.str_at(&["time"]).parse();
    let time =
        time.map_err(|_| invalid("it has no time: save the log with kubectl logs --timestamps"))?;
    let [asked, response] =
        ["admission.request", "admission.response"].map(|key| fields.at(&[key]));
    let texts = |of: &Value, key| {
        of.list_at(&[key]).iter().filter_map(Value::as_str).map(Str::from).collect()
    };
    let mut request = Request::from_admission_request(asked).map_err(invalid)?;
    request.user = User {
        roles: texts(asked, "roles"),
        cluster_roles: texts(asked, "clusterRoles"),
        ..request.user
    };
    let allowed =
        response.at(&["allowed"]).as_bool().ok_or_else(|| invalid("it has no response"))?;
    let patch =
        match BASE64_STANDARD.decode(response.str_at(&["patch"])).map_err(invalid)?.as_slice() {
            [] => Value::Null,
            text => json::parse(text).map_err(invalid)?,
        };
    Ok(Some(Call {
        time,
        round,
        request,
        refusal: (!allowed).then(|| response.str_at(&["status", "message"]).into()),
        warnings: texts(response, "warnings"),
        patch: patch.as_list().unwrap_or_default().to_vec(),
    }))
}
