//! The head of a `foreach`: its list, and what each element has in scope.

use kanon_api::Typed;
use kanon_api::classic::ContextEntry;
use kanon_api::schema::Type;
use kanon_engine::FieldError;
use kanon_value::{FieldPath, Value};

use super::query;
use super::scope::Scope;
use super::term::Term;
use crate::convert::cel::{Cel, choice, raw};

const MAX_NESTED_LOOPS: usize = 8;

pub struct Loop<'a> {
    pub list: Term,
    pub item: Term,
    pub index: Cel,
    pub scope: Scope<'a>,
    outer: Scope<'a>,
}

impl<'a> Loop<'a> {
    /// `depth` is the number of loops around it.
    pub fn enter(
        list: &str,
        context: &[ContextEntry],
        depth: usize,
        path: &FieldPath,
        outer: &Scope<'a>,
    ) -> Result<Self, FieldError> {
        if depth == MAX_NESTED_LOOPS {
            return Err(FieldError::new(path, "the loops nest too deeply"));
        }
        let list = query::translate(list, None, &outer.bare())
            .map_err(|why| why.at(&path.join("list")))?;
        if !matches!(list.kind(), Type::List | Type::Any) {
            return Err(FieldError::new(
                &path.join("list"),
                "a `foreach` over one value is not converted",
            ));
        }
        let mut head = Self::over(list, outer);
        for suffix in [String::new(), depth.to_string()] {
            head.scope = (head.scope.with(&format!("element{suffix}"), head.item.clone())).with(
                &format!("elementIndex{suffix}"),
                Term::of(head.index.clone(), Type::Integer),
            );
        }
        head.scope = head.scope.with_context(context, path)?;
        Ok(head)
    }

    pub fn over(list: Term, outer: &Scope<'a>) -> Self {
        let (scope, _, item) = outer.each(&list);
        let (scope, index) = scope.with_variable("index");
        Self { list, item, index: raw(index), scope, outer: outer.clone() }
    }

    /// What a macro over the list must declare for `body`.
    pub fn variables(&self, body: &Cel) -> String {
        let index = self.index.to_string();
        match self.close(body.clone()).mentions(&index) {
            true => format!("{index}, {}", self.item.value),
            false => self.item.value.to_string(),
        }
    }

    /// Whether `body` depends on the element.
    pub fn is_read_by(&self, body: &Cel) -> bool {
        let body = self.close(body.clone());
        [&self.index, &self.item.value].iter().any(|it| body.mentions(&it.to_string()))
    }

    /// `body`, with the context entries that it reads.
    pub fn close(&self, body: Cel) -> Cel {
        self.scope.bind_since(&self.outer, body)
    }

    /// The elements, for the rules to which a missing list is an error.
    pub fn required_items(&self) -> Cel {
        let list = &self.list;
        match list.present == list.not_null {
            true => list.list_or_empty(),
            false => choice(list.not_null.clone(), list.value.clone(), raw("[]")),
        }
    }
}

pub fn nested<T: Typed>(loops: Option<&Value>, parent: &FieldPath) -> Result<Vec<T>, FieldError> {
    let path = parent.join("foreach");
    let decoded = loops.map_or(Ok(Vec::new()), |it| kanon_api::decode(it, &path));
    decoded.map_err(|_| FieldError::new(&path, "this is not a list of loops"))
}
