//! Errors, in the form that OpenAI's clients read.

use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::json_reply;

/// A parser's message may quote the request, at any length.
const MOST_CHARACTERS: usize = 400;

/// Why a request gets no answer.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    message: String,
    /// The field of the request that is at fault.
    param: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string().chars().take(MOST_CHARACTERS).collect(), param: None }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// Blames a field of the request.
    pub fn of(self, param: impl Display) -> Self {
        Self { message: format!("{param}: {}", self.message), param: Some(param.to_string()), ..self }
    }

    pub fn json(&self) -> String {
        let (kind, code) = match self.status {
            StatusCode::UNAUTHORIZED => ("invalid_request_error", Some("invalid_api_key")),
            StatusCode::TOO_MANY_REQUESTS => ("rate_limit_error", Some("rate_limit_exceeded")),
            status if status.is_server_error() => ("server_error", None),
            _ => ("invalid_request_error", None),
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": code}})
            .to_string()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, json_reply(self.json())).into_response();
        let mut add = |name, value| _ = response.headers_mut().insert(name, HeaderValue::from_static(value));
        match self.status {
            StatusCode::TOO_MANY_REQUESTS => add(header::RETRY_AFTER, "1"),
            StatusCode::BAD_REQUEST => {}
            // These may leave a body unread, and then no other request can follow it.
            status if status.is_client_error() => add(header::CONNECTION, "close"),
            _ => {}
        }
        if self.status == StatusCode::UNAUTHORIZED {
            add(header::WWW_AUTHENTICATE, "Bearer");
        }
        response
    }
}
