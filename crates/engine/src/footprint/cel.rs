//! The footprint of a ValidatingPolicy's expressions.

use kanon_api::cel::ValidatingPolicySpec;
use kanon_cel::ast::{Comprehension, Expr, ExprKind, Macro, Operator};
use kanon_value::Str;

use super::{Footprint, Parts};

impl Footprint {
    /// Messages are left out: a failure that stands for another object is reported only once.
    pub(super) fn add_validating(&mut self, spec: &ValidatingPolicySpec) {
        let mut survey = Survey { footprint: self, variables: Vec::new(), locals: Vec::new() };
        for variable in &spec.variables {
            let parts = survey.of_source(&variable.expression);
            survey.variables.push((variable.name.clone(), parts));
        }
        let conditions = spec.match_conditions.iter().map(|it| &it.expression);
        let validations = spec.validations.iter().map(|it| &it.expression);
        let annotations = spec.audit_annotations.iter().map(|it| &it.value_expression);
        for source in conditions.chain(validations).chain(annotations) {
            let parts = survey.of_source(source);
            survey.footprint.read_whole(&parts);
        }
    }
}

struct Survey<'a> {
    footprint: &'a mut Footprint,
    variables: Vec<(Str, Parts)>,
    locals: Vec<(Str, Parts)>,
}

fn latest(bindings: &[(Str, Parts)], name: &str) -> Option<Parts> {
    bindings.iter().rfind(|it| it.0 == name).map(|it| it.1.clone())
}

impl Survey<'_> {
    fn of_source(&mut self, source: &str) -> Parts {
        match kanon_cel::parse(source) {
            Ok(tree) => self.of(&tree),
            Err(_) => Parts::variables(),
        }
    }

    /// Only selections, joined lists and quantifiers are followed: anything else reads its operands
    /// whole.
    fn of(&mut self, expr: &Expr) -> Parts {
        if let Some((operand, field)) = expr.selection() {
            if operand.is_name("variables")
                && latest(&self.locals, "variables").is_none()
                && let Some(variable) = latest(&self.variables, field)
            {
                return variable;
            }
            let operand = self.of(operand);
            let field = self.footprint.field(&operand, field);
            return if let ExprKind::Has { .. } = expr.kind { Parts::default() } else { field };
        }
        match &expr.kind {
            ExprKind::Ident(name) => latest(&self.locals, name).unwrap_or_else(|| self.input(name)),
            ExprKind::Binary { operator: Operator::Add, .. } => self.of_any_operand(expr),
            ExprKind::Call { function, .. } if function == "orValue" => self.of_any_operand(expr),
            ExprKind::Comprehension(comprehension) => self.of_comprehension(comprehension),
            ExprKind::Bind { name, value, body } => {
                let value = self.of(value);
                self.locals.push((name.clone(), value));
                let parts = self.of(body);
                self.locals.pop();
                parts
            }
            _ => {
                let operands = self.of_any_operand(expr);
                self.footprint.read_whole(&operands)
            }
        }
    }

    fn input(&mut self, name: &str) -> Parts {
        match name.trim_start_matches('.') {
            "object" => self.footprint.object(),
            "request" => self.footprint.field(&Parts::variables(), "request"),
            "variables" => self.footprint.read_anything(),
            // A library, a type, or something that is the same for the Pods of one namespace.
            _ => Parts::default(),
        }
    }

    fn of_any_operand(&mut self, expr: &Expr) -> Parts {
        let operands = Vec::from_iter(expr.children().into_iter().map(|it| self.of(it)));
        self.footprint.either(operands)
    }

    fn of_comprehension(&mut self, comprehension: &Comprehension) -> Parts {
        let Comprehension { kind, range, variable, second, filter, body } = comprehension;
        let range = self.of(range);
        self.footprint.read_keys(&range);
        let element = match (kind, second) {
            (Macro::All | Macro::Exists | Macro::ExistsOne, None) => self.footprint.items(&range),
            _ => self.footprint.read_whole(&range),
        };
        let outer = self.locals.len();
        let names = second.iter().chain([variable]);
        self.locals.extend(names.map(|name| (name.clone(), element.clone())));
        for expr in filter.iter().chain([body]) {
            let parts = self.of(expr);
            self.footprint.read_whole(&parts);
        }
        self.locals.truncate(outer);
        Parts::default()
    }
}
