//! The operations of a JSON patch as a CEL list, and the places that they are about.

use kanon_api::schema::Type;

use crate::convert::cel::{self, Cel, FALSE, TRUE, all, choice, raw};
use crate::convert::variables::loops::Loop;
use crate::convert::variables::scope::Scope;
use crate::convert::variables::term::Term;

/// A field of the object that is patched.
#[derive(Clone)]
pub struct Place {
    /// The parts of its JSON pointer, of which only the last is still open.
    computed: Vec<Cel>,
    written: String,
    /// What is there before the patch.
    pub term: Term,
    is_root: bool,
}

impl Place {
    pub fn root(scope: &Scope<'_>) -> Self {
        let computed = Vec::from_iter(scope.object_pointer());
        Self { computed, written: String::new(), term: scope.object(), is_root: true }
    }

    /// `owner` is the scope that gave the root.
    pub fn field(&self, key: &str, owner: &Scope<'_>) -> Self {
        let term =
            if self.is_root { owner.top_field(&self.term, key) } else { self.term.member(key) };
        self.below(&key.replace('~', "~0").replace('/', "~1"), term)
    }

    pub fn below(&self, token: &str, term: Term) -> Self {
        let written = format!("{}/{token}", self.written);
        Self { computed: self.computed.clone(), written, term, is_root: false }
    }

    fn computed(&self, token: Cel, term: Term) -> Self {
        let computed = self
            .computed
            .iter()
            .cloned()
            .chain([cel::string(&format!("{}/", self.written)), token]);
        Self { computed: computed.collect(), written: String::new(), term, is_root: false }
    }

    pub fn entry(&self, key: &Cel) -> Self {
        self.computed(cel::call("jsonpatch.escapeKey", key), self.term.entry(key))
    }

    pub fn item(&self, index: &Cel) -> Self {
        self.computed(cel::call("string", index), self.term.item_at(index))
    }

    /// The element that `head` is at, if this is its list.
    pub fn element(&self, head: &Loop<'_>) -> Option<Self> {
        let is_same =
            [self.term.value.clone(), self.term.list_or_empty()].contains(&head.list.value);
        is_same.then(|| Self { term: head.item.clone(), ..self.item(&head.index) })
    }

    pub fn pointer(&self) -> Cel {
        let last = (!self.written.is_empty() || self.computed.is_empty())
            .then(|| cel::string(&self.written));
        cel::sum(self.computed.iter().cloned().chain(last))
    }

    pub fn is_list(&self) -> bool {
        self.term.kind() == Type::List
    }
}

/// Each member is a list of operations.
#[derive(Default)]
pub struct Operations {
    /// These make the maps and lists that are missing. All see the object as it was before the patch,
    /// so they come first, or one element of a loop would empty what another had added to.
    parents: Vec<Cel>,
    changes: Vec<Cel>,
}

fn nothing() -> Cel {
    raw("[]")
}

/// The condition and the operations of `condition ? operations : []`.
fn guarded(operations: Cel) -> (Cel, Cel) {
    match operations {
        Cel::Choice(parts) if parts.last() == Some(&nothing()) => {
            let [condition, then, _] = *parts;
            (condition, then)
        }
        other => (TRUE, other),
    }
}

fn guard(condition: &Cel, operations: Cel) -> Cel {
    let (inner, operations) = guarded(operations);
    choice(all([condition.clone(), inner]).in_order(), operations, nothing())
}

fn joined(lists: Vec<Cel>) -> Option<Cel> {
    let mut merged: Vec<Cel> = Vec::new();
    for list in lists {
        match (merged.last_mut(), list) {
            (Some(Cel::Group { open, items, .. }), Cel::Group { open: next, items: more, .. })
                if *open == "[" && next == "[" =>
            {
                items.extend(more);
            }
            (_, list) => merged.push(list),
        }
    }
    (!merged.is_empty()).then(|| cel::sum(merged))
}

impl Operations {
    pub fn of(operation: &str, place: &Place, more: Option<(&str, Cel)>) -> Self {
        let fields =
            [("op", cel::string(operation)), ("path", place.pointer())].into_iter().chain(more);
        Self {
            parents: Vec::new(),
            changes: vec![cel::list([cel::record("JSONPatch", fields)], true)],
        }
    }

    pub fn add(place: &Place, value: Cel) -> Self {
        Self::of("add", place, Some(("value", value)))
    }

    pub fn remove_if_there(place: &Place) -> Self {
        Self::of("remove", place, None).when(&!place.term.absence())
    }

    /// Makes `place` if it is missing.
    pub fn parent(place: &Place, is_list: bool) -> Self {
        let made =
            Self::add(place, raw(if is_list { "[]" } else { "{}" })).when(&place.term.absence());
        Self { parents: made.changes, changes: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.parents.is_empty() && self.changes.is_empty()
    }

    pub fn append(&mut self, other: Self) {
        let new = Vec::from_iter(other.parents.into_iter().filter(|it| !self.parents.contains(it)));
        self.parents.extend(new);
        self.changes.extend(other.changes);
    }

    /// For a place that an earlier change makes.
    pub fn in_turn(self) -> Self {
        Self { parents: Vec::new(), changes: [self.parents, self.changes].concat() }
    }

    fn map(self, change: impl Fn(Cel) -> Cel) -> Self {
        Self {
            parents: self.parents.into_iter().map(&change).collect(),
            changes: joined(self.changes).map(change).into_iter().collect(),
        }
    }

    pub fn with(self, name: &str, value: &Cel) -> Self {
        self.map(|operations| cel::bind(name, value, operations))
    }

    pub fn when(self, condition: &Cel) -> Self {
        match *condition {
            TRUE => self,
            FALSE => Self::default(),
            _ => self.map(|operations| guard(condition, operations)),
        }
    }

    /// These, once for each of `items`, which are those of `head`.
    pub fn for_each(self, head: &Loop<'_>, items: &Cel, backwards: bool) -> Self {
        self.map(|body| {
            let (variables, closed) = (head.variables(&body), head.close(body));
            let function = if variables.contains(',') { "transformList" } else { "map" };
            let (condition, operations) = guarded(closed);
            let (body, is_nested) = match operations {
                Cel::Group { open, items, .. } if open == "[" && items.len() == 1 => {
                    (items.into_iter().map(|it| it.1).collect(), false)
                }
                several => (vec![several], true),
            };
            let arguments = Some(condition).filter(|it| *it != TRUE).into_iter().chain(body);
            let mut each =
                items.then(cel::group(&format!(".{function}({variables}, "), arguments, ")"));
            for (method, _) in
                [("reverse", backwards), ("flatten", is_nested)].into_iter().filter(|it| it.1)
            {
                each = each.method(method, "");
            }
            each
        })
    }

    pub fn into_list(self) -> Option<Cel> {
        joined(self.in_turn().changes)
    }
}
