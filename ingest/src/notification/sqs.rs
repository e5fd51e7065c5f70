//! Amazon SQS, and services that speak its protocol.

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, QueueAttributeName};
use moulin_types::{Error, Options, Result};
use serde_json::{Value, json};
use url::Url;

use super::options::{missing, take_public_url};
use super::sns::Arn;
use super::{Message, Queue};
use crate::cloud::Properties;
use crate::cloud::aws::{Identity, failure, region};

const URL_OPTION: &str = "AWS_SQS_QUEUE_URL";
const BATCH_MESSAGES: usize = 10;
const LONG_POLL_SECONDS: i32 = 20;
/// What other services than Amazon's expect in a signature.
const REGION_DEFAULT: &str = "us-east-1";

#[derive(Clone, PartialEq, Eq)]
pub struct SqsSpec {
    pub(super) url: Url,
    arn: Arn,
    identity: Identity,
}

pub(super) struct SqsQueue {
    client: Client,
    url: String,
}

impl SqsSpec {
    pub(super) fn take(options: &mut Options) -> Result<Self> {
        let url = take_public_url(options, URL_OPTION)?.ok_or_else(|| missing(URL_OPTION))?;
        let region = options.take_with("REGION", region)?;
        Self::new(url, region, Identity::take(options, "AWS_SQS_ROLE_ARN", "AWS_EXTERNAL_ID")?)
    }

    pub(super) fn new(url: Url, region: Option<String>, identity: Identity) -> Result<Self> {
        let mut path = url.path().rsplit('/').filter(|part| !part.is_empty()).map(str::to_owned);
        let (Some(name), Some(account)) = (path.next(), path.next()) else {
            return Err(Error::invalid(
                "A queue's URL must look like 'https://sqs.REGION.amazonaws.com/ACCOUNT/NAME'.",
            ));
        };
        let region =
            region.or_else(|| region_of(url.host_str()?)).unwrap_or_else(|| REGION_DEFAULT.to_owned());
        Ok(Self { arn: Arn::new("sqs", region, account, name), url, identity })
    }

    pub(super) fn arn(&self) -> &Arn {
        &self.arn
    }

    pub(super) fn properties(&self) -> Properties {
        let own = vec![(URL_OPTION, self.url.to_string()), ("AWS_SQS_ARN", self.arn.to_string())];
        [own, self.identity.properties()].concat()
    }

    /// For the other services of the queue's cloud. One that is not Amazon's serves them all at one address.
    pub(super) async fn sibling_config(&self, region: &str) -> SdkConfig {
        let origin = self.url.origin().ascii_serialization();
        let is_amazon = self.url.host_str().is_some_and(|host| amazon_labels(host).is_some());
        self.identity.config(region, (!is_amazon).then_some(&origin)).await
    }

    pub(super) async fn open(&self) -> SqsQueue {
        let config =
            self.identity.config(&self.arn.region, Some(&self.url.origin().ascii_serialization())).await;
        SqsQueue { client: Client::new(&config), url: self.url.to_string() }
    }
}

/// The labels in front of Amazon's domain.
fn amazon_labels(host: &str) -> Option<Vec<&str>> {
    let front = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"]
        .iter()
        .find_map(|domain| host.strip_suffix(domain))?;
    Some(front.split('.').collect())
}

fn region_of(host: &str) -> Option<String> {
    amazon_labels(host)?.windows(2).find_map(|pair| match *pair {
        ["sqs" | "sqs-fips", region] | [region, "queue"] => Some(region.to_owned()),
        _ => None,
    })
}

impl SqsQueue {
    pub(super) async fn send(&self, id: &str, body: &str) -> Result<()> {
        let fifo_id = self.url.ends_with(".fifo").then(|| id.to_owned());
        let request = self.client.send_message().queue_url(&self.url).message_body(body);
        let request = request.set_message_group_id(fifo_id.clone()).set_message_deduplication_id(fifo_id);
        request.send().await.map(drop).map_err(|error| failure("send to the queue", error))
    }

    /// Lets a bucket or topic send to the queue, keeping the rest of its policy.
    pub(super) async fn admit(&self, queue: &Arn, service: &str, sender: &str) -> Result<()> {
        let statement = json!({
            "Effect": "Allow",
            "Principal": {"Service": service},
            "Action": "sqs:SendMessage",
            "Resource": queue.to_string(),
            "Condition": {"ArnEquals": {"aws:SourceArn": sender}},
        });
        let policy = self.attribute(QueueAttributeName::Policy).await?;
        let Some(policy) = with_statement(policy.as_deref(), statement)? else { return Ok(()) };
        let request = self
            .client
            .set_queue_attributes()
            .queue_url(&self.url)
            .attributes(QueueAttributeName::Policy, policy);
        request.send().await.map(drop).map_err(|error| failure("set the queue's policy", error))
    }

    async fn attribute(&self, name: QueueAttributeName) -> Result<Option<String>> {
        let request = self.client.get_queue_attributes().queue_url(&self.url).attribute_names(name.clone());
        let reply = request.send().await.map_err(|error| failure("ask about the queue", error))?;
        Ok(reply.attributes.and_then(|mut attributes| attributes.remove(&name)))
    }
}

/// `None` if the policy has the statement already.
fn with_statement(policy: Option<&str>, statement: Value) -> Result<Option<String>> {
    let mut policy = match policy.filter(|text| !text.is_empty()) {
        Some(text) => {
            serde_json::from_str(text).map_err(|error| Error::io("read the queue's policy", error))?
        }
        None => serde_json::Map::from_iter([("Version".to_owned(), json!("2012-10-17"))]),
    };
    let mut statements = match policy.remove("Statement") {
        Some(Value::Array(statements)) => statements,
        lone => Vec::from_iter(lone),
    };
    if statements.contains(&statement) {
        return Ok(None);
    }
    statements.push(statement);
    policy.insert("Statement".to_owned(), statements.into());
    Ok(Some(Value::Object(policy).to_string()))
}

#[async_trait]
impl Queue for SqsQueue {
    fn batch_size(&self) -> usize {
        BATCH_MESSAGES
    }

    async fn receive(&self, wait: bool) -> Result<Vec<Message>> {
        let request =
            self.client.receive_message().queue_url(&self.url).max_number_of_messages(BATCH_MESSAGES as i32);
        let reply = request.wait_time_seconds(if wait { LONG_POLL_SECONDS } else { 0 }).send().await;
        let messages = reply.map_err(|error| failure("receive from the queue", error))?.messages;
        let message = |message: aws_sdk_sqs::types::Message| Message {
            id: message.message_id.unwrap_or_default(),
            receipt: message.receipt_handle.unwrap_or_default(),
            body: message.body.unwrap_or_default(),
            ..Message::default()
        };
        Ok(messages.into_iter().flatten().map(message).collect())
    }

    async fn delete(&self, messages: &[Message]) -> Result<()> {
        const DOING: &str = "delete from the queue";
        let entries = messages.iter().enumerate().map(|(index, message)| {
            DeleteMessageBatchRequestEntry::builder()
                .id(index.to_string())
                .receipt_handle(&message.receipt)
                .build()
        });
        let entries = entries.collect::<Result<_, _>>().map_err(Error::internal)?;
        let request = self.client.delete_message_batch().queue_url(&self.url).set_entries(Some(entries));
        let reply = request.send().await.map_err(|error| failure(DOING, error))?;
        reply.failed.first().map_or(Ok(()), |entry| Err(Error::io(DOING, &entry.code)))
    }

    async fn backlog(&self) -> Result<Option<u64>> {
        Ok(self
            .attribute(QueueAttributeName::ApproximateNumberOfMessages)
            .await?
            .and_then(|count| count.parse().ok()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_and_arn_come_from_the_url() {
        for (host, place) in [
            ("sqs.eu-west-1.amazonaws.com", "aws:sqs:eu-west-1"),
            ("eu-west-1.queue.amazonaws.com", "aws:sqs:eu-west-1"),
            ("queue.amazonaws.com", "aws:sqs:us-east-1"),
            ("vpce-1.sqs.us-gov-west-1.vpce.amazonaws.com", "aws-us-gov:sqs:us-gov-west-1"),
            ("sqs.cn-north-1.amazonaws.com.cn", "aws-cn:sqs:cn-north-1"),
            ("sqs.example.org", "aws:sqs:us-east-1"),
        ] {
            let spec = SqsSpec::new(format!("https://{host}/12/q").parse().unwrap(), None, Identity::SERVER);
            assert_eq!(spec.unwrap().arn.to_string(), format!("arn:{place}:12:q"));
        }
    }

    #[test]
    fn a_statement_joins_a_policy_once() {
        let policy =
            with_statement(Some(r#"{"Id": "x", "Statement": {"Sid": "old"}}"#), json!({"Sid": "new"}))
                .unwrap();
        let parsed: Value = serde_json::from_str(policy.as_deref().unwrap()).unwrap();
        assert_eq!(parsed, json!({"Id": "x", "Statement": [{"Sid": "old"}, {"Sid": "new"}]}));
        assert_eq!(with_statement(policy.as_deref(), json!({"Sid": "new"})), Ok(None));
    }
}
