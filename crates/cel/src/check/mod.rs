//! Checks a syntax tree's names and types, and in the same pass builds the tree that is evaluated.

mod calls;
mod comprehensions;
mod fold;
mod literals;
mod paths;
mod unify;

use std::sync::Arc;

use kanon_value::{Budget, Str};

use self::literals::Sibling;
use self::unify::Unifier;
use crate::ast::{Expr, ExprKind};
use crate::eval::node::{Constant, Node, Op};
use crate::limits::{FOLDING_STEPS_PER_BYTE, MAX_EVALUATION_DEPTH, MAX_ISSUES};
use crate::program::{Compiled, Usage};
use crate::{CompileError, Env, Issue, Program, Type};

struct Typed {
    node: Node,
    ty: Type,
}

/// A macro's variable.
struct Local {
    name: Str,
    ty: Type,
    /// How deeply reading it may recurse.
    depth: usize,
}

struct Checker<'e> {
    env: &'e Env,
    types: Unifier,
    locals: Vec<Local>,
    issues: Vec<Issue>,
    /// Complaints about literals, which count only if the types are right.
    literal_issues: Vec<Issue>,
    /// The elements of each literal, which must all have one type once inference is over.
    siblings: Vec<Vec<Sibling>>,
    /// Inside a call of `format`, where literals may mix types.
    in_format: bool,
    usage: Usage,
    /// How many variables have been named other than as `variables.name`.
    variable_reads: usize,
    depth: usize,
    deepest: usize,
    folding_budget: Budget<'static>,
    nodes: usize,
}

pub(crate) fn compile(env: &Env, source: &str, expr: &Expr) -> Result<Program, CompileError> {
    let folding_steps = 200 + FOLDING_STEPS_PER_BYTE * source.len();
    let mut checker = Checker {
        env,
        types: Unifier::default(),
        locals: Vec::new(),
        issues: Vec::new(),
        literal_issues: Vec::new(),
        siblings: Vec::new(),
        in_format: false,
        usage: Usage::default(),
        variable_reads: 0,
        depth: 0,
        deepest: 0,
        folding_budget: Budget::new(folding_steps as u64, 32 * folding_steps),
        nodes: 0,
    };
    let root = checker.check(expr);
    if checker.deepest > MAX_EVALUATION_DEPTH {
        let limit = MAX_EVALUATION_DEPTH;
        checker
            .report(expr, format!("expression and its variables nest deeper than {limit} levels"));
    }
    if checker.issues.is_empty() {
        checker.check_siblings();
        checker.issues = checker.literal_issues;
        checker.issues.truncate(MAX_ISSUES);
    }
    if !checker.issues.is_empty() {
        return Err(CompileError::new(source, checker.issues));
    }
    let reads = checker.usage.reads.iter().map(|read| 64 + size_of_val(read.path.as_slice()));
    let weight = size_of::<Compiled>()
        + 2 * source.len()
        + 2 * size_of::<Node>() * checker.nodes
        + checker.folding_budget.in_use()
        + reads.sum::<usize>();
    Ok(Program(Arc::new(Compiled {
        weight,
        source: source.into(),
        result_type: checker.types.settle(&root.ty),
        root: root.node,
        usage: checker.usage,
        depth: checker.deepest,
    })))
}

fn issue_at(expr: &Expr, message: String) -> Issue {
    Issue { message, span: expr.span.clone(), anchor: expr.anchor }
}

fn typed(expr: &Expr, op: Op, ty: Type) -> Box<Typed> {
    Box::new(Typed { node: Node { op, span: expr.span.clone() }, ty })
}

/// Stands for an expression that has been reported.
fn invalid(expr: &Expr) -> Box<Typed> {
    typed(expr, Op::Constant(Constant::EmptyOptional), Type::Error)
}

impl Checker<'_> {
    fn report(&mut self, expr: &Expr, message: String) {
        self.report_issue(issue_at(expr, message));
    }

    fn report_issue(&mut self, issue: Issue) {
        if self.issues.len() < MAX_ISSUES {
            self.issues.push(issue);
        }
    }

    fn undeclared(&mut self, expr: &Expr, name: &str) -> Box<Typed> {
        self.report(expr, format!("undeclared reference to '{name}' (in container '')"));
        invalid(expr)
    }

    fn mismatch(&mut self, expr: &Expr, expected: &Type, found: &Type) {
        let (expected, found) = (self.types.settle(expected), self.types.settle(found));
        self.report(expr, format!("expected type '{expected}' but found '{found}'"));
    }

    /// Notes that evaluation may go `further` down from here.
    fn reach(&mut self, further: usize) {
        self.deepest = self.deepest.max(self.depth + further);
    }

    /// The result is boxed to keep the frames of a deep recursion small.
    fn check(&mut self, expr: &Expr) -> Box<Typed> {
        self.depth += 1;
        self.nodes += 1;
        self.reach(0);
        let mut checked = match &expr.kind {
            ExprKind::Literal(literal) => literals::scalar(expr, literal),
            ExprKind::Ident(_)
            | ExprKind::Select { .. }
            | ExprKind::Has { .. }
            | ExprKind::Index { .. } => self.path(expr),
            ExprKind::Call { target, function, arguments } => {
                self.call(expr, target.as_deref(), function, arguments)
            }
            ExprKind::Not(operand) => self.unary(expr, "!_", operand, Op::Not),
            ExprKind::Negate(operand) => self.unary(expr, "-_", operand, Op::Negate),
            ExprKind::Binary { operator, left, right } => self.binary(expr, *operator, left, right),
            ExprKind::And(operands) => self.logic(expr, false, operands),
            ExprKind::Or(operands) => self.logic(expr, true, operands),
            ExprKind::Conditional { condition, then, otherwise } => {
                self.conditional(expr, [condition, then, otherwise])
            }
            ExprKind::List(elements) => self.list(expr, elements),
            ExprKind::Map(entries) => self.map(expr, entries),
            ExprKind::Object { type_name, fields } => self.object(expr, type_name, fields),
            ExprKind::Comprehension(comprehension) => self.comprehension(expr, comprehension),
            ExprKind::Bind { name, value, body } => self.bind(expr, name, value, body),
        };
        self.depth -= 1;
        self.finish(&mut checked);
        checked
    }

    fn finish(&mut self, checked: &mut Typed) {
        checked.ty = self.types.resolve(&checked.ty);
        if self.issues.is_empty() {
            fold::fold(&mut checked.node, &self.folding_budget);
        }
    }
}
