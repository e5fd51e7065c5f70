//! An Azure Storage Queue, to which Event Grid delivers.

use async_trait::async_trait;
use azure_storage_queue::models::{
    QueueClientGetPropertiesResultHeaders, QueueClientReceiveMessagesOptions, ReceivedMessage,
};
use azure_storage_queue::{QueueClient, QueueClientOptions};
use futures::future::join_all;
use moulin_types::{Options, Result};
use url::Url;

use super::options::{missing, take_public_url};
use super::{Message, Queue};
use crate::cloud::Properties;
use crate::cloud::azure::{Identity, client_options, failure};

const URL_OPTION: &str = "AZURE_STORAGE_QUEUE_PRIMARY_URI";
const BATCH_MESSAGES: usize = 32;

#[derive(Clone, PartialEq, Eq)]
pub struct StorageQueueSpec {
    pub(super) url: Url,
    identity: Identity,
}

impl StorageQueueSpec {
    pub(super) fn take(options: &mut Options) -> Result<Self> {
        let url = take_public_url(options, URL_OPTION)?.ok_or_else(|| missing(URL_OPTION))?;
        Ok(Self { url, identity: Identity::take(options)? })
    }

    pub(super) fn properties(&self) -> Properties {
        [vec![(URL_OPTION, self.url.to_string())], self.identity.properties()].concat()
    }

    pub(super) fn open(&self) -> Result<QueueClient> {
        let (url, credential) = self.identity.authorize(self.url.clone())?;
        let options =
            QueueClientOptions { client_options: client_options(), ..QueueClientOptions::default() };
        QueueClient::new(url, credential, Some(options)).map_err(|error| failure("reach the queue", error))
    }
}

#[async_trait]
impl Queue for QueueClient {
    fn batch_size(&self) -> usize {
        BATCH_MESSAGES
    }

    /// The service has no long polls.
    async fn receive(&self, _wait: bool) -> Result<Vec<Message>> {
        let options = QueueClientReceiveMessagesOptions {
            number_of_messages: Some(BATCH_MESSAGES as i32),
            ..Default::default()
        };
        let reply = self.receive_messages(Some(options)).await.and_then(|reply| reply.into_model());
        let messages = reply.map_err(|error| failure("receive from the queue", error))?.items;
        let message = |message: ReceivedMessage| Message {
            id: message.message_id.unwrap_or_default(),
            receipt: message.pop_receipt.unwrap_or_default(),
            body: message.message_text.unwrap_or_default(),
            ..Message::default()
        };
        Ok(messages.into_iter().flatten().map(message).collect())
    }

    async fn delete(&self, messages: &[Message]) -> Result<()> {
        let deletions =
            messages.iter().map(|message| self.delete_message(&message.id, &message.receipt, None));
        let outcome = join_all(deletions).await.into_iter().try_for_each(|reply| reply.map(drop));
        outcome.map_err(|error| failure("delete from the queue", error))
    }

    async fn backlog(&self) -> Result<Option<u64>> {
        let count = self.get_properties(None).await.and_then(|reply| reply.approximate_messages_count());
        Ok(count
            .map_err(|error| failure("ask about the queue", error))?
            .and_then(|count| count.try_into().ok()))
    }
}
