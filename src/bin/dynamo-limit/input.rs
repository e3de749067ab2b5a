//! Reading a file or standard input up to a cap, and reporting a file's faults by line.

use std::io::{self, BufRead, Read};
use std::path::Path;

use anyhow::Result;

use crate::exit::Exit;

const MEGABYTE: u64 = 1 << 20;
/// Of an API key, or of an answer.
const LONGEST_LINE: u64 = 64 * 1024;

/// The offset in the file, and what is wrong there.
pub(crate) type Fault = (usize, String);

pub(crate) struct Input {
    name: String,
    pub(crate) bytes: Vec<u8>,
}

impl Input {
    /// `-` is standard input.
    pub(crate) fn open(path: &Path, most_megabytes: u64) -> Result<Self> {
        let (mut bytes, cap) = (Vec::new(), most_megabytes * MEGABYTE);
        let mut read = |source: &mut dyn Read| source.take(cap + 1).read_to_end(&mut bytes);
        let (name, length) = match path.to_str() {
            Some("-") => ("standard input".into(), read(&mut io::stdin())),
            _ => (path.display().to_string(), std::fs::File::open(path).and_then(|mut file| read(&mut file))),
        };
        if length.map_err(|error| Exit::BadInput.because(format!("{name}: {error}")))? as u64 > cap {
            return Err(Exit::BadInput.because(format!("{name}: it is over {most_megabytes} MB, so split it")));
        }
        Ok(Self { name, bytes })
    }

    /// Each fault after its file and line, in the order of the file.
    pub(crate) fn placed(&self, mut faults: Vec<Fault>) -> Vec<String> {
        faults.sort();
        let (mut line, mut counted) = (1, 0);
        let place = |(at, fault): Fault| {
            let at = at.min(self.bytes.len());
            line += (counted..at).filter(|index| self.ends_line(*index)).count();
            counted = at;
            format!("{}:{line}: {fault}", self.name)
        };
        faults.into_iter().map(place).collect()
    }

    pub(crate) fn stop(&self, exit: Exit, faults: Vec<Fault>) -> anyhow::Error {
        exit.because_of_all(self.placed(faults))
    }

    fn ends_line(&self, index: usize) -> bool {
        self.bytes[index] == b'\n' || (self.bytes[index] == b'\r' && self.bytes.get(index + 1) != Some(&b'\n'))
    }
}

/// One line of standard input, with its end.
pub(crate) fn line() -> Result<String> {
    let mut line = String::new();
    match io::stdin().lock().take(LONGEST_LINE).read_line(&mut line) {
        Ok(length) if length as u64 == LONGEST_LINE => {
            Err(Exit::BadInput.because("standard input: its line is over 64 KB"))
        }
        Ok(_) => Ok(line),
        Err(error) => Err(Exit::BadInput.because(format!("standard input: {error}"))),
    }
}
