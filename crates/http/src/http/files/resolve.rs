//! Opens a path below a directory, and nothing outside it.
//!
//! The kernel is never allowed to follow a link. Each name is opened relative to the descriptor of
//! the one before, and links are expanded here, so nothing can change between a check and its open.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path};

use rustix::fs::{CWD, Mode, OFlags, openat, readlinkat};
use rustix::io::Errno;

const MAX_LINKS: usize = 40;

/// `NONBLOCK` keeps a FIFO from blocking the open.
const FLAGS: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY)
    .union(OFlags::CLOEXEC);

/// Opens `relative` below `root`. A name that starts with a dot is not found, also where a link
/// leads to it. Nor is anything above `root`.
pub fn open(root: &Path, relative: &Path) -> io::Result<File> {
    let mut opened: Vec<OwnedFd> = Vec::new();
    let mut remaining: Vec<Cow<OsStr>> = names_in_reverse(relative).map(Cow::from).collect();
    let mut links = 0;
    while let Some(name) = remaining.pop() {
        if &*name == ".." && opened.pop().is_some() {
            continue;
        }
        if name.as_bytes().starts_with(b".") {
            return Err(io::ErrorKind::NotFound.into());
        }
        // The root is opened by name every time, so that it can be replaced while being served.
        let (directory, name) = match opened.last() {
            Some(directory) => (directory.as_fd(), name),
            None => (CWD, joined(root, &name).into()),
        };
        let mut flags = FLAGS;
        flags.set(OFlags::DIRECTORY, !remaining.is_empty());
        match openat(directory, &*name, flags, Mode::empty()) {
            Ok(file) => opened.push(file),
            Err(error) => {
                // Systems differ in the error that they give for a link, so just ask.
                let target = readlinkat(directory, &*name, Vec::new()).map_err(|_| plain(error))?;
                let mut target = Path::new(OsStr::from_bytes(target.as_bytes()));
                if target.is_absolute() {
                    target = below(root, target).ok_or(io::ErrorKind::NotFound)?;
                    opened.clear();
                }
                links += 1;
                if links > MAX_LINKS {
                    return Err(io::ErrorKind::NotFound.into());
                }
                remaining.extend(names_in_reverse(target).map(|name| name.to_owned().into()));
            }
        }
    }
    opened.pop().map_or_else(|| File::open(root), |file| Ok(file.into()))
}

/// A socket, or a link that was replaced just now, is no file either.
fn plain(error: Errno) -> Errno {
    match error {
        Errno::NXIO | Errno::OPNOTSUPP | Errno::LOOP => Errno::NOENT,
        other => other,
    }
}

fn joined(root: &Path, name: &OsStr) -> OsString {
    OsString::from_vec([root.as_os_str().as_bytes(), b"/", name.as_bytes()].concat())
}

fn names_in_reverse(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components()
        .rev()
        .filter(|name| matches!(name, Component::Normal(_) | Component::ParentDir))
        .map(Component::as_os_str)
}

fn below<'a>(root: &Path, target: &'a Path) -> Option<&'a Path> {
    let as_named = target.strip_prefix(root).ok();
    as_named.or_else(|| target.strip_prefix(root.canonicalize().ok()?).ok())
}
