//! The one error that crosses the wire.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The kind of an error, for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// The request is wrong in itself, and repeating it will not help.
    Invalid,
    /// There is no such record, or it belongs to another project.
    NotFound,
    /// The caller may not do this.
    Forbidden,
    /// The request contradicts something that is already there.
    Conflict,
    /// A field is over its size limit.
    TooLarge,
    /// The feed no longer holds the events after this cursor. Leave `after` out to start over.
    CursorExpired,
    /// Too much is waiting. Try again later.
    Busy,
    /// A service or its database does not answer. Try again later.
    Unavailable,
    /// A service has failed. Treat a code that you do not know as this one.
    #[serde(other)]
    Internal,
}

impl ErrorCode {
    /// The value of the `Nats-Service-Error-Code` header.
    pub fn http_status(self) -> u16 {
        match self {
            Self::Invalid => 400,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::Conflict => 409,
            Self::CursorExpired => 410,
            Self::TooLarge => 413,
            Self::Busy => 429,
            Self::Internal => 500,
            Self::Unavailable => 503,
        }
    }
}

/// Why a request was refused, or failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: ErrorCode,
    pub message: String,
    /// The path of the request's field that is at fault, such as `resources.cpu`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), field: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Invalid, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::NotFound, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Unavailable, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(ErrorCode::Internal, message.to_string())
    }

    /// An `invalid` error whose message starts with the field's path: "`cwd` must be absolute".
    pub fn field(field: &str, complaint: impl std::fmt::Display) -> Self {
        Self::invalid(format!("`{field}` {complaint}")).at(field)
    }

    pub fn at(self, field: &str) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, ErrorCode::Busy | ErrorCode::Unavailable)
    }
}

/// The body of a reply that is an error.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: Error,
}
