//! A Test document, in today's schema or an older one.

use kanon_engine::{GroupVersionKind, ObjectName, Operation, Outcome};
use kanon_offline::world::{HttpMocks, Values};
use kanon_value::{Document, FieldPath, Str};

use super::mocks::{self, GlobalContextMock};
use crate::diagnostic::{Diagnostic, Failure, Location, Result};
use crate::load::{Fields, Place, Written, old_schema_notice, values};

const OUTCOMES: [Outcome; 5] =
    [Outcome::Pass, Outcome::Fail, Outcome::Skip, Outcome::Warn, Outcome::Error];

/// Fields of a result that only older schemas have.
const OLD_RESULT_FIELDS: [&str; 4] = ["resource", "namespace", "status", "patchedResource"];

pub struct Suite {
    pub name: Str,
    pub place: Place,
    pub document: Document,
    pub is_old: bool,
    pub policies: Vec<Written>,
    pub exceptions: Vec<Written>,
    pub resources: Vec<Written>,
    pub targets: Vec<Written>,
    pub parameters: Vec<Written>,
    pub cluster_resources: Vec<Written>,
    pub json_payloads: Vec<Written>,
    pub http_payloads: Vec<Written>,
    pub envoy_payloads: Vec<Written>,
    pub values_file: Option<Written>,
    pub values: Option<Values>,
    pub user_info: Option<Written>,
    pub context: Option<Written>,
    pub kept_request: Option<Written>,
    pub http_mocks: HttpMocks,
    pub global_context: Vec<GlobalContextMock>,
    pub expectations: Vec<Expectation>,
}

/// One item of `results`.
pub struct Expectation {
    pub path: FieldPath,
    /// Whether to check it. One that is not checked may still name a clone source.
    pub selected: bool,
    /// `name` or `namespace/name`.
    pub policy: Str,
    pub rule: Str,
    pub outcome: Outcome,
    pub operation: Option<Operation>,
    pub resources: Vec<Written>,
    pub resource_specs: Vec<(GroupVersionKind, ObjectName)>,
    /// Tells resources of one name apart.
    pub kind: Str,
    /// So did this, in the older schemas.
    pub old_namespace: Str,
    pub patched: Option<Written>,
    /// Each generated object must be as in one of these files.
    pub generated: Vec<Written>,
    pub clone_source: Option<Written>,
    pub fail_on_missing: bool,
}

impl Suite {
    pub fn load(place: &Place) -> Result<Vec<Self>> {
        let documents = place.documents()?;
        Failure::gather(
            documents
                .iter()
                .map(|document| Fields::of(document, |file| Self::read(file, place, document))),
        )
    }

    fn read(file: &mut Fields<'_>, place: &Place, document: &Document) -> Self {
        file.expect_kind("Test");
        let old_name = file.written("name").map(|name| name.text);
        let mut is_old = old_name.is_some() || old_schema_notice(document, "Test").is_some();
        let expectations = file.records("results", |result| {
            is_old |= OLD_RESULT_FIELDS.iter().any(|name| result.has(name));
            Expectation::read(result)
        });
        Self {
            name: old_name.unwrap_or_else(|| document.value.str_at(&["metadata", "name"]).into()),
            place: place.clone(),
            document: document.clone(),
            is_old,
            policies: distinct(file.all_written("policies")),
            exceptions: file.all_written("exceptions"),
            resources: distinct(file.all_written("resources")),
            targets: file.all_written("targetResources"),
            parameters: file.all_written("paramResources"),
            cluster_resources: file.all_written("clusterResources"),
            json_payloads: distinct(plural_or_singular(file, "jsonPayloads", "jsonPayload")),
            http_payloads: distinct(file.all_written("httpPayloads")),
            envoy_payloads: distinct(file.all_written("envoyPayloads")),
            values_file: file.written("variables"),
            values: file.record("values", values::read),
            user_info: file.written("userinfo"),
            context: file.written("context"),
            kept_request: file.written("keptRequest"),
            http_mocks: mocks::read_http(file),
            global_context: mocks::read_global_context(file),
            expectations,
        }
    }

    pub fn old_schema_notice(&self) -> Option<Diagnostic> {
        self.is_old.then(|| {
            Diagnostic::warning(format!(
                "{} uses a deprecated schema, which Kyverno no longer reads",
                self.place
            ))
            .help("`kanon fix test --save` rewrites it")
        })
    }

    /// Every file and folder that it names.
    pub fn files(&self) -> impl Iterator<Item = &Written> {
        let lists = [
            &self.policies,
            &self.exceptions,
            &self.resources,
            &self.targets,
            &self.parameters,
            &self.cluster_resources,
            &self.json_payloads,
            &self.http_payloads,
            &self.envoy_payloads,
        ];
        let single = [&self.values_file, &self.user_info, &self.context, &self.kept_request];
        let expected = self
            .expectations
            .iter()
            .flat_map(|it| it.generated.iter().chain(&it.patched).chain(&it.clone_source));
        let mocked = self.global_context.iter().flat_map(|it| &it.files);
        lists
            .into_iter()
            .flatten()
            .chain(single.into_iter().flatten())
            .chain(expected)
            .chain(mocked)
    }

    pub fn locate(&self, path: &FieldPath) -> Location {
        Location::of(&self.document, path)
    }

    /// Loads the file that `path` names. An error that points nowhere else points at `path`.
    pub fn open<T>(&self, path: &Written, load: impl FnOnce(&Place) -> Result<T>) -> Result<T> {
        load(&self.place.sibling(&path.text))
            .map_err(|failure| failure.or_at(|| self.locate(&path.path)))
    }

    pub fn open_all<T>(
        &self,
        paths: &[Written],
        mut load: impl FnMut(&Place) -> Result<T>,
    ) -> Result<Vec<T>> {
        Failure::gather(paths.iter().map(|path| self.open(path, &mut load)))
    }
}

impl Expectation {
    fn read(result: &mut Fields<'_>) -> Self {
        result.ignore(&[
            "isValidatingPolicy",
            "isMutatingPolicy",
            "isGeneratingPolicy",
            "isImageValidatingPolicy",
            "isValidatingAdmissionPolicy",
            "isMutatingAdmissionPolicy",
        ]);
        let operation = result.written("operation").and_then(|name| {
            let operation =
                name.text.parse().ok().filter(|operation| *operation != Operation::Connect);
            if operation.is_none() {
                result.refuse(
                    "operation",
                    format!("expected CREATE, UPDATE or DELETE, found {:?}", name.text),
                );
            }
            operation
        });
        if result.flag("isDeletingPolicy") && operation.is_some() {
            result.refuse("operation", "a deleting policy has no operation");
        }
        let (kind, namespace, old_resource) =
            (result.text("kind"), result.text("namespace"), result.written("resource"));
        let (patched, old_patched) =
            (result.written("patchedResources"), result.written("patchedResource"));
        Self {
            path: result.path().clone(),
            selected: true,
            policy: result.required_text("policy"),
            rule: result.text("rule"),
            outcome: read_outcome(result),
            operation,
            kind,
            old_namespace: namespace,
            resources: result.all_written("resources").into_iter().chain(old_resource).collect(),
            resource_specs: result.records("resourceSpecs", |spec| {
                spec.ignore(&["subresource"]);
                let (group, version, kind) =
                    (spec.text("group"), spec.text("version"), spec.text("kind"));
                let name =
                    ObjectName { namespace: spec.text("namespace"), name: spec.text("name") };
                (GroupVersionKind { group, version, kind }, name)
            }),
            patched: patched.or(old_patched),
            generated: plural_or_singular(result, "generatedResources", "generatedResource"),
            clone_source: result.written("cloneSourceResource"),
            fail_on_missing: result.flag("failOnMissingResources"),
        }
    }

    /// The policy's name without its namespace.
    pub fn policy_name(&self) -> &str {
        self.policy.rsplit('/').next().unwrap_or_default()
    }
}

fn read_outcome(result: &mut Fields<'_>) -> Outcome {
    let field = if result.has("status") && !result.has("result") { "status" } else { "result" };
    let name = result.required_text(field);
    let outcome = OUTCOMES.into_iter().find(|outcome| name.eq_ignore_ascii_case(outcome.as_str()));
    if outcome.is_none() && !name.is_empty() {
        result.refuse(field, format!("expected pass, fail, skip, warn or error, found {name:?}"));
    }
    outcome.unwrap_or(Outcome::Error)
}

fn plural_or_singular(
    fields: &mut Fields<'_>,
    plural: &'static str,
    singular: &'static str,
) -> Vec<Written> {
    let (many, one) = (fields.all_written(plural), fields.written(singular));
    if many.is_empty() { one.into_iter().collect() } else { many }
}

fn distinct(mut paths: Vec<Written>) -> Vec<Written> {
    let mut seen = rustc_hash::FxHashSet::default();
    paths.retain(|path| seen.insert(path.text.clone()));
    paths
}
