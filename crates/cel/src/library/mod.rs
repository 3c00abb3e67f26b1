//! Every function, by family, in one table. A declaration is read when its name is first used.

mod call;
mod extensions;
mod globals;
mod kubernetes;
mod kyverno;

mod patterns;
pub(crate) mod payload;
mod signature;
mod standard;

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use self::call::Call;
pub(crate) use self::call::{MAX_ARGUMENTS, dispatch};
pub(crate) use self::extensions::lists::sort_by_keys;
pub(crate) use self::globals::globals;
pub(crate) use self::kubernetes::network::Cidr;
pub(crate) use self::kubernetes::url::Url;
pub(crate) use self::kyverno::image::Image;

pub(crate) use self::payload::zeroed;
pub(crate) use self::signature::Signature;
pub(crate) use self::standard::operators::operator;
use crate::val::Outcome;
use crate::{Effect, Libraries};

type Run = for<'c, 'a> fn(&Call<'c, 'a>) -> Outcome<'a>;

pub(crate) struct Function {
    /// In the notation of [`signature`].
    declaration: &'static str,
    run: Run,
    pub effect: Option<Effect>,
    /// It checks its own arguments and pays its own cost. For any other function, a call checks
    /// the arguments' types and pays for one pass over each.
    is_direct: bool,
}

const fn function(declaration: &'static str, run: Run) -> Function {
    Function { declaration, run, effect: None, is_direct: false }
}

impl Function {
    const fn with_effect(self, effect: Effect) -> Self {
        Self { effect: Some(effect), ..self }
    }

    const fn direct(self) -> Self {
        Self { is_direct: true, ..self }
    }
}

/// One signature of a function.
pub(crate) struct Overload {
    name: &'static str,
    library: Libraries,
    pub signature: Signature,
    pub function: &'static Function,
}

static FAMILIES: &[(Libraries, &[Function])] = &[
    (Libraries::BASE, standard::basics::FUNCTIONS),
    (Libraries::BASE, standard::conversions::FUNCTIONS),
    (Libraries::BASE, standard::optionals::FUNCTIONS),
    (Libraries::BASE, standard::time::FUNCTIONS),
    (Libraries::BASE, patterns::FUNCTIONS),
    (Libraries::BASE, extensions::encoders::FUNCTIONS),
    (Libraries::BASE, extensions::format::FUNCTIONS),
    (Libraries::BASE, extensions::lists::FUNCTIONS),
    (Libraries::BASE, extensions::math::FUNCTIONS),
    (Libraries::BASE, extensions::strings::FUNCTIONS),
    (Libraries::BASE, kubernetes::formats::FUNCTIONS),
    (Libraries::BASE, kubernetes::lists::FUNCTIONS),
    (Libraries::BASE, kubernetes::network::FUNCTIONS),
    (Libraries::BASE, kubernetes::quantity::FUNCTIONS),
    (Libraries::BASE, kubernetes::semver::FUNCTIONS),
    (Libraries::BASE, kubernetes::url::FUNCTIONS),
    (Libraries::AUTHORIZER, kubernetes::authorizer::FUNCTIONS),
    (Libraries::MUTATION, kubernetes::JSON_PATCH),
    (Libraries::IMAGE, kyverno::image::FUNCTIONS),
    (Libraries::KYVERNO_COMMON, kyverno::data::FUNCTIONS),
    (Libraries::KYVERNO_COMMON, kyverno::lookups::FUNCTIONS),
    (Libraries::KYVERNO_COMMON, kyverno::scalars::FUNCTIONS),
    (Libraries::RESOURCE, kyverno::resource::FUNCTIONS),
    (Libraries::NAMESPACED_RESOURCE, kyverno::resource::NAMESPACED_FUNCTIONS),
    (Libraries::GENERATOR, kyverno::generator::FUNCTIONS),
    (Libraries::NAMESPACED_GENERATOR, kyverno::generator::NAMESPACED_FUNCTIONS),
    (Libraries::PAYLOAD, payload::jwt::FUNCTIONS),
    (Libraries::PAYLOAD, payload::mcp::FUNCTIONS),
    (Libraries::HTTP_RESPONSE, payload::http::FUNCTIONS),
    (Libraries::ENVOY_RESPONSE, payload::envoy::FUNCTIONS),
];

#[derive(Default)]
struct NamedFunctions {
    functions: Vec<(Libraries, &'static Function)>,
    overloads: OnceLock<Vec<Overload>>,
}

static BY_NAME: LazyLock<HashMap<&'static str, NamedFunctions>> = LazyLock::new(|| {
    let mut entries = HashMap::<_, NamedFunctions>::with_capacity(256);
    for (library, functions) in FAMILIES {
        for function in *functions {
            for name in signature::names(function.declaration) {
                entries.entry(name).or_default().functions.push((*library, function));
            }
        }
    }
    entries
});

/// The overloads of `name` in the chosen libraries.
pub(crate) fn overloads(name: &str, chosen: Libraries) -> impl Iterator<Item = &'static Overload> {
    let all = BY_NAME.get_key_value(name).map(|(name, entry)| {
        entry.overloads.get_or_init(|| {
            let overloads = entry.functions.iter().flat_map(|&(library, function)| {
                let signatures = signature::parse(function.declaration).into_iter().flatten();
                signatures.map(move |signature| Overload { name, library, signature, function })
            });
            overloads.collect()
        })
    });
    all.into_iter().flatten().filter(move |overload| chosen.contains(overload.library))
}

#[cfg(test)]
mod tests {
    use super::{BY_NAME, FAMILIES, MAX_ARGUMENTS, signature};

    #[test]
    fn every_declaration_parses() {
        for function in FAMILIES.iter().flat_map(|family| family.1) {
            let signatures = signature::parse(function.declaration).expect(function.declaration);
            assert!(signatures.iter().all(|it| it.parameters.len() <= MAX_ARGUMENTS));
        }
    }

    #[test]
    fn every_function_is_documented() {
        let page = include_str!("../../../../docs/cel.md");
        let words: Vec<_> = page.split(|c: char| !c.is_alphanumeric()).collect();
        let documented = |name: &str| {
            let last = name.rsplit('.').next().unwrap();
            words.iter().any(|word| word.eq_ignore_ascii_case(last))
        };
        let missing: Vec<_> = BY_NAME.keys().filter(|name| !documented(name)).collect();
        assert!(missing.is_empty(), "not in docs/cel.md: {missing:?}");
    }
}
