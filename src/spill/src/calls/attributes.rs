//! Calls that act on a file by its path, such as `chmod`, `access` and `lutimes`.
//!
//! Without these hooks, some calls would act on our link instead of its file. The others would fail in another user's
//! process or another container, where the kernel cannot follow the link.

use super::{links, resolving};
use crate::backing::{self, Attach};
use crate::format::Target;
use crate::moving::name_locks;
use crate::shm::{InShm, Link, PathAt, descriptors, read_only};
use crate::sys::Descriptor;
use crate::{Errno, Result, sys};
use core::ffi::CStr;
use filter::fork_tracking::ALL_DESCRIPTORS;
use rustix::fd::AsFd;
use rustix::fs::OFlags;

/// What a call does to its file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Nothing.
    Reads,
    /// Nothing, but it asks whether the file could be written.
    AsksToWrite,
    /// It changes the mode, the times or the attributes.
    Changes,
    /// It changes the owner.
    ChangesOwner,
    /// It changes the size.
    Truncates,
}

/// One such call.
pub struct PathCall<'a> {
    /// What it does.
    pub effect: Effect,
    /// The program's path.
    pub given: PathAt<'a>,
    /// Whether it follows a link at the end of that path.
    pub follows: bool,
    /// Makes the call as the program did.
    pub native: &'a dyn Fn() -> Result<isize>,
    /// Makes the same call on another path, and follows its links.
    pub on_file: &'a dyn Fn(&CStr) -> Result<isize>,
}

impl PathCall<'_> {
    /// Makes the call on the file that its path stands for.
    #[inline(never)]
    pub fn run(&self) -> Result<isize> {
        self.dispatch().map_err(|errno| links::true_error(self.given, errno))
    }

    #[inline]
    fn dispatch(&self) -> Result<isize> {
        let given = self.given;
        if self.effect == Effect::Reads {
            return self.read(resolving::locate(given));
        } else if given.descriptor_number().is_some() {
            return self.change_descriptor();
        }
        // The kernel would change our link, or ignore that the name's mount is read-only, and report success. So the
        // path is checked for our links even if its text does not mention /dev/shm.
        match resolving::locate(given) {
            Some(inside) => self.change(inside),
            None if self.follows => {
                links::follow(given, &mut |inside| Some(self.change(inside))).unwrap_or_else(self.native)
            }
            None => resolving::locate_link(given).map_or_else(self.native, |inside| self.change(inside)),
        }
    }

    #[inline]
    fn read(&self, inside: Option<InShm>) -> Result<isize> {
        inside.and_then(|name| self.act_if_spilled(name)).unwrap_or_else(|| match (self.native)() {
            Err(errno) if self.follows && filter::concerns::failure(self.given, errno) => {
                links::follow(self.given, &mut |name| self.act_if_spilled(name)).unwrap_or(Err(errno))
            }
            done => done,
        })
    }

    #[inline(never)]
    fn change(&self, name: InShm) -> Result<isize> {
        let act = || {
            let through_links = || self.follows.then(|| links::follow(*name, &mut |name| self.act_if_spilled(name)))?;
            self.act_if_spilled(name).or_else(through_links).unwrap_or_else(self.native)
        };
        match self.effect {
            Effect::Reads | Effect::AsksToWrite => act(),
            Effect::Truncates => name_locks::changing_interruptibly(&[links::key_of(name, self.follows)], act),
            Effect::Changes | Effect::ChangesOwner => name_locks::changing(&[links::key_of(name, self.follows)], act),
        }
    }

    /// Changes the file of a descriptor, which the program has given as a path such as `/proc/self/fd/3`, or an empty
    /// one.
    #[inline(never)]
    fn change_descriptor(&self) -> Result<isize> {
        if resolving::is_read_only_descriptor(self.given) {
            return Err(Errno::ROFS);
        }
        let changed = if filter::has_records() { ALL_DESCRIPTORS.pass(self.native) } else { (self.native)() };
        changed.inspect(|_| self.give_names_to_owner(self.given))
    }

    fn give_names_to_owner(&self, file: PathAt) {
        if self.effect == Effect::ChangesOwner {
            let reference = sys::open_reference(file.at, file.path);
            backing::give_names_to_owner(reference.as_ref().map_or(file.at, AsFd::as_fd));
        }
    }

    /// `None` if the name has not spilled, or its memory is out of reach.
    #[inline(never)]
    fn act_if_spilled(&self, name: InShm) -> Option<Result<isize>> {
        for _ in 0..links::MAX_REREADS {
            let link = Link::read(name).and_then(|_| Link::at(name))?;
            if self.effect != Effect::Reads && name.is_read_only() {
                return Some(Err(Errno::ROFS));
            }
            let act = |path: &CStr| Some((self.on_file)(path).inspect(|_| self.give_names_to_owner(PathAt::new(path))));
            match (backing::attach(&link, OFlags::PATH), link.target()) {
                (Ok(Attach::Opened(_)), Target::File { .. }) if !sys::has_proc() => return act(link.text().c_str()),
                (Ok(Attach::Opened(reference)), _) => return act(sys::proc_path(reference.as_fd()).c_str()),
                _ if link.is_at(name) => break,
                _ => {}
            }
        }
        None
    }
}

/// `fchmod`, `fchown`, and the other calls that change the metadata of a descriptor's file.
#[inline]
pub fn change_open_file<T>(effect: Effect, fd: Descriptor, native: impl FnOnce() -> Result<T>) -> Result<T> {
    if read_only::forbids_change(fd) {
        return Err(Errno::ROFS);
    }
    let result = descriptors::pass(fd, native)?;
    if effect == Effect::ChangesOwner {
        backing::give_names_to_owner(fd.as_fd());
    }
    Ok(result)
}
