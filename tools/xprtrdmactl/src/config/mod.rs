// SPDX-License-Identifier: GPL-2.0

//! The configuration, as far as it can be understood without looking at the host or at DNS.

pub mod edit;
mod syntax;
#[cfg(test)]
mod tests;
pub mod words;

use crate::{kernel::Pair, text};
use anyhow::{bail, Context, Result};
use serde::{Deserialize, Serialize};
use std::{
    fmt::{self, Display},
    fs,
    io::{ErrorKind, Read},
    ops::RangeInclusive,
    path::{Path, PathBuf},
};
use syntax::Line;
use words::{Local, Remote};

const FILE: &str = "/etc/xprtrdma_rust.conf";
const DIRECTORY: &str = "/etc/xprtrdma_rust.conf.d";
const MAX_FILE_LEN: u64 = 1 << 20;
const MAX_NAME_LEN: usize = 255;

/// Where something was said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    file: String,
    line: usize,
}

impl Origin {
    pub fn says(&self, message: impl Display) -> String {
        match self.line {
            0 => message.to_string(),
            _ => format!("{self}: {message}"),
        }
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct List<T> {
    pub origin: Origin,
    pub items: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self {
            origin: Origin::default(),
            items: Vec::new(),
        }
    }
}

/// The values that go to the entry as they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub tos: Option<u32>,
    pub transports: Option<u32>,
    pub probe: Option<u32>,
    /// Whether `resend = any` is written. The state that version 0.2 left in `/run` cannot tell.
    #[serde(default)]
    pub resends_anywhere: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Section {
    pub name: String,
    pub origin: Origin,
    pub server: List<Remote>,
    pub remote: List<Remote>,
    pub local: List<Local>,
    #[serde(default)]
    pub paths: List<Pair>,
    /// To be checked, besides those that are mounted or in `fstab`.
    #[serde(default)]
    pub exports: Vec<String>,
    pub options: Options,
}

fn number(key: &str, value: &str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
    let number = match value.to_lowercase().strip_prefix("0x") {
        _ if value.is_empty() => return Ok(None),
        Some(digits) => u32::from_str_radix(digits, 16),
        None => value.parse(),
    };
    let (least, most) = (range.start(), range.end());
    match number {
        Ok(number) if range.contains(&number) => Ok(Some(number)),
        _ => bail!("{key} cannot be '{value}'; give a whole number from {least} to {most}"),
    }
}

impl Section {
    /// A section that has nothing but these words for `server`.
    pub fn for_server(items: Vec<Remote>) -> Self {
        let mut section = Self::default();
        section.server.items = items;
        section
    }

    /// Whether mounts may go to other addresses than their own.
    pub fn has_remotes(&self) -> bool {
        !self.remote.items.is_empty() || !self.paths.items.is_empty()
    }

    /// Whether `other` is this section with the same words for its addresses and adapters.
    pub fn asks_for_paths_of(&self, other: &Self) -> bool {
        fn same<T: PartialEq>(a: &List<T>, b: &List<T>) -> bool {
            let is_within = |a: &[T], b: &[T]| a.iter().all(|item| b.contains(item));
            is_within(&a.items, &b.items) && is_within(&b.items, &a.items)
        }
        self.is_called(&other.name)
            && same(&self.server, &other.server)
            && same(&self.remote, &other.remote)
            && same(&self.local, &other.local)
            && same(&self.paths, &other.paths)
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name.to_lowercase() == name.to_lowercase()
    }

    fn set(&mut self, key: &str, value: &str, origin: &Origin) -> Result<()> {
        fn list<T>(origin: &Origin, items: Vec<T>) -> List<T> {
            let origin = origin.clone();
            List { origin, items }
        }
        let options = &mut self.options;
        match key {
            "server" => self.server = list(origin, words::remotes(value)?),
            "remote" => self.remote = list(origin, words::remotes(value)?),
            "local" => self.local = list(origin, words::locals(value)?),
            "paths" => self.paths = list(origin, words::pairs(value)?),
            "exports" => self.exports = words::exports(value)?,
            "tos" => options.tos = number(key, value, 0..=255)?,
            "transports" => options.transports = number(key, value, 1..=64)?,
            "probe" => options.probe = number(key, value, 0..=3600)?,
            "resend" => match value.to_lowercase().as_str() {
                "" | "same-source" => options.resends_anywhere = false,
                "any" => options.resends_anywhere = true,
                _ => bail!("resend cannot be '{value}'; give any or same-source"),
            },
            _ => bail!(
                "there is no setting '{key}'; \
                 give server, remote, local, paths, exports, transports, probe, tos or resend"
            ),
        }
        Ok(())
    }
}

/// Reads files one after another. A later one may add to a section, and override its values.
#[derive(Default)]
struct Reader {
    sections: Vec<Section>,
    mistakes: Vec<String>,
}

impl Reader {
    fn open_section(&mut self, name: &str, origin: &Origin) -> usize {
        let is_directory_name = !matches!(name, "" | "." | "..")
            && name.len() <= MAX_NAME_LEN
            && !name.contains(|c: char| c == '/' || c.is_control());
        if !is_directory_name {
            self.mistakes.push(origin.says(format_args!(
                "'{name}' cannot name an entry; give 1 to {MAX_NAME_LEN} bytes without a '/'"
            )));
        }
        let is_same = |section: &Section| section.is_called(name);
        self.sections.iter().position(is_same).unwrap_or_else(|| {
            self.sections.push(Section {
                name: name.to_owned(),
                origin: origin.clone(),
                ..Section::default()
            });
            self.sections.len() - 1
        })
    }

    fn read(&mut self, file: &str, bytes: &[u8]) {
        let at = |line| Origin {
            file: file.to_owned(),
            line,
        };
        if bytes.contains(&0) {
            let mistake = "the file is UTF-16, or not text; save it as UTF-8";
            return self.mistakes.push(at(1).says(mistake));
        }
        let (mut current, mut seen) = (None, Vec::new());
        for (numbers, line) in syntax::lines(&String::from_utf8_lossy(bytes)) {
            let number = *numbers.start();
            let origin = at(number);
            let result = line.and_then(|line| match (line, current) {
                (Line::Section(name), _) => {
                    current = Some(self.open_section(&name, &origin));
                    Ok(())
                }
                (Line::Setting(key, _), None) => {
                    bail!("{key} is in no section; put a line such as [filer] above it")
                }
                (Line::Setting(key, value), Some(section)) => {
                    if let Some((.., first)) = seen.iter().find(|(s, k, _)| (*s, k) == (section, &key)) {
                        bail!("{key} was set in line {first} already; give it once, a list with commas");
                    }
                    seen.push((section, key.clone(), number));
                    self.sections[section].set(&key, &value, &origin)
                }
            });
            self.mistakes
                .extend(result.err().map(|error| origin.says(error)));
        }
    }

    fn finish(mut self) -> Result<Vec<Section>> {
        // A line with a mistake may have been meant to give the server.
        if self.mistakes.is_empty() {
            for section in self.sections.iter().filter(|s| s.server.items.is_empty()) {
                self.mistakes.push(section.origin.says(format_args!(
                    "[{}] has no server; add 'server = ' and the name or address that is mounted",
                    section.name
                )));
            }
        }
        for section in &self.sections {
            let has_ends = !section.remote.items.is_empty() || !section.local.items.is_empty();
            if has_ends && !section.paths.items.is_empty() {
                self.mistakes.push(section.paths.origin.says(format_args!(
                    "[{}] has paths, and also remote or local; keep only one of the two",
                    section.name
                )));
            }
        }
        if !self.mistakes.is_empty() {
            bail!(self.mistakes.join("\n"));
        }
        Ok(self.sections)
    }
}

/// The files under `/etc` that exist, in the order in which they are read.
pub fn default_files() -> Result<Vec<PathBuf>> {
    let mut files = match fs::read_dir(DIRECTORY) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        listing => listing
            .and_then(|listing| listing.map(|file| Ok(file?.path())).collect())
            .context(DIRECTORY)?,
    };
    // Editors keep hidden files beside the one that is open.
    files.retain(|file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        name.ends_with(b".conf") && !name.starts_with(b".")
    });
    files.sort();
    if fs::exists(FILE).context(FILE)? {
        files.insert(0, FILE.into());
    }
    Ok(files)
}

/// Files with their bytes, in the order in which they count.
pub type Files = Vec<(PathBuf, Vec<u8>)>;

fn name_of(file: &Path) -> String {
    text::from_bytes(file.as_os_str().as_encoded_bytes())
}

/// Reads `file`, or else the files under `/etc`.
pub fn read(file: Option<&Path>) -> Result<Files> {
    let read = |file: PathBuf| {
        let (name, mut bytes) = (name_of(&file), Vec::new());
        fs::File::open(&file)
            .and_then(|file| file.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes))
            .with_context(|| name.clone())?;
        if bytes.len() as u64 > MAX_FILE_LEN {
            bail!("{name}: the file is larger than 1 MiB; split it up in {DIRECTORY}");
        }
        Ok((file, bytes))
    };
    let files = file.map_or_else(default_files, |file| Ok(vec![file.to_owned()]))?;
    files.into_iter().map(read).collect()
}

/// The error has a line for each mistake.
pub fn sections(files: &[(PathBuf, Vec<u8>)]) -> Result<Vec<Section>> {
    let mut reader = Reader::default();
    for (file, bytes) in files {
        reader.read(&name_of(file), bytes);
    }
    reader.finish()
}

pub fn load(file: Option<&Path>) -> Result<Vec<Section>> {
    sections(&read(file)?)
}

#[cfg(test)]
pub fn parse(text: &str) -> Result<Vec<Section>> {
    let mut reader = Reader::default();
    reader.read("conf", text.as_bytes());
    reader.finish()
}
