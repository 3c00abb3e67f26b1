//! What an expression may refer to.

use std::ops::BitOr;
use std::sync::Arc;

use crate::program::Variable;
use crate::{CompileError, Program, Type, check, parse};

/// A set of libraries and language options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Libraries(u32);

impl Libraries {
    /// The language, optionals, cel-go's extensions and Kubernetes' pure libraries. Always on.
    pub const BASE: Self = Self(0);
    /// List and map literals must hold one type, and literal patterns, durations and timestamps
    /// must be valid.
    pub const STRICT_LITERALS: Self = Self(1);
    /// `image`, `isImage` and the functions of an image reference.
    pub const IMAGE: Self = Self(1 << 1);
    pub const RESOURCE: Self = Self(1 << 2);
    /// `resource` with no namespace arguments.
    pub const NAMESPACED_RESOURCE: Self = Self(1 << 3);
    pub const GENERATOR: Self = Self(1 << 4);
    /// `generator` with no namespace argument.
    pub const NAMESPACED_GENERATOR: Self = Self(1 << 5);
    /// `authorizer` and `authorizer.requestResource`.
    pub const AUTHORIZER: Self = Self(1 << 6);
    /// `Object{}`, `JSONPatch{}` and `jsonpatch.escapeKey`.
    pub const MUTATION: Self = Self(1 << 7);
    /// `orValue` takes any value, returns `dyn`, and always evaluates its argument.
    pub(crate) const LENIENT_OR_VALUE: Self = Self(1 << 8);
    /// The libraries that every Kyverno policy has and that need no choice.
    pub(crate) const KYVERNO_COMMON: Self = Self(1 << 9);
    /// `jwt`, `jwks` and `mcp`.
    pub(crate) const PAYLOAD: Self = Self(1 << 10);
    pub(crate) const HTTP_RESPONSE: Self = Self(1 << 11);
    pub(crate) const ENVOY_RESPONSE: Self = Self(1 << 12);

    /// Native admission policies and classic `validate.cel` rules.
    pub const KUBERNETES: Self = Self::STRICT_LITERALS.with(Self::LENIENT_OR_VALUE);
    /// Kyverno's CEL policies. Add one of the two `resource` libraries.
    pub const KYVERNO: Self = Self::KUBERNETES.with(Self::IMAGE).with(Self::KYVERNO_COMMON);
    const PAYLOAD_MODE: Self =
        Self::KYVERNO.without(Self::LENIENT_OR_VALUE).with(Self::RESOURCE).with(Self::PAYLOAD);
    /// The whole environment of a policy in HTTP mode.
    pub const HTTP_MODE: Self = Self::PAYLOAD_MODE.with(Self::HTTP_RESPONSE);
    /// The whole environment of a policy in Envoy mode.
    pub const ENVOY_MODE: Self = Self::PAYLOAD_MODE.with(Self::ENVOY_RESPONSE);

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Libraries {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.with(other)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Input {
    pub name: &'static str,
    pub ty: Type,
    pub slot: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct HostFunction {
    pub name: &'static str,
    pub parameters: Vec<Type>,
    pub result: Type,
}

/// The libraries, variables and functions that expressions are compiled against. The libraries'
/// declarations are shared, so making one is cheap.
#[derive(Clone, Debug)]
pub struct Env {
    pub(crate) libraries: Libraries,
    pub(crate) inputs: Vec<Input>,
    pub(crate) variables: Vec<Arc<Variable>>,
    pub(crate) functions: Vec<HostFunction>,
    names_variables_in_errors: bool,
}

impl Env {
    pub fn new(libraries: Libraries) -> Self {
        Self {
            libraries,
            inputs: Vec::new(),
            variables: Vec::new(),
            functions: Vec::new(),
            names_variables_in_errors: false,
        }
    }

    /// Declares a variable whose value the [`crate::Activation`] has in `slot`.
    pub fn declare(&mut self, name: &'static str, ty: Type, slot: usize) {
        self.inputs.push(Input { name, ty, slot });
    }

    /// Adds `variables.NAME`. An [`crate::Evaluation`] runs `program` when the variable is first
    /// read, and keeps its value or error.
    pub fn define_variable(&mut self, name: &str, program: Program) {
        let slot = self.variables.len();
        let named_in_errors = self.names_variables_in_errors;
        self.variables.push(Arc::new(Variable {
            name: name.into(),
            slot,
            program,
            named_in_errors,
        }));
    }

    /// Variables defined from now on fail as Kubernetes' own do:
    /// `composited variable "NAME" fails to evaluate: CAUSE`.
    pub fn name_variables_in_errors(&mut self) {
        self.names_variables_in_errors = true;
    }

    /// Declares a global function that [`crate::Host::call`] runs. The name may have dots, and may
    /// be declared again with other parameters.
    pub fn declare_function(&mut self, name: &'static str, parameters: Vec<Type>, result: Type) {
        self.functions.push(HostFunction { name, parameters, result });
    }

    /// Parses, checks and prepares an expression.
    pub fn compile(&self, source: &str) -> Result<Program, CompileError> {
        check::compile(self, source, &parse(source)?)
    }
}
