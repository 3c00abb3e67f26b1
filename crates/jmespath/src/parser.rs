//! A Pratt parser. Like Kyverno's, it lets the commas in calls and in `{…}` be left out.

use kanon_value::{MAX_DEPTH, Str, go};

use crate::lexer::{Token, parse_json, tokenize};
use crate::{Call, Node, ParseError, Slice};

/// Variables are substituted into expressions, so this is about the size of an object.
const MAX_LENGTH: usize = 4 << 20;
const MAX_TOKENS: usize = 20_000;
/// A token that binds less tightly than this ends a projection.
const PROJECTION_STOP: u8 = 10;

type Parsed = Result<Box<Node>, ParseError>;

pub(crate) fn parse(text: &str) -> Result<Node, ParseError> {
    let too_long = || ParseError::syntax("the expression is too long", 0);
    if text.len() > MAX_LENGTH {
        return Err(too_long());
    }
    let tokens = tokenize(text)?;
    if tokens.len() > MAX_TOKENS {
        return Err(too_long());
    }
    let mut parser = Parser { tokens: &tokens, end: text.len(), depth: 0 };
    let tree = parser.expression(0)?;
    match parser.peek() {
        Token::End => Ok(*tree),
        other => Err(parser
            .error(format!("Unexpected token at the end of the expression: {}", other.name()))),
    }
}

fn binding_power(token: &Token) -> u8 {
    match token {
        Token::Pipe => 1,
        Token::Or => 2,
        Token::And => 3,
        Token::Compare(_) => 5,
        Token::Flatten => 9,
        Token::Star => 20,
        Token::Filter => 21,
        Token::Dot => 40,
        Token::Not => 45,
        Token::OpenBrace => 50,
        Token::OpenBracket => 55,
        Token::OpenParen => 60,
        _ => 0,
    }
}

fn identity() -> Box<Node> {
    Box::new(Node::Identity)
}

struct Parser<'t> {
    tokens: &'t [(Token, usize)],
    end: usize,
    depth: usize,
}

impl<'t> Parser<'t> {
    fn peek_at(&self, distance: usize) -> &'t Token {
        self.tokens.get(distance).map_or(&Token::End, |(token, _)| token)
    }

    fn peek(&self) -> &'t Token {
        self.peek_at(0)
    }

    fn offset(&self) -> usize {
        self.tokens.first().map_or(self.end, |(_, offset)| *offset)
    }

    fn next(&mut self) -> &'t Token {
        let token = self.peek();
        self.tokens = self.tokens.get(1..).unwrap_or_default();
        token
    }

    fn eat(&mut self, wanted: &Token) -> bool {
        let found = self.peek() == wanted;
        if found {
            self.next();
        }
        found
    }

    fn expect(&mut self, wanted: &Token) -> Result<(), ParseError> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(wanted.name())) }
    }

    fn expected(&self, wanted: &str) -> ParseError {
        self.error(format!("Expected {wanted}, received: {}", self.peek().name()))
    }

    fn error(&self, problem: impl std::fmt::Display) -> ParseError {
        ParseError::syntax(problem, self.offset())
    }

    fn within_depth(&self, depth: usize) -> Result<(), ParseError> {
        if depth > MAX_DEPTH {
            return Err(self.error(format!("the expression nests more than {MAX_DEPTH} deep")));
        }
        Ok(())
    }

    fn expression(&mut self, power: u8) -> Parsed {
        self.depth += 1;
        self.within_depth(self.depth)?;
        let start = self.offset();
        let mut node = self.prefix()?;
        // A chain such as `a.b.c` makes the tree higher without any recursion here.
        while power < binding_power(self.peek()) {
            node = self.infix(node, start)?;
            self.within_depth(self.depth + node.height() - 1)?;
        }
        self.depth -= 1;
        Ok(node)
    }

    fn prefix(&mut self) -> Parsed {
        let offset = self.offset();
        match self.next() {
            Token::Star => self.value_projection(identity(), &Token::Star),
            Token::Filter => self.filter(identity()),
            Token::Flatten => self.flatten(identity()),
            Token::OpenBrace => self.map(),
            Token::OpenBracket => match (self.peek(), self.peek_at(1)) {
                (Token::Number(_) | Token::Colon, _) | (Token::Star, Token::CloseBracket) => {
                    self.brackets(identity())
                }
                _ => self.list(),
            },
            Token::Ampersand => self.expression(0).map(|node| Node::Reference(node).into()),
            not @ Token::Not => self.expression(binding_power(not)).map(|it| Node::Not(it).into()),
            Token::OpenParen => {
                let inner = self.expression(0)?;
                self.expect(&Token::CloseParen).map(|()| inner)
            }
            token => self.leaf(token, offset).map(Box::new),
        }
    }

    fn leaf(&self, token: &Token, offset: usize) -> Result<Node, ParseError> {
        let refuse = |problem: &str| Err(ParseError::syntax(problem, offset));
        match token {
            Token::QuotedName(_) if self.peek() == &Token::OpenParen => {
                refuse("Can't have quoted identifier as function Name.")
            }
            Token::Name(name) | Token::QuotedName(name) => Ok(Node::Field(name.clone())),
            Token::String(text) => Ok(Node::Literal(text.clone().into())),
            Token::Json(text) => parse_json(text, offset).map(Node::Literal),
            Token::At => Ok(Node::Current),
            Token::End => refuse("Incomplete expression"),
            other => refuse(&format!("Invalid token: {}", other.name())),
        }
    }

    fn infix(&mut self, left: Box<Node>, start: usize) -> Parsed {
        let token = self.next();
        let power = binding_power(token);
        let (combine, right): (fn(_, _) -> Node, _) = match token {
            Token::Dot if self.eat(&Token::Star) => return self.value_projection(left, token),
            Token::Dot => (Node::Child, self.after_dot(power)),
            Token::Pipe => (Node::Pipe, self.expression(power)),
            Token::Or => (Node::Or, self.expression(power)),
            Token::And => (Node::And, self.expression(power)),
            Token::Compare(how) => {
                return self.expression(power).map(|right| Node::Compare(*how, left, right).into());
            }
            Token::OpenParen => return self.call(&left, start),
            Token::Filter => return self.filter(left),
            Token::Flatten => return self.flatten(left),
            Token::OpenBracket => return self.brackets(left),
            other => return Err(self.error(format!("Unexpected token: {}", other.name()))),
        };
        right.map(|right| combine(left, right).into())
    }

    fn after_dot(&mut self, power: u8) -> Parsed {
        match self.peek() {
            Token::Name(_) | Token::QuotedName(_) | Token::Star => self.expression(power),
            _ if self.eat(&Token::OpenBracket) => self.list(),
            _ if self.eat(&Token::OpenBrace) => self.map(),
            _ => Err(self.error("Expected identifier, lbracket, or lbrace")),
        }
    }

    /// What a projection that `operator` started applies to each member.
    fn body(&mut self, operator: &Token) -> Parsed {
        let power = binding_power(operator);
        match self.peek() {
            token if binding_power(token) < PROJECTION_STOP => Ok(identity()),
            Token::OpenBracket | Token::Filter => self.expression(power),
            _ if self.eat(&Token::Dot) => self.after_dot(power),
            _ => Err(self.error("Error")),
        }
    }

    fn projection(&mut self, source: Box<Node>, operator: &Token) -> Parsed {
        self.body(operator).map(|body| Node::Projection { source, body }.into())
    }

    fn value_projection(&mut self, source: Box<Node>, operator: &Token) -> Parsed {
        self.body(operator).map(|body| Node::ValueProjection { source, body }.into())
    }

    fn flatten(&mut self, source: Box<Node>) -> Parsed {
        self.projection(Node::Flatten(source).into(), &Token::Flatten)
    }

    fn filter(&mut self, source: Box<Node>) -> Parsed {
        let condition = self.expression(0)?;
        self.expect(&Token::CloseBracket)?;
        self.body(&Token::Filter).map(|body| Node::Filter { source, body, condition }.into())
    }

    /// The rest of `[*]`, `[0]` or `[1:2]`.
    fn brackets(&mut self, source: Box<Node>) -> Parsed {
        let selector = self.selector()?;
        self.expect(&Token::CloseBracket)?;
        match selector {
            Some(index) if matches!(*index, Node::Index(_)) => {
                Ok(Node::Child(source, index).into())
            }
            Some(slice) => self.projection(Node::Child(source, slice).into(), &Token::Star),
            None => self.projection(source, &Token::Star),
        }
    }

    /// An index or a slice, or `None` for `*`.
    fn selector(&mut self) -> Result<Option<Box<Node>>, ParseError> {
        let start = self.number()?;
        if !self.eat(&Token::Colon) {
            return match start {
                Some(index) => Ok(Some(Node::Index(index).into())),
                None => self.expect(&Token::Star).map(|()| None),
            };
        }
        let stop = self.number()?;
        let step = if self.eat(&Token::Colon) { self.number()? } else { None };
        self.eat(&Token::Colon);
        if self.peek() != &Token::CloseBracket {
            return Err(self.expected("tColon or tNumber"));
        }
        Ok(Some(Node::Slice(Slice { start, stop, step }).into()))
    }

    fn number(&mut self) -> Result<Option<i64>, ParseError> {
        let Token::Number(digits) = self.peek() else { return Ok(None) };
        let invalid = |_| self.error(format!("Invalid index: {}", go::quote(digits)));
        let number = digits.parse().map_err(invalid)?;
        self.next();
        Ok(Some(number))
    }

    fn list(&mut self) -> Parsed {
        let mut items = Vec::new();
        loop {
            items.push(*self.expression(0)?);
            if self.eat(&Token::CloseBracket) {
                return Ok(Node::List(items).into());
            }
            self.expect(&Token::Comma)?;
        }
    }

    fn map(&mut self) -> Parsed {
        let mut entries = Vec::<(Str, Node)>::new();
        loop {
            let (Token::Name(key) | Token::QuotedName(key)) = self.peek() else {
                return Err(self.error("Expected tQuotedIdentifier or tUnquotedIdentifier"));
            };
            self.next();
            self.expect(&Token::Colon)?;
            entries.push((key.clone(), *self.expression(0)?));
            if !self.eat(&Token::Comma) && self.eat(&Token::CloseBrace) {
                return Ok(Node::Map(entries).into());
            }
        }
    }

    fn call(&mut self, callee: &Node, start: usize) -> Parsed {
        let Node::Field(name) = callee else {
            return Err(ParseError::syntax("Expected a function name", start));
        };
        let mut arguments = Vec::new();
        while !self.eat(&Token::CloseParen) {
            arguments.push(*self.expression(0)?);
            self.eat(&Token::Comma);
        }
        Ok(Node::Call(Call::new(name.clone(), arguments, start).into()).into())
    }
}
