//! Joins the compiler, the devices and the tuning database: which code a kernel gets, and when.
//!
//! An [`Engine`] finds or compiles the code of a kernel, [`script`] and [`model`] run programs on engines, and [`tune`] searches. A
//! [`Session`] offers all that to other programs.

pub mod calibration;
mod engine;
pub mod kernel_call;
pub mod model;
mod os;
pub mod probe;
pub mod process;
pub mod script;
mod session;
mod specialised;
pub mod strategy;
pub mod target;
pub mod text;
pub mod timing;
pub mod tune;
pub mod work;

pub use self::engine::{Engine, Event, Origin, Pinned, describe, relatives, untuned};
pub use self::os::survive_file_size_limit;
pub use self::session::{Compiled, Search, Session, Setup, Tuned};
pub use specialised::Specialised;
