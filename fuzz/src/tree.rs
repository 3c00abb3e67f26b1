//! Mutates JSON as a tree. Changed bytes would rarely get past the parser.

use fastrand::Rng;
use kanon_value::{FieldPath, Map, Segment, Value, json};
use libfuzzer_sys::fuzzer_mutate;

/// Texts that mean something in a policy, or are at the edge of a range.
const TEXTS: &str = r"* ?* ! | & - > <= 1-5 1!-5 é 😀 / ~ ~1 - -1 . .. {{ }} {{@}} \{{ $( $(./../a) $(/) (a) <(a)
    =(a) ^(a) X(a) +(a) $patch delete replace {{request.object}} {{request.object.spec.containers}} {{element}}
    {{elementIndex}} {{images}} {{request.namespace}} 8Ei 1e999 9223372036854775807 2562047h 9999-12-31T23:59:59Z
    CREATE UPDATE DELETE CONNECT Pod Pod/status Deployment CronJob Namespace Secret Policy v1/*/*";

pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let random = &mut Rng::with_seed(seed.into());
    let changed =
        json::parse(&data[..size]).ok().filter(|_| random.u8(..16) > 0).map(|mut tree| {
            let donor = pick(&tree, random).1.clone();
            let path = pick(&tree, random).0;
            change(node(&mut tree, &path), donor, random);
            tree
        });
    changed
        .and_then(|tree| write(&tree, &mut data[..max_size]))
        .unwrap_or_else(|| fuzzer_mutate(data, size, max_size))
}

/// Grafts a field of `second` onto a map of `first` that has the same name.
pub fn cross(first: &[u8], second: &[u8], output: &mut [u8], seed: u32) -> usize {
    let random = &mut Rng::with_seed(seed.into());
    let (Ok(mut tree), Ok(other)) = (json::parse(first), json::parse(second)) else { return 0 };
    let (from, graft) = pick(&other, random);
    let (parent, last) = match from.segments() {
        [.., parent, last] => (parent, last),
        _ => return 0,
    };
    let alike = nodes(&tree).into_iter().filter(|(path, _)| path.segments().last() == Some(parent));
    let Some(path) = random.choice(alike.map(|(path, _)| path).collect::<Vec<_>>()) else {
        return 0;
    };
    let target = node(&mut tree, &path);
    match (last, target.as_list_mut()) {
        (_, Some(list)) => list.push(graft.clone()),
        (key, None) => target.set_at(&[&key.to_string()], graft.clone()),
    }
    write(&tree, output).unwrap_or(0)
}

fn change(target: &mut Value, donor: Value, random: &mut Rng) {
    match (random.u8(..10), target.clone()) {
        (0, _) => *target = donor,
        (1, _) => *target = leaf(random),
        (2, same) if random.bool() => *target = vec![same].into(),
        (_, Value::String(text)) => *target = changed_text(&text, random).into(),
        (choice, Value::List(list)) if !list.is_empty() => {
            let (mut list, index) = (list.to_vec(), random.usize(..list.len()));
            let item = list.remove(index);
            list.extend(std::iter::repeat_n(item, usize::from(choice % 3)));
            *target = list.into();
        }
        (choice, Value::Map(map)) if !map.is_empty() => {
            let (key, value) = map.entries()[random.usize(..map.len())].clone();
            let mut map = Map::clone(&map);
            map.remove(&key);
            match choice % 3 {
                0 => map.insert(changed_text(&key, random), value),
                1 => map.insert(
                    format!("{}({key})", ["", "<", "=", "^", "X", "+"][random.usize(..6)]),
                    value,
                ),
                _ => None,
            };
            *target = map.into();
        }
        _ => *target = leaf(random),
    }
}

fn word(random: &mut Rng) -> &'static str {
    random.choice(TEXTS.split_whitespace().collect::<Vec<_>>()).unwrap_or_default()
}

fn leaf(random: &mut Rng) -> Value {
    match random.u8(..8) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => [0, 1, -1, i64::MAX, i64::MIN][random.usize(..5)].into(),
        3 => [0.5, -1e308][random.usize(..2)].into(),
        4 => Value::empty_map(),
        5 => Vec::<Value>::new().into(),
        6 => "".into(),
        _ => word(random).into(),
    }
}

fn changed_text(text: &str, random: &mut Rng) -> String {
    if random.bool() {
        let (head, tail) = text.split_at(text.floor_char_boundary(random.usize(..=text.len())));
        return [head, word(random), tail].concat();
    }
    let (mut bytes, room) = (text.as_bytes().to_vec(), text.len() + 32);
    bytes.resize(room, 0);
    let size = fuzzer_mutate(&mut bytes, text.len(), room);
    String::from_utf8_lossy(&bytes[..size]).into_owned()
}

fn nodes(tree: &Value) -> Vec<(FieldPath, &Value)> {
    let (mut all, mut next) = (vec![(FieldPath::root(), tree)], 0);
    while let Some((path, value)) = all.get(next).cloned() {
        let entries = value.as_map().into_iter().flatten();
        all.extend(entries.map(|(key, child)| (path.join(key.clone()), child)));
        let items = value.as_list().into_iter().flatten().enumerate();
        all.extend(items.map(|(index, child)| (path.join(index), child)));
        next += 1;
    }
    all
}

fn pick<'t>(tree: &'t Value, random: &mut Rng) -> (FieldPath, &'t Value) {
    let mut all = nodes(tree);
    all.swap_remove(random.usize(..all.len()))
}

fn node<'t>(tree: &'t mut Value, path: &FieldPath) -> &'t mut Value {
    path.segments().iter().fold(tree, |value, segment| match segment {
        Segment::Key(key) => value.get_mut(key).unwrap(),
        Segment::Index(index) => &mut value.as_list_mut().unwrap()[*index],
    })
}

fn write(tree: &Value, output: &mut [u8]) -> Option<usize> {
    let text = json::to_string(tree);
    output.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
    Some(text.len())
}
