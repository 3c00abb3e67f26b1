//! Chooses an overload by the values of its arguments, and hands them to it.

use std::ops::Deref;

use kanon_value::Str;

use crate::error::{Fallible, fail};
use crate::eval::node::LibraryCall;
use crate::val::{Instant, List, Map, Opaque, Outcome, Val};
use crate::{EvalError, Evaluation};

/// The most that a library function takes, counting its target.
pub(crate) const MAX_ARGUMENTS: usize = 5;

/// The arguments of a function, its target first, and the evaluation that it runs in.
pub(super) struct Call<'c, 'a> {
    evaluation: &'c Evaluation<'a>,
    pub arguments: &'c [Val<'a>],
    pub has_constant_pattern: bool,
}

pub(crate) fn dispatch<'a>(
    evaluation: &Evaluation<'a>,
    site: &'a LibraryCall,
    arguments: &[Val<'a>],
) -> Outcome<'a> {
    let call = Call { evaluation, arguments, has_constant_pattern: site.has_constant_pattern };
    for overload in &site.overloads {
        if overload.function.is_direct {
            return (overload.function.run)(&call);
        }
        if arguments.iter().zip(&overload.signature.parameters).all(|(value, ty)| value.fits(ty)) {
            evaluation.charge(2 + arguments.iter().map(|value| value.weight()).sum::<usize>())?;
            return (overload.function.run)(&call);
        }
    }
    let name = site.overloads.first().map_or("", |overload| overload.name);
    let types: Vec<_> = arguments.iter().map(|value| value.type_name()).collect();
    fail!("no such overload: {name}({})", types.join(", "))
}

impl<'a> Deref for Call<'_, 'a> {
    type Target = Evaluation<'a>;

    fn deref(&self) -> &Evaluation<'a> {
        self.evaluation
    }
}

macro_rules! accessors {
    ($($name:ident: $variant:ident($ty:ty),)+) => {$(
        #[inline]
        pub fn $name(&self, index: usize) -> Fallible<$ty> {
            match self.arguments.get(index) {
                Some(Val::$variant(value)) => Ok(*value),
                _ => Err(EvalError::no_overload()),
            }
        }
    )+};
}

impl<'a> Call<'_, 'a> {
    accessors! {
        bool: Bool(bool),
        int: Int(i64),
        double: Double(f64),
        str: String(&'a str),
        octets: Bytes(&'a [u8]),
        instant: Timestamp(Instant),
        duration: Duration(i64),
        items: List(List<'a>),
        entries: Map(Map<'a>),
        held: Optional(Option<&'a Val<'a>>),
        own: Opaque(&'a Opaque),
    }

    /// Null if there is no such argument.
    #[inline]
    pub fn value(&self, index: usize) -> Val<'a> {
        self.arguments.get(index).copied().unwrap_or(Val::Null)
    }

    /// A field of the target, if that is an object and the field is set.
    pub fn field(&self, name: &str) -> Option<Val<'a>> {
        if let Val::Object(target) = self.value(0) { target.fields.field(name) } else { None }
    }

    /// The entries of a `map(string, string)`; none if there is no such argument.
    pub fn string_pairs(&self, index: usize) -> Fallible<Vec<(Str, Str)>> {
        let pair = |entry: (Val<'a>, Val<'a>)| match entry {
            (Val::String(key), Val::String(value)) => {
                self.charge((key.len() + value.len()) / 4).map(|()| (key.into(), value.into()))
            }
            (Val::String(_), other) | (other, _) => fail!(
                "invalid arg {index}: unsupported type conversion from '{}' to string",
                other.type_name()
            ),
        };
        self.entries(index).into_iter().flat_map(Map::iter).map(pair).collect()
    }
}
