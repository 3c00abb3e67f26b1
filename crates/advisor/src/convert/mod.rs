//! Rewrites a classic validate policy and its exceptions as ValidatingPolicies, one for each rule.

mod audience;
mod body;
mod cel;
mod compare;
mod conditions;
mod exception;
mod filters;
mod functions;
mod kinds;
mod layout;
mod order;
mod pattern;
mod query;
mod rule;
mod scalar;
mod scope;
mod template;
mod term;

use std::sync::Arc;

pub use compare::{Comparison, SideResult};
use kanon_api::classic::{ApplyRules, ExceptionSpec};
use kanon_engine::classic::{CONTROLLERS_ANNOTATION, Rule};
use kanon_engine::{Compiled, Exception, FieldError, Policy, PolicySet, checks};
use kanon_value::{FieldPath, Str, Value, value};
use rule::{Draft, SourceRule};
use scope::Collected;

const API_VERSION: &str = "policies.kyverno.io/v1";
const MAX_DEPTH: usize = 32;
const MAX_EXPRESSION_BYTES: usize = 20_000;

/// Annotations that were true only of the classic document.
const STALE_ANNOTATIONS: [&str; 4] = [
    CONTROLLERS_ANNOTATION,
    "kubectl.kubernetes.io/last-applied-configuration",
    "kyverno.io/kyverno-version",
    "policies.kyverno.io/minversion",
];

/// Something to say about one field of a policy or an exception.
#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    pub document: Value,
    pub path: FieldPath,
    pub message: String,
}

impl Remark {
    fn new(document: &Value, error: FieldError) -> Self {
        Self { document: document.clone(), path: error.path, message: error.cause }
    }
}

/// Why an expression has no CEL.
struct Unsupported(String);

impl<T: Into<String>> From<T> for Unsupported {
    fn from(why: T) -> Self {
        Self(why.into())
    }
}

impl Unsupported {
    fn untyped(term: &term::Term) -> Self {
        format!(
            "this depends on the type of `{}`, which is not known; a CRD may tell it",
            term.value
        )
        .into()
    }

    fn at(self, path: &FieldPath) -> FieldError {
        FieldError::new(path, self.0)
    }
}

fn within_limit(expressions: &[&cel::Cel]) -> Result<(), Unsupported> {
    match expressions.iter().any(|it| it.to_string().len() > MAX_EXPRESSION_BYTES) {
        true => {
            Err(format!("the CEL for this would be over {MAX_EXPRESSION_BYTES} bytes long").into())
        }
        false => Ok(()),
    }
}

/// A rule with its autogen rules, and the policies that take their place.
#[derive(Debug)]
struct Pairing {
    rules: Vec<Str>,
    policies: Vec<Str>,
}

pub struct Conversion {
    /// The policies and exceptions that replace the classic ones.
    pub documents: Vec<Value>,
    /// Where they are known to behave otherwise.
    pub notes: Vec<Remark>,
    pairings: Vec<Pairing>,
    both: PolicySet,
}

/// Converts all of `policy` and the `exceptions` that name it, or gives what stands in the way: the
/// first obstacle in each rule. `crds` tell the plurals and field types of custom resources.
pub fn convert(
    policy: &Arc<Policy>,
    exceptions: &[Arc<Exception>],
    crds: &[Value],
) -> Result<Conversion, Vec<Remark>> {
    let refuse = |keys: &[&str], why: &str| {
        Err(vec![Remark::new(policy.document(), FieldError::new(&FieldPath::of(keys), why))])
    };
    let Some(classic) = policy.as_rules() else {
        return refuse(&["kind"], "only a ClusterPolicy or a Policy is converted");
    };
    let (derived, written): (Vec<&Rule>, Vec<&Rule>) =
        classic.rules().iter().partition(|it| it.is_autogen());
    if written.is_empty() {
        return refuse(&["spec"], "the policy has no rules");
    }
    if written.len() > 1 && classic.spec().apply_rules == ApplyRules::One {
        return refuse(
            &["spec", "applyRules"],
            "ValidatingPolicies do not stop at the first that applies",
        );
    }
    let exceptions: Vec<_> = exceptions.iter().filter(|it| it.names(policy)).cloned().collect();
    let originals = exceptions.iter().cloned().map(Compiled::Exception);
    let mut writer = Writer {
        exceptions: &exceptions,
        has_one_rule: written.len() == 1,
        compiled: originals.chain([Compiled::Policy(policy.clone())]).collect(),
        documents: Vec::new(),
        notes: Vec::new(),
    };
    let (mut pairings, mut obstacles) = (Vec::new(), Vec::new());
    for rule in written {
        let derived = derived.iter().copied().filter(|it| it.path() == rule.path()).collect();
        match writer.rule(&SourceRule { policy, spec: classic.spec(), rule, derived }, crds) {
            Ok(pairing) => pairings.push(pairing),
            Err(obstacle) => obstacles.push(obstacle),
        }
    }
    let Writer { documents, notes: every_note, compiled, .. } = writer;
    let mut notes = Vec::new();
    for note in every_note {
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    if obstacles.is_empty() {
        Ok(Conversion { documents, notes, pairings, both: compiled.into_iter().collect() })
    } else {
        Err(obstacles)
    }
}

struct Writer<'a> {
    exceptions: &'a [Arc<Exception>],
    has_one_rule: bool,
    compiled: Vec<Compiled>,
    documents: Vec<Value>,
    notes: Vec<Remark>,
}

impl Writer<'_> {
    fn rule(&mut self, source: &SourceRule<'_>, crds: &[Value]) -> Result<Pairing, Remark> {
        let (policy, original) = (source.policy, source.policy.document());
        let draft = source.draft(crds).map_err(|error| Remark::new(original, error))?;
        self.notes.extend(draft.notes.iter().map(|note| Remark::new(original, note.clone())));
        let kind = if policy.kind().is_namespaced() {
            "NamespacedValidatingPolicy"
        } else {
            "ValidatingPolicy"
        };
        let name = match self.has_one_rule {
            true => policy.name().name.to_string(),
            false => format!("{}-{}", policy.name().name, name_part(source.rule.name())),
        };
        let ephemeral =
            draft.ephemeral_spec.clone().map(|spec| (format!("{name}-ephemeral"), spec));
        let mut policies = Vec::new();
        for (name, spec) in [(name.clone(), draft.spec.clone())].into_iter().chain(ephemeral) {
            self.write(original, source.rule.path(), kind, &name, spec)?;
            policies.push(Str::from(name));
        }
        let references: Vec<_> =
            policies.iter().map(|name| value!({"kind": kind, "name": name})).collect();
        for exception in self.exceptions {
            self.exception(exception.document(), source, &draft, &name, &references)?;
        }
        let rules = [source.rule].into_iter().chain(source.derived.iter().copied());
        Ok(Pairing { rules: rules.map(|rule| rule.name().clone()).collect(), policies })
    }

    fn exception(
        &mut self,
        original: &Value,
        source: &SourceRule<'_>,
        draft: &Draft,
        policy_name: &str,
        references: &[Value],
    ) -> Result<(), Remark> {
        let (path, collected) = (FieldPath::of(&["spec"]), Collected::default());
        let remark = |error| Remark::new(original, error);
        let spec: ExceptionSpec = kanon_api::decode_spec(original)
            .map_err(|_| remark(FieldError::new(&path, "this is not a classic exception")))?;
        let Some(conditions) =
            exception::conditions(&spec, source, &draft.target, &collected).map_err(remark)?
        else {
            return Ok(());
        };
        self.notes.extend(collected.notes.into_inner().into_iter().map(remark));
        let name = original.str_at(&["metadata", "name"]);
        let is_only = self.has_one_rule && spec.exceptions.len() == 1;
        let name = if is_only { name.to_owned() } else { format!("{name}-{policy_name}") };
        let spec = value!({"policyRefs": references, "matchConditions": conditions});
        self.write(original, &path, "PolicyException", &name, spec)
    }

    /// Adds a document with the metadata of `original`, if a cluster would accept it.
    fn write(
        &mut self,
        original: &Value,
        path: &FieldPath,
        kind: &str,
        name: &str,
        spec: Value,
    ) -> Result<(), Remark> {
        let mut document = value!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
        let mut metadata = original.at(&["metadata"]).clone();
        for key in STALE_ANNOTATIONS {
            metadata.remove_at(&["annotations", key]);
        }
        for key in ["annotations", "labels", "namespace"] {
            let kept = metadata.at(&[key]);
            if !kept.is_null()
                && *kept != Value::empty_map()
                && (key, kind) != ("namespace", "ValidatingPolicy")
            {
                document.set_at(&["metadata", key], kept.clone());
            }
        }
        let is_same = |other: &Value| {
            other.str_at(&["kind"]) == kind
                && kanon_engine::ObjectName::of(other) == kanon_engine::ObjectName::of(&document)
        };
        let errors = match kanon_engine::compile(&document) {
            _ if self.documents.iter().any(is_same) => {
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
            return Err(Remark::new(original, FieldError::new(path, why)));
        }
        self.documents.push(document);
        Ok(())
    }
}

/// A rule's name may hold anything, and a resource's may not.
fn name_part(rule: &str) -> String {
    let words =
        rule.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}
