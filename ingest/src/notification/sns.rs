//! Amazon SNS: a topic that passes a bucket's events on to a queue, or that takes error notifications.

use std::fmt;

use aws_sdk_sns::Client;
use moulin_engine::StatementContext;
use moulin_storage::Reader;
use moulin_types::{Error, Options, Result, excerpt};
use serde_json::json;

use super::options::required;
use super::sqs::SqsSpec;
use super::{QueueSpec, default_queue, inbound_queue};
use crate::cloud::aws::{self, Identity, failure};
use crate::cloud::{Cloud, Properties, take_endpoint};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Arn {
    pub(super) partition: String,
    service: &'static str,
    pub(super) region: String,
    account: String,
    name: String,
}

impl Arn {
    pub(super) fn new(service: &'static str, region: String, account: String, name: String) -> Self {
        let partition = match &region {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        };
        Self { partition: partition.to_owned(), service, region, account, name }
    }

    pub(crate) fn parse(text: &str, service: &'static str) -> Option<Self> {
        let parts: Vec<_> = text.split(':').collect();
        let ["arn", partition, found, region, account, name] = parts[..] else { return None };
        (found == service && !parts.contains(&"") && aws::region(region).is_some()).then(|| Self {
            partition: partition.to_owned(),
            service,
            region: region.to_owned(),
            account: account.to_owned(),
            name: name.to_owned(),
        })
    }
}

impl fmt::Display for Arn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, service, region, account, name } = self;
        write!(f, "arn:{partition}:{service}:{region}:{account}:{name}")
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct TopicSpec {
    arn: Arn,
    endpoint: Option<String>,
    identity: Identity,
}

impl TopicSpec {
    pub(super) fn take(options: &mut Options) -> Result<Self> {
        Ok(Self {
            arn: required(options, "AWS_SNS_TOPIC_ARN", |text| Arn::parse(text, "sns"))?,
            endpoint: take_endpoint(options)?,
            identity: Identity::take(options, "AWS_SNS_ROLE_ARN", "AWS_EXTERNAL_ID")?,
        })
    }

    pub(super) fn properties(&self) -> Properties {
        let mut properties = vec![("AWS_SNS_TOPIC_ARN", self.arn.to_string())];
        properties.extend(self.endpoint.as_ref().map(|endpoint| ("ENDPOINT", endpoint.clone())));
        [properties, self.identity.properties()].concat()
    }

    pub(super) async fn publish(&self, id: &str, body: &str) -> Result<()> {
        let client = Client::new(&self.identity.config(&self.arn.region, self.endpoint.as_deref()).await);
        let fifo_id = self.arn.name.ends_with(".fifo").then(|| id.to_owned());
        let request = client.publish().topic_arn(self.arn.to_string()).message(body);
        let request = request.set_message_group_id(fifo_id.clone()).set_message_deduplication_id(fifo_id);
        request.send().await.map(drop).map_err(|error| failure("publish to the topic", error))
    }
}

impl SqsSpec {
    /// Has the topic deliver to this queue. Doing so again changes nothing.
    pub(crate) async fn subscribe(&self, topic: &str) -> Result<()> {
        let client = Client::new(&self.sibling_config(&topic_arn(topic)?.region).await);
        self.open().await.admit(self.arn(), "sns.amazonaws.com", topic).await?;
        let request = client.subscribe().topic_arn(topic).protocol("sqs").endpoint(self.arn().to_string());
        request.send().await.map(drop).map_err(|error| failure("subscribe the queue to the topic", error))
    }
}

/// SYSTEM$GET_AWS_SNS_IAM_POLICY: what the topic's policy needs so that the queue's account may subscribe.
pub(crate) fn subscription_policy(
    context: &StatementContext,
    reader: &Reader,
    topic: &str,
    integration: Option<&str>,
) -> Result<String> {
    let topic = topic_arn(topic)?;
    let queue = match integration {
        Some(name) => Some(inbound_queue(context, reader, name)?),
        None => default_queue(context, reader, Cloud::Aws)?,
    };
    let Some(QueueSpec::Sqs(queue)) = queue else {
        return Err(Error::invalid(
            "There is no SQS queue to subscribe. Give its integration as the second argument, or create one \
             with DEFAULT_QUEUE = TRUE.",
        ));
    };
    let Arn { partition, account, .. } = queue.arn();
    let statement = json!({
        "Sid": "1",
        "Effect": "Allow",
        "Principal": {"AWS": format!("arn:{partition}:iam::{account}:root")},
        "Action": ["sns:Subscribe"],
        "Resource": [topic.to_string()],
        "Condition": {"StringEquals": {"sns:Endpoint": queue.arn().to_string()}},
    });
    Ok(json!({"Version": "2012-10-17", "Statement": [statement]}).to_string())
}

fn topic_arn(text: &str) -> Result<Arn> {
    Arn::parse(text, "sns").ok_or_else(|| {
        Error::invalid(format_args!("'{}' is not the ARN of an SNS topic.", excerpt(text.as_bytes())))
    })
}
