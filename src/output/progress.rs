use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A run that ends sooner shows nothing.
const QUIET_PERIOD: Duration = Duration::from_millis(500);

/// A progress bar on standard error, if that is a terminal. It is erased when dropped.
pub struct Progress {
    noun: &'static str,
    total: Option<usize>,
    done: u64,
    show_from: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(noun: &'static str, total: Option<usize>) -> Self {
        let show_from = io::stderr().is_terminal().then(|| Instant::now() + QUIET_PERIOD);
        Self { noun, total, done: 0, show_from, bar: None }
    }

    pub fn advance(&mut self) {
        self.done += 1;
        if self.show_from.take_if(|from| *from <= Instant::now()).is_some() {
            let (bar, template) = match self.total {
                Some(total) => {
                    (ProgressBar::new(total as u64), "{bar:30} {human_pos}/{human_len} {msg}")
                }
                None => (ProgressBar::no_length(), "{spinner} {human_pos} {msg}"),
            };
            let style = ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            self.bar = Some(
                bar.with_style(style).with_message(self.noun).with_finish(ProgressFinish::AndClear),
            );
        }
        if let Some(bar) = &self.bar {
            bar.set_position(self.done);
        }
    }

    /// Hides the bar while `print` writes to the terminal.
    pub fn suspend<R>(&self, print: impl FnOnce() -> R) -> R {
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }
}
