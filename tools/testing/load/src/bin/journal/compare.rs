// SPDX-License-Identifier: GPL-2.0

//! Replays a journal in memory, and compares the result with the current directory.

use crate::{
    operation::{burst_extents, Extent, Operation, SECOND_WRITERS_BYTE, SHARED_FILES},
    Result,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::Path,
};

enum Node {
    Directory,
    File(Vec<u8>),
}

#[derive(Default)]
struct Tree(BTreeMap<String, Node>);

impl Tree {
    fn take(&mut self, name: &str) -> Result<Node> {
        let node = self.0.remove(name);
        node.ok_or_else(|| format!("the journal never made {name}").into())
    }

    fn content(&mut self, name: &str) -> Result<&mut Vec<u8>> {
        match self.0.get_mut(name) {
            Some(Node::File(content)) => Ok(content),
            _ => Err(format!("the journal never made the file {name}").into()),
        }
    }

    fn write(&mut self, name: &str, at: Extent) -> Result<()> {
        let content = self.content(name)?;
        content.resize(content.len().max(at.end()), 0);
        content[at.offset..at.end()].copy_from_slice(&at.data());
        Ok(())
    }

    fn replay(&mut self, operation: Operation) -> Result<()> {
        match operation {
            Operation::Create(name) => drop(self.0.insert(name, Node::File(Vec::new()))),
            Operation::Write(name, at) => self.write(&name, at)?,
            Operation::Read(..) => {}
            Operation::Truncate(name, size) => self.content(&name)?.resize(size, 0),
            Operation::Burst(name) => burst_extents().try_for_each(|at| self.write(&name, at))?,
            Operation::Rename(from, to) => {
                let node = self.take(&from)?;
                self.0.insert(to, node);
            }
            Operation::Remove(name) | Operation::RemoveDirectory(name) => drop(self.take(&name)?),
            Operation::MakeDirectory(name) => drop(self.0.insert(name, Node::Directory)),
        }
        Ok(())
    }

    fn read(&mut self, directory: &Path) -> Result<()> {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let path = entry.path();
            let node = if entry.file_type()?.is_dir() {
                self.read(&path)?;
                Node::Directory
            } else {
                Node::File(fs::read(&path)?)
            };
            self.0
                .insert(path.strip_prefix(".")?.display().to_string(), node);
        }
        Ok(())
    }
}

fn difference(wanted: Option<&Node>, found: Option<&Node>) -> Option<String> {
    match (wanted, found) {
        (None, None) | (Some(Node::Directory), Some(Node::Directory)) => None,
        (Some(Node::File(wanted)), Some(Node::File(found))) if wanted == found => None,
        (Some(Node::File(wanted)), Some(Node::File(found))) => Some(format!(
            "differs from byte {}; it has {} bytes and should have {}",
            wanted.iter().zip(found).take_while(|(a, b)| a == b).count(),
            found.len(),
            wanted.len(),
        )),
        (Some(_), Some(_)) => Some("has the wrong type".into()),
        (Some(_), None) => Some("is missing".into()),
        (None, Some(_)) => Some("should not exist".into()),
    }
}

pub fn run() -> Result<()> {
    let (mut wanted, mut found) = (Tree::default(), Tree::default());
    for line in io::stdin().lines() {
        let line = line?;
        // A repeated operation has run, so its outcome does not matter here.
        let words: Vec<_> = line.split(' ').skip(3).collect();
        wanted.replay(Operation::parse(&words)?)?;
    }
    if wanted.0.is_empty() {
        return Err("the journal is empty".into());
    }
    for name in SHARED_FILES {
        wanted.content(name)?.fill(SECOND_WRITERS_BYTE);
    }
    found.read(Path::new("."))?;

    let names: BTreeSet<_> = wanted.0.keys().chain(found.0.keys()).collect();
    let mut differences = 0;
    for name in names {
        if let Some(difference) = difference(wanted.0.get(name), found.0.get(name)) {
            println!("on the server's disk, {name} {difference}");
            differences += 1;
        }
    }
    match differences {
        0 => Ok(()),
        _ => Err(format!("names that differ from the journal: {differences}").into()),
    }
}
