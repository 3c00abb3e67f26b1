//! Context entries: variables, and what is read from the cluster, a service or a registry.

use kanon_api::classic::{ApiCall, ContextEntry, Method, ServiceCall, Variable};
use kanon_api::schema::Type;
use kanon_engine::ResourceName;
use kanon_value::{Map, Value};
use percent_encoding::percent_decode_str;

use super::image_fields::ImagePart;
use super::query;
use super::scope::Scope;
use super::template::{self, Marks};
use super::term::{Shape, Term};
use crate::convert::Unsupported;
use crate::convert::cel::{self, Cel, Relation, TRUE, all, call, call_with, raw};
use crate::convert::selection::kinds::Resource;

type Translated = Result<Term, Unsupported>;

/// The value of `entry`. What it looks up gets a name in `scope`, so that it is asked for once.
pub fn entry(entry: &ContextEntry, scope: &mut Scope<'_>) -> Translated {
    let (mut default, mut name) = (None, None);
    let (answer, projection) = if let Some(source) = &entry.variable {
        return variable(source, scope);
    } else if let Some(map) = &entry.config_map {
        let namespace = if map.namespace.is_empty() { "default" } else { &map.namespace };
        let [namespace, name] = [namespace, &map.name].map(|it| template::text(it, scope));
        let resource =
            Collection::new("v1", Term::literal(&"configmaps".into()), namespace?, scope)?;
        scope.has_wildcards();
        (resource.get(&name?.value), "")
    } else if let Some(api) = &entry.api_call {
        default = api.default.as_ref();
        let answer = match api.call.service.as_ref().filter(|_| api.call.url_path.is_empty()) {
            Some(service) => ask_service(service, &api.call, &api.jmes_path, scope)?,
            None => ask_cluster(&api.call, scope)?,
        };
        name = Some(answer.name.clone());
        (answer, api.jmes_path.as_str())
    } else if let Some(global) = &entry.global_reference {
        let (name, projection) = global.name.split_once('.').unwrap_or((&global.name, ""));
        let [name, projection] = [name, projection].map(|it| template::text(it, scope));
        let found = call_with("globalContext.Get", [name?.value, projection?.value]);
        scope.has_wildcards();
        (nullable(found, Shape::ANY), global.jmes_path.as_str())
    } else if let Some(image) = &entry.image_registry {
        if image.image_registry_credentials.is_some() {
            return Err("CEL's `image.GetMetadata` takes no credentials".into());
        }
        let found = call("image.GetMetadata", &template::text(&image.reference, scope)?.value);
        name = Some("imageData".into());
        (Term::new(found, Shape::Image(ImagePart::Metadata)), image.jmes_path.as_str())
    } else {
        return Err("this entry has no source".into());
    };
    scope.may_fail();
    let name = name.filter(|_| !projection.is_empty()).unwrap_or_else(|| entry.name.to_string());
    let project = |answer: &Term, scope: &Scope<'_>| match projection {
        "" => Ok(answer.clone()),
        projection => query::translate(projection, Some(answer), &scope.bare()),
    };
    let Some(default) = default else {
        let answer = Term::new(scope.define(&name, required(&answer)), answer.shape);
        return project(&answer, scope);
    };
    scope.note_here(
        "the `default` covers only an object that does not exist; a call that fails is an error",
    );
    let may_be_null = answer.present != TRUE;
    let answer = Term::new(scope.define(&name, answer.value), answer.shape);
    let (found, default) = (project(&answer, scope)?, Term::literal(default));
    let exists = if may_be_null { nullable(answer.value, Shape::ANY).present } else { TRUE };
    let value = cel::choice(exists, found.or_null().dynamic(), default.value);
    Ok(Term::new(value, Shape::common([found.shape, default.shape])))
}

fn variable(source: &Variable, scope: &Scope<'_>) -> Translated {
    let input = source.value.as_ref().map(|it| template::value(it, scope)).transpose()?;
    let term = match (source.jmes_path.as_str(), input) {
        ("", Some(input)) => input,
        (query, input) => query::translate(query, input.as_ref(), &scope.bare())?,
    };
    Ok(match &source.default {
        Some(default) => {
            let default = template::value(default, scope)?;
            let value = term.or_other(default.value);
            let is_same = term.kind() == default.shape.kind() || term.kind() == Type::List;
            Term {
                name: term.name,
                ..Term::new(value, if is_same { term.shape } else { Shape::ANY })
            }
        }
        None if term.present == TRUE => term.found(),
        None => {
            scope.may_fail();
            term.found()
        }
    })
}

/// An error in place of null, which `has()` and `.?` would read as empty.
pub fn required(answer: &Term) -> Cel {
    match answer.present {
        Cel::Bool(true) => answer.value.clone(),
        _ => call("optional.ofNonZeroValue", &answer.value).method("value", ""),
    }
}

fn nullable(value: Cel, shape: Shape) -> Term {
    let exists = value.clone().dynamic().compare(Relation::NotEqual, raw("null"));
    Term::new(value, shape).only_if(exists)
}

/// The objects of one resource in one namespace, or in all. Kyverno loops only over what is `dyn`.
pub struct Collection {
    /// The first arguments of `resource.Get` and its relatives.
    arguments: Vec<Cel>,
    shape: Shape,
    plural: String,
}

impl Collection {
    pub fn new(
        api_version: &str,
        plural: Term,
        namespace: Term,
        scope: &Scope<'_>,
    ) -> Result<Self, Unsupported> {
        let known = plural.as_literal().and_then(Value::as_str).unwrap_or_default().to_owned();
        let served = scope.catalog.select(ResourceName::Plural { api_version, plural: &known });
        let schema = served.first().and_then(|it| scope.catalog.schema(&it.resource.kind));
        let mut arguments = vec![cel::string(api_version), plural.value];
        match (scope.home, namespace.as_literal().and_then(Value::as_str)) {
            ("", _) => arguments.push(namespace.value),
            (home, Some(other)) if home != other => {
                return Err("a namespaced policy reads only its own namespace".into());
            }
            _ => {}
        }
        let shape = schema.map_or(Shape::Of(Type::Object), |it| Shape::Schemas(vec![it]));
        Ok(Self { arguments, shape, plural: known })
    }

    pub fn of(
        resource: &Resource,
        namespace: Term,
        scope: &Scope<'_>,
    ) -> Result<Self, Unsupported> {
        Self::new(
            &resource.api_version(),
            Term::literal(&resource.plural.clone().into()),
            namespace,
            scope,
        )
    }

    pub fn call(&self, function: &str, more: Option<Cel>) -> Cel {
        call_with(function, self.arguments.iter().cloned().chain(more))
    }

    /// It is null if there is no such object.
    pub fn get(&self, name: &Cel) -> Term {
        let found =
            nullable(self.call("resource.Get", Some(name.clone())).dynamic(), self.shape.clone());
        Term { name: self.plural.trim_end_matches('s').into(), ..found }
    }

    pub fn items(&self, labels: Option<Cel>) -> Term {
        let items = self.call("resource.List", labels).dynamic().then(raw(".items"));
        Term { name: self.plural.clone(), ..Term::new(items, Shape::list_of(self.shape.clone())) }
    }
}

fn body(call: &ApiCall, scope: &Scope<'_>) -> Result<Option<Cel>, Unsupported> {
    let data: Map = call.data.iter().map(|it| (it.key.clone(), it.value.clone())).collect();
    let body = (call.method == Method::Post).then(|| template::value(&data.into(), scope));
    Ok(body.transpose()?.map(|it| it.value.dynamic()))
}

fn ask_cluster(call: &ApiCall, scope: &mut Scope<'_>) -> Translated {
    let (marks, marked) = Marks::take(&call.url_path)?;
    let (path, parameters) = marked.split_once('?').unwrap_or((&marked, ""));
    let unknown = || {
        Unsupported::from(
            "CEL's `resource` reads only objects and their lists, by a fixed group and version",
        )
    };
    let segments = Vec::from_iter(path.trim_matches('/').split('/'));
    let (api_version, rest) = match segments.as_slice() {
        ["api", version, rest @ ..] => ((*version).to_owned(), rest),
        ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
        _ => return Err(unknown()),
    };
    let (namespace, plural, name) = match *rest {
        _ if Marks::is_in(&api_version) => return Err(unknown()),
        [plural] => ("", plural, ""),
        [plural, name] => ("", plural, name),
        ["namespaces", namespace, plural] => (namespace, plural, ""),
        ["namespaces", namespace, plural, name] => (namespace, plural, name),
        _ => return Err(unknown()),
    };
    let collection = Collection::new(
        &api_version,
        marks.text(plural, scope)?,
        marks.text(namespace, scope)?,
        scope,
    )?;
    match (body(call, scope)?, name) {
        (Some(body), "") => {
            let created = collection.call("resource.Post", Some(body)).dynamic();
            Ok(Term { name: "answer".into(), ..Term::new(created, collection.shape) })
        }
        (None, "") => list(&collection, parameters, &marks, scope),
        (None, name) if parameters.is_empty() => {
            scope.has_wildcards();
            Ok(collection.get(&marks.text(name, scope)?.value))
        }
        _ => Err(unknown()),
    }
}

/// CEL selects by labels that are equal, and the fields are tested afterwards.
fn list(collection: &Collection, parameters: &str, marks: &Marks, scope: &Scope<'_>) -> Translated {
    let (_, variable, item) = scope.each(&collection.items(None));
    let (mut labels, mut tests) = (Vec::new(), Vec::new());
    for parameter in parameters.split('&').filter(|it| !it.is_empty()) {
        let (selector, terms) = parameter.split_once('=').unwrap_or_default();
        if !["labelSelector", "fieldSelector"].contains(&selector) {
            return Err(format!("the parameter `{parameter}` is not converted").into());
        }
        for term in percent_decode_str(terms).decode_utf8_lossy().split(',') {
            let equality =
                term.split_once('=').filter(|(key, _)| !key.ends_with('!') && !Marks::is_in(key));
            let (key, value) = equality.ok_or("only selectors with `=` are converted")?;
            let value = marks.text(value.trim_start_matches('='), scope)?.value;
            match selector {
                "labelSelector" => labels.push((cel::string(key), call("string", &value))),
                _ => {
                    let field = key.split('.').fold(item.clone(), |it, key| it.field(key));
                    let text = cel::choice(field.present.clone(), field.text(), cel::string(""));
                    tests.push(text.compare(Relation::Equal, value));
                }
            }
        }
    }
    let mut items = collection.items((!labels.is_empty()).then(|| cel::map(labels, true)));
    if !tests.is_empty() {
        items.value = items.value.each("filter", &variable, all(tests));
    }
    let shape = Shape::Listing(Box::new(items.shape), items.name.clone());
    Ok(Term { name: items.name, ..Term::new(items.value, shape) })
}

fn ask_service(
    service: &ServiceCall,
    call: &ApiCall,
    projection: &str,
    scope: &Scope<'_>,
) -> Translated {
    let client = match service.ca_bundle.as_str() {
        "" => raw("http"),
        bundle => cel::call("http.Client", &template::text(bundle, scope)?.value),
    };
    let headers: Map =
        service.headers.iter().map(|it| (it.key.clone(), it.value.clone())).collect();
    let headers = (!headers.is_empty()).then(|| template::value(&headers.into(), scope));
    let body = body(call, scope)?;
    let method = if body.is_some() { "Post" } else { "Get" };
    let arguments = [template::text(&service.url, scope)?.value].into_iter().chain(body);
    let answer = client
        .method_with(method, arguments.chain(headers.transpose()?.map(|it| it.value.dynamic())));
    scope.note_here("CEL's `http` sends no service account token");
    // Any status but a success is an error in a classic rule.
    let answers = cel::list([answer.dynamic()], true).each(
        "filter",
        "answer",
        raw("answer.statusCode < 300"),
    );
    let is_list = projection.trim_start().starts_with('[');
    let answer = answers.then(raw(if is_list { "[0].body" } else { "[0]" }));
    Ok(Term { name: "answer".into(), ..Term::new(answer, Shape::ANY) })
}
