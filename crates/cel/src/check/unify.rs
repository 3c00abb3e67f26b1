//! Type variables, and when one type may stand for another. The rules are cel-go's, since a
//! policy is refused or accepted by the exact type that is inferred for its expressions.

use std::sync::Arc;

use crate::Type;
use crate::limits::MAX_TYPE_SIZE;

/// What is known of each type variable.
#[derive(Default)]
pub(super) struct Unifier {
    bindings: Vec<Option<Type>>,
    /// The bindings that the attempt under way has replaced.
    replaced: Vec<(usize, Option<Type>)>,
    /// The parts that the attempt under way may still visit.
    fuel: usize,
}

impl Unifier {
    pub fn fresh(&mut self) -> Type {
        self.bindings.push(None);
        Type::Variable(self.bindings.len() - 1)
    }

    /// Makes `count` variables, and gives the number of the first.
    pub fn fresh_block(&mut self, count: usize) -> usize {
        let first = self.bindings.len();
        self.bindings.resize(first + count, None);
        first
    }

    fn binding(&self, variable: usize) -> Option<&Type> {
        self.bindings.get(variable)?.as_ref()
    }

    fn bind(&mut self, variable: usize, ty: Type) {
        if let Some(place) = self.bindings.get_mut(variable) {
            self.replaced.push((variable, place.replace(ty)));
        }
    }

    /// Whether every pair is assignable. If not, nothing is learnt from the attempt.
    pub fn assign_all<'t>(
        &mut self,
        pairs: impl IntoIterator<Item = (&'t Type, &'t Type)>,
    ) -> bool {
        self.fuel = MAX_TYPE_SIZE * 2;
        let assignable = pairs.into_iter().all(|(left, right)| self.unify(left, right));
        while let Some((variable, earlier)) = self.replaced.pop() {
            if let Some(place) = self.bindings.get_mut(variable).filter(|_| !assignable) {
                *place = earlier;
            }
        }
        assignable
    }

    pub fn assign(&mut self, left: &Type, right: &Type) -> bool {
        self.assign_all([(left, right)])
    }

    /// Past the bound on its size, a type is taken to be `dyn`.
    fn is_spent(&mut self) -> bool {
        self.fuel = self.fuel.saturating_sub(1);
        self.fuel == 0
    }

    fn unify(&mut self, left: &Type, right: &Type) -> bool {
        if self.is_spent() {
            return true;
        }
        if let Type::Variable(variable) = right {
            let was_bound = self.binding(*variable).is_some();
            if self.substitute(*variable, left) {
                return true;
            }
            if was_bound {
                return false;
            }
        }
        match (left, right) {
            (Type::Variable(variable), _) => self.substitute(*variable, right),
            (Type::Dyn | Type::Any | Type::Error, _)
            | (_, Type::Dyn | Type::Any | Type::Error)
            | (Type::Type(_), Type::Type(_)) => true,
            (Type::Null, other) | (other, Type::Null) => is_nullable(other),
            (Type::List(a), Type::List(b)) | (Type::Optional(a), Type::Optional(b)) => {
                self.unify(a, b)
            }
            (Type::Map(a), Type::Map(b)) => self.unify(&a.0, &b.0) && self.unify(&a.1, &b.1),
            // A library's signatures know object types by name alone.
            _ => left.name() == right.name(),
        }
    }

    /// Makes `variable` stand for `ty`, or for the more general of `ty` and what it stood for.
    fn substitute(&mut self, variable: usize, ty: &Type) -> bool {
        if *ty == Type::Variable(variable) {
            return true;
        }
        let Some(bound) = self.binding(variable).cloned() else {
            let is_finite = !self.occurs(variable, ty);
            if is_finite {
                self.bind(variable, ty.clone());
            }
            return is_finite || self.fuel == 0;
        };
        let assignable = self.unify(ty, &bound);
        let general = most_general(ty, &bound);
        if assignable && *general != bound && !self.occurs(variable, general) {
            self.bind(variable, general.clone());
        }
        assignable
    }

    fn occurs(&mut self, variable: usize, within: &Type) -> bool {
        match within {
            _ if self.is_spent() => true,
            Type::Variable(other) if *other == variable => true,
            Type::Variable(other) => {
                self.binding(*other).cloned().is_some_and(|bound| self.occurs(variable, &bound))
            }
            Type::List(inner) | Type::Optional(inner) | Type::Type(inner) => {
                self.occurs(variable, inner)
            }
            Type::Map(entry) => self.occurs(variable, &entry.0) || self.occurs(variable, &entry.1),
            _ => false,
        }
    }

    /// `ty` with what is known put in place of its variables.
    pub fn resolve(&self, ty: &Type) -> Type {
        self.rebuild(ty, false, &mut { MAX_TYPE_SIZE })
    }

    /// As [`resolve`](Self::resolve), with `dyn` for what is still unknown.
    pub fn settle(&self, ty: &Type) -> Type {
        self.rebuild(ty, true, &mut { MAX_TYPE_SIZE })
    }

    fn rebuild(&self, ty: &Type, settles: bool, fuel: &mut usize) -> Type {
        *fuel = fuel.saturating_sub(1);
        match ty {
            _ if *fuel == 0 => Type::Dyn,
            Type::Variable(variable) => match self.binding(*variable) {
                Some(bound) => self.rebuild(bound, settles, fuel),
                None if settles => Type::Dyn,
                None => ty.clone(),
            },
            _ => map_parts(ty, &mut |part| self.rebuild(part, settles, fuel)),
        }
    }
}

fn map_parts(ty: &Type, change: &mut dyn FnMut(&Type) -> Type) -> Type {
    match ty {
        Type::List(element) => Type::list(change(element)),
        Type::Optional(value) => Type::optional(change(value)),
        Type::Type(inner) => Type::Type(Arc::new(change(inner))),
        Type::Map(entry) => Type::map(change(&entry.0), change(&entry.1)),
        _ => ty.clone(),
    }
}

/// A signature's type, with its parameters renumbered from `first`.
pub(super) fn instantiate(ty: &Type, first: usize) -> Type {
    match ty {
        Type::Variable(parameter) => Type::Variable(first + parameter),
        _ => map_parts(ty, &mut |part| instantiate(part, first)),
    }
}

fn is_nullable(ty: &Type) -> bool {
    matches!(
        ty,
        Type::Null
            | Type::Opaque(_)
            | Type::Object(_)
            | Type::Optional(_)
            | Type::Duration
            | Type::Timestamp
    )
}

fn is_at_most_as_specific(left: &Type, right: &Type) -> bool {
    match (left, right) {
        (Type::Dyn | Type::Any | Type::Variable(_), _) | (Type::Type(_), Type::Type(_)) => true,
        (Type::List(a), Type::List(b)) | (Type::Optional(a), Type::Optional(b)) => {
            is_at_most_as_specific(a, b)
        }
        (Type::Map(a), Type::Map(b)) => {
            is_at_most_as_specific(&a.0, &b.0) && is_at_most_as_specific(&a.1, &b.1)
        }
        _ => left == right,
    }
}

pub(super) fn most_general<'t>(left: &'t Type, right: &'t Type) -> &'t Type {
    if is_at_most_as_specific(left, right) { left } else { right }
}
