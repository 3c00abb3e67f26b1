//! Operators, by recursive descent. Syntax errors borrow the wording of cel-go's generated parser.

use super::lexer::{Kind, Token};
use super::{Parsed, issue};
use crate::Issue;
use crate::ast::{Expr, ExprKind, Operator};
use crate::limits::MAX_SYNTAX_DEPTH;

pub(super) struct Parser<'s> {
    tokens: Vec<Token<'s>>,
    end: Token<'s>,
    position: usize,
    depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Infix {
    Or,
    And,
    Binary(Operator),
}

/// An infix operator and how tightly it binds.
fn infix(token: Token<'_>) -> Option<(Infix, u8)> {
    let (operator, precedence) = match token.text {
        "||" => return Some((Infix::Or, 1)),
        "&&" => return Some((Infix::And, 2)),
        "==" => (Operator::Equal, 3),
        "!=" => (Operator::NotEqual, 3),
        "<" => (Operator::Less, 3),
        "<=" => (Operator::LessOrEqual, 3),
        ">" => (Operator::Greater, 3),
        ">=" => (Operator::GreaterOrEqual, 3),
        "in" => (Operator::In, 3),
        "+" => (Operator::Add, 4),
        "-" => (Operator::Subtract, 4),
        "*" => (Operator::Multiply, 5),
        "/" => (Operator::Divide, 5),
        "%" => (Operator::Remainder, 5),
        _ => return None,
    };
    Some((Infix::Binary(operator), precedence))
}

fn too_deep(at: usize) -> Box<Issue> {
    issue(at..at, format!("expression recursion limit exceeded: {MAX_SYNTAX_DEPTH}"))
}

impl<'s> Parser<'s> {
    pub fn new(source: &'s str, tokens: Vec<Token<'s>>) -> Self {
        let end = Token { kind: Kind::End, text: "", start: source.len() };
        Self { tokens, end, position: 0, depth: 0 }
    }

    pub fn whole(mut self) -> Parsed<Box<Expr>> {
        let expr = self.expression()?;
        if self.peek().kind == Kind::End {
            return Ok(expr);
        }
        let is_last = self.peek_at(1).kind == Kind::End;
        Err(self.unexpected(if is_last { "extraneous" } else { "mismatched" }, "<EOF>"))
    }

    pub fn peek(&self) -> Token<'s> {
        self.peek_at(0)
    }

    pub fn peek_at(&self, ahead: usize) -> Token<'s> {
        self.tokens.get(self.position + ahead).copied().unwrap_or(self.end)
    }

    pub fn advance(&mut self) -> Token<'s> {
        let token = self.peek();
        self.position += 1;
        token
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        let found = self.peek().is(symbol);
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.eat(symbol) {
            return Ok(());
        }
        let token = self.peek();
        if self.peek_at(1).is(symbol) {
            return Err(self.unexpected("extraneous", &format!("'{symbol}'")));
        }
        let could_follow =
            if symbol == ":" { token.starts_expression() } else { token.kind == Kind::End };
        if could_follow {
            let message = format!("Syntax error: missing '{symbol}' at {}", token.quoted());
            return Err(issue(token.span(), message));
        }
        Err(self.unexpected("mismatched", &format!("'{symbol}'")))
    }

    pub fn unexpected(&self, how: &str, wanted: &str) -> Box<Issue> {
        let token = self.peek();
        let message = format!("Syntax error: {how} input {} expecting {wanted}", token.quoted());
        issue(token.span(), message)
    }

    /// A node that starts at `start` and ends with the last token read.
    pub fn node(&self, start: usize, anchor: usize, kind: ExprKind) -> Parsed<Box<Expr>> {
        let last = self.position.checked_sub(1).and_then(|last| self.tokens.get(last));
        let end = last.unwrap_or(&self.end).span().end;
        let mut expr = Box::new(Expr { kind, span: start..end, anchor, height: 0 });
        expr.height = 1 + expr.children().iter().map(|child| child.height).max().unwrap_or(0);
        if expr.height > MAX_SYNTAX_DEPTH { Err(too_deep(anchor)) } else { Ok(expr) }
    }

    fn descend(&mut self) -> Parsed<()> {
        self.depth += 1;
        if self.depth > MAX_SYNTAX_DEPTH { Err(too_deep(self.peek().start)) } else { Ok(()) }
    }

    pub fn expression(&mut self) -> Parsed<Box<Expr>> {
        self.descend()?;
        let start = self.peek().start;
        let mut expr = self.operation(0)?;
        if self.peek().is("?") {
            expr = self.conditional(start, expr)?;
        }
        self.depth -= 1;
        Ok(expr)
    }

    fn conditional(&mut self, start: usize, condition: Box<Expr>) -> Parsed<Box<Expr>> {
        let anchor = self.advance().start;
        let then = self.operand(0)?;
        self.expect(":")?;
        let otherwise = self.expression()?;
        self.node(start, anchor, ExprKind::Conditional { condition, then, otherwise })
    }

    fn operand(&mut self, above: u8) -> Parsed<Box<Expr>> {
        self.descend()?;
        let operand = self.operation(above);
        self.depth -= 1;
        operand
    }

    /// Operands joined by operators that bind more tightly than `above`.
    fn operation(&mut self, above: u8) -> Parsed<Box<Expr>> {
        let start = self.peek().start;
        let mut left = self.unary()?;
        while let Some((operator, precedence)) = infix(self.peek()).filter(|found| found.1 > above)
        {
            left = self.join(start, left, operator, precedence)?;
        }
        Ok(left)
    }

    fn join(
        &mut self,
        start: usize,
        left: Box<Expr>,
        joiner: Infix,
        precedence: u8,
    ) -> Parsed<Box<Expr>> {
        let symbol = self.advance();
        let right = self.operand(precedence)?;
        if let Infix::Binary(operator) = joiner {
            return self.node(start, symbol.start, ExprKind::Binary { operator, left, right });
        }
        let mut operands = vec![*left, *right];
        while self.eat(symbol.text) {
            operands.push(*self.operand(precedence)?);
        }
        let kind = if joiner == Infix::Or { ExprKind::Or } else { ExprKind::And };
        self.node(start, symbol.start, kind(operands))
    }

    pub fn at_negative_number(&self) -> bool {
        self.peek().is("-") && matches!(self.peek_at(1).kind, Kind::Int | Kind::Double)
    }

    fn unary(&mut self) -> Parsed<Box<Expr>> {
        let first = self.peek();
        let mut applies = false;
        if first.is("!") || (first.is("-") && !self.at_negative_number()) {
            while self.eat(first.text) {
                applies = !applies;
            }
        }
        let operand = self.member()?;
        if !applies {
            return Ok(operand);
        }
        let kind = if first.is("!") { ExprKind::Not } else { ExprKind::Negate };
        self.node(first.start, first.start, kind(operand))
    }
}
