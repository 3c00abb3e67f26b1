//! Which parts of its input an expression reads.

use std::collections::BTreeSet;

use kanon_value::Str;

use crate::Node;

type Path = Vec<Str>;

pub(crate) fn read_by(tree: &Node) -> Vec<Path> {
    let mut found = BTreeSet::new();
    consume(tree, &[], &mut found);
    found.into_iter().collect()
}

fn consume(node: &Node, base: &[Str], found: &mut BTreeSet<Path>) {
    let path = follow(node, base, found);
    found.extend(path);
}

/// The path that `node` stands for if it is a plain one. Otherwise records what it reads.
fn follow(node: &Node, base: &[Str], found: &mut BTreeSet<Path>) -> Option<Path> {
    match node {
        Node::Current | Node::Identity => return Some(base.to_vec()),
        Node::Field(name) => return Some(base.iter().chain([name]).cloned().collect()),
        Node::Child(left, right) | Node::Pipe(left, right) => {
            let path = follow(left, base, found)?;
            if path.is_empty() && matches!(node, Node::Pipe(..)) {
                found.insert(Path::new());
            }
            let result = follow(right, &path, found);
            // Even a right side that reads nothing depends on whether the left exists.
            if result.is_none() && !found.iter().any(|it| it.starts_with(&path)) {
                found.insert(path);
            }
            return result;
        }
        Node::Index(_) | Node::Slice(_) => drop(found.insert(base.to_vec())),
        Node::Projection { source, .. }
        | Node::ValueProjection { source, .. }
        | Node::Filter { source, .. } => consume(source, base, found),
        Node::Reference(_) => {}
        _ => node.for_each_child(&mut |child| consume(child, base, found)),
    }
    None
}
