//! Context entries: named values that a rule computes or looks up.

use kanon_api::Typed;
use kanon_api::classic as api;
use kanon_value::{FieldPath, Map, Str, Value, json};

use super::{Query, Scope, Template};
use crate::api_path::ApiPath;
use crate::classic::{Compiler, Fault, FaultKind, QueryInput};
use crate::{HttpRequest, LookupError, Method, Stage, images};

#[derive(Debug, Default)]
pub(crate) struct ContextEntries(Vec<ContextEntry>);

impl ContextEntries {
    /// `parent` is the rule, target or `foreach` that has the entries.
    pub fn compile(
        entries: &[api::ContextEntry],
        parent: &FieldPath,
        compiler: &mut Compiler,
    ) -> Self {
        let compile = |(index, entry)| {
            ContextEntry::compile(entry, &parent.join("context").join(index), compiler)
        };
        Self(entries.iter().enumerate().filter_map(compile).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn as_slice(&self) -> &[ContextEntry] {
        &self.0
    }
}

#[derive(Debug)]
pub(super) struct ContextEntry {
    pub name: Str,
    source: Source,
    projection: Option<Projection>,
    default: Option<Template>,
}

#[derive(Debug)]
enum Source {
    Variable(Option<Template>),
    ConfigMap { name: Template, namespace: Template },
    Api { method: Method, path: Template, intended: Option<Box<ApiPath>>, data: Template },
    Service { method: Method, service: Template, data: Template },
    Global(Template),
    Image { reference: Template, credentials: Option<api::ImageRegistryCredentials> },
}

/// An entry's `jmesPath`, which may itself hold variables.
#[derive(Debug)]
enum Projection {
    Fixed(Query),
    Built { source: Str, template: Template },
}

impl Projection {
    fn compile(source: &str, input: QueryInput, path: &FieldPath, compiler: &mut Compiler) -> Self {
        let template = compiler.text(source, path);
        if let Some(fixed) = template.constant().and_then(Value::as_str) {
            return Self::Fixed(compiler.query(fixed, input, path));
        }
        compiler.note_computed_query(&template, input);
        Self::Built { source: source.into(), template }
    }
}

impl ContextEntry {
    fn compile(
        entry: &api::ContextEntry,
        path: &FieldPath,
        compiler: &mut Compiler,
    ) -> Option<Self> {
        let at = |kind: &str, field: &str| path.join(kind).join(field);
        let (kind, source, projection, default) = if let Some(config_map) = &entry.config_map {
            let name = compiler.text(&config_map.name, &at("configMap", "name"));
            let namespace = compiler.text(&config_map.namespace, &at("configMap", "namespace"));
            ("configMap", Source::ConfigMap { name, namespace }, "", None)
        } else if let Some(api::ContextApiCall { call, jmes_path, default }) = &entry.api_call {
            let source = Source::of_call(call, &path.join("apiCall"), compiler);
            ("apiCall", source, jmes_path.as_str(), default.clone().map(Template::Constant))
        } else if let Some(global) = &entry.global_reference {
            let name = compiler.text(&global.name, &at("globalReference", "name"));
            compiler.note_global_entry(&name);
            ("globalReference", Source::Global(name), global.jmes_path.as_str(), None)
        } else if let Some(image) = &entry.image_registry {
            let reference = compiler.text(&image.reference, &at("imageRegistry", "reference"));
            let source =
                Source::Image { reference, credentials: image.image_registry_credentials.clone() };
            ("imageRegistry", source, image.jmes_path.as_str(), None)
        } else if let Some(variable) = &entry.variable {
            let mut template = |value: &Option<Value>, field| {
                Some(compiler.template(value.as_ref()?, &at("variable", field)))
            };
            let (value, default) =
                (template(&variable.value, "value"), template(&variable.default, "default"));
            // An escaped variable is substituted where the entry is used.
            for constant in value.iter().chain(&default).filter_map(Template::constant) {
                compiler.note_variables_in(constant);
            }
            ("variable", Source::Variable(value), variable.jmes_path.as_str(), default)
        } else {
            compiler.error(path, "a context entry needs one of configMap, apiCall, imageRegistry, globalReference or variable");
            return None;
        };
        compiler.reads.lookups |= !matches!(source, Source::Variable(_));
        let input = match source {
            Source::Variable(None) => QueryInput::Variables,
            _ => QueryInput::Value,
        };
        let projection = (!projection.is_empty())
            .then(|| Projection::compile(projection, input, &at(kind, "jmesPath"), compiler));
        Some(Self { name: entry.name.clone(), source, projection, default })
    }

    /// A variable takes the place of an earlier value of its name; other entries merge into it.
    pub fn replaces(&self) -> bool {
        matches!(self.source, Source::Variable(_))
    }

    /// `None` if there is nothing to ask, so that a values file can stand in.
    pub fn load(&self, scope: Scope<'_>) -> Result<Option<Value>, Fault> {
        let (run, name) = (scope.run, &self.name);
        let substitution = |fault: Fault| {
            fault.during(format_args!("failed to substitute variables in context entry {name}"))
        };
        let text = |template: &Template| template.render_text(scope).map_err(substitution);
        let value = |template: &Template| template.render(scope).map_err(substitution);
        let (step, answer) = match &self.source {
            Source::Variable(template) => {
                return self.variable(template.as_ref().map(value).transpose()?, scope).map(Some);
            }
            Source::ConfigMap { name: map_name, namespace } => {
                let found = run.access.config_map(&text(namespace)?, &text(map_name)?);
                let parts =
                    |map: Value| ["data", "metadata"].map(|key| (key, map.at(&[key]).clone()));
                let step = format!("failed to retrieve config map for context entry {name}");
                (step, found.map(|map| Map::from_iter(parts(map)).into()))
            }
            Source::Api { method, path, intended, data } => {
                let (path, body) =
                    (text(path)?, (*method == Method::Post).then(|| value(data)).transpose()?);
                run.access.check_api_path(&path, intended.as_deref())?;
                let verb = if body.is_some() { "POST" } else { "GET" };
                let step = format!(
                    "failed to fetch data for APICall: failed to {verb} resource with raw url: {path}"
                );
                match run.access.call_api(*method, &path, body.as_ref()) {
                    refused @ Err(LookupError::Forbidden(_)) => {
                        (format!("{step}: permission denied"), refused)
                    }
                    answer => (step, answer),
                }
            }
            Source::Service { method, service, data } => {
                let body = (*method == Method::Post).then(|| value(data)).transpose()?;
                (
                    "failed to fetch data for APICall".into(),
                    call_service(*method, &value(service)?, body, scope),
                )
            }
            Source::Global(entry) => {
                let entry = text(entry)?;
                let (entry, projection) = entry.split_once('.').unwrap_or((&entry, ""));
                (
                    format!("failed to marshal APICall data for context entry {name}"),
                    run.access.global_context(entry, projection),
                )
            }
            Source::Image { reference, credentials } => {
                let reference = text(reference)?;
                let step = format!("failed to fetch image descriptor: {reference}");
                (step, images::image_data(*run, &reference, credentials.as_ref()))
            }
        };
        match (answer, &self.default) {
            (Ok(data), _) => self.project(Some(&data), scope)?.map(Some),
            (Err(LookupError::Offline(_)), _) => Ok(None),
            // A deletion needs an answer, and that an object does not exist is one.
            (Err(error), Some(default))
                if run.stage != Stage::Delete || matches!(error, LookupError::NotFound(_)) =>
            {
                value(default).map(Some)
            }
            (Err(error), _) => Err(Fault::from(error).during(step)),
        }
    }

    /// Applies `jmesPath` to `data`, or without data to the variables. The inner error is the
    /// query's own, which a default covers.
    fn project(
        &self,
        data: Option<&Value>,
        scope: Scope<'_>,
    ) -> Result<Result<Value, Fault>, Fault> {
        let built;
        let query = match &self.projection {
            None => return Ok(Ok(data.cloned().unwrap_or_default())),
            Some(Projection::Fixed(query)) => query,
            Some(Projection::Built { source, template }) => {
                let step =
                    format_args!("failed to substitute variables in context entry {}", self.name);
                let rendered = template.render(scope).map_err(|fault| fault.during(step))?;
                let Some(text) = rendered.as_str() else {
                    let name = &self.name;
                    return Err(Fault::invalid(format!(
                        "jmespath value must be a string {name} {source}: <nil>"
                    )));
                };
                built = Query::new(text, scope.run.budget);
                &built
            }
        };
        let found = data.map_or_else(|| query.run(scope), |data| query.apply(data, scope));
        Ok(found.map_err(|fault| {
            fault.during(format_args!(
                "failed to apply jmespath {} to {}",
                query.source(),
                self.name
            ))
        }))
    }

    fn variable(&self, value: Option<Value>, scope: Scope<'_>) -> Result<Value, Fault> {
        let default = self
            .default
            .as_ref()
            .map(|default| default.render(scope))
            .transpose()?
            .unwrap_or_default();
        let found = match self.project(value.as_ref(), scope)? {
            Ok(Value::Null) if value.is_none() => default,
            Ok(found) => found,
            Err(fault) if fault.kind != FaultKind::Fatal && !default.is_null() => default,
            Err(fault) => return Err(fault),
        };
        if found.is_null() {
            let name = &self.name;
            return Err(Fault::invalid(format!(
                "failed to add context entry for variable {name} since it evaluated to nil"
            )));
        }
        Ok(found)
    }
}

impl Source {
    fn of_call(call: &api::ApiCall, path: &FieldPath, compiler: &mut Compiler) -> Self {
        let method = if call.method == api::Method::Post { Method::Post } else { Method::Get };
        let data: Map =
            call.data.iter().map(|item| (item.key.clone(), item.value.clone())).collect();
        let data = compiler.template(&data.into(), &path.join("data"));
        compiler.note_url(&call.url_path);
        call.service.iter().for_each(|service| compiler.note_url(&service.url));
        match call.service.as_ref().filter(|_| call.url_path.is_empty()) {
            Some(service) => Self::Service {
                method,
                service: compiler.template(&service.encode(), &path.join("service")),
                data,
            },
            None => {
                if call.url_path.is_empty() {
                    compiler.error(path, "either service or urlPath is required in an apiCall");
                }
                Self::Api {
                    method,
                    intended: ApiPath::intended(&call.url_path, &compiler.budget).map(Box::new),
                    path: compiler.text(&call.url_path, &path.join("urlPath")),
                    data,
                }
            }
        }
    }
}

fn call_service(
    method: Method,
    service: &Value,
    body: Option<Value>,
    scope: Scope<'_>,
) -> Result<Value, LookupError> {
    let header =
        |header: &Value| (header.str_at(&["key"]).into(), header.str_at(&["value"]).into());
    let response = scope.run.access.call_service(&HttpRequest {
        method,
        url: service.str_at(&["url"]).into(),
        headers: service.list_at(&["headers"]).iter().map(header).collect(),
        body,
        ca_bundle: service.at(&["caBundle"]).as_str().map(Str::from),
    })?;
    if !(200..300).contains(&response.status) {
        let excerpt: String = String::from_utf8_lossy(&response.body).chars().take(1000).collect();
        return Err(LookupError::Failed(format!("HTTP {}: {excerpt}", response.status)));
    }
    scope.run.budget.hold(json::weight(&response.body))?;
    json::parse(&response.body)
        .map_err(|error| LookupError::Failed(format!("the response is not JSON: {error}")))
}
