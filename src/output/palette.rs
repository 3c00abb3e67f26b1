use std::fmt;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use anstyle::{AnsiColor, Style};

static REMOVED: AtomicBool = AtomicBool::new(false);

/// What a piece of text means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Heading,
    Name,
    Good,
    Doubtful,
    Bad,
}

/// Colours text for a terminal, unless `NO_COLOR` or `--remove-color` says not to.
#[derive(Clone, Copy, Debug)]
pub struct Palette {
    on: bool,
}

impl Palette {
    /// Turns colour off for the rest of the process.
    pub fn remove_color() {
        REMOVED.store(true, Ordering::Relaxed);
    }

    pub fn for_stdout() -> Self {
        Self::for_stream(&io::stdout())
    }

    pub fn for_stderr() -> Self {
        Self::for_stream(&io::stderr())
    }

    fn for_stream(stream: &impl IsTerminal) -> Self {
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        Self { on: !refused && !REMOVED.load(Ordering::Relaxed) && stream.is_terminal() }
    }

    pub fn is_on(self) -> bool {
        self.on
    }

    pub fn paint(self, tone: Tone, text: impl fmt::Display) -> impl fmt::Display {
        let style = match tone {
            _ if !self.on => Style::new(),
            Tone::Plain => Style::new(),
            Tone::Heading => Style::new().bold(),
            Tone::Name => AnsiColor::Cyan.on_default(),
            Tone::Good => AnsiColor::Green.on_default().bold(),
            Tone::Doubtful => AnsiColor::Yellow.on_default().bold(),
            Tone::Bad => AnsiColor::Red.on_default().bold(),
        };
        fmt::from_fn(move |formatter| write!(formatter, "{style}{text}{style:#}"))
    }
}
