//! Keeps the errors of a classic rule. It stops at the first condition that is an error, whereas CEL
//! forgets an error in one operand of `&&` or `||` if another decides.

use super::{Cel, FALSE, TRUE, join};

impl Cel {
    pub fn fallible(self) -> Self {
        if matches!(self, Self::Bool(_)) { self } else { Self::Fallible(Box::new(self)) }
    }

    pub fn may_fail(&self) -> bool {
        match self {
            Self::Fallible(_) => true,
            Self::And(parts) | Self::Or(parts) => parts.iter().any(Self::may_fail),
            Self::Macro { body, .. } => body.may_fail(),
            _ => false,
        }
    }

    /// Puts what follows a fallible condition behind `? :`, which passes an error on.
    pub fn in_order(self) -> Self {
        match self {
            _ if !self.may_fail() => self,
            Self::Fallible(inner) => *inner,
            Self::And(parts) => chain(parts, true),
            Self::Or(parts) => chain(parts, false),
            Self::Macro { list, name, variable, body } => {
                list.each(name, &variable, body.in_order())
            }
            other => other,
        }
    }
}

/// `&&` if `neutral` is true, and otherwise `||`.
fn chain(parts: Vec<Cel>, neutral: bool) -> Cel {
    parts.into_iter().rfold(Cel::Bool(neutral), |rest, part| {
        match (part.may_fail() && rest != Cel::Bool(neutral), neutral) {
            (false, _) => join([part.in_order(), rest], neutral),
            (true, true) => Cel::Choice(Box::new([part.in_order(), rest, FALSE])),
            (true, false) => Cel::Choice(Box::new([(!part).in_order(), rest, TRUE])),
        }
    })
}
