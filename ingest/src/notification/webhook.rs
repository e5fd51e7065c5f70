//! A webhook that takes notifications. Its URL, headers and template may all hold secrets.

use moulin_types::{Error, Options, Result};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::options::{missing, take_url};
use crate::cloud::{HIDDEN, Properties, causes, http};

pub(super) const MESSAGE_PLACEHOLDER: &str = "SNOWFLAKE_WEBHOOK_MESSAGE";
pub(super) const SECRET_PLACEHOLDER: &str = "SNOWFLAKE_WEBHOOK_SECRET";

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct WebhookSpec {
    url: Url,
    headers: HeaderMap,
    template: Option<String>,
}

impl WebhookSpec {
    pub(super) fn take(options: &mut Options) -> Result<Self> {
        let url = take_url(options, "WEBHOOK_URL")?.ok_or_else(|| missing("WEBHOOK_URL"))?;
        let invalid = || {
            Error::invalid("WEBHOOK_HEADERS must look like ('Name' = 'value', ..), with valid HTTP headers.")
        };
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in
            options.take_nested("WEBHOOK_HEADERS").map_err(|_| invalid())?.unwrap_or_default()
        {
            let value =
                value.as_text().and_then(|text| HeaderValue::from_str(text).ok()).ok_or_else(invalid)?;
            headers.insert(HeaderName::try_from(name).map_err(|_| invalid())?, value);
        }
        let template = options.take_text("WEBHOOK_BODY_TEMPLATE");
        let template = template.map_err(|_| Error::invalid("WEBHOOK_BODY_TEMPLATE must be a string."))?;
        Ok(Self { url, headers, template })
    }

    pub(super) fn properties(&self) -> Properties {
        let names: Vec<_> = self.headers.keys().map(HeaderName::as_str).collect();
        vec![
            ("WEBHOOK_URL", format!("{}/{HIDDEN}", self.url.origin().ascii_serialization())),
            ("WEBHOOK_HEADERS", names.join(", ")),
            ("WEBHOOK_BODY_TEMPLATE", if self.template.is_some() { HIDDEN } else { "" }.to_owned()),
        ]
    }

    pub(super) async fn post(&self, message: &str) -> Result<()> {
        const DOING: &str = "call the webhook";
        // The placeholder stands inside a JSON string, which a file's name must not break out of.
        let quoted = serde_json::Value::from(message).to_string();
        let body = self.template.as_ref().map_or_else(
            || message.to_owned(),
            |template| template.replace(MESSAGE_PLACEHOLDER, &quoted[1..quoted.len() - 1]),
        );
        let reply = http().post(self.url.clone()).headers(self.headers.clone()).body(body).send().await;
        match reply.map_err(|error| Error::io(DOING, causes(&error.without_url())))?.status() {
            status if status.is_success() => Ok(()),
            status => Err(Error::io(DOING, format_args!("it answered {status}"))),
        }
    }
}
