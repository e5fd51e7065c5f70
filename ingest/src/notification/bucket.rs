//! Has an S3 bucket send its events to an SQS queue.

use aws_sdk_s3::Client;
use aws_sdk_s3::types::{
    Event, FilterRule, FilterRuleName, NotificationConfiguration, NotificationConfigurationFilter,
    QueueConfiguration, S3KeyFilter,
};
use moulin_types::{Error, Result};
use percent_encoding::percent_decode_str;
use url::{Url, form_urlencoded};
use uuid::Uuid;

use super::sqs::SqsSpec;
use crate::cloud::aws::{Identity, failure};
use crate::cloud::{Cloud, CloudUrl};

const ID_PREFIX: &str = "moulin-";

/// Wires `s3://bucket/prefix` to the queue, with the AWS identity of this process, and keeps the bucket's
/// other notifications. False if it was wired already.
pub async fn connect_bucket(location: &str, queue_url: &str, region: Option<String>) -> Result<bool> {
    let location = CloudUrl::parse(location).ok().filter(|url| url.cloud == Cloud::Aws);
    let location =
        location.ok_or_else(|| Error::refusal("The location must look like s3://bucket/prefix."))?;
    let (bucket, prefix) = (location.bucket.as_str(), location.path.as_str());
    let url = Url::parse(queue_url).map_err(|error| Error::refusal(format!("The queue's URL: {error}.")))?;
    let queue = SqsSpec::new(url, region, Identity::SERVER)?;
    let arn = queue.arn().to_string();
    // S3 sends only to queues of the bucket's own region.
    let shared = queue.sibling_config(&queue.arn().region).await;
    let config = aws_sdk_s3::config::Builder::from(&shared).force_path_style(shared.endpoint_url().is_some());
    let client = Client::from_conf(config.build());

    let old = client.get_bucket_notification_configuration().bucket(bucket).send().await;
    let old = old.map_err(|error| failure("read the bucket's notifications", error))?;
    let mut queues = old.queue_configurations().to_vec();
    let covers = |other: &QueueConfiguration| {
        other.queue_arn == arn
            && other.events.contains(&Event::S3ObjectCreated)
            && prefix.starts_with(&rule(other.filter(), FilterRuleName::Prefix))
            && rule(other.filter(), FilterRuleName::Suffix).is_empty()
    };
    let wired = queues.iter().any(covers);
    if !wired {
        // An earlier run for a folder below this one is now part of it.
        queues.retain(|other| {
            !(other.queue_arn == arn
                && other.id().is_some_and(|id| id.starts_with(ID_PREFIX))
                && rule(other.filter(), FilterRuleName::Prefix).starts_with(prefix))
        });
        let others = queues.iter().map(|other| (other.queue_arn(), other.events(), other.filter()));
        let others = others
            .chain(
                old.topic_configurations()
                    .iter()
                    .map(|other| (other.topic_arn(), other.events(), other.filter())),
            )
            .chain(
                old.lambda_function_configurations()
                    .iter()
                    .map(|other| (other.lambda_function_arn(), other.events(), other.filter())),
            );
        let events = free_events(prefix, &others.collect::<Vec<_>>())?;
        queues.push(configuration(&arn, prefix, events)?);
    }

    let bucket_arn = format!("arn:{}:s3:::{bucket}", queue.arn().partition);
    queue.open().await.admit(queue.arn(), "s3.amazonaws.com", &bucket_arn).await?;
    if wired {
        return Ok(false);
    }
    let new = NotificationConfiguration::builder()
        .set_queue_configurations(Some(queues))
        .set_topic_configurations(old.topic_configurations)
        .set_lambda_function_configurations(old.lambda_function_configurations)
        .set_event_bridge_configuration(old.event_bridge_configuration);
    let request =
        client.put_bucket_notification_configuration().bucket(bucket).notification_configuration(new.build());
    request.send().await.map(|_| true).map_err(|error| failure("set the bucket's notifications", error))
}

/// A destination, its events and its filter.
type Taker<'a> = (&'a str, &'a [Event], Option<&'a NotificationConfigurationFilter>);

/// S3 sends each event of an object to one place only. Pipes need creations; removals are taken if free.
fn free_events(prefix: &str, others: &[Taker]) -> Result<Vec<Event>> {
    let taker = |kind: &str| {
        others.iter().find(|(_, events, filter)| {
            let other = rule(*filter, FilterRuleName::Prefix);
            (other.starts_with(prefix) || prefix.starts_with(&other))
                && events.iter().any(|event| event.as_str().starts_with(kind))
        })
    };
    if let Some((arn, ..)) = taker("s3:ObjectCreated") {
        return Err(Error::refusal(format!(
            "The bucket already announces new objects there to {arn}, and S3 allows only one destination. \
                 Send them to an SNS topic, and give the pipe that AWS_SNS_TOPIC."
        )));
    }
    Ok([Some(Event::S3ObjectCreated), taker("s3:ObjectRemoved").is_none().then_some(Event::S3ObjectRemoved)]
        .into_iter()
        .flatten()
        .collect())
}

/// The rule's value, decoded; empty if there is none. S3 gives the names back capitalised.
fn rule(filter: Option<&NotificationConfigurationFilter>, name: FilterRuleName) -> String {
    let mut rules =
        filter.and_then(NotificationConfigurationFilter::key).into_iter().flat_map(S3KeyFilter::filter_rules);
    let found = rules
        .find(|rule| rule.name().is_some_and(|found| found.as_str().eq_ignore_ascii_case(name.as_str())));
    let value = found.and_then(FilterRule::value).unwrap_or_default().replace('+', " ");
    percent_decode_str(&value).decode_utf8_lossy().into_owned()
}

fn configuration(queue_arn: &str, prefix: &str, events: Vec<Event>) -> Result<QueueConfiguration> {
    // Filters are compared with keys as events spell them.
    let parts =
        prefix.split('/').map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
    let rule = FilterRule::builder().name(FilterRuleName::Prefix).value(parts.collect::<Vec<_>>().join("/"));
    let filter = NotificationConfigurationFilter::builder()
        .key(S3KeyFilter::builder().filter_rules(rule.build()).build());
    QueueConfiguration::builder()
        .id(format!("{ID_PREFIX}{}", Uuid::new_v4()))
        .queue_arn(queue_arn)
        .set_events(Some(events))
        .set_filter((!prefix.is_empty()).then(|| filter.build()))
        .build()
        .map_err(Error::internal)
}
