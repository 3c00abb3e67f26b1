//! `matchImageReferences`: the images that a policy is about.

use kanon_api::cel::MatchImageReference;
use kanon_cel::{Env, Libraries, Type};
use kanon_value::{Str, Value, re2, wildcard};

use crate::cel_policy::cause::Fault;
use crate::cel_policy::compiler::{Compiler, spec_field};
use crate::cel_policy::expression::{Expression, Scope};
use crate::cel_policy::frame::{Dialect, Frame, OBJECT};
use crate::evaluation::Run;

#[derive(Debug)]
enum Matcher {
    Wildcard(Str),
    /// The regex for a glob with `[ ]` or `{ }` in it.
    Glob(String),
    Expression(Expression),
}

/// With no matchers, every image.
#[derive(Debug)]
pub struct References(Vec<Matcher>);

impl References {
    pub fn compile(listed: &[MatchImageReference], policy: &mut Compiler) -> Self {
        let mut env = Env::new(Libraries::KUBERNETES | Libraries::IMAGE);
        env.declare("ref", Type::String, OBJECT);
        let mut compiler = Compiler::new(env);
        let compile =
            |(index, MatchImageReference { glob, expression }): (usize, &MatchImageReference)| {
                let path = spec_field("matchImageReferences").join(index);
                if !expression.is_empty() {
                    Some(Matcher::Expression(compiler.expression(
                        expression,
                        path.join("expression"),
                        &[Type::Bool],
                    )))
                } else if glob.contains(['[', '{', '\\']) {
                    let regex = glob_to_regex(glob);
                    compiler.hold(regex.len());
                    re2::check(&regex)
                        .map(|()| Matcher::Glob(regex))
                        .map_err(|_| compiler.error(&path.join("glob"), "invalid glob"))
                        .ok()
                } else {
                    Some(Matcher::Wildcard(glob.clone()))
                }
            };
        let matchers = listed.iter().enumerate().filter_map(compile).collect();
        policy.hold(compiler.weight);
        policy.errors.extend(compiler.errors);
        Self(matchers)
    }

    pub fn select(&self, run: Run<'_>, image: &str) -> Result<bool, Fault> {
        for matcher in &self.0 {
            let matches = match matcher {
                Matcher::Wildcard(pattern) => wildcard::matches_within(pattern, image, run.budget),
                Matcher::Glob(regex) => re2::cached(regex, run.budget)
                    .and_then(|regex| Ok(regex.is_match(image, run.budget)?))
                    .map_err(|error| {
                        Fault::new(&spec_field("matchImageReferences").into(), error)
                    })?,
                Matcher::Expression(expression) => {
                    let reference = Value::from(image);
                    let frame = Frame::new(run, Dialect::Kyverno).with(OBJECT, &reference);
                    Scope::new(&frame).holds(expression)?
                }
            };
            if matches {
                return Ok(true);
            }
        }
        Ok(self.0.is_empty())
    }
}

fn glob_to_regex(glob: &str) -> String {
    let (mut regex, mut alternatives, mut in_class) = (String::from("^"), 0_usize, false);
    let mut letters = glob.chars().peekable();
    while let Some(letter) = letters.next() {
        let literal = |letter: char| format!(r"\x{{{:x}}}", u32::from(letter));
        regex += &match letter {
            '\\' => literal(letters.next().unwrap_or('\\')),
            ']' | '-' if in_class => {
                in_class = letter == '-';
                letter.into()
            }
            _ if in_class => literal(letter),
            '[' => {
                in_class = true;
                if letters.next_if_eq(&'!').is_some() { "[^" } else { "[" }.into()
            }
            '{' => {
                alternatives += 1;
                "(?:".into()
            }
            ',' if alternatives > 0 => "|".into(),
            '}' if alternatives > 0 => {
                alternatives -= 1;
                ")".into()
            }
            '*' => ".*".into(),
            '?' => ".".into(),
            _ => literal(letter),
        };
    }
    regex + "$"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_has_alternatives_and_classes() {
        let regex = re2::compile(&glob_to_regex("{ghcr.io,quay.io}/team-[!a-c]/**")).unwrap();
        assert!(regex.is_match("quay.io/team-x/app/web:1", &Default::default()).unwrap());
        for other in ["quay.io/team-b/app", "quayxio/team-x/app", "my.ghcr.io/team-x/app"] {
            assert!(!regex.is_match(other, &Default::default()).unwrap(), "{other}");
        }
        assert!(re2::compile(&glob_to_regex("{a,b")).is_err());
    }
}
