//! The conformance files of cel-spec.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use kanon_cel::ast::{Expr, ExprKind};
use kanon_cel::{Arena, Env, Evaluation, Libraries, Type, parse};
use kanon_value::{Map, Value, go};

use crate::fixture::Recorder;
use crate::textproto::Item;

type Verdict<T = ()> = Result<T, String>;

fn unsupported<T>(item: &Item) -> Verdict<T> {
    Err(format!("unsupported: {:?}", item.choice().map(|choice| choice.0)))
}

fn parse_type(item: &Item) -> Verdict<Type> {
    let inner = |item: &Item, name| parse_type(item.get(name).unwrap());
    Ok(match item.choice().map(|(kind, inner)| (kind, inner.text(), inner)).unwrap() {
        ("primitive", "BOOL", _) => Type::Bool,
        ("primitive", "INT64", _) => Type::Int,
        ("primitive", "UINT64", _) => Type::Uint,
        ("primitive", "DOUBLE", _) => Type::Double,
        ("primitive", "STRING", _) => Type::String,
        ("primitive", "BYTES", _) => Type::Bytes,
        ("well_known", "TIMESTAMP", _) => Type::Timestamp,
        ("well_known", "DURATION", _) => Type::Duration,
        ("null", ..) => Type::Null,
        ("dyn", ..) => Type::Dyn,
        ("list_type", _, list) => Type::list(inner(list, "elem_type")?),
        ("map_type", _, map) => Type::map(inner(map, "key_type")?, inner(map, "value_type")?),
        ("abstract_type", _, named) if named.text_of("name") == "optional_type" => {
            Type::Optional(Arc::new(inner(named, "parameter_types")?))
        }
        _ => return unsupported(item),
    })
}

/// The value as `Output` prints it.
fn literal(item: &Item) -> Verdict<String> {
    let (kind, value) = item.choice().unwrap();
    Ok(match kind {
        "null_value" => "null".into(),
        "bool_value" | "int64_value" | "type_value" => value.text().into(),
        "uint64_value" => format!("{}u", value.text()),
        "double_value" => format!("{:?}", value.text().parse::<f64>().unwrap()),
        "string_value" => go::quote(value.text()),
        "bytes_value" => format!("b\"{}\"", value.bytes.escape_ascii()),
        "list_value" => format!(
            "[{}]",
            value.all("values").map(literal).collect::<Verdict<Vec<_>>>()?.join(", ")
        ),
        "map_value" => {
            let part = |entry: &Item, name| literal(entry.get(name).unwrap());
            let entries = value
                .all("entries")
                .map(|it| Ok(format!("{}: {}", part(it, "key")?, part(it, "value")?)));
            format!("{{{}}}", Vec::from_iter(entries.collect::<Verdict<BTreeSet<_>>>()?).join(", "))
        }
        _ => return unsupported(item),
    })
}

fn json(item: &Item) -> Verdict<Value> {
    let (kind, value) = item.choice().unwrap();
    Ok(match kind {
        "null_value" => Value::Null,
        "bool_value" => (value.text() == "true").into(),
        "int64_value" => value.text().parse::<i64>().unwrap().into(),
        "double_value" => value.text().parse::<f64>().unwrap().into(),
        "string_value" => value.text().into(),
        "list_value" => value.all("values").map(json).collect::<Verdict<_>>()?,
        "map_value" => {
            let entries = value.all("entries").map(|entry| {
                let key = entry.get("key").unwrap().text_of("string_value");
                Ok((key, json(entry.get("value").unwrap())?))
            });
            entries.collect::<Verdict<Map>>()?.into()
        }
        _ => return unsupported(item),
    })
}

/// kanon always checks types, as Kyverno does. For a case that is meant to run unchecked, this
/// hides its literals' types and declares its names, so that it reaches the evaluator.
fn loosen(source: &str, env: &mut Env) -> String {
    let Ok(expr) = parse(source) else { return source.into() };
    let mut insertions = Vec::new();
    expr.walk(&mut |part| match &part.kind {
        ExprKind::Literal(_) | ExprKind::List(_) | ExprKind::Map(_) => {
            insertions.extend([(part.span.start, "dyn("), (part.span.end, ")")]);
        }
        ExprKind::Ident(name) if name.len() == 1 => {
            env.declare(name.to_string().leak(), Type::Dyn, usize::MAX)
        }
        ExprKind::Call { target, function, arguments } if may_be_unknown(target.as_deref()) => {
            let prefix = target.as_ref().and_then(|it| it.dotted_name()).map(|name| name + ".");
            let name = (prefix.unwrap_or_default() + function).leak();
            env.declare_function(name, vec![Type::Dyn; arguments.len()], Type::Dyn);
        }
        _ => {}
    });
    insertions.sort();
    let mut loosened = source.to_owned();
    for (at, text) in insertions.into_iter().rev() {
        loosened.insert_str(at, text);
    }
    loosened
}

/// A global function, or a member of a bare name. A library's own declaration comes first.
fn may_be_unknown(target: Option<&Expr>) -> bool {
    target.is_none_or(|target| matches!(target.kind, ExprKind::Ident(_)))
}

fn run(case: &Item) -> Verdict {
    let is_unchecked = case.text_of("disable_check") == "true";
    let mut env = Env::new(Libraries::BASE);
    let mut source = case.text_of("expr").to_owned();
    if is_unchecked {
        source = loosen(&source, &mut env);
    }
    let mut inputs = <[Value; 8]>::default();
    for (slot, declaration) in case.all("type_env").enumerate() {
        let name = declaration.text_of("name");
        if let Some(overload) = declaration.get("function").and_then(|it| it.get("overloads")) {
            let parameters = overload.all("params").map(parse_type).collect::<Verdict<_>>()?;
            env.declare_function(
                name.to_owned().leak(),
                parameters,
                parse_type(overload.get("result_type").unwrap())?,
            );
            continue;
        }
        let ident = declaration.get("ident").unwrap();
        env.declare(name.to_owned().leak(), parse_type(ident.get("type").unwrap())?, slot);
        if let Some(binding) = case.all("bindings").find(|binding| binding.text_of("key") == name) {
            let value = binding.get("value").and_then(|it| it.get("value")).unwrap();
            match json(value) {
                Ok(json) => inputs[slot] = json,
                Err(_) => source = format!("cel.bind({name}, {}, {source})", literal(value)?),
            }
        }
    }
    let expects_error = case.get("eval_error").is_some();
    let expected_error = case.get("eval_error").and_then(|error| error.get("errors"));
    let expected_message = expected_error.map(|error| error.text_of("message"));
    let program = match env.compile(&source) {
        Err(_) if expects_error && is_unchecked => return Ok(()),
        Err(error) if Some(error.issues()[0].message.as_str()) == expected_message => return Ok(()),
        compiled => compiled.map_err(|error| error.issues()[0].message.clone())?,
    };
    let typed = case.get("typed_result");
    if let Some(expected) = typed.and_then(|typed| typed.get("deduced_type"))
        && *program.result_type() != parse_type(expected)?
    {
        return Err(format!("has type {}", program.result_type()));
    }
    if case.text_of("check_only") == "true" {
        return Ok(());
    }
    let expected = case.get("value").or(typed.and_then(|typed| typed.get("result")));
    let expected = expected.map_or(Ok("true".into()), literal)?;
    let (arena, host) = (Arena::new(), Recorder::default());
    match Evaluation::new(&arena, &inputs, &host).run(&program).map(|output| output.to_string()) {
        Err(_) if expects_error => Ok(()),
        Ok(found) if expects_error => Err(format!("expected an error, found {found}")),
        Ok(found) if found == expected => Ok(()),
        found => Err(format!("expected {expected}, found {found:?}")),
    }
}

#[test]
#[ignore = "needs the public corpus"]
fn cel_spec() {
    let lines = include_str!("conformance-open.txt").lines();
    let mut open: BTreeSet<_> =
        lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let listed = open.clone();
    let folder = PathBuf::from(std::env::var_os("KANON_CORPUS").unwrap()).join("cel-spec");
    let (mut passed, mut failed, mut wrong) = (0, 0, Vec::new());
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().is_none_or(|extension| extension != "textproto") {
            continue;
        }
        let file = Item::parse(&std::fs::read_to_string(&path).unwrap());
        for section in file.all("section") {
            for case in section.all("test") {
                let stem = path.file_stem().unwrap().display();
                let name = format!("{stem}/{}/{}", section.text_of("name"), case.text_of("name"));
                open.remove(name.as_str());
                match (run(case), listed.contains(name.as_str())) {
                    (Ok(()), false) => passed += 1,
                    (Err(_), true) => failed += 1,
                    (Ok(()), true) => wrong.push(format!("{name}\tpasses, and is listed")),
                    (Err(why), false) => {
                        wrong.push(format!("{name}\t{:?}\t{why}", case.text_of("expr")))
                    }
                }
            }
        }
    }
    println!("{passed} cases pass, and {failed} are listed");
    wrong.extend(open.iter().map(|name| format!("{name}\tis listed, and does not exist")));
    wrong.sort();
    assert!(wrong.is_empty() && passed > 0, "\n{}", wrong.join("\n"));
}
