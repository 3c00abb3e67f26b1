//! Makes examples small, and finds the one field in which two of them differ.

use kanon_value::{FieldPath, Segment, Value};

use super::recipe::is_indivisible;

/// Each field and item of `value`, parents first.
fn paths(value: &Value, path: &mut FieldPath, found: &mut Vec<FieldPath>) {
    let children: Vec<(Segment, &Value)> = match value {
        Value::Map(fields) => fields.iter().map(|(key, it)| (key.clone().into(), it)).collect(),
        Value::List(items) => {
            items.iter().enumerate().map(|(index, it)| (index.into(), it)).rev().collect()
        }
        _ => return,
    };
    for (segment, child) in children {
        let is_leaf = matches!(&segment, Segment::Key(key) if is_indivisible(key));
        path.push(segment);
        found.push(path.clone());
        if !is_leaf {
            paths(child, path, found);
        }
        path.pop();
    }
}

fn is_identity(path: &FieldPath) -> bool {
    matches!(path.to_string().as_str(), "apiVersion" | "kind" | "metadata")
}

/// Removes the same fields from all of `objects`, as long as `keeps` then gives smaller ones.
pub fn shrink<const N: usize>(
    mut objects: [Value; N],
    keeps: impl Fn([Value; N]) -> Option<[Value; N]>,
) -> [Value; N] {
    let size = |objects: &[Value; N]| objects.iter().map(|it| it.to_string().len()).sum::<usize>();
    loop {
        let (before, mut all) = (size(&objects), Vec::new());
        objects.iter().for_each(|object| paths(object, &mut FieldPath::root(), &mut all));
        for path in all.iter().filter(|path| !is_identity(path)) {
            let mut smaller = objects.clone();
            if smaller.iter_mut().filter_map(|it| it.remove_path(path)).count() > 0
                && let Some(smaller) = keeps(smaller).filter(|it| size(it) < size(&objects))
            {
                objects = smaller;
            }
        }
        if size(&objects) == before {
            return objects;
        }
    }
}

/// Moves `good` towards `bad`, a field at a time, until one step makes it refused. `is_refused` gives
/// `None` for an object that is not valid. Returns the objects on either side of that step.
pub fn boundary(
    mut good: Value,
    bad: &Value,
    is_refused: &impl Fn(&Value) -> Option<bool>,
    path: &FieldPath,
) -> Option<[Value; 2]> {
    let segments: Vec<Segment> = match (good.resolve(path)?, bad.resolve(path)?) {
        _ if matches!(path.segments().last(), Some(Segment::Key(key)) if is_indivisible(key)) => {
            return None;
        }
        (Value::Map(one), Value::Map(other)) => {
            one.keys().chain(other.keys()).map(|it| it.clone().into()).collect()
        }
        (Value::List(one), Value::List(other)) => {
            (0..one.len().min(other.len())).map(Segment::from).collect()
        }
        _ => return None,
    };
    for segment in segments {
        let (child, mut next) = (path.join(segment.clone()), good.clone());
        match (bad.resolve(&child), segment) {
            (wanted, _) if wanted == good.resolve(&child) => continue,
            (None, _) => drop(next.remove_path(&child)),
            (Some(wanted), Segment::Key(key)) => {
                next.resolve_mut(path)?.set_at(&[&key], wanted.clone())
            }
            (Some(wanted), Segment::Index(_)) => *next.resolve_mut(&child)? = wanted.clone(),
        }
        match is_refused(&next) {
            Some(true) => {
                return boundary(good.clone(), &next, is_refused, &child).or(Some([good, next]));
            }
            Some(false) => good = next,
            None => {}
        }
    }
    None
}

/// The deepest field that holds all of the difference.
pub fn difference(one: &Value, other: &Value) -> FieldPath {
    let mut differing = match (one, other) {
        (Value::Map(first), Value::Map(second)) => {
            let keys = first.keys().chain(second.keys().filter(|it| !first.contains_key(it)));
            Vec::from_iter(
                keys.map(|key| (Segment::from(key.clone()), one.at(&[key]), other.at(&[key]))),
            )
        }
        (Value::List(first), Value::List(second)) if first.len() == second.len() => {
            let pairs = first.iter().zip(second.iter()).enumerate();
            pairs.map(|(index, (one, other))| (index.into(), one, other)).collect()
        }
        _ => Vec::new(),
    };
    differing.retain(|(_, one, other)| one != other);
    match differing.as_slice() {
        [(segment, one, other)] => {
            FieldPath::root().join(segment.clone()).concat(&difference(one, other))
        }
        _ => FieldPath::root(),
    }
}
