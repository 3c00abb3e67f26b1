//! Finds what a CEL expression reads.

use kanon_cel::ast::{Expr, ExprKind, Literal};
use kanon_cel::{Effect, Program};

use super::frame::{NAMESPACE_OBJECT, OBJECT, OLD_OBJECT, PARAMS, REQUEST};
use crate::Reads;
use crate::reads::holds_template;

impl Reads {
    pub(super) fn note_program(&mut self, program: &Program) {
        self.note_object(|path| program.may_read(OBJECT, path));
        self.note_old_object(|path| program.may_read(OLD_OBJECT, path));
        self.note_request(|path| program.may_read(REQUEST, path));
        self.user |= program.uses(Effect::Authorizer);
        self.namespace_object |= program.reads(NAMESPACE_OBJECT);
        self.param_list |= program.reads(PARAMS) && has_node(program, selects_param_items);
        self.pod_template |= may_name_template(program) && has_node(program, names_template);
        self.lookups |= program.may_block();
        self.http |= program.uses(Effect::Http);
        self.clock |= program.uses(Effect::Clock);
        self.random |= program.uses(Effect::Random);
        program.global_entries().for_each(|name| self.global_entries.insert(name));
    }

    /// Whether a patch changes anything depends on the fields that it writes.
    pub(super) fn note_patch(&mut self, program: &Program) {
        self.status |= has_node(program, |node| match &node.kind {
            ExprKind::Object { type_name, fields } if type_name == "Object" => {
                fields.iter().any(|field| field.name == "status")
            }
            ExprKind::Literal(Literal::String(path)) => path.starts_with("/status"),
            _ => false,
        });
    }
}

fn has_node(program: &Program, wanted: impl Fn(&Expr) -> bool) -> bool {
    let mut found = false;
    if let Ok(tree) = kanon_cel::parse(program.source()) {
        tree.walk(&mut |node| found |= wanted(node));
    }
    found
}

/// Spares most expressions a second parse.
fn may_name_template(program: &Program) -> bool {
    program.source().contains("emplate")
}

fn names_template(node: &Expr) -> bool {
    match (&node.kind, node.selection()) {
        (ExprKind::Literal(Literal::String(pointer)), _) => pointer
            .strip_prefix("/spec/")
            .is_some_and(|rest| rest.split('/').next().is_some_and(holds_template)),
        (_, Some((operand, field))) => {
            holds_template(field) && operand.selection().is_some_and(|(_, field)| field == "spec")
        }
        _ => false,
    }
}

fn selects_param_items(node: &Expr) -> bool {
    node.selection().is_some_and(|(operand, field)| field == "items" && operand.is_name("params"))
}
