use std::fs::File;
use std::io::{self, Read, Seek, Write};

const MEMORY_BYTES: usize = 1 << 20;

/// Output that has to wait for a heading, which is known only at the end. What outgrows memory goes
/// to an unnamed temporary file, where one can be made.
#[derive(Default)]
pub struct Spool {
    older: Option<File>,
    newer: Vec<u8>,
    no_disk: bool,
}

impl Spool {
    pub fn is_empty(&self) -> bool {
        self.older.is_none() && self.newer.is_empty()
    }

    pub fn push(&mut self, text: &str) -> io::Result<()> {
        self.newer.extend_from_slice(text.as_bytes());
        if self.newer.len() < MEMORY_BYTES || self.no_disk {
            return Ok(());
        }
        self.older = self.older.take().or_else(|| tempfile::tempfile().ok());
        match &mut self.older {
            Some(file) => {
                file.write_all(&self.newer)?;
                self.newer.clear();
            }
            None => self.no_disk = true,
        }
        Ok(())
    }

    pub fn write_to(self, out: &mut dyn Write) -> io::Result<()> {
        if let Some(mut file) = self.older {
            file.rewind()?;
            io::copy(Read::by_ref(&mut file), out)?;
        }
        out.write_all(&self.newer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_comes_back_in_order_after_spilling() {
        let lines: Vec<String> = (0..3000).map(|number| format!("{number:>999}\n")).collect();
        let (mut spool, mut out) = (Spool::default(), Vec::new());
        lines.iter().for_each(|line| spool.push(line).unwrap());
        assert!(spool.newer.len() < MEMORY_BYTES);
        spool.write_to(&mut out).unwrap();
        assert!(out == lines.concat().as_bytes());
    }
}
