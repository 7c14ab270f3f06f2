//! Why a keeper has not answered.

use crate::Errno;

/// How an attempt to talk to a keeper has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoAnswer {
    /// Nobody listens. At a keeper's main socket this is proof that it has ended, since it listens before it has any
    /// link, and never starts again.
    NotListening,
    /// Its queue is full.
    Swamped,
    /// It has closed the connection, or has sent something that is not a message.
    HungUp,
    /// It has said nothing for too long. It may be stopped.
    Silent,
    /// A system call has failed for another reason.
    System(Errno),
}

/// For the errors of calls on a keeper's socket.
impl From<Errno> for NoAnswer {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::CONNREFUSED => Self::NotListening,
            Errno::AGAIN => Self::Swamped,
            Errno::CONNRESET | Errno::PIPE => Self::HungUp,
            _ => Self::System(errno),
        }
    }
}
