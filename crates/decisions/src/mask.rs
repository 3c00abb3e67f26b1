//! Takes Secrets' data, and the values that the user names, out of what is kept.

use base64::prelude::{BASE64_STANDARD, Engine};
use kanon_telemetry::{MASK, Redactor};
use kanon_value::{Map, Str, Value, value, wildcard};

/// kubectl's copy of an object, which may hold values that the object no longer has.
const LAST_APPLIED: &[&str] =
    &["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"];

/// Masks values where they stand, and notes them, since they may be quoted elsewhere.
pub struct Masker<'a> {
    /// Wildcard patterns, in lower case.
    names: &'a [Str],
    /// What was masked, as Secrets.
    found: Vec<Value>,
}

impl<'a> Masker<'a> {
    pub fn new(names: &'a [Str]) -> Self {
        Self { names, found: Vec::new() }
    }

    pub fn found(&self) -> &[Value] {
        &self.found
    }

    pub fn masked(&mut self, value: &Value) -> Value {
        let may_change = !self.names.is_empty() || names_secrets(value);
        may_change.then(|| self.changed(value)).flatten().unwrap_or_else(|| value.clone())
    }

    /// `None` if there is nothing to mask, so that most objects are not copied.
    fn changed(&mut self, value: &Value) -> Option<Value> {
        let Value::Map(map) = value else {
            return rewritten(value, &mut |_, item| self.changed(item));
        };
        let kind = value.str_at(&["kind"]);
        if kind == "Secret" && is_object(map) {
            return Some(self.secret(value));
        }
        let is_named_pair = self.is_named(value.str_at(&["name"]));
        let mut changed = rewritten(value, &mut |key, field| match field {
            Value::List(items) if kind == "SecretList" => {
                Some(items.iter().map(|item| self.secret(item)).collect())
            }
            _ if self.is_named(key) || is_named_pair && key == "value" => self.hidden(field),
            _ => self.changed(field),
        });
        if !self.names.is_empty() && !value.at(LAST_APPLIED).is_null() {
            changed.get_or_insert_with(|| value.clone()).set_at(LAST_APPLIED, MASK);
        }
        changed
    }

    fn is_named(&self, name: &str) -> bool {
        !(self.names.is_empty() || name.is_empty())
            && wildcard::matches_any(self.names, &name.to_lowercase())
    }

    fn secret(&mut self, secret: &Value) -> Value {
        let mut masked = secret.clone();
        let (data, plain) = (secret.at(&["data"]), secret.at(&["stringData"]));
        self.found.push(value!({"kind": "Secret", "data": data, "stringData": plain}));
        for (key, mask) in [("data", BASE64_STANDARD.encode(MASK)), ("stringData", MASK.into())] {
            let values = masked.get_mut(key).and_then(Value::as_map_mut).into_iter();
            values.flat_map(Map::values_mut).for_each(|it| *it = mask.as_str().into());
        }
        if !secret.at(LAST_APPLIED).is_null() {
            masked.set_at(LAST_APPLIED, MASK);
        }
        if let Some(metadata) = self.changed(masked.at(&["metadata"])) {
            masked.set_at(&["metadata"], metadata);
        }
        masked
    }

    /// Keeps the shape and the switches, so that the policies can still read it.
    fn hidden(&mut self, value: &Value) -> Option<Value> {
        match value {
            Value::String(text) if !text.is_empty() => {
                self.found.push(value!({"kind": "Secret", "stringData": {"": text}}));
                Some(MASK.into())
            }
            Value::Int(_) | Value::Float(_) => {
                self.found.push(value!({"kind": "Secret", "stringData": {"": value.to_string()}}));
                Some(0.into())
            }
            _ => rewritten(value, &mut |_, inner| self.hidden(inner)),
        }
    }
}

/// A quick test, since most objects have nothing to mask.
fn names_secrets(value: &Value) -> bool {
    match value {
        Value::String(text) => text == "Secret" || text == "SecretList",
        Value::List(items) => items.iter().any(names_secrets),
        Value::Map(map) => map.values().any(names_secrets),
        _ => false,
    }
}

/// Unlike a reference to one.
fn is_object(secret: &Map) -> bool {
    ["metadata", "data", "stringData"].iter().any(|key| secret.contains_key(key))
}

/// `value` with what `rewrite` makes of its fields or items, or `None` if that changes none.
fn rewritten(
    value: &Value,
    rewrite: &mut dyn FnMut(&str, &Value) -> Option<Value>,
) -> Option<Value> {
    let mut changed = None;
    for (key, field) in value.as_map().into_iter().flatten() {
        if let Some(field) = rewrite(key, field) {
            changed.get_or_insert_with(|| value.clone()).set_at(&[key], field);
        }
    }
    for (index, item) in value.list_at(&[]).iter().enumerate() {
        if let Some(item) = rewrite("", item) {
            *changed.get_or_insert_with(|| value.clone()).as_list_mut()?.get_mut(index)? = item;
        }
    }
    changed
}

/// Masks what `redactor` knows in every text but those that say what an object is.
pub fn redacted(value: &Value, redactor: &Redactor) -> Option<Value> {
    if let Value::String(text) = value {
        return Some(redactor.redact(text.clone())).filter(|it| it != text).map(Value::from);
    }
    rewritten(value, &mut |key, field| match key {
        "apiVersion" | "kind" if value.get("metadata").is_some() => None,
        "metadata" => rewritten(field, &mut |key, field| match key {
            "name" | "namespace" => None,
            _ => redacted(field, redactor),
        }),
        _ => redacted(field, redactor),
    })
}

/// A policy without the data of the Secrets that it generates. A replay generates nothing.
pub fn without_generated_secrets(policy: &Value) -> Value {
    fn masked(value: &Value) -> Option<Value> {
        let is_secret = value.str_at(&["kind"]) == "Secret";
        rewritten(value, &mut |key, field| match key {
            "data" if is_secret => Masker::new(&[]).hidden(field),
            _ => masked(field),
        })
    }
    let rules = rewritten(policy.at(&["spec", "rules"]), &mut |_, rule| {
        rewritten(rule, &mut |key, body| (key == "generate").then(|| masked(body))?)
    });
    let mut policy = kanon_client::metadata::without_last_applied(policy.clone());
    rules.into_iter().for_each(|rules| policy.set_at(&["spec", "rules"], rules));
    policy
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(value: &Value, names: &[&str]) -> Value {
        let names = Vec::from_iter(names.iter().copied().map(Str::from));
        let mut masker = Masker::new(&names);
        let masked = masker.masked(value);
        redacted(&masked, &Redactor::of(masker.found())).unwrap_or(masked)
    }

    #[test]
    fn a_secret_keeps_its_keys_and_its_name_wherever_it_stands() {
        let annotations = value!({LAST_APPLIED[2]: "older-canary", "copy": "a canary"});
        let metadata = value!({"name": "canary", "annotations": annotations});
        let item = value!({"metadata": metadata, "data": {"key": "Y2FuYXJ5"}});
        let mut secret = item.clone();
        secret.set_at(&["kind"], "Secret");
        for holder in [value!({"kind": "SecretList", "items": [item]}), value!({"items": [secret]})]
        {
            let secret = kept(&holder, &[]).list_at(&["items"])[0].clone();
            assert_eq!(secret.to_string().matches("canary").count(), 1, "{secret}");
            assert_eq!(secret.str_at(&["metadata", "name"]), "canary");
            assert_eq!(secret.str_at(&["data", "key"]), BASE64_STANDARD.encode(MASK));
        }
    }

    #[test]
    fn named_fields_and_variables_are_masked_also_where_they_are_quoted() {
        let env = value!([{"name": "DB_PASSWORD", "value": "hunter2"}, {"name": "MODE", "value": "fast"}]);
        let spec = value!({"env": env, "args": ["--pw=hunter2"], "adminPassword": {"pin": 1234, "set": true}});
        let masked = value!({
            "env": [{"name": "DB_PASSWORD", "value": MASK}, {"name": "MODE", "value": "fast"}],
            "args": ["--pw=**REDACTED**"], "adminPassword": {"pin": 0, "set": true},
        });
        assert_eq!(kept(&spec, &["*password*"]), masked);
        assert_eq!(kept(&spec, &[]), spec);
    }

    #[test]
    fn a_policy_loses_only_the_secrets_that_it_generates() {
        let secret = value!({"kind": "Secret", "data": {"stringData": {"a": "canary"}}});
        let rules =
            value!([{"generate": {"foreach": [secret]}}, {"validate": {"pattern": secret}}]);
        let policy = without_generated_secrets(&value!({"spec": {"rules": rules}}));
        let shown =
            policy.list_at(&["spec", "rules"]).iter().map(|it| it.to_string().contains("canary"));
        assert_eq!(Vec::from_iter(shown), [false, true]);
    }
}
