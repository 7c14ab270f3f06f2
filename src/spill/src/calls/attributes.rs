//! Calls that act on a file by its path, such as `chmod`, `access` and `lutimes`.
//!
//! Left alone, some would act on our link, and the others could not follow it from another user or container.

use super::{links, spelling};
use crate::backing::{self, Attach};
use crate::format::Target;
use crate::moving::name_locks;
use crate::shm::descriptors::{self, births::ALL_DESCRIPTORS};
use crate::shm::{InShm, Link, Name};
use crate::sys::Descriptor;
use crate::{Result, sys};
use core::ffi::CStr;
use rustix::fd::AsFd;
use rustix::fs::OFlags;

/// The call, on the program's own path.
pub type Native<'a> = &'a dyn Fn() -> Result<isize>;
/// The same call on another path, following its links.
pub type OnFile<'a> = &'a dyn Fn(&CStr) -> Result<isize>;

/// A call that only reads. `follows` is whether it follows a link at the end of its path.
#[inline]
pub fn read(name: Name, follows: bool, native: Native, on_file: OnFile) -> Result<isize> {
    act(name, spelling::locate(name), follows, native, on_file)
}

/// A call that changes the file.
#[inline]
pub fn change(name: Name, follows: bool, native: Native, on_file: OnFile) -> Result<isize> {
    if spelling::descriptor_number(name).is_some() {
        return if descriptors::any_ever() { ALL_DESCRIPTORS.pass(native) } else { native() };
    }
    // One that would change our link would report success, so every path is looked at.
    match spelling::locate(name).or_else(|| (!follows).then(|| spelling::locate_link(name))?) {
        Some(inside) => name_locks::changing(&[links::key_of(inside, follows)], || {
            act(name, Some(inside), follows, native, on_file)
        }),
        None => act(name, None, follows, native, on_file),
    }
}

/// `truncate`.
#[inline]
pub fn truncate(name: Name, follows: bool, native: Native, on_file: OnFile) -> Result<isize> {
    match spelling::locate(name) {
        Some(inside) => name_locks::changing_interruptibly(&[links::key_of(inside, follows)], || {
            act(name, Some(inside), follows, native, on_file)
        }),
        None => change(name, follows, native, on_file),
    }
}

/// `chown`.
#[inline]
pub fn change_owner(name: Name, follows: bool, native: Native, on_file: OnFile) -> Result<isize> {
    let give_names = |name: Name| {
        let file = sys::open_reference(name.at, name.path);
        backing::give_names_to_owner(file.as_ref().map_or(name.at, AsFd::as_fd));
    };
    let changed = change(name, follows, native, &|path| on_file(path).inspect(|_| give_names(Name::new(path))));
    if changed.is_ok() && spelling::descriptor_number(name).is_some() {
        give_names(name);
    }
    changed
}

/// `fchown`.
#[inline]
pub fn change_owner_of_open<T>(fd: Descriptor, native: impl FnOnce() -> Result<T>) -> Result<T> {
    descriptors::pass(fd, native).inspect(|_| backing::give_names_to_owner(fd.as_fd()))
}

#[inline]
fn act(name: Name, inside: Option<InShm>, follows: bool, native: Native, on_file: OnFile) -> Result<isize> {
    inside.and_then(|name| act_if_spilled(name, on_file)).unwrap_or_else(|| match native() {
        Err(errno) if follows && links::may_have_hit_ours(name, errno) => {
            links::follow(name, &mut |name| act_if_spilled(name, on_file)).unwrap_or(Err(errno))
        }
        done => done,
    })
}

/// `None` if the name has not spilled, or its memory is out of reach.
#[inline(never)]
fn act_if_spilled(name: InShm, on_file: OnFile) -> Option<Result<isize>> {
    let link = Link::read(name).and_then(|_| Link::at(name))?;
    match (backing::attach(&link, OFlags::PATH), link.target()) {
        (Ok(Attach::Opened(_)), Target::File { .. }) if !sys::has_proc() => Some(on_file(link.text.c_str())),
        (Ok(Attach::Opened(reference)), _) => Some(on_file(sys::proc_path(reference.as_fd()).c_str())),
        _ if !link.is_at(name) => act_if_spilled(name, on_file),
        _ => None,
    }
}
