//! `patchesJson6902` as the operations of a CEL patch, which makes no parents and forgives no `remove`.

use kanon_api::schema::Type;
use kanon_value::{Value, yaml};

use super::operations::{Operations, Place};
use crate::convert::Unsupported;
use crate::convert::cel::{self, Cel};
use crate::convert::variables::loops::Loop;
use crate::convert::variables::scope::Scope;
use crate::convert::variables::template::{self, Marks};
use crate::convert::variables::term::Term;

pub struct JsonPatch<'a> {
    marks: Marks,
    operations: Value,
    scope: &'a Scope<'a>,
    /// The scope that gives the root.
    owner: &'a Scope<'a>,
    heads: &'a [&'a Loop<'a>],
    /// What earlier operations left at their pointers.
    written: Vec<(Cel, Term)>,
}

impl<'a> JsonPatch<'a> {
    pub fn parse(
        source: &str,
        scope: &'a Scope<'a>,
        owner: &'a Scope<'a>,
        heads: &'a [&'a Loop<'a>],
    ) -> Result<Self, Unsupported> {
        let (marks, marked) = Marks::take(source)?;
        let operations = yaml::parse(&marked).map_err(|error| error.to_string())?;
        let is_written =
            operations.as_list().is_some_and(|all| all.iter().all(|it| it.as_map().is_some()));
        match is_written {
            true => Ok(Self { marks, operations, scope, owner, heads, written: Vec::new() }),
            false => Err("an operation that is one variable is not converted".into()),
        }
    }

    /// Whether it removes something at a position that a variable gives.
    pub fn removes_by_variable(&self) -> bool {
        self.operations.list_at(&[]).iter().any(|it| {
            it.str_at(&["op"]) == "remove"
                && it.str_at(&["path"]).rsplit('/').next().is_some_and(Marks::is_in)
        })
    }

    pub fn translate(mut self) -> Result<Operations, Unsupported> {
        let mut all = Operations::default();
        for operation in self.operations.clone().list_at(&[]) {
            let (parents, place) = self.follow(operation.str_at(&["path"]))?;
            let left = match operation.str_at(&["op"]) {
                "remove" => {
                    all.append(Operations::remove_if_there(&place));
                    Term::absent()
                }
                name @ ("add" | "replace") => {
                    let value = self.value(operation.at(&["value"]), &place)?;
                    if name == "add" {
                        all.append(parents);
                    }
                    all.append(Operations::of(name, &place, Some(("value", value.or_null()))));
                    value
                }
                name @ ("copy" | "move") => {
                    let (_, from) = self.follow(operation.str_at(&["from"]))?;
                    all.append(Operations::of(name, &place, Some(("from", from.pointer()))));
                    self.written.extend((name == "move").then(|| (from.pointer(), Term::absent())));
                    from.term.found()
                }
                "test" => return Err(
                    "a `test` that fails is an error here, and none in CEL: write a precondition"
                        .into(),
                ),
                other => return Err(format!("the operation `{other}` is not converted").into()),
            };
            self.written.push((place.pointer(), left));
        }
        Ok(all)
    }

    fn value(&self, source: &Value, place: &Place) -> Result<Term, Unsupported> {
        let value = template::nested(source, &|marked| match self.marks.is_bare(marked) {
            true => self.marks.value(marked, self.scope),
            false => self.marks.text(marked, self.scope),
        })?;
        // Functions give numbers and objects as text, and the author left out the quotes.
        let is_bare_text = source.as_str().is_some_and(|it| self.marks.is_bare(it))
            && value.kind() == Type::String;
        match place.term.kind() {
            Type::String | Type::Scalar => Ok(value),
            Type::Any if is_bare_text => Err("whether this text is read as JSON depends on the field's type: give the CRD, or put it in quotes".into()),
            _ if is_bare_text => Ok(Term::new(cel::call("json.unmarshal", &value.value), place.term.shape.clone())),
            _ => Ok(value),
        }
    }

    /// The place that `pointer` leads to, and the operations that make the places above it.
    fn follow(&self, pointer: &str) -> Result<(Operations, Place), Unsupported> {
        let mut rest =
            pointer.strip_prefix('/').ok_or("a path must start with a `/` that is written out")?;
        let (mut parents, mut place, mut is_new) =
            (Operations::default(), Place::root(self.owner), false);
        loop {
            // Nothing lies below a label, so its key may have a `/` that a variable gave or stands beside.
            let is_last = place.term.shape.values().kind() == Type::String && Marks::is_in(pointer);
            let (token, after) = rest
                .split_once('/')
                .filter(|_| !is_last)
                .map_or((rest, None), |it| (it.0, Some(it.1)));
            place = self.step(&place, token)?;
            if let Some((_, term)) = self
                .written
                .iter()
                .rfind(|it| it.0 == place.pointer())
                .filter(|_| !token.starts_with('-'))
            {
                (place.term, is_new) = (Term { shape: place.term.shape, ..term.clone() }, true);
            }
            let Some(after) = after else { return Ok((parents, place)) };
            if token == "-" {
                return Err("a path that goes on after `-` is not converted".into());
            }
            let next = after.split('/').next().unwrap_or_default();
            let parent = Operations::parent(&place, place.is_list() || self.index(next)?.is_some());
            parents.append(if is_new { parent.in_turn() } else { parent });
            rest = after;
        }
    }

    /// The position that `token` gives, if it is one.
    fn index(&self, token: &str) -> Result<Option<Term>, Unsupported> {
        Ok(match token.parse::<i64>() {
            Ok(index) => Some(Term::literal(&index.into())),
            Err(_) if token == "-" => Some(Term::absent()),
            Err(_) => {
                Some(self.marks.value(token, self.scope)?).filter(|it| it.kind() == Type::Integer)
            }
        })
    }

    fn step(&self, parent: &Place, token: &str) -> Result<Place, Unsupported> {
        let key = token.replace("~1", "/").replace("~0", "~");
        let index =
            self.index(token)?.filter(|_| matches!(parent.term.kind(), Type::List | Type::Any));
        Ok(match index.as_ref().map(|it| (it.as_literal().map(Value::as_i64), it)) {
            Some((Some(Some(index)), _)) => parent.below(token, parent.term.index(index)),
            Some((Some(None), _)) => {
                parent.below(token, Term { shape: parent.term.shape.item(), ..Term::absent() })
            }
            Some((None, index)) => {
                let own = self.heads.iter().find(|head| head.index == index.value);
                own.and_then(|head| parent.element(head))
                    .unwrap_or_else(|| parent.item(&index.value))
            }
            None if Marks::is_in(token) => parent.entry(&self.marks.text(&key, self.scope)?.value),
            None => parent.field(&key, self.owner),
        })
    }
}
