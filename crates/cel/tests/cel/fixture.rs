//! A Pod, a host that records what it is asked, and tables of expressions with their answers.

use std::cell::RefCell;

use jiff::Timestamp;
use kanon_cel::{
    AccessCheck, AccessDecision, Arena, Env, Evaluation, Host, HostError, HttpCall, HttpReply,
    Libraries, ResourceRef, Type,
};
use kanon_value::{Str, Value, value};

pub fn pod() -> Value {
    value!({
        "kind": "Pod",
        "metadata": {"name": "web", "labels": {"app": "web", "tier": "front"}},
        "spec": {
            "nodeName": null,
            "priority": 3,
            "containers": [
                {"name": "a", "image": "nginx:1.25", "securityContext": {"privileged": true}},
                {"name": "b", "image": "ghcr.io/shop/cart"},
            ],
        },
    })
}

/// `object` is in slot 0.
pub fn env(libraries: Libraries) -> Env {
    let mut env = Env::new(libraries);
    env.declare("object", Type::Dyn, 0);
    env
}

pub fn kyverno() -> Env {
    env(Libraries::KYVERNO | Libraries::RESOURCE | Libraries::MUTATION)
}

#[derive(Default)]
pub struct Recorder {
    pub calls: RefCell<Vec<String>>,
    pub http_body: String,
}

impl Recorder {
    fn note(&self, call: String) {
        self.calls.borrow_mut().push(call);
    }
}

fn path(target: ResourceRef<'_>) -> String {
    format!("{} {} in '{}'", target.api_version, target.resource, target.namespace)
}

impl Host for Recorder {
    fn now(&self) -> Timestamp {
        "2024-02-29T13:45:30Z".parse().unwrap()
    }

    fn random_seed(&self) -> u64 {
        7
    }

    fn get_resource(&self, target: ResourceRef<'_>, name: &str) -> Result<Value, HostError> {
        self.note(format!("get {} {name}", path(target)));
        match name {
            "missing" => Err(HostError::NotFound("not found".into())),
            "secret" => Err(HostError::Forbidden("no".into())),
            _ => Ok(value!({"metadata": {"name": name}})),
        }
    }

    fn list_resources(
        &self,
        target: ResourceRef<'_>,
        labels: &[(Str, Str)],
    ) -> Result<Vec<Value>, HostError> {
        self.note(format!("list {} {labels:?}", path(target)));
        Ok(vec![pod()])
    }

    fn post_resource(&self, target: ResourceRef<'_>, body: Value) -> Result<Value, HostError> {
        self.note(format!("post {} {body}", path(target)));
        Ok(body)
    }

    fn resource_of_kind(&self, _api_version: &str, kind: &str) -> Result<Str, HostError> {
        Ok(format!("{}s", kind.to_lowercase()).into())
    }

    fn http(&self, call: HttpCall<'_>) -> Result<HttpReply, HostError> {
        let trusts = call.ca_bundle.is_some();
        self.note(format!("http {} {:?} {:?} {trusts}", call.url, call.headers, call.body));
        Ok(HttpReply { status: 200, body: self.http_body.clone().into() })
    }

    fn global_context(&self, name: &str, projection: &str) -> Result<Value, HostError> {
        Ok(value!([name, projection]))
    }

    fn generate(&self, namespace: &str, objects: Vec<Value>) -> Result<(), HostError> {
        self.note(format!("generate in '{namespace}' {objects:?}"));
        Ok(())
    }

    fn request_resource(&self) -> AccessCheck<'_> {
        AccessCheck { resource: "pods", namespace: "shop", name: "web", ..AccessCheck::default() }
    }

    fn authorize(&self, check: AccessCheck<'_>) -> Result<AccessDecision, HostError> {
        let AccessCheck {
            service_account,
            verb,
            path,
            group,
            resource,
            subresource,
            namespace,
            name,
            ..
        } = check;
        let selectors = [check.field_selector, check.label_selector].concat();
        let reason = format!(
            "{service_account:?} {verb} {path}{group}/{resource}/{subresource} {namespace}/{name} {selectors}"
        );
        match verb {
            "break" => Err(HostError::Failed("broken".into())),
            _ => Ok(AccessDecision { allowed: verb == "get", reason }),
        }
    }

    fn call(&self, function: &str, arguments: &[Value]) -> Result<Value, HostError> {
        match function {
            "verify" => Ok(format!("verified {arguments:?}").into()),
            _ => Err(HostError::Failed("unbound function".into())),
        }
    }
}

/// The value as a literal, `error: MESSAGE`, or `refused: MESSAGE` if it does not compile.
pub fn answer(env: &Env, object: &Value, host: &Recorder, source: &str) -> String {
    let program = match env.compile(source) {
        Ok(program) => program,
        Err(error) => return format!("refused: {}", error.issues()[0].message),
    };
    let (arena, inputs) = (Arena::new(), [object.clone()]);
    match Evaluation::new(&arena, &inputs, host).run(&program) {
        Ok(output) => output.to_string(),
        Err(error) => format!("error: {error}"),
    }
}

/// Each line of `table` is `EXPRESSION => ANSWER`.
#[track_caller]
pub fn check_with(env: &Env, object: &Value, host: &Recorder, table: &str) {
    let mut wrong = Vec::new();
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (source, expected) = line.split_once(" => ").unwrap();
        let found = answer(env, object, host, source);
        if found != expected {
            wrong.push(format!("{source}\n  expected {expected}\n     found {found}"));
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[track_caller]
pub fn check(table: &str) {
    check_with(&kyverno(), &pod(), &Recorder::default(), table);
}
