//! A queue that announces new files, whichever cloud it is in.

use async_trait::async_trait;
use moulin_types::Result;

use super::azure::StorageQueueSpec;
use super::pubsub::SubscriptionSpec;
use super::sqs::SqsSpec;
use crate::cloud::Cloud;

#[derive(Clone, PartialEq, Eq)]
pub enum QueueSpec {
    Sqs(SqsSpec),
    Azure(StorageQueueSpec),
    PubSub(SubscriptionSpec),
}

#[derive(Default)]
pub(crate) struct Message {
    pub id: String,
    /// What deleting it takes.
    pub receipt: String,
    pub body: String,
    /// Only Pub/Sub's are read.
    pub attributes: std::collections::HashMap<String, String>,
}

#[async_trait]
pub(crate) trait Queue: Send + Sync {
    /// The most messages that one receive gives.
    fn batch_size(&self) -> usize;

    /// With `wait`, the service may hold the request until there is a message.
    async fn receive(&self, wait: bool) -> Result<Vec<Message>>;

    /// Deletes what one receive gave.
    async fn delete(&self, messages: &[Message]) -> Result<()>;

    /// About how many messages are waiting, if the service tells.
    async fn backlog(&self) -> Result<Option<u64>>;
}

impl QueueSpec {
    pub(crate) fn cloud(&self) -> Cloud {
        match self {
            Self::Sqs(_) => Cloud::Aws,
            Self::Azure(_) => Cloud::Azure,
            Self::PubSub(_) => Cloud::Gcp,
        }
    }

    /// As SHOW PIPES gives it.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Sqs(queue) => queue.arn().to_string(),
            Self::Azure(_) => self.address(),
            Self::PubSub(subscription) => subscription.name.clone(),
        }
    }

    /// The same for every integration on one queue.
    pub(crate) fn address(&self) -> String {
        match self {
            Self::Sqs(queue) => queue.url.to_string(),
            Self::Azure(queue) => queue.url.to_string(),
            Self::PubSub(subscription) => subscription.url(),
        }
    }

    pub(crate) async fn open(&self) -> Result<Box<dyn Queue>> {
        Ok(match self {
            Self::Sqs(queue) => Box::new(queue.open().await),
            Self::Azure(queue) => Box::new(queue.open()?),
            Self::PubSub(subscription) => Box::new(subscription.clone()),
        })
    }
}
