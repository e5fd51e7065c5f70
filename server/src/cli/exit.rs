//! The program's exit statuses.

use std::process::ExitCode;

use super::client::{Refusal, Trouble};

pub const HELP: &str = "\
Exit status:
  0    Success
  1    A statement, a load or the command failed
  2    Wrong arguments
  3    No server could be reached, or the connection was lost
  4    The sign-in was refused, or a privilege is missing
  5    status: something is failing. check: something is damaged
  6    status: something is behind or needs a look
  130  Interrupted";

/// The argument parser gives 2 by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Unreachable = 3,
    Denied = 4,
    Broken = 5,
    Degraded = 6,
    /// What shells report for a program that SIGINT ended.
    Interrupted = 130,
}

impl Exit {
    pub fn of(error: &anyhow::Error) -> Self {
        match (error.downcast_ref::<Trouble>(), error.downcast_ref::<Refusal>()) {
            (
                Some(
                    Trouble::Unreachable(_)
                    | Trouble::Lost(_)
                    | Trouble::Unavailable(_)
                    | Trouble::NoServer(_),
                ),
                _,
            ) => Self::Unreachable,
            (Some(Trouble::SignIn | Trouble::NoPassword), _) => Self::Denied,
            (Some(Trouble::Interrupted), _) => Self::Interrupted,
            (None, Some(refusal)) if refusal.is(moulin_types::ErrorCode::AccessDenied) => Self::Denied,
            (None, _) => Self::Failure,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
