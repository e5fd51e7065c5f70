//! Notification integrations: the queues that announce new files, and the places that messages are sent to.

mod azure;
mod bucket;
mod email;
mod event;
mod functions;
mod options;
mod outbox;
mod pubsub;
mod queue;
mod sns;
mod sqs;
mod webhook;

use moulin_config::Settings;
use moulin_engine::StatementContext;
use moulin_sql::IntegrationType;
use moulin_storage::outbox::{Envelope, Letter};
use moulin_storage::{ObjectKind, Reader};
use moulin_types::{Error, Options, Result};

pub use bucket::connect_bucket;
pub(crate) use event::{ObjectEvent, read_events};
pub(crate) use functions::Functions;
pub(crate) use options::take_name;
pub(crate) use outbox::Outbox;
pub(crate) use queue::{Message, Queue, QueueSpec};
pub(crate) use sns::{Arn, subscription_policy};

use crate::cloud::{Cloud, Properties};
use crate::integration::{self, IntegrationSpec};
use azure::StorageQueueSpec;
use email::EmailSpec;
use options::required;
use pubsub::SubscriptionSpec;
use sns::TopicSpec;
use sqs::SqsSpec;
use webhook::WebhookSpec;

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum NotificationSpec {
    Inbound { queue: QueueSpec, is_default: bool },
    Outbound(Destination),
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Destination {
    Sns(TopicSpec),
    Sqs(SqsSpec),
    Webhook(WebhookSpec),
    Email(EmailSpec),
}

impl IntegrationSpec for NotificationSpec {
    const TYPE: IntegrationType = IntegrationType::Notification;

    fn parse(mut options: Options) -> Result<Self> {
        let spec = match required(&mut options, "TYPE", |text| Some(text.to_uppercase()))?.as_str() {
            "WEBHOOK" => Self::Outbound(Destination::Webhook(WebhookSpec::take(&mut options)?)),
            "EMAIL" => Self::Outbound(Destination::Email(EmailSpec::take(&mut options)?)),
            "QUEUE" => Self::take_queue(&mut options)?,
            other => {
                return Err(Error::unsupported(format_args!("notification integrations of TYPE = {other}")));
            }
        };
        options.finish("NOTIFICATION INTEGRATION")?;
        Ok(spec)
    }

    fn type_name(&self) -> String {
        match (self.provider_name(), self) {
            (Some(provider), _) => format!("QUEUE - {provider}"),
            (None, Self::Outbound(Destination::Email(_))) => "EMAIL".to_owned(),
            (None, _) => "WEBHOOK".to_owned(),
        }
    }

    fn properties(&self) -> Properties {
        let mut properties =
            Vec::from_iter(self.provider_name().map(|name| ("NOTIFICATION_PROVIDER", name.to_owned())));
        match self {
            Self::Inbound { is_default, .. } => {
                properties
                    .extend([("DIRECTION", "INBOUND".to_owned()), ("DEFAULT_QUEUE", is_default.to_string())]);
            }
            Self::Outbound(_) => properties.push(("DIRECTION", "OUTBOUND".to_owned())),
        }
        properties.extend(match self {
            Self::Inbound { queue: QueueSpec::Sqs(queue), .. } | Self::Outbound(Destination::Sqs(queue)) => {
                queue.properties()
            }
            Self::Inbound { queue: QueueSpec::Azure(queue), .. } => queue.properties(),
            Self::Inbound { queue: QueueSpec::PubSub(subscription), .. } => subscription.properties(),
            Self::Outbound(Destination::Sns(topic)) => topic.properties(),
            Self::Outbound(Destination::Webhook(webhook)) => webhook.properties(),
            Self::Outbound(Destination::Email(email)) => email.properties(),
        });
        properties
    }
}

impl NotificationSpec {
    fn take_queue(options: &mut Options) -> Result<Self> {
        let provider = required(options, "NOTIFICATION_PROVIDER", |text| Some(text.to_uppercase()))?;
        let direction = options.take_choice("DIRECTION", &["INBOUND", "OUTBOUND"])?;
        let queue = match (provider.as_str(), direction) {
            ("AWS_SNS", None | Some("OUTBOUND")) => {
                return Ok(Self::Outbound(Destination::Sns(TopicSpec::take(options)?)));
            }
            ("AWS_SQS", Some("OUTBOUND")) => {
                return Ok(Self::Outbound(Destination::Sqs(SqsSpec::take(options)?)));
            }
            ("AWS_SQS", _) => QueueSpec::Sqs(SqsSpec::take(options)?),
            ("AZURE_STORAGE_QUEUE", None | Some("INBOUND")) => {
                QueueSpec::Azure(StorageQueueSpec::take(options)?)
            }
            ("GCP_PUBSUB", None | Some("INBOUND")) => QueueSpec::PubSub(SubscriptionSpec::take(options)?),
            _ => {
                let direction =
                    direction.map(|direction| format!(" with DIRECTION = {direction}")).unwrap_or_default();
                return Err(Error::unsupported(format_args!(
                    "NOTIFICATION_PROVIDER = {provider}{direction}"
                )));
            }
        };
        Ok(Self::Inbound { queue, is_default: options.take_bool("DEFAULT_QUEUE")?.unwrap_or(false) })
    }

    fn provider_name(&self) -> Option<&'static str> {
        Some(match self {
            Self::Inbound { queue: QueueSpec::Sqs(_), .. } | Self::Outbound(Destination::Sqs(_)) => "AWS_SQS",
            Self::Inbound { queue: QueueSpec::Azure(_), .. } => "AZURE_STORAGE_QUEUE",
            Self::Inbound { queue: QueueSpec::PubSub(_), .. } => "GCP_PUBSUB",
            Self::Outbound(Destination::Sns(_)) => "AWS_SNS",
            Self::Outbound(Destination::Webhook(_) | Destination::Email(_)) => return None,
        })
    }
}

impl Destination {
    /// Success means that the service has taken the message.
    async fn send(&self, settings: &Settings, letter: &Letter) -> Result<()> {
        let (id, body) = (&letter.heading.id, &letter.body);
        match self {
            Self::Email(email) => email.send(settings, letter).await,
            Self::Sns(topic) => topic.publish(id, body).await,
            Self::Sqs(queue) => queue.open().await.send(id, body).await,
            Self::Webhook(webhook) => webhook.post(body).await,
        }
    }
}

pub(crate) fn inbound_queue(context: &StatementContext, reader: &Reader, name: &str) -> Result<QueueSpec> {
    integration::authorize(context, reader, name)?;
    match integration::find(reader, name)? {
        NotificationSpec::Inbound { queue, .. } => Ok(queue),
        NotificationSpec::Outbound(_) => Err(Error::invalid(format_args!(
            "Integration {name} sends notifications, and announces no files."
        ))),
    }
}

pub(crate) fn destination(reader: &Reader, name: &str) -> Result<Destination> {
    match integration::find(reader, name)? {
        NotificationSpec::Outbound(destination) => Ok(destination),
        NotificationSpec::Inbound { .. } => Err(Error::invalid(format_args!(
            "Integration {name} announces files. Notifications need e-mail, a webhook, or DIRECTION = OUTBOUND."
        ))),
    }
}

/// Fails unless the role may use the integration and it can take events, which name no recipient of their own.
pub(crate) fn check_for_events(owner: &StatementContext, reader: &Reader, name: &str) -> Result<()> {
    integration::authorize(owner, reader, name)?;
    match destination(reader, name)? {
        Destination::Email(email) => email.address(Envelope::default()).map(drop),
        _ => Ok(()),
    }
}

/// Of the enabled integrations that the role may use and that are marked as the cloud's default, the first by name.
pub(crate) fn default_queue(
    context: &StatementContext,
    reader: &Reader,
    cloud: Cloud,
) -> Result<Option<QueueSpec>> {
    Ok(reader.list_all(ObjectKind::Integration)?.iter().find_map(|object| {
        match integration::find(reader, &object.name) {
            Ok(NotificationSpec::Inbound { queue, is_default: true }) if queue.cloud() == cloud => {
                integration::authorize(context, reader, &object.name).is_ok().then_some(queue)
            }
            _ => None,
        }
    }))
}
