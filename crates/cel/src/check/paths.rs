//! Names, and the selections and indexes that follow them.

use std::sync::Arc;

use kanon_value::Str;

use super::literals::field_name;
use super::{Checker, Typed, invalid, typed};
use crate::Type;
use crate::ast::{Expr, ExprKind};
use crate::eval::node::{Item, Key, Node, Op, Path, PathStep};
use crate::library;
use crate::program::{Read, Variable};
use crate::types::Fields;
use crate::val::Val;

const VARIABLES: &str = "variables";

/// Each use of `variables` as a whole names every variable, so a short source could name millions.
const MAX_VARIABLE_READS: usize = 10_000;

/// The start of a chain, and its links from the first to the last.
fn unchain(expr: &Expr) -> (&Expr, Vec<&Expr>) {
    let mut links = Vec::new();
    let mut root = expr;
    loop {
        let operand = match &root.kind {
            ExprKind::Has { operand, .. } if links.is_empty() => operand,
            ExprKind::Select { operand, .. } | ExprKind::Index { operand, .. } => operand,
            _ => break,
        };
        links.push(root);
        root = operand;
    }
    links.reverse();
    (root, links)
}

/// How many of `links` the dotted `name` covers, if it is `first` followed by their fields.
fn covers(name: &str, first: &str, links: &[&Expr]) -> Option<usize> {
    let mut rest = name.strip_prefix(first)?;
    let mut count = 0;
    while !rest.is_empty() {
        let ExprKind::Select { field, optional: false, .. } = &links.get(count)?.kind else {
            return None;
        };
        rest = rest.strip_prefix('.')?.strip_prefix(field.as_str())?;
        count += 1;
    }
    Some(count)
}

impl Checker<'_> {
    pub(super) fn path(&mut self, expr: &Expr) -> Box<Typed> {
        let (root, links) = unchain(expr);
        let (root, used) = match &root.kind {
            ExprKind::Ident(name) => self.name(root, name, &links),
            _ => (self.check(root), 0),
        };
        let links = links.get(used..).unwrap_or_default();
        let mut ty = root.ty.clone();
        let mut steps = Vec::with_capacity(links.len());
        for link in links {
            steps.extend(self.link(link, &mut ty));
        }
        self.finish_path(expr, *root, steps, ty)
    }

    fn finish_path(
        &mut self,
        expr: &Expr,
        root: Typed,
        steps: Vec<PathStep>,
        ty: Type,
    ) -> Box<Typed> {
        let tests_presence = matches!(expr.kind, ExprKind::Has { .. }) && !steps.is_empty();
        if let Op::Input { slot, .. } = root.node.op {
            let path: Vec<Str> = steps.iter().map_while(known_field).collect();
            let presence_only = tests_presence && path.len() == steps.len();
            self.usage.add_reads([Read { slot, path, presence_only }]);
        }
        if steps.is_empty() {
            return Box::new(root);
        }
        let path = Path { root: root.node, steps, tests_presence };
        typed(expr, Op::Path(Box::new(path)), if tests_presence { Type::Bool } else { ty })
    }

    /// What a chain starts with, and how many links are part of its name.
    fn name(&mut self, expr: &Expr, written: &str, links: &[&Expr]) -> (Box<Typed>, usize) {
        let mut locals = self.locals.iter().rev().enumerate();
        if let Some((distance, local)) = locals.find(|(_, local)| local.name == written) {
            let (ty, depth) = (local.ty.clone(), local.depth);
            self.reach(depth);
            return (typed(expr, Op::Local(distance), ty), 0);
        }
        let name = written.trim_start_matches('.');
        let whole =
            |used: usize| used.checked_sub(1).and_then(|last| links.get(last)).unwrap_or(&expr);
        let inputs =
            self.env.inputs.iter().filter_map(|it| Some((covers(it.name, name, links)?, it)));
        if let Some((used, input)) = inputs.max_by_key(|found| found.0) {
            let op = Op::Input { slot: input.slot, name: input.name };
            return (typed(whole(used), op, input.ty.clone()), used);
        }
        if name == VARIABLES {
            return self.variables(expr, links.first().copied());
        }
        let globals = library::globals(self.env.libraries);
        let globals =
            globals.filter_map(|global| Some((covers(global.name, name, links)?, global)));
        match globals.max_by_key(|found| found.0) {
            Some((used, global)) => {
                let (op, ty) = global.resolve();
                (typed(whole(used), op, ty), used)
            }
            None => (self.undeclared(expr, written), 0),
        }
    }

    /// `variables.name` is one variable. Any other use makes a map of those that it might read.
    fn variables(&mut self, expr: &Expr, link: Option<&Expr>) -> (Box<Typed>, usize) {
        let defined = &self.env.variables;
        let named = |field: &Str| defined.iter().rev().find(|variable| variable.name == *field);
        let wanted = match link.map(|link| (link, &link.kind)) {
            Some((link, ExprKind::Select { field, optional: false, .. })) => {
                if let Some(variable) = named(field) {
                    let ty = variable.program.result_type().clone();
                    return (typed(link, self.read_variable(variable), ty), 1);
                }
                Vec::new()
            }
            Some((_, ExprKind::Select { field, .. } | ExprKind::Has { field, .. })) => {
                named(field).into_iter().collect()
            }
            _ => defined.iter().collect(),
        };
        self.variable_reads += wanted.len();
        if self.variable_reads > MAX_VARIABLE_READS {
            self.report(
                expr,
                format!("expression may read variables more than {MAX_VARIABLE_READS} times"),
            );
            return (invalid(expr), 0);
        }
        let mut fields = Vec::new();
        let mut entries = Vec::new();
        for variable in wanted {
            fields.push((variable.name.clone(), variable.program.result_type().clone()));
            let node = Node { op: self.read_variable(variable), span: expr.span.clone() };
            entries.push((field_name(&variable.name), Item { node, optional: false }));
        }
        let ty = Type::with_fields("kyverno.variables", Fields::Declared(fields));
        (typed(expr, Op::Map(entries), ty), 0)
    }

    fn read_variable(&mut self, variable: &Arc<Variable>) -> Op {
        self.usage.include(&variable.program.0.usage);
        self.reach(variable.program.0.depth + 2);
        Op::Variable(Arc::clone(variable))
    }

    /// Checks one link applied to `ty`, and moves `ty` past it.
    fn link(&mut self, link: &Expr, ty: &mut Type) -> Option<PathStep> {
        match &link.kind {
            ExprKind::Select { field, optional, .. } => {
                Some(self.select(link, field, *optional, ty))
            }
            ExprKind::Has { field, .. } => Some(self.select(link, field, false, ty)),
            ExprKind::Index { index, optional, .. } => {
                let index = self.check(index);
                Some(self.index(link, *index, *optional, ty))
            }
            _ => None,
        }
    }

    fn index(&mut self, link: &Expr, index: Typed, optional: bool, ty: &mut Type) -> PathStep {
        *ty = self.operator(link, if optional { "_[?_]" } else { "_[_]" }, &[ty, &index.ty]);
        let key = match index.node.constant() {
            Some(Val::String(name)) => Key::Field(name.into()),
            _ => Key::Index(index.node),
        };
        PathStep { key, optional }
    }

    fn select(&mut self, link: &Expr, field: &Str, optional: bool, ty: &mut Type) -> PathStep {
        let (operand, is_optional) = match self.types.resolve(ty) {
            Type::Optional(inner) => (Type::clone(&inner), true),
            other => (other, optional),
        };
        let selected = match &operand {
            Type::Map(entry) => entry.1.clone(),
            Type::Object(object) => object.field(field).unwrap_or_else(|| {
                self.report(link, format!("undefined field '{field}'"));
                Type::Error
            }),
            other => {
                if !matches!(other, Type::Dyn | Type::Any | Type::Error | Type::Variable(_)) {
                    let other = self.types.settle(other);
                    self.report(link, format!("type '{other}' does not support field selection"));
                }
                self.types.assign(&Type::Dyn, other);
                Type::Dyn
            }
        };
        let key = match &operand {
            Type::Object(object) if matches!(object.fields, Fields::Zeroed(_)) => {
                Key::ZeroedField(field.clone(), selected.clone())
            }
            _ => Key::Field(field.clone()),
        };
        *ty = if is_optional { Type::optional(selected) } else { selected };
        PathStep { key, optional }
    }
}

fn known_field(step: &PathStep) -> Option<Str> {
    if let Key::Field(name) = &step.key { Some(name.clone()) } else { None }
}
