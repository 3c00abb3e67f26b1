//! The names that libraries define: types, receivers and constants.

use std::sync::Arc;

use super::kubernetes::authorizer::{AUTHORIZER, RESOURCE_CHECK};
use crate::eval::node::{Constant, Op};
use crate::val::Opaque;
use crate::{Libraries, Type};

pub(crate) struct Global {
    pub name: &'static str,
    library: Libraries,
    meaning: Meaning,
}

enum Meaning {
    Type(fn() -> Type),
    /// A receiver of this type.
    Handle(&'static str),
    HttpClient,
    Text(&'static str),
}

const fn type_named(name: &'static str, ty: fn() -> Type) -> Global {
    Global { name, library: Libraries::BASE, meaning: Meaning::Type(ty) }
}

const fn handle(name: &'static str, library: Libraries, type_name: &'static str) -> Global {
    Global { name, library, meaning: Meaning::Handle(type_name) }
}

const fn mcp_method(name: &'static str, method: &'static str) -> Global {
    Global { name, library: Libraries::PAYLOAD, meaning: Meaning::Text(method) }
}

static GLOBALS: &[Global] = &[
    type_named("bool", || Type::Bool),
    type_named("int", || Type::Int),
    type_named("uint", || Type::Uint),
    type_named("double", || Type::Double),
    type_named("string", || Type::String),
    type_named("bytes", || Type::Bytes),
    type_named("null_type", || Type::Null),
    type_named("list", || Type::list(Type::Dyn)),
    type_named("map", || Type::map(Type::Dyn, Type::Dyn)),
    type_named("type", || Type::Type(Arc::new(Type::Dyn))),
    type_named("optional_type", || Type::optional(Type::Dyn)),
    type_named("google.protobuf.Timestamp", || Type::Timestamp),
    type_named("google.protobuf.Duration", || Type::Duration),
    type_named("net.IP", || Type::Opaque("net.IP")),
    type_named("net.CIDR", || Type::Opaque("net.CIDR")),
    handle("authorizer", Libraries::AUTHORIZER, AUTHORIZER),
    handle("authorizer.requestResource", Libraries::AUTHORIZER, RESOURCE_CHECK),
    handle("resource", Libraries::RESOURCE, "resource.Context"),
    handle("resource", Libraries::NAMESPACED_RESOURCE, "resource.Context"),
    handle("generator", Libraries::GENERATOR, "generator.Context"),
    handle("generator", Libraries::NAMESPACED_GENERATOR, "generator.Context"),
    handle("globalContext", Libraries::KYVERNO_COMMON, "globalcontext.Context"),
    handle("image", Libraries::KYVERNO_COMMON, "imagedata.Context"),
    handle("json", Libraries::KYVERNO_COMMON, "json.Json"),
    handle("yaml", Libraries::KYVERNO_COMMON, "yaml.Yaml"),
    Global { name: "http", library: Libraries::KYVERNO_COMMON, meaning: Meaning::HttpClient },
    handle("mcp", Libraries::PAYLOAD, "mcp.MCP"),
    mcp_method("mcp.InitializeMethod", "initialize"),
    mcp_method("mcp.PingMethod", "ping"),
    mcp_method("mcp.ResourcesListMethod", "resources/list"),
    mcp_method("mcp.ResourcesTemplatesListMethod", "resources/templates/list"),
    mcp_method("mcp.ResourcesReadMethod", "resources/read"),
    mcp_method("mcp.PromptsListMethod", "prompts/list"),
    mcp_method("mcp.PromptsGetMethod", "prompts/get"),
    mcp_method("mcp.ToolsListMethod", "tools/list"),
    mcp_method("mcp.ToolsCallMethod", "tools/call"),
    mcp_method("mcp.SetLogLevelMethod", "logging/setLevel"),
    mcp_method("mcp.ElicitationCreateMethod", "elicitation/create"),
];

pub(crate) fn globals(chosen: Libraries) -> impl Iterator<Item = &'static Global> {
    GLOBALS.iter().filter(move |global| chosen.contains(global.library))
}

impl Global {
    pub fn resolve(&self) -> (Op, Type) {
        let receiver = |opaque: Opaque| {
            let ty = Type::Opaque(opaque.type_name());
            (Constant::Opaque(Box::new(opaque)), ty)
        };
        let (constant, ty) = match self.meaning {
            Meaning::Type(ty) => (Constant::Type(self.name.into()), Type::Type(Arc::new(ty()))),
            Meaning::Handle(type_name) => receiver(Opaque::Handle(type_name)),
            Meaning::HttpClient => receiver(Opaque::HttpClient(None)),
            Meaning::Text(text) => (Constant::Json(text.into()), Type::String),
        };
        (Op::Constant(constant), ty)
    }
}
