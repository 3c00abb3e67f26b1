//! What an evaluation asked of the world and what it was told, so that it can be repeated later.
//! Also when nothing is kept, a transcript knows the Secrets that were looked up, which messages may
//! quote.

mod answers;
mod environment;
mod playback;

use std::cell::RefCell;
use std::collections::HashSet;

use kanon_engine::Environment;
use kanon_telemetry::Redactor;
use kanon_value::{Map, Str, Value, value};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::environment::TranscriptEnvironment;
pub use self::playback::Playback;

/// The memory of the answers that one transcript keeps, and of the Secrets that it knows.
const MAX_BYTES: usize = 2 << 20;

/// The question for a random seed.
pub const RANDOM: &str = "random seed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LookupFailure {
    NotFound,
    NotServed,
    Forbidden,
    Failed,
}

/// One question with its answer. It is stored in this form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    pub question: Str,
    /// What was sent with it.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub body: Value,
    /// After a failure, its message.
    pub answer: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<LookupFailure>,
    /// How many times in a row the question had this answer.
    pub times: u32,
    /// Whether values in the answer were masked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Transcript {
    keeps_lookups: bool,
    lookups: Vec<Lookup>,
    /// Where each question was last answered.
    latest: FxHashMap<(Str, Value), usize>,
    bytes: usize,
    secrets: HashSet<Value>,
    secret_bytes: usize,
}

impl Transcript {
    pub fn new(keeps_lookups: bool) -> Self {
        Self { keeps_lookups, ..Self::default() }
    }

    /// Runs `evaluate` in `environment`, and adds what it looks up.
    pub fn of<T>(
        &mut self,
        environment: &dyn Environment,
        evaluate: impl FnOnce(&dyn Environment) -> T,
    ) -> T {
        let transcript = RefCell::new(std::mem::take(self));
        let done = evaluate(&TranscriptEnvironment::Live(environment, &transcript));
        *self = transcript.into_inner();
        done
    }

    /// They hold the Secrets' data.
    pub fn lookups(&self) -> &[Lookup] {
        &self.lookups
    }

    /// Whether a Secret was looked up.
    pub fn has_secrets(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// Whether they were few enough to remember, so that texts can be redacted and not just withheld.
    pub fn knows_all_secrets(&self) -> bool {
        self.secret_bytes <= MAX_BYTES
    }

    /// Covers the Secrets that were looked up, and those among `objects`.
    pub fn redactor<'a>(&'a self, objects: impl IntoIterator<Item = &'a Value>) -> Redactor {
        match self.knows_all_secrets() {
            true => Redactor::of(self.secrets.iter().chain(objects)),
            false => Redactor::of_everything(),
        }
    }

    fn add(&mut self, lookup: Lookup) {
        let key = (lookup.question.clone(), lookup.body.clone());
        let last = self.latest.get(&key).and_then(|index| self.lookups.get_mut(*index));
        if let Some(last) = last.filter(|it| it.answer == lookup.answer) {
            last.times += 1;
            return;
        }
        let bytes = 128 + lookup.question.len() + lookup.body.weight() + lookup.answer.weight();
        if self.bytes + bytes <= MAX_BYTES {
            self.bytes += bytes;
            self.latest.insert(key, self.lookups.len());
            self.lookups.push(lookup);
        }
    }

    /// Notes the Secrets that `answer` is or lists, and says whether there were any.
    fn note_secrets(&mut self, answer: &Value) -> bool {
        let items = answer.as_list().unwrap_or_else(|| answer.list_at(&["items"]));
        let first = items.first().unwrap_or(answer);
        match answer.str_at(&["kind"]) {
            "Secret" => self.note_secret(answer),
            "TokenRequest" => self.note_secret(&value!({"stringData": answer.at(&["status"])})),
            kind if kind == "SecretList" || first.str_at(&["kind"]) == "Secret" => {
                items.iter().for_each(|item| self.note_secret(item));
            }
            _ => return false,
        }
        true
    }

    fn note_secret(&mut self, secret: &Value) {
        let mut data = Value::from(Map::from_iter([("kind", "Secret")]));
        ["data", "stringData"]
            .iter()
            .for_each(|key| data.set_at(&[key], secret.at(&[key]).clone()));
        if self.secret_bytes <= MAX_BYTES && self.secrets.insert(data.clone()) {
            self.secret_bytes += data.weight();
        }
    }
}

#[cfg(test)]
mod tests;
