//! Requests of the Model Context Protocol.

use kanon_value::json;

use super::{message, zeroed};
use crate::admission_types::shared;
use crate::library::kyverno::data::decoded;
use crate::library::standard::conversions::parse_bool;
use crate::library::{Call, Function, function};
use crate::val::{Outcome, Val};
use crate::{EvalError, Output, Type};

pub(super) const REQUEST: &str = "mcp.MCPRequest";

/// Reads an argument as one type, if it can be.
type Coerce = for<'a> fn(Val<'a>) -> Option<Val<'a>>;

/// Declares the getters of one argument and of a list, for each type.
macro_rules! with_getters {
    ($parse:expr, $($name:literal $ty:literal => $coerce:expr,)+) => {&[
        $parse,
        $(
            function(
                concat!("<mcp.MCPRequest>.Get", $name, "Argument(string, ", $ty, ") ", $ty),
                |call| Ok(argument(call).and_then($coerce).unwrap_or(call.value(2))),
            )
            .direct(),
            function(
                concat!("<mcp.MCPRequest>.Get", $name, "SliceArgument(string, list(", $ty, ")) list(", $ty, ")"),
                |call| list_argument(call, $coerce),
            )
            .direct(),
        )+
    ]};
}

pub(crate) const FUNCTIONS: &[Function] = with_getters! {
    function("<mcp.MCP>.Parse(dyn) mcp.MCPRequest", parse),
    "String" "string" => as_string,
    "Int" "int" => as_int,
    "Float" "double" => as_double,
    "Bool" "bool" => as_bool,
};

pub(super) fn request_type() -> Type {
    shared!({
        let arguments = || [("Arguments", Type::map(Type::String, Type::Dyn))];
        let client = [("ClientInfo", message("mcp.Implementation", &["Name", "Version"], []))];
        let fields = [
            ("ID", Type::Dyn),
            ("Paginated", message("mcp.PaginatedParams", &["Cursor"], [])),
            ("ToolCall", message("mcp.CallToolParams", &["Name"], [("Arguments", Type::Dyn)])),
            ("ResourceRead", message("mcp.ReadResourceParams", &["URI"], arguments())),
            ("PromptGet", message("mcp.GetPromptParams", &["Name"], arguments())),
            ("Initialize", message("mcp.InitializeParams", &["ProtocolVersion"], client)),
            ("Elicitation", message("mcp.ElicitationParams", &["Message"], [])),
            ("SetLogLevel", message("mcp.SetLevelParams", &["Level"], [])),
        ];
        message(REQUEST, &["Method"], fields)
    })
}

fn parse<'a>(call: &Call<'_, 'a>) -> Outcome<'a> {
    let text = Output(call.value(1)).to_str()?;
    call.charge(text.len() / 4)?;
    let envelope = decoded(call, json::parse(text.as_bytes()).map_err(EvalError::new)?)?;
    let part = |name| zeroed::find(envelope, name).unwrap_or(Val::Null);
    let parameters = match part("method") {
        Val::String("initialize") => Some("Initialize"),
        Val::String(
            "resources/list" | "resources/templates/list" | "tools/list" | "prompts/list",
        ) => Some("Paginated"),
        Val::String("resources/read") => Some("ResourceRead"),
        Val::String("tools/call") => Some("ToolCall"),
        Val::String("logging/setLevel") => Some("SetLogLevel"),
        Val::String("prompts/get") => Some("PromptGet"),
        Val::String("elicitation/create") => Some("Elicitation"),
        _ => None,
    };
    let mut fields = vec![("Method", part("method")), ("ID", part("id"))];
    fields.extend(parameters.map(|field| (field, part("params"))));
    call.record_of(REQUEST, &fields)
}

fn argument<'a>(call: &Call<'_, 'a>) -> Option<Val<'a>> {
    let parameters = ["ToolCall", "ResourceRead", "PromptGet"].into_iter();
    let parameters = parameters.filter_map(|field| zeroed::find(call.value(0), field)).next()?;
    let Val::Map(arguments) = zeroed::find(parameters, "Arguments")? else { return None };
    arguments.get(call.value(1))
}

fn list_argument<'a>(call: &Call<'_, 'a>, coerce: Coerce) -> Outcome<'a> {
    match argument(call) {
        Some(Val::List(items)) => call.list(items.len(), items.iter().filter_map(coerce)),
        _ => Ok(call.value(2)),
    }
}

fn as_string(value: Val<'_>) -> Option<Val<'_>> {
    matches!(value, Val::String(_)).then_some(value)
}

fn as_int(value: Val<'_>) -> Option<Val<'_>> {
    match value {
        Val::Int(_) => Some(value),
        Val::Double(number) => Some(Val::Int(number as i64)),
        Val::String(text) => text.parse().ok().map(Val::Int),
        _ => None,
    }
}

fn as_double(value: Val<'_>) -> Option<Val<'_>> {
    match value {
        Val::String(text) => text.parse().ok().map(Val::Double),
        _ => crate::val::compare::as_double(value).map(Val::Double),
    }
}

fn as_bool(value: Val<'_>) -> Option<Val<'_>> {
    match value {
        Val::Bool(_) => Some(value),
        Val::Int(_) | Val::Double(_) => Some(Val::Bool(!value.is_zero())),
        Val::String(text) => parse_bool(text).map(Val::Bool),
        _ => None,
    }
}
