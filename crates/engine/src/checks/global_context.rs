//! A GlobalContextEntry must say fully what to fetch, and its projections must parse.

use kanon_api::classic::Method;
use kanon_api::global_context as api;
use kanon_jmespath::Expression;
use kanon_value::{FieldPath, duration};

use super::review::{Review, each};

pub(super) fn check(spec: &api::GlobalContextEntrySpec, review: &mut Review<'_>) {
    let path = FieldPath::of(&["spec"]);
    if let Some(resource) = &spec.kubernetes_resource {
        let is_core = resource.group.is_empty() && resource.version == "v1";
        let fields = [("version", &resource.version), ("resource", &resource.resource)];
        let fields = fields.into_iter().chain((!is_core).then_some(("group", &resource.group)));
        for (field, _) in fields.filter(|(_, text)| text.is_empty()) {
            let detail = format!("A Resource entry requires a {field}");
            review.require(&path.join("kubernetesResource").join(field), detail);
        }
    }
    if let Some(call) = &spec.api_call {
        check_call(call, &path.join("apiCall"), review);
    }
    for (projection, path) in each(&spec.projections, &path, "projections") {
        if projection.name.is_empty() {
            review.require(&path.join("name"), "A projection entry requires a name");
        } else if projection.name == review.document.str_at(&["metadata", "name"]) {
            let detail =
                "A projection entry requires a name different from the global context entry name";
            review.require(&path.join("name"), detail);
        }
        if let Err(error) = Expression::parse(&projection.jmes_path) {
            review.invalid(&path.join("jmesPath"), projection.jmes_path.clone(), error);
        }
    }
}

fn check_call(external: &api::ExternalApiCall, path: &FieldPath, review: &mut Review<'_>) {
    let call = &external.call;
    if !duration::parse(&external.refresh_interval).is_ok_and(|interval| interval > 0) {
        let detail = "A Resource entry requires a refresh interval greater than 0 seconds";
        review.require(&path.join("refreshInterval"), detail);
    }
    if call.service.is_none() == call.url_path.is_empty() {
        let detail = "An External API call should either have Service or URLPath";
        review.forbid(&path.join("service"), detail);
    }
    if !call.data.is_empty() && call.method != Method::Post {
        let detail = "An External API call with data should have method as POST";
        review.forbid(&path.join("method"), detail);
    }
}
