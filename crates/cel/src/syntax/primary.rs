//! Names, literals, calls and selections.

use kanon_value::Str;

use super::lexer::{Kind, Token};
use super::parser::Parser;
use super::{Parsed, issue, literal, macros};
use crate::Issue;
use crate::ast::{Element, Expr, ExprKind, Field, Literal};

const RESERVED: [&str; 17] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "for",
    "function",
    "if",
    "import",
    "let",
    "loop",
    "namespace",
    "package",
    "return",
    "var",
    "void",
    "while",
];

const EXPRESSION_STARTS: &str = "{'[', '{', '(', '.', '-', '!', 'true', 'false', 'null', \
    NUM_FLOAT, NUM_INT, NUM_UINT, STRING, BYTES, IDENTIFIER}";

fn field_name(token: Token<'_>) -> Option<Str> {
    matches!(token.kind, Kind::Name | Kind::QuotedName).then(|| token.text.trim_matches('`').into())
}

impl Parser<'_> {
    pub fn member(&mut self) -> Parsed<Box<Expr>> {
        let start = self.peek().start;
        let mut expr = self.primary()?;
        loop {
            expr = match self.peek().text {
                "." => self.selection(start, expr),
                "[" => self.index(start, expr),
                _ => return Ok(expr),
            }?;
        }
    }

    fn selection(&mut self, start: usize, operand: Box<Expr>) -> Parsed<Box<Expr>> {
        let dot = self.advance().start;
        let optional = self.eat("?");
        let token = self.advance();
        let Some(field) = field_name(token) else {
            let seen = format!(".{}{}", if optional { "?" } else { "" }, token.text);
            let message = format!("Syntax error: no viable alternative at input '{seen}'");
            return Err(issue(token.span(), message));
        };
        if !optional && token.kind == Kind::Name && self.peek().is("(") {
            return self.call(start, Some(operand), field);
        }
        self.node(start, dot, ExprKind::Select { operand, field, optional })
    }

    fn index(&mut self, start: usize, operand: Box<Expr>) -> Parsed<Box<Expr>> {
        let bracket = self.advance().start;
        let optional = self.eat("?");
        let index = self.expression()?;
        self.expect("]")?;
        self.node(start, bracket, ExprKind::Index { operand, index, optional })
    }

    fn call(&mut self, start: usize, target: Option<Box<Expr>>, name: Str) -> Parsed<Box<Expr>> {
        let parenthesis = self.advance().start;
        let mut arguments = Vec::new();
        let mut more = !self.peek().is(")");
        while more {
            arguments.push(*self.expression()?);
            more = self.eat(",");
        }
        self.expect(")")?;
        self.node(start, parenthesis, macros::call(target, name, arguments)?)
    }

    fn primary(&mut self) -> Parsed<Box<Expr>> {
        let token = self.peek();
        match token.text {
            "(" => {
                self.advance();
                let inner = self.expression()?;
                self.expect(")").map(|()| inner)
            }
            "[" => self.list(),
            "{" => self.map(),
            "." => self.name(),
            _ if token.kind == Kind::Name => self.name(),
            _ => self.literal(),
        }
    }

    fn literal(&mut self) -> Parsed<Box<Expr>> {
        let start = self.peek().start;
        let negative = self.at_negative_number() && self.eat("-");
        let token = self.peek();
        let value = match (token.kind, token.text) {
            (Kind::Int | Kind::Uint | Kind::Double, _) => literal::number(token, negative),
            (Kind::Text, text) => literal::text(text),
            (_, "true") => Ok(Literal::Bool(true)),
            (_, "false") => Ok(Literal::Bool(false)),
            (_, "null") => Ok(Literal::Null),
            _ => return Err(self.no_expression()),
        };
        self.advance();
        let value = value.map_err(|message| issue(start..token.span().end, message))?;
        self.node(start, start, ExprKind::Literal(value))
    }

    fn no_expression(&self) -> Box<Issue> {
        let how = if self.peek_at(1).starts_expression() { "extraneous" } else { "mismatched" };
        self.unexpected(how, EXPRESSION_STARTS)
    }

    /// A variable, a global call, or an object's type.
    fn name(&mut self) -> Parsed<Box<Expr>> {
        let start = self.peek().start;
        let rooted = self.eat(".");
        let token = self.peek();
        if token.kind != Kind::Name {
            return Err(self.unexpected("mismatched", "IDENTIFIER"));
        }
        let mut length = 1;
        while self.peek_at(length).is(".") && self.peek_at(length + 1).kind == Kind::Name {
            length += 2;
        }
        if self.peek_at(length).is("{") {
            let type_name = (0..length).map(|_| self.advance().text).collect();
            return self.object(start, type_name);
        }
        self.advance();
        if RESERVED.contains(&token.text) {
            return Err(issue(token.span(), format!("reserved identifier: {}", token.text)));
        }
        let name = if rooted { [".", token.text].into_iter().collect() } else { token.text.into() };
        if self.peek().is("(") {
            return self.call(start, None, name);
        }
        self.node(start, token.start, ExprKind::Ident(name))
    }

    /// Whether another item follows in a literal that ends with `close`, which it then consumes.
    fn has_item(&mut self, is_first: bool, close: &str) -> Parsed<bool> {
        let has_comma = self.eat(",");
        if self.eat(close) {
            return Ok(false);
        }
        if has_comma == is_first {
            return Err(self.unexpected("mismatched", &format!("{{'{close}', ','}}")));
        }
        Ok(true)
    }

    fn list(&mut self) -> Parsed<Box<Expr>> {
        let start = self.advance().start;
        let mut elements = Vec::new();
        while self.has_item(elements.is_empty(), "]")? {
            let optional = self.eat("?");
            elements.push(Element { value: *self.expression()?, optional });
        }
        self.node(start, start, ExprKind::List(elements))
    }

    fn map(&mut self) -> Parsed<Box<Expr>> {
        let start = self.advance().start;
        let mut entries = Vec::new();
        while self.has_item(entries.is_empty(), "}")? {
            let optional = self.eat("?");
            let key = self.expression()?;
            self.expect(":")?;
            let value = self.expression()?;
            entries.push((*key, Element { value: *value, optional }));
        }
        self.node(start, start, ExprKind::Map(entries))
    }

    fn object(&mut self, start: usize, type_name: Str) -> Parsed<Box<Expr>> {
        let brace = self.advance().start;
        let mut fields = Vec::new();
        while self.has_item(fields.is_empty(), "}")? {
            let optional = self.eat("?");
            let name = field_name(self.peek()).ok_or_else(|| {
                self.unexpected("mismatched", "{'}', ',', '?', IDENTIFIER, ESC_IDENTIFIER}")
            })?;
            self.advance();
            let anchor = self.peek().start;
            self.expect(":")?;
            let value = self.expression()?;
            fields.push(Field { name, anchor, element: Element { value: *value, optional } });
        }
        self.node(start, brace, ExprKind::Object { type_name, fields })
    }
}
