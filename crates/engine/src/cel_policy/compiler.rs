//! What the expressions of one policy share while they compile.

use std::collections::BTreeSet;

use kanon_api::admission::{MatchCondition, Variable};
use kanon_cel::{Env, Libraries, Program, Type};
use kanon_value::{FieldPath, Str, message};

use super::expression::{Conditions, Expression};
use super::frame::{EXCEPTIONS, NAMESPACE_OBJECT, OBJECT, OLD_OBJECT, PARAMS, REQUEST};
use crate::{FieldError, MAX_POLICY_BYTES, Reads, budget};

/// Finding a variable goes through all of them.
const MAX_VARIABLES: usize = 1_000;

/// `spec.FIELD`.
pub(super) fn spec_field(field: &str) -> FieldPath {
    FieldPath::of(&["spec", field])
}

/// Kyverno's libraries, with the `resource` functions that a policy of this scope has.
pub(super) fn kyverno_libraries(namespaced: bool) -> Libraries {
    Libraries::KYVERNO
        | if namespaced { Libraries::NAMESPACED_RESOURCE } else { Libraries::RESOURCE }
}

/// An expression that does not compile is noted in `errors`, and is an error whenever it runs. The
/// caller chooses whether that refuses the policy, by calling [`Compiler::finish`].
pub(crate) struct Compiler {
    pub env: Env,
    pub errors: Vec<FieldError>,
    pub reads: Reads,
    /// The bytes that the expressions hold. Beyond [`MAX_POLICY_BYTES`] no more are compiled.
    pub weight: usize,
    /// Those that compiled, in order.
    pub expressions: Vec<Expression>,
    broken_expressions: BTreeSet<FieldPath>,
    /// The variables that did not compile, each as `variables.NAME`, with the cause.
    broken_variables: Vec<(String, String)>,
}

impl Compiler {
    pub fn new(env: Env) -> Self {
        Self {
            env,
            errors: Vec::new(),
            reads: Reads::default(),
            weight: 0,
            expressions: Vec::new(),
            broken_expressions: BTreeSet::new(),
            broken_variables: Vec::new(),
        }
    }

    /// With the variables of Kyverno's CEL kinds.
    pub fn kyverno(libraries: Libraries) -> Self {
        let mut compiler = Self::with_request(libraries, Type::kyverno_request());
        compiler.env.declare("exceptions", Type::exceptions(), EXCEPTIONS);
        compiler
    }

    /// With the variables of Kubernetes' admission policies.
    pub fn kubernetes(libraries: Libraries, has_params: bool) -> Self {
        let mut compiler = Self::with_request(
            Libraries::KUBERNETES | Libraries::AUTHORIZER | libraries,
            Type::admission_request(),
        );
        compiler.env.name_variables_in_errors();
        if has_params {
            compiler.env.declare("params", Type::Dyn, PARAMS);
        }
        compiler
    }

    fn with_request(libraries: Libraries, request: Type) -> Self {
        let mut env = Env::new(libraries);
        env.declare("object", Type::Dyn, OBJECT);
        env.declare("oldObject", Type::Dyn, OLD_OBJECT);
        env.declare("request", request, REQUEST);
        env.declare("namespaceObject", Type::namespace(), NAMESPACE_OBJECT);
        Self::new(env)
    }

    pub fn error(&mut self, path: &FieldPath, cause: impl std::fmt::Display) {
        let cause = message::abridged(cause);
        if self.hold(2 * cause.len()) {
            self.errors.push(FieldError::new(path, cause));
        }
    }

    /// Counts `bytes` as part of the policy, and says whether there was room.
    pub fn hold(&mut self, bytes: usize) -> bool {
        self.weight += bytes;
        self.weight <= MAX_POLICY_BYTES
    }

    pub fn finish<T>(self, compiled: T) -> Result<T, Vec<FieldError>> {
        if self.weight > MAX_POLICY_BYTES {
            return Err(budget::too_large());
        }
        if self.errors.is_empty() { Ok(compiled) } else { Err(self.errors) }
    }

    /// Compiles an expression of exactly one of the `accepted` types, or of any if there are none.
    pub fn expression(&mut self, source: &Str, path: FieldPath, accepted: &[Type]) -> Expression {
        let has_room = self.hold(size_of::<Expression>() + size_of_val(path.segments()));
        let program = if has_room {
            self.program(source, accepted)
        } else {
            Err(budget::too_large().iter().map(|it| it.cause.as_str()).collect())
        };
        let expression = Expression { path: path.into(), source: source.clone(), program };
        match &expression.program {
            Ok(program) => {
                self.weight += program.weight();
                self.reads.note_program(program);
                self.expressions.push(expression.clone());
            }
            Err(cause) => {
                self.broken_expressions.insert(FieldPath::clone(&expression.path));
                self.error(&expression.path, cause);
            }
        }
        expression
    }

    /// Forgets the errors of the expressions, which then fail when they run.
    pub fn tolerate_broken_expressions(&mut self) {
        let broken = std::mem::take(&mut self.broken_expressions);
        self.errors.retain(|error| !broken.contains(&error.path));
    }

    fn program(&self, source: &str, accepted: &[Type]) -> Result<Program, String> {
        let program = self.env.compile(source).map_err(|error| {
            match self.broken_variables.iter().find(|(name, _)| source.contains(name)) {
                Some((name, cause)) => {
                    message::abridged(format_args!("{name} does not compile: {cause}"))
                }
                None => message::abridged(format_args!("compilation failed: {error}")),
            }
        })?;
        let found = program.result_type();
        if accepted.is_empty() || accepted.contains(found) {
            return Ok(program);
        }
        let accepted: Vec<String> = accepted.iter().map(Type::to_string).collect();
        Err(format!("must evaluate to {} but got {found}", accepted.join(" or ")))
    }

    /// Makes `variables`, the list at `path`, readable by what is compiled from now on.
    pub fn variables(&mut self, variables: &[Variable], path: &FieldPath) {
        if variables.len() > MAX_VARIABLES {
            self.error(path, format_args!("a policy may have at most {MAX_VARIABLES} variables"));
        }
        for (index, Variable { name, expression }) in
            variables.iter().take(MAX_VARIABLES).enumerate()
        {
            match self.expression(expression, path.join(index).join("expression"), &[]).program {
                Ok(program) => self.env.define_variable(name, program),
                Err(cause) => self.broken_variables.push((format!("variables.{name}"), cause)),
            }
        }
    }

    pub fn conditions(&mut self, conditions: &[MatchCondition], path: &FieldPath) -> Conditions {
        let compile = |(index, condition): (usize, &MatchCondition)| {
            self.expression(
                &condition.expression,
                path.join(index).join("expression"),
                &[Type::Bool],
            )
        };
        Conditions(conditions.iter().enumerate().map(compile).collect())
    }
}
