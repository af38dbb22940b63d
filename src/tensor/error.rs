use std::any::Any;
use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Front ends choose an exception class by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    General,
    Index,
    Value,
    Type,
    NotImplemented,
}

impl ErrorKind {
    /// The word that starts a message at the C boundary.
    pub fn class_name(self) -> &'static str {
        match self {
            Self::General => "MXNetError",
            Self::Index => "IndexError",
            Self::Value => "ValueError",
            Self::Type => "TypeError",
            Self::NotImplemented => "NotImplementedError",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
}

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    pub fn out_of_memory(bytes: usize) -> Self {
        crate::error!("out of memory: cannot allocate {bytes} bytes")
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts the operator, file or argument that the error is about before its cause.
    #[cold]
    pub fn within(self, place: impl fmt::Display) -> Self {
        let prefix = format!("{place}: ");
        if self.message.starts_with(&prefix) { self } else { Self::new(self.kind, prefix + &self.message) }
    }

    /// Runs `work`, and reports a panic in it as an error.
    pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
            .unwrap_or_else(|panic| Err(Self::from_panic(&*panic)))
    }

    fn from_panic(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        match text {
            Some("capacity overflow") => crate::error!("out of memory: a size exceeds the address space"),
            _ => crate::error!("internal error in mxide, please report it: {}", text.unwrap_or("no message")),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<std::collections::TryReserveError> for Error {
    fn from(_: std::collections::TryReserveError) -> Self {
        crate::error!("out of memory: a table cannot grow")
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::General, error)
    }
}

/// Makes an [`Error`] from a format string, after an optional [`ErrorKind`]: `error!(Index: "no row {row}")`.
#[macro_export]
macro_rules! error {
    ($kind:ident: $($format:tt)+) => { $crate::Error::new($crate::ErrorKind::$kind, format_args!($($format)+)) };
    ($($format:tt)+) => { $crate::error!(General: $($format)+) };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+)) };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::bail!($($error)+),
        }
    };
}
