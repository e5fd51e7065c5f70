//! A Google Cloud Pub/Sub subscription, through its REST API.

use std::collections::HashMap;

use async_trait::async_trait;
use moulin_types::{Error, Options, Result, excerpt};
use serde::Deserialize;
use serde_json::{Value, json};

use super::options::required;
use super::{Message, Queue};
use crate::cloud::gcp::Identity;
use crate::cloud::{Properties, causes, failure, http, take_endpoint};

const NAME_OPTION: &str = "GCP_PUBSUB_SUBSCRIPTION_NAME";
const ENDPOINT_DEFAULT: &str = "https://pubsub.googleapis.com";
const BATCH_MESSAGES: usize = 500;

#[derive(Clone, PartialEq, Eq)]
pub struct SubscriptionSpec {
    pub(super) name: String,
    endpoint: Option<String>,
    /// An emulator takes none.
    identity: Option<Identity>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pulled {
    #[serde(default)]
    received_messages: Vec<Received>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Received {
    ack_id: String,
    message: Published,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Published {
    message_id: String,
    #[serde(default)]
    attributes: HashMap<String, String>,
}

impl SubscriptionSpec {
    pub(super) fn take(options: &mut Options) -> Result<Self> {
        let name = required(options, NAME_OPTION, |text| {
            let is_name = |part: &str| !part.is_empty() && !part.contains(['?', '#', ' ']);
            let parts: Vec<_> = text.split('/').collect();
            matches!(parts[..], ["projects", project, "subscriptions", name] if is_name(project) && is_name(name))
                .then(|| text.to_owned())
        })?;
        let endpoint = take_endpoint(options)?;
        // The server's own token never travels unencrypted.
        let anonymous = endpoint.as_ref().is_some_and(|url| url.starts_with("http:"))
            && options.get("CREDENTIALS").is_none();
        Ok(Self { name, endpoint, identity: (!anonymous).then(|| Identity::take(options)).transpose()? })
    }

    pub(super) fn properties(&self) -> Properties {
        let mut properties = vec![(NAME_OPTION, self.name.clone())];
        properties.extend(self.endpoint.as_ref().map(|endpoint| ("ENDPOINT", endpoint.clone())));
        properties.extend(self.identity.iter().flat_map(Identity::properties));
        properties
    }

    pub(super) fn url(&self) -> String {
        let endpoint = self.endpoint.as_deref().unwrap_or(ENDPOINT_DEFAULT);
        format!("{endpoint}/v1/{}", self.name.replace('%', "%25"))
    }

    /// `None` if the service said nothing in time.
    async fn call(&self, method: &str, doing: &str, body: Value) -> Result<Option<reqwest::Response>> {
        let mut request = http().post(format!("{}:{method}", self.url())).json(&body);
        if let Some(identity) = &self.identity
            && let Some(token) = identity.token().await?
        {
            request = request.bearer_auth(token);
        }
        match request.send().await {
            Ok(reply) if reply.status().is_success() => Ok(Some(reply)),
            Ok(reply) => {
                let (status, said) = (reply.status(), reply.json::<Value>().await.unwrap_or_default());
                let said = said["error"]["message"].as_str().unwrap_or_default();
                Err(failure(
                    doing,
                    matches!(status.as_u16(), 401 | 403),
                    format_args!("HTTP {status} {}", excerpt(said.as_bytes())),
                ))
            }
            Err(error) if error.is_timeout() && !error.is_connect() => Ok(None),
            Err(error) => Err(Error::io(doing, causes(&error))),
        }
    }
}

#[async_trait]
impl Queue for SubscriptionSpec {
    fn batch_size(&self) -> usize {
        BATCH_MESSAGES
    }

    async fn receive(&self, wait: bool) -> Result<Vec<Message>> {
        const DOING: &str = "pull from the subscription";
        let body = json!({"maxMessages": BATCH_MESSAGES, "returnImmediately": !wait});
        let reply = match self.call("pull", DOING, body).await? {
            Some(reply) => reply,
            // The service does not say how long it holds a pull, so only a quick one tells whether it is there.
            None if wait => return self.receive(false).await,
            None => return Err(Error::io(DOING, "no answer")),
        };
        let pulled: Pulled = reply.json().await.map_err(|error| Error::io(DOING, causes(&error)))?;
        let message = |Received { ack_id, message }| Message {
            id: message.message_id,
            receipt: ack_id,
            attributes: message.attributes,
            ..Message::default()
        };
        Ok(pulled.received_messages.into_iter().map(message).collect())
    }

    async fn delete(&self, messages: &[Message]) -> Result<()> {
        const DOING: &str = "acknowledge to the subscription";
        let ids: Vec<_> = messages.iter().map(|message| &message.receipt).collect();
        let reply = self.call("acknowledge", DOING, json!({"ackIds": ids})).await?;
        reply.map(drop).ok_or_else(|| Error::io(DOING, "no answer"))
    }

    /// Only Cloud Monitoring knows.
    async fn backlog(&self) -> Result<Option<u64>> {
        Ok(None)
    }
}
