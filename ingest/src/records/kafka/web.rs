//! One bounded HTTP call, to a schema registry or an OAuth server.

use std::time::Duration;

use moulin_types::{Error, Result};
use reqwest::{RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;

use crate::cloud;

const TIMEOUT: Duration = Duration::from_secs(10);
const BODY_BYTES_MAX: usize = 16 << 20;

pub(super) struct Answer {
    doing: &'static str,
    pub status: StatusCode,
    pub body: Vec<u8>,
}

/// `doing` completes "Failed to ...". Every error is transient. Blocks.
pub(super) fn call(request: RequestBuilder, doing: &'static str) -> Result<Answer> {
    let failed = |error: reqwest::Error| Error::io(doing, cloud::causes(&error));
    cloud::block_on(async {
        let mut response = request.timeout(TIMEOUT).send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > BODY_BYTES_MAX {
                return Err(Error::io(doing, "the answer is longer than 16 MiB"));
            }
        }
        Ok(Answer { doing, status: response.status(), body })
    })
}

impl Answer {
    /// Errors do not quote the body, which may hold a token.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        if !self.status.is_success() {
            return Err(Error::io(self.doing, format_args!("it answered {}", self.status)));
        }
        serde_json::from_slice(&self.body)
            .map_err(|_| Error::io(self.doing, "its answer is not the JSON expected"))
    }
}
