//! What clients and keepers say, version 1. A connection carries one request and one reply.
//!
//! A message is 16 bytes: `shms`, the version, the verb, two zeros, and a little-endian id.
//! [`Verb::HoldToo`] adds 16 more: the scope and the token of a keeper.

use crate::Result;
use crate::format::KeeperId;
use crate::sys::Peer;
use crate::sys::text::Text;
use core::mem::MaybeUninit;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{IoSlice, IoSliceMut};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

const HEADER: [u8; 5] = *b"shms\x01";

/// What a message asks or answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Hold the attached memfd and make its anchor. It is dropped if it has no name at hang-up.
    Put,
    /// Like [`Verb::Put`], and also drop the memfd when the sender exits.
    PutUntilExit,
    /// Send an `O_PATH` descriptor of the memfd.
    Get,
    /// The request was carried out.
    Done,
    /// The request was not carried out.
    Refused,
    /// Free whatever has lost its name, and then hang up.
    Settle,
    /// The sender is exiting. If no segment is lost by it, the keeper answers [`Verb::Done`] and exits too. Otherwise
    /// it hangs up.
    Exiting,
    /// Hold the attached memfd too, for as long as its anchor with this other keeper has a name.
    HoldToo(KeeperId),
}

/// The verbs in the order of their codes, which start at 1. [`Verb::HoldToo`] has the next code.
const VERBS: [Verb; 7] =
    [Verb::Put, Verb::PutUntilExit, Verb::Get, Verb::Done, Verb::Refused, Verb::Settle, Verb::Exiting];
const HOLD_TOO: u8 = 8;

/// A request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// What it says.
    pub verb: Verb,
    /// The segment that it is about.
    pub id: u64,
}

/// A message, and what came with it.
pub struct Received {
    /// The message.
    pub message: Message,
    /// The descriptor that came with it.
    pub fd: Option<OwnedFd>,
    /// Who sent it. This is known only if both ends have set `SO_PASSCRED`.
    pub sender: Option<Peer>,
}

impl Message {
    /// The bytes to send.
    pub fn encode(self) -> Text<33> {
        let mut bytes = Text::of(&HEADER);
        bytes.push(&[VERBS.iter().position(|&verb| verb == self.verb).map_or(HOLD_TOO, |at| at as u8 + 1), 0, 0]);
        bytes.push(&self.id.to_le_bytes());
        if let Verb::HoldToo(home) = self.verb {
            bytes.push([home.scope.to_le_bytes(), home.token.to_le_bytes()].as_flattened());
        }
        bytes
    }

    /// Reads exactly one message.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let [code, 0, 0, numbers @ ..] = bytes.strip_prefix(&HEADER)? else { return None };
        let (verb, id) = match (*code, numbers.as_chunks()) {
            (HOLD_TOO, (&[id, scope, token], [])) => {
                (Verb::HoldToo(KeeperId { scope: u64::from_le_bytes(scope), token: u64::from_le_bytes(token) }), id)
            }
            (code, (&[id], [])) => (*VERBS.get(usize::from(code).wrapping_sub(1))?, id),
            _ => return None,
        };
        Some(Self { verb, id: u64::from_le_bytes(id) })
    }

    /// Sends the message, with `fd` attached if there is one. It never waits.
    pub fn send(self, socket: impl AsFd, fd: Option<BorrowedFd>) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if fd.is_some() {
            control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
        }
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        net::sendmsg(socket, &[IoSlice::new(self.encode().bytes())], &mut control, flags).map(drop)
    }

    /// Receives one message, and never waits. `None` stands for a hang-up or a malformed message.
    pub fn receive(socket: impl AsFd) -> Result<Option<Received>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1), ScmCredentials(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut bytes = [0; 33];
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let received = net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags)?;
        let (mut fd, mut sender) = (None, None);
        for extra in control.drain() {
            match extra {
                RecvAncillaryMessage::ScmRights(mut fds) => fd = fds.next(),
                RecvAncillaryMessage::ScmCredentials(who) => {
                    sender = Some(Peer { pid: who.pid.as_raw_pid() as u32, user: who.uid.as_raw() });
                }
                _ => {}
            }
        }
        let message = bytes.get(..received.bytes).and_then(Self::parse);
        Ok(message.map(|message| Received { message, fd, sender }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn version_1_stays_readable() {
        assert_eq!(Message::parse(b"shms\x01\x03\0\0\x0c\0\0\0\0\0\0\0"), Some(Message { verb: Verb::Get, id: 0xc }));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_damaged_message_is_refused_or_is_exactly_another(id in any::<u64>(), at in 0..16usize, damage in prop::collection::vec(0..9u8, 0..3)) {
            let message = Message { verb: if id % 2 == 0 { Verb::Get } else { Verb::HoldToo(KeeperId { scope: 1, token: id }) }, id };
            let mut bytes = message.encode().bytes().to_vec();
            prop_assert_eq!(Message::parse(&bytes), Some(message));
            bytes.splice(at..=at, damage);
            if let Some(other) = Message::parse(&bytes) {
                prop_assert_eq!(other.encode().bytes().to_vec(), bytes);
            }
        }
    }
}
