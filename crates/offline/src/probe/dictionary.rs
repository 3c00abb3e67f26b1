//! The field names and constants that a policy mentions.

use std::collections::BTreeSet;

use kanon_engine::classic::Anchor;
use kanon_value::{Str, Value};
use regex_syntax::hir::{Class, Hir, HirKind};

/// Under these keys a policy has a part of an object, whose keys are field names.
const OBJECT_PARTS: [&str; 5] =
    ["pattern", "anyPattern", "patchStrategicMerge", "matchLabels", "annotations"];
/// What these say decides nothing.
const REMARKS: [&str; 6] = [
    "message",
    "messageExpression",
    "operator",
    "failureAction",
    "validationFailureAction",
    "operations",
];
/// What `podSecurity` and the variable `images` read without naming it.
const POD_SECURITY: &str = "containers initContainers securityContext privileged hostNetwork hostPID hostIPC \
    capabilities add drop volumes hostPath ports hostPort procMount runAsNonRoot runAsUser \
    allowPrivilegeEscalation seccompProfile seLinuxOptions type sysctls";
const IMAGES: &str = "containers initContainers image";
const LONGEST_CONSTANT: usize = 200;

#[derive(Default)]
pub struct Dictionary {
    pub words: BTreeSet<Str>,
    pub texts: BTreeSet<Str>,
    pub numbers: BTreeSet<i64>,
}

impl Dictionary {
    pub fn add_policy(&mut self, document: &Value) {
        self.add(document.at(&["spec"]), false);
    }

    fn add(&mut self, value: &Value, is_object: bool) {
        match value {
            Value::Map(fields) => {
                for (key, inner) in fields.iter() {
                    match key.as_str() {
                        _ if is_object => self.add_text(Anchor::split(key).1),
                        "podSecurity" => self.add_words(POD_SECURITY),
                        "selector" | "objectSelector" => self.add_words("labels"),
                        "annotations" => self.add_words(key),
                        // Those of rules and variables.
                        "name"
                            if inner.as_str().is_some()
                                && fields.len() > 1
                                && !fields.contains_key("kinds") =>
                        {
                            continue;
                        }
                        remark if REMARKS.contains(&remark) => continue,
                        _ => {}
                    }
                    self.add(inner, is_object || OBJECT_PARTS.contains(&key.as_str()));
                }
            }
            Value::List(items) => items.iter().for_each(|item| self.add(item, is_object)),
            Value::String(text) => self.add_text(text),
            Value::Int(number) => self.add_number(*number),
            _ => {}
        }
    }

    fn add_words(&mut self, text: &str) {
        for word in text.split(|letter: char| !letter.is_ascii_alphanumeric()) {
            match word.parse() {
                Ok(number) => self.add_number(number),
                Err(_) if word == "images" => self.add_words(IMAGES),
                Err(_) => drop(self.words.insert(word.into())),
            }
        }
    }

    fn add_number(&mut self, number: i64) {
        self.numbers.extend([number.saturating_sub(1), number, number.saturating_add(1)]);
    }

    /// A pattern's value, or an expression with its literals.
    fn add_text(&mut self, text: &str) {
        self.add_words(text);
        for quote in ['\'', '"', '`'] {
            text.split(quote).skip(1).step_by(2).for_each(|literal| self.add_constant(literal));
        }
        if !text.contains("{{") && !text.contains("object.") && !text.contains("variables.") {
            self.add_constant(text);
            for alternative in text.split(['|', '&']) {
                self.add_constant(alternative.trim().trim_start_matches(['!', '<', '>', '=', ' ']));
            }
        }
    }

    /// Adds texts that `constant` matches, as itself, a wildcard, a regular expression or an affix.
    fn add_constant(&mut self, constant: &str) {
        if constant.len() > LONGEST_CONSTANT || constant.contains(['\n', '"', '\'']) {
            return;
        }
        let mut texts =
            vec![constant.replace('*', "app").replace('?', "a"), constant.replace(['*', '?'], "")];
        if constant.contains(['^', '$', '[', '\\', '+']) || constant.contains(".*") {
            let regex = regex_syntax::ParserBuilder::new()
                .unicode(false)
                .utf8(false)
                .build()
                .parse(&constant.replace("\\\\", "\\"));
            texts.extend(regex.ok().map(|regex| example(&regex)));
        }
        if !constant.contains('?') {
            texts.push(constant.into());
        }
        if constant.ends_with(['/', '-', '.', ':']) {
            texts.push(format!("{constant}app"));
        }
        if constant.starts_with(['/', '-', '.', ':', '@']) {
            texts.push(format!("app{constant}"));
        }
        self.texts
            .extend(texts.into_iter().filter(|it| it.len() <= LONGEST_CONSTANT).map(Str::from));
    }
}

fn example(regex: &Hir) -> String {
    match regex.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).into_owned(),
        HirKind::Class(Class::Bytes(class)) => {
            let has =
                |byte: &u8| class.iter().any(|range| (range.start()..=range.end()).contains(byte));
            let byte = (b'a'..=b'z').chain(b'1'..=b'9').chain(b' '..=b'~').find(has);
            String::from_iter(byte.map(char::from))
        }
        HirKind::Repetition(repeated) => {
            let once = example(&repeated.sub);
            once.repeat((repeated.min.max(1) as usize).min(LONGEST_CONSTANT / once.len().max(1)))
        }
        HirKind::Capture(group) => example(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(example).collect(),
        HirKind::Alternation(choices) => choices.first().map(example).unwrap_or_default(),
        _ => String::new(),
    }
}
