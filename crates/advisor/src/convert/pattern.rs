//! Overlay patterns and their anchors as CEL.

use kanon_api::schema::Type;
use kanon_engine::FieldError;
use kanon_engine::classic::{Anchor, has_markup};
use kanon_value::{FieldPath, Map, Value, wildcard};

use super::cel::{self, Cel, FALSE, Relation, TRUE, all, any, raw};
use super::scalar::{self, TextPattern};
use super::variables::scope::Scope;
use super::variables::template;
use super::variables::term::{Term, TermOrigin};
use super::{MAX_DEPTH, Unsupported, within_limit};

/// A classic check passes, fails or is skipped.
#[derive(Clone)]
pub struct Fit {
    /// It does not fail.
    pub holds: Cel,
    /// It is not skipped.
    pub applies: Cel,
}

impl Fit {
    pub fn of(holds: Cel) -> Self {
        Self { holds, applies: TRUE }
    }

    pub fn passes(self) -> Cel {
        all([self.applies, self.holds])
    }

    /// Fails if one of `fits` does, and is skipped if all are.
    pub fn together(fits: Vec<Self>) -> Self {
        let (holds, applies): (Vec<_>, Vec<_>) =
            fits.into_iter().map(|it| (it.holds, it.applies)).unzip();
        Self { holds: all(holds), applies: any(applies) }
    }

    /// `next` counts only if this passes.
    fn then(self, next: Self) -> Self {
        Self {
            holds: all([self.holds.clone(), any([!self.applies.clone(), next.holds])]),
            applies: all([self.applies, any([!self.holds, next.applies])]),
        }
    }
}

type Fitted = Result<Fit, FieldError>;

/// One field of a pattern, or the whole of it.
struct Part<'a> {
    pattern: &'a Value,
    path: FieldPath,
    scope: &'a Scope<'a>,
    depth: usize,
    /// Whether this is laid over the resource itself.
    is_top: bool,
}

/// Lays `pattern` over `element`, or else over the resource.
pub fn translate(
    pattern: &Value,
    element: Option<&Term>,
    path: &FieldPath,
    scope: &Scope<'_>,
) -> Fitted {
    let part = Part { pattern, path: path.clone(), scope, depth: 0, is_top: element.is_none() };
    let fit = part.over(&element.cloned().unwrap_or_else(|| scope.bare().object()))?;
    // The variables are read before anything is compared, and a missing one is an error.
    let mut found = Vec::new();
    kanon_engine::checks::walk(pattern, &mut FieldPath::root(), &mut |_, part| {
        let variable = Some(part).filter(|it| it.as_str().is_some() && has_markup(it));
        found.extend(variable.and_then(|it| template::value(it, scope).ok()).map(|it| it.present));
    });
    Ok(Fit::of(all(found)).then(fit))
}

/// Whether `subject`, which is there, meets the condition of a mutation.
pub fn fits(
    pattern: &Value,
    subject: &Term,
    path: &FieldPath,
    scope: &Scope<'_>,
) -> Result<Cel, FieldError> {
    Part { pattern, path: path.clone(), scope, depth: 0, is_top: false }
        .over(subject)
        .map(Fit::passes)
}

fn has_anchors(pattern: &Value) -> bool {
    match pattern {
        Value::List(items) => items.iter().any(has_anchors),
        Value::Map(map) => {
            map.iter().any(|(key, it)| Anchor::split(key).0.is_some() || has_anchors(it))
        }
        _ => false,
    }
}

impl<'a> Part<'a> {
    fn refuse<T>(&self, why: impl Into<Unsupported>) -> Result<T, FieldError> {
        Err(why.into().at(&self.path))
    }

    fn inner<'b>(&self, pattern: &'b Value, path: FieldPath, scope: &'b Scope<'b>) -> Part<'b> {
        Part { pattern, path, scope, depth: self.depth + 1, is_top: false }
    }

    fn bounded(&self, fit: Fit) -> Fitted {
        within_limit(&[&fit.holds, &fit.applies]).map_or_else(|why| self.refuse(why), |()| Ok(fit))
    }

    /// For a `subject` that is there.
    fn over(&self, subject: &Term) -> Fitted {
        match self.pattern {
            _ if self.depth > MAX_DEPTH => self.refuse("the pattern nests too deeply"),
            Value::Map(fields) => self.map(fields, subject),
            Value::List(patterns) => match patterns.first() {
                None | Some(Value::List(_)) => {
                    self.refuse("an empty list, or a list of lists, is not converted")
                }
                Some(first) => self.items(first, self.path.join(0), subject),
            },
            _ if subject.kind() == Type::List => {
                self.items(self.pattern, self.path.clone(), subject)
            }
            _ => self.scalar(subject).map(Fit::of).or_else(|why| self.refuse(why)),
        }
    }

    fn scalar(&self, subject: &Term) -> Result<Cel, Unsupported> {
        let is = |value: &Value| subject.value.compare(Relation::Equal, cel::literal(value));
        match (self.pattern, subject.kind()) {
            (pattern, _) if has_markup(pattern) => self.computed(subject),
            (Value::String(text), _) => TextPattern::parse(text).test(subject),
            (Value::Null, Type::Object | Type::Map) => Ok(FALSE),
            (Value::Null, _) => Ok(any([false.into(), "".into(), Value::Int(0)].iter().map(is))),
            (Value::Bool(_), _) | (_, Type::Integer | Type::Number) => Ok(is(self.pattern)),
            (number, _) => Ok(subject.text().equals(&number.to_string())),
        }
    }

    /// A classic rule reads the value of a variable as a pattern.
    fn computed(&self, subject: &Term) -> Result<Cel, Unsupported> {
        let (value, hazards) = self.scope.watch(|| template::value(self.pattern, self.scope));
        let (value, written) = (value?, template::literal_text(self.pattern.str_at(&[])));
        if let Some(literal) = value.as_literal().filter(|it| !has_markup(it)) {
            return self.inner(literal, self.path.clone(), self.scope).scalar(subject);
        }
        if written.contains(['|', '&', '!', '<', '>'])
            || matches!(value.kind(), Type::List | Type::Map | Type::Object)
        {
            return Err("a variable in a pattern is converted only if it is a scalar, with no operator around it".into());
        }
        self.scope.note(&self.path, "the classic rule reads `|`, `&`, `!`, `<` and `>` in this variable's value as operators; the converted policy does not");
        let same = subject.text().compare(Relation::Equal, value.text());
        Ok(match subject.kind() {
            _ if hazards.has_wildcards => subject.text().fits_computed(&value.text()),
            Type::Scalar => any([same, scalar::compare_computed(subject, Relation::Equal, &value)]),
            _ => same,
        })
    }

    fn items(&self, pattern: &Value, path: FieldPath, list: &Term) -> Fitted {
        let (scope, variable, item) = self.scope.each(list);
        let fit = Part::inner(self, pattern, path, &scope).over(&item)?;
        let is_empty = if matches!(list.origin, TermOrigin::NeverEmpty) {
            FALSE
        } else {
            list.value.is_empty()
        };
        let applies = match fit.applies {
            Cel::Bool(true) => TRUE,
            applies => any([is_empty, list.value.exists(&variable, applies)]),
        };
        Ok(Fit { holds: list.value.every(&variable, fit.holds), applies })
    }

    /// Conditions come first, then the other anchors, then the fields with anchors inside them.
    fn map(&self, fields: &'a Map, subject: &Term) -> Fitted {
        let (mut conditions, mut anchored, mut early, mut late) = (vec![], vec![], vec![], vec![]);
        for (written, pattern) in fields {
            let (anchor, key) = Anchor::split(written);
            let part = self.inner(pattern, self.path.join(written.clone()), self.scope);
            if has_markup(&key.into()) {
                return part.refuse("a variable in a pattern's key is not converted");
            }
            let is_tags = matches!(subject.name.as_str(), "labels" | "annotations");
            let fit = if is_tags && wildcard::contains_wildcard(key) {
                part.wildcard_field(anchor, key, subject)?
            } else if self.is_top {
                part.field(anchor, &self.scope.top_field(subject, key))?
            } else {
                part.field(anchor, &subject.member(key))?
            };
            match anchor {
                Some(Anchor::Conditional) => conditions.push(fit.applies),
                Some(Anchor::Global) => early.push(fit),
                Some(_) => anchored.push(fit),
                None if has_anchors(pattern) => early.push(fit),
                None => late.push(fit),
            }
        }
        if !conditions.is_empty() || anchored.is_empty() {
            anchored.push(Fit::of(TRUE));
        }
        let first = [Fit { holds: TRUE, applies: all(conditions) }, Fit::together(anchored)];
        let fits = first.into_iter().chain(early.into_iter().rev()).chain(late);
        fits.rev().try_fold(Fit::of(TRUE), |rest, fit| self.bounded(fit.then(rest)))
    }

    fn field(&self, anchor: Option<Anchor>, field: &Term) -> Fitted {
        let (present, absent) = (field.present.clone(), !field.present.clone());
        let inner = || self.over(&field.found());
        let if_present = |test| any([absent.clone(), test]);
        Ok(match anchor {
            None if self.pattern.as_str() == Some("*") => Fit::of(present),
            None => {
                let Fit { holds, applies } = inner()?;
                let holds = cel::choice(present, holds, self.accepts_absence()?);
                Fit { holds, applies: if_present(applies) }
            }
            Some(Anchor::Equality) => {
                let Fit { holds, applies } = inner()?;
                Fit { holds: if_present(holds), applies: if_present(applies) }
            }
            Some(Anchor::Negation) => Fit::of(!present),
            Some(Anchor::Conditional) => {
                Fit { holds: TRUE, applies: all([present, inner()?.passes()]) }
            }
            Some(Anchor::Global) => Fit { holds: TRUE, applies: if_present(inner()?.passes()) },
            Some(Anchor::Existence) => Fit::of(if_present(self.existence(field)?)),
            Some(Anchor::Add) => return self.refuse("`+()` is for mutations"),
        })
    }

    fn accepts_absence(&self) -> Result<Cel, FieldError> {
        match self.pattern {
            pattern if has_markup(pattern) => Ok(FALSE),
            Value::String(text) => {
                TextPattern::parse(text).accepts_absence().or_else(|why| self.refuse(why))
            }
            pattern => Ok(Cel::Bool(pattern.is_null())),
        }
    }

    fn existence(&self, list: &Term) -> Result<Cel, FieldError> {
        let is_map = |pattern: &Value| pattern.as_map().is_some();
        let Some(patterns) = self.pattern.as_list().filter(|items| items.iter().all(is_map)) else {
            return self.refuse("`^()` needs a list of maps");
        };
        let (scope, variable, item) = self.scope.each(list);
        let tests = patterns.iter().enumerate().map(|(index, pattern)| {
            let fit = Part::inner(self, pattern, self.path.join(index), &scope).over(&item)?;
            Ok(list.value.exists(&variable, fit.passes()))
        });
        tests.collect::<Result<Vec<_>, _>>().map(all)
    }

    /// A key of labels or annotations that stands for every key that it fits.
    fn wildcard_field(&self, anchor: Option<Anchor>, pattern: &str, tags: &Term) -> Fitted {
        let (_, variable, key) = self.scope.each(&Term { name: "keys".into(), ..tags.clone() });
        let (is_meant, tags_value) = (key.value.fits(pattern), &tags.value);
        let value = Term::of(raw(format!("{}[{variable}]", tags_value.operand())), Type::String);
        let test = || self.over(&value).map(Fit::passes);
        let each = |test| tags_value.every(&variable, any([!is_meant.clone(), test]));
        Ok(match anchor {
            Some(Anchor::Negation) => Fit::of(each(FALSE)),
            Some(Anchor::Equality) => Fit::of(each(test()?)),
            Some(Anchor::Conditional) => {
                Fit { holds: TRUE, applies: tags_value.exists(&variable, all([is_meant, test()?])) }
            }
            None => {
                let some =
                    any([self.accepts_absence()?, tags_value.exists(&variable, is_meant.clone())]);
                Fit::of(all([some, each(test()?)]))
            }
            Some(_) => return self.refuse("this anchor is not converted on a key with wildcards"),
        })
    }
}
