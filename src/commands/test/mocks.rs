//! The answers that a test file gives in place of services and the global context.

use kanon_engine::Method;
use kanon_offline::world::{GlobalEntry, HttpMocks, SystemHost};
use kanon_value::{Str, Value};

use super::suite::Suite;
use crate::diagnostic::{Diagnostic, Result};
use crate::load::{Fields, Place, Written, is_url};

pub fn read_http(file: &mut Fields<'_>) -> HttpMocks {
    let mut mocks = HttpMocks::default();
    file.records("apiCallResponses", |entry| {
        let (url, path) = (entry.text("url"), entry.text("urlPath"));
        let field = if url.is_empty() { "urlPath" } else { "url" };
        if url.is_empty() == path.is_empty() {
            entry.refuse(field, "give either url or urlPath");
        } else if path.is_empty() && !is_url(&url) {
            entry.refuse(field, "must start with http:// or https://");
        } else if url.is_empty() && !path.starts_with('/') {
            entry.refuse(field, "must start with /");
        }
        let method = match entry.text("method").to_uppercase().as_str() {
            "GET" => Some(Method::Get),
            "POST" => Some(Method::Post),
            other => {
                if !other.is_empty() {
                    entry.refuse("method", "must be GET or POST");
                }
                None
            }
        };
        let (status, body) = entry.record("response", read_response).unwrap_or_else(|| {
            entry.refuse("response", "this field is required");
            Default::default()
        });
        if !mocks.add(method, if url.is_empty() { path } else { url }, status, body) {
            entry.refuse(field, "an earlier entry has the same method and address");
        }
    });
    mocks
}

fn read_response(response: &mut Fields<'_>) -> (u16, Value) {
    let status = response.integer("statusCode").filter(|code| *code != 0).unwrap_or(200);
    let status = u16::try_from(status).ok().filter(|code| (100..600).contains(code));
    if status.is_none() {
        response.refuse("statusCode", "must be between 100 and 599");
    }
    if !response.has("body") {
        response.refuse("body", "this field is required");
    }
    (status.unwrap_or_default(), response.value("body"))
}

pub struct GlobalContextMock {
    name: Str,
    /// Null if the data is in `files`.
    data: Value,
    pub files: Vec<Written>,
    field_path: Option<Written>,
    projections: Vec<(Str, Option<Written>)>,
}

pub fn read_global_context(file: &mut Fields<'_>) -> Vec<GlobalContextMock> {
    let mut names = Vec::new();
    file.records("globalContextEntries", |entry| {
        let name = entry.required_text("name");
        if names.contains(&name) {
            entry.refuse("name", "an earlier entry has the same name");
        }
        names.push(name.clone());
        if ["data", "resources", "resourceFiles"].iter().filter(|source| entry.has(source)).count()
            != 1
        {
            entry.refuse("name", "an entry needs exactly one of data, resources and resourceFiles");
        }
        GlobalContextMock {
            name,
            data: if entry.has("resources") {
                entry.objects("resources").into()
            } else {
                entry.value("data")
            },
            files: entry.all_written("resourceFiles"),
            field_path: entry.written("fieldPath"),
            projections: entry.records("projections", |projection| {
                projection.required_text("path");
                (projection.required_text("name"), projection.written("path"))
            }),
        }
    })
}

impl GlobalContextMock {
    pub fn resolve(&self, suite: &Suite) -> Result<(Str, GlobalEntry)> {
        let select = |expression: &Option<Written>, data: &Value| match expression {
            Some(Written { text, path }) => kanon_jmespath::Expression::parse(text)
                .map_err(|error| error.to_string())
                .and_then(|it| {
                    it.search(data, &SystemHost::default()).map_err(|error| error.to_string())
                })
                .map_err(|cause| Diagnostic::error(cause).at(suite.locate(path))),
            None => Ok(data.clone()),
        };
        let mut data = self.data.clone();
        if data.is_null() {
            let files = suite.open_all(&self.files, Place::documents)?;
            data = files.into_iter().flatten().map(|document| document.value).collect();
        }
        data = select(&self.field_path, &data)?;
        if !self.projections.is_empty() {
            let projected = self
                .projections
                .iter()
                .map(|(name, path)| Ok((name.clone(), select(path, &data)?)));
            data = projected.collect::<Result<kanon_value::Map>>()?.into();
        }
        Ok((
            self.name.clone(),
            GlobalEntry { projections: data.as_map().cloned().unwrap_or_default(), data },
        ))
    }
}
