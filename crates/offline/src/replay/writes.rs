//! Joins the calls that the API server made to several webhooks for one write. They have no id in
//! common, so they are known by who asked for what, and when.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kanon_cluster::transcript::Lookup;
use kanon_engine::Request;
use kanon_engine::admission::route::ResourceRoute;
use kanon_telemetry::MASK;
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use super::KeptCall;

/// The API server gives each of the two rounds of webhooks less than this.
const LONGEST_ADMISSION: SignedDuration = SignedDuration::from_secs(30);
const MOST_OPEN: usize = 512;

/// What a past request was, as far as that is known.
pub struct Write {
    /// Of a decision, or of an event in the audit log.
    pub id: Str,
    pub(super) time: Timestamp,
    /// As the last of kanon's webhooks or the store got it, or else as it was sent.
    pub(super) request: Request,
    pub(super) is_mutated: bool,
    /// The object before any mutation, if `request` has a later one.
    pub(super) sent: Option<Value>,
    pub(super) lookups: Vec<Lookup>,
    pub(super) unrecorded: Unrecorded,
    pub(super) was_refused: bool,
    pub(super) is_masked: bool,
    /// Of the admitted requests, if only that share was being kept.
    pub(super) share: Option<f64>,
    /// The ids of those that it was kept under.
    pub policies: Vec<Str>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Unrecorded {
    pub roles: bool,
    pub managed_fields: bool,
    pub old_object: bool,
    pub namespace: bool,
    pub masked_data: bool,
}

struct Open {
    write: Write,
    key: Str,
    /// Each with the object that it got.
    calls: Vec<(ResourceRoute, Value)>,
}

#[derive(Default)]
pub struct Writes {
    /// In the order in which they began.
    open: BTreeMap<u64, Open>,
    by_key: FxHashMap<Str, Vec<u64>>,
    begun: u64,
}

fn key(call: &KeptCall) -> Str {
    let request = &call.request;
    let Request { user, operation, resource, subresource, namespace, dry_run, .. } = request;
    let version = request.old_object.str_at(&["metadata", "resourceVersion"]);
    let (cluster, user, plural, name) =
        (&call.kept.cluster, &user.username, &resource.resource, request.stable_name());
    format!(
        "{cluster} {user} {operation} {plural} {subresource} {namespace} {name} {version} {dry_run}"
    )
    .into()
}

/// Not every webhook keeps `managedFields`.
fn content(request: &Request) -> Value {
    let mut object = request.object.clone();
    object.remove_at(&["metadata", "managedFields"]);
    object
}

impl Open {
    /// A mutating webhook is called again only for a changed object, and the validating ones once each,
    /// all with the same.
    fn takes(&self, route: &ResourceRoute, object: &Value) -> bool {
        let mut calls = self.calls.iter();
        match route.hook.is_mutating {
            _ if self.write.was_refused && !self.write.is_mutated => false,
            true => {
                !self.write.is_mutated && calls.all(|call| (&call.0, &call.1) != (route, object))
            }
            false => {
                calls.all(|(other, got)| other.hook.is_mutating || other != route && got == object)
            }
        }
    }
}

impl Write {
    fn of(KeptCall { kept, request, route }: KeptCall) -> Self {
        Self {
            id: kept.id,
            time: kept.clock,
            is_mutated: !route.hook.is_mutating,
            sent: None,
            // What a policy made of the real answer cannot be told from the mask.
            lookups: kept.lookups.into_iter().filter(|it| !it.masked).collect(),
            unrecorded: Unrecorded {
                roles: kept.roles.is_none(),
                managed_fields: !kept.managed_fields,
                masked_data: request.kind.kind == "Secret"
                    || kept.masked
                        && [&request.object, &request.old_object]
                            .iter()
                            .any(|it| it.at(&["data"]).to_string().contains(MASK)),
                ..Unrecorded::default()
            },
            was_refused: kept.answer.refusal.is_some(),
            is_masked: kept.masked,
            share: kept.share,
            policies: kept.policies,
            request,
        }
    }

    fn include(&mut self, mut other: Self) {
        if other.is_mutated && !self.is_mutated {
            std::mem::swap(self, &mut other);
            self.sent = Some(other.request.object.clone());
        }
        if self.unrecorded.roles && !other.unrecorded.roles {
            (self.request.user, self.unrecorded.roles) = (other.request.user, false);
        }
        if other.was_refused {
            (self.id, self.was_refused) = (other.id, true);
        }
        self.is_masked |= other.is_masked;
        self.lookups.append(&mut other.lookups);
    }
}

impl Writes {
    /// Takes calls in the order of their times, and gives the writes that no later call can belong to.
    pub fn add(&mut self, call: KeptCall, done: &mut Vec<Write>) {
        let now = call.kept.clock;
        while self.open.first_key_value().is_some_and(|(_, oldest)| {
            self.open.len() >= MOST_OPEN
                || now.duration_since(oldest.write.time) > LONGEST_ADMISSION
        }) {
            done.extend(self.close_oldest());
        }
        let (key, route, object) = (key(&call), call.route.clone(), content(&call.request));
        let numbers = self.by_key.entry(key.clone()).or_default();
        let takes =
            |number: &&u64| self.open.get(number).is_some_and(|it| it.takes(&route, &object));
        match numbers.iter().find(takes).and_then(|number| self.open.get_mut(number)) {
            Some(open) => {
                open.write.include(Write::of(call));
                open.calls.push((route, object));
            }
            None => {
                self.begun += 1;
                numbers.push(self.begun);
                self.open.insert(
                    self.begun,
                    Open { write: Write::of(call), key, calls: vec![(route, object)] },
                );
            }
        }
    }

    pub fn finish(mut self) -> Vec<Write> {
        std::iter::from_fn(|| self.close_oldest()).collect()
    }

    fn close_oldest(&mut self) -> Option<Write> {
        let (number, Open { write, key, .. }) = self.open.pop_first()?;
        let numbers = self.by_key.get_mut(&key)?;
        numbers.retain(|other| *other != number);
        if numbers.is_empty() {
            self.by_key.remove(&key);
        }
        Some(write)
    }
}
