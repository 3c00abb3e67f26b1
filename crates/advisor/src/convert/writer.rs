//! Makes documents of the drafts, and checks that a cluster would accept them.

use std::sync::Arc;

use kanon_api::classic::ExceptionSpec;
use kanon_engine::classic::{CONTROLLERS_ANNOTATION, Rule};
use kanon_engine::labels::{REPLACES_ANNOTATION, replacing};
use kanon_engine::{
    Compiled, Exception, FieldError, ObjectName, Policy, PolicyFamily, PolicyKind, Stage, checks,
};
use kanon_value::{FieldPath, Segment, Str, Value, value};

use super::rule::{Draft, Drafts};
use super::variables::scope::Collected;
use super::{Conversion, Pairing, Remark, Source, exception};

const API_VERSION: &str = "policies.kyverno.io/v1";

/// Annotations that were true only of the classic document.
const STALE_ANNOTATIONS: [&str; 4] = [
    CONTROLLERS_ANNOTATION,
    "kubectl.kubernetes.io/last-applied-configuration",
    "kyverno.io/kyverno-version",
    "policies.kyverno.io/minversion",
];

/// The fields of a classic rule or spec, each with those that may take its place.
const SUCCESSORS: [(&str, &[&str]); 13] = [
    ("match", &["matchConstraints", "matchConditions"]),
    ("exclude", &["matchConditions", "conditions", "matchConstraints"]),
    ("preconditions", &["matchConditions", "matchConstraints"]),
    ("celPreconditions", &["matchConditions"]),
    ("conditions", &["conditions", "matchConditions"]),
    ("context", &["variables", "matchConditions"]),
    ("validate", &["validations"]),
    ("mutate", &["mutations"]),
    ("verifyImages", &["attestors"]),
    ("imageExtractors", &["images"]),
    ("validationFailureAction", &["validationActions"]),
    ("background", &["evaluation"]),
    ("exceptions", &["policyRefs"]),
];

/// A converted document.
#[derive(Clone, Debug)]
pub struct Written {
    pub value: Value,
    /// The classic policy or exception that it comes from.
    pub original: Value,
    /// The rule that it comes from, or else `spec`.
    pub part: FieldPath,
    /// The context entry of each variable.
    variables: Vec<(String, FieldPath)>,
}

impl Written {
    /// Where the subject of `field`, in the original, is in this document. `None` if it is another rule's.
    pub fn successor(&self, field: &FieldPath) -> Option<FieldPath> {
        let (spec, is_key) =
            (FieldPath::of(&["spec"]), |it: &Segment, key: &str| *it == Segment::from(key));
        let inside = match (field.segments().strip_prefix(self.part.segments()), field.segments()) {
            (Some(inside), _) => inside,
            (None, [first, second, _, ..]) if is_key(first, "spec") && is_key(second, "rules") => {
                return None;
            }
            (None, [first, inside @ ..]) if is_key(first, "spec") => inside,
            (None, _) => return Some(field.clone()),
        };
        let is_source = |(_, entry): &&(String, FieldPath)| {
            !entry.is_root() && field.segments().starts_with(entry.segments())
        };
        let variables = self.value.list_at(&["spec", "variables"]);
        let mut own = self.variables.iter().filter(is_source);
        if let Some(index) =
            own.find_map(|(name, _)| variables.iter().position(|it| it.str_at(&["name"]) == name))
        {
            return Some(spec.join("variables").join(index));
        }
        let Some(first) = inside.first() else { return Some(spec) };
        let known =
            SUCCESSORS.iter().find(|(old, _)| is_key(first, old)).map_or(&[][..], |it| it.1);
        let mut candidates =
            known.iter().map(|it| spec.join(*it)).chain([spec.join(first.clone())]);
        Some(candidates.find(|it| self.value.resolve(it).is_some()).unwrap_or(spec))
    }
}

pub struct Writer<'a> {
    source: Source<'a>,
    exceptions: Vec<Arc<Exception>>,
    compiled: Vec<Compiled>,
    conversion: Conversion,
}

impl<'a> Writer<'a> {
    pub fn new(policy: &Arc<Policy>, exceptions: &[Arc<Exception>], source: Source<'a>) -> Self {
        let exceptions = Vec::from_iter(exceptions.iter().filter(|it| it.names(policy)).cloned());
        let before = exceptions
            .iter()
            .cloned()
            .map(Compiled::Exception)
            .chain([Compiled::Policy(policy.clone())]);
        let (documents, notes, pairings) = Default::default();
        let conversion = Conversion {
            documents,
            notes,
            pairings,
            before: before.collect(),
            after: [].into_iter().collect(),
        };
        Self { source, exceptions, compiled: Vec::new(), conversion }
    }

    pub fn finish(self) -> Conversion {
        Conversion { after: self.compiled.into_iter().collect(), ..self.conversion }
    }

    fn add_notes(&mut self, original: &Value, collected: &Collected) {
        for note in collected.notes.take().into_iter().map(|note| Remark::new(original, note)) {
            if !self.conversion.notes.contains(&note) {
                self.conversion.notes.push(note);
            }
        }
    }

    /// `forms` are a rule and those that autogen made of it, or none for a cleanup policy.
    pub fn add(
        &mut self,
        name: &str,
        stage: Stage,
        forms: &[&Rule],
        drafts: Drafts,
    ) -> Result<(), Remark> {
        let policy = self.source.policy;
        let part = forms.first().map_or_else(|| FieldPath::of(&["spec"]), |it| it.path().clone());
        if drafts.policies.iter().any(is_beyond_kyverno) {
            let message = "kanon runs this conversion, but Kyverno 1.19 has no macros with two variables in this kind, which `merge` and `elementIndex` need";
            drafts.collected.notes.borrow_mut().push(FieldError::new(&part, message));
        }
        self.add_notes(policy.document(), &drafts.collected);
        let (mut policies, mut references) = (Vec::new(), Vec::new());
        for Draft { family, suffix, spec } in &drafts.policies {
            let is_it = |it: &&PolicyKind| {
                it.family() == *family && it.is_namespaced() == policy.kind().is_namespaced()
            };
            let (kind, name) = (
                PolicyKind::ALL.iter().find(is_it).map_or("", |it| it.as_str()),
                format!("{name}{suffix}"),
            );
            let mut value = document(policy.document(), kind, &name, spec.clone());
            if !policy.kind().is_namespaced() {
                value.remove_at(&["metadata", "namespace"]);
            }
            let inherits = *family == PolicyFamily::Generating
                && spec.get("evaluation").is_some_and(|it| it.get("synchronize").is_some());
            if let Some(rule) = forms.first().filter(|_| inherits) {
                value.set_at(
                    &["metadata", "annotations", REPLACES_ANNOTATION],
                    replacing(&policy.name().name, rule.name()),
                );
            }
            let variables = drafts.collected.origins.borrow().clone();
            self.write(Written {
                value,
                original: policy.document().clone(),
                part: part.clone(),
                variables,
            })?;
            references.push(value!({"kind": kind, "name": name}));
            policies.push(Str::from(name));
        }
        for exception in self.exceptions.clone() {
            self.add_exception(exception.document(), name, forms, &drafts, &references)?;
        }
        let rules = forms.iter().map(|rule| rule.name().clone()).collect();
        self.conversion.pairings.push(Pairing { stage, rules, policies });
        Ok(())
    }

    fn add_exception(
        &mut self,
        original: &Value,
        policy_name: &str,
        forms: &[&Rule],
        drafts: &Drafts,
        references: &[Value],
    ) -> Result<(), Remark> {
        let (part, collected) = (FieldPath::of(&["spec"]), Collected::default());
        let remark = |error| Remark::new(original, error);
        let spec: ExceptionSpec = kanon_api::decode_spec(original)
            .map_err(|_| remark(FieldError::new(&part, "this is not a classic exception")))?;
        let conditions =
            exception::conditions(&spec, self.source, forms, &drafts.target, &collected);
        let Some(conditions) = conditions.map_err(remark)? else { return Ok(()) };
        self.add_notes(original, &collected);
        let name = original.str_at(&["metadata", "name"]);
        let is_only = policy_name == self.source.policy.name().name && spec.exceptions.len() == 1;
        let name = if is_only { name.to_owned() } else { format!("{name}-{policy_name}") };
        let spec = value!({"policyRefs": references, "matchConditions": conditions});
        let value = document(original, "PolicyException", &name, spec);
        self.write(Written { value, original: original.clone(), part, variables: Vec::new() })
    }

    /// Adds a document, if a cluster would accept it.
    fn write(&mut self, written: Written) -> Result<(), Remark> {
        let (kind, name) = (written.value.str_at(&["kind"]), ObjectName::of(&written.value));
        let is_same = |other: &Written| {
            other.value.str_at(&["kind"]) == kind && ObjectName::of(&other.value) == name
        };
        let errors = match kanon_engine::compile(&written.value) {
            _ if self.conversion.documents.iter().any(is_same) => {
                vec![FieldError::new(&FieldPath::root(), format!("another is also called {name}"))]
            }
            Some(Ok(compiled)) => {
                let errors = checks::offline(&compiled);
                self.compiled.push(compiled);
                errors
            }
            Some(Err(errors)) => errors,
            None => Vec::new(),
        };
        if let Some(error) = errors.first() {
            let why = format!("the {kind} for this would not be valid: {error}");
            return Err(Remark::new(&written.original, FieldError::new(&written.part, why)));
        }
        self.conversion.documents.push(written);
        Ok(())
    }
}

/// With the metadata of `original`.
fn document(original: &Value, kind: &str, name: &str, spec: Value) -> Value {
    let mut document =
        value!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let mut metadata = original.at(&["metadata"]).clone();
    for key in STALE_ANNOTATIONS {
        metadata.remove_at(&["annotations", key]);
    }
    for key in ["annotations", "labels", "namespace"] {
        let kept = metadata.at(&[key]);
        if !kept.is_null() && *kept != Value::empty_map() {
            document.set_at(&["metadata", key], kept.clone());
        }
    }
    document
}

fn is_beyond_kyverno(draft: &Draft) -> bool {
    let text = draft.spec.to_string();
    matches!(draft.family, PolicyFamily::Generating | PolicyFamily::Deleting)
        && [".transformMapEntry(", ".all(index"].iter().any(|it| text.contains(it))
}
