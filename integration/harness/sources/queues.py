"""The clouds' queues, and the events that their stores put there, spelled as the clouds' references do."""

import base64
import json
import uuid
from typing import Protocol
from urllib.parse import quote, quote_plus

from harness.services.aws import CREDENTIALS, AwsService
from harness.services.azure import ACCOUNT, Azurite
from harness.services.pubsub import PubSub


class EventQueue(Protocol):
    url: str

    def integration_sql(self, proxy: str | None = None) -> str:
        """The options of an integration on this queue. `proxy` is the URL of one to the queue's host."""

    def announce(self, bucket: str, key: str) -> None: ...


def through(proxy: str | None, url: str) -> str:
    return f"{proxy}/{url.split('/', 3)[3]}" if proxy else url


def s3_event(bucket: str, key: str, name: str = "ObjectCreated:Put") -> str:
    details = {"bucket": {"name": bucket}, "object": {"key": quote_plus(key, safe="/")}}
    return json.dumps({"Records": [{"eventSource": "aws:s3", "eventName": name, "s3": details}]})


class SqsQueue:
    def __init__(self, service: AwsService) -> None:
        self.client = service.client("sqs")
        # The long poll of a server that has been killed may still take a message, which then waits this long.
        attributes = {"VisibilityTimeout": "2"}
        created = self.client.create_queue(QueueName=f"q{uuid.uuid4().hex[:12]}", Attributes=attributes)
        self.url = f"{service.url}/{created['QueueUrl'].split('/', 3)[3]}"
        self.arn = self.attributes()["QueueArn"]

    def integration_sql(self, proxy: str | None = None) -> str:
        url = through(proxy, self.url)
        return f"TYPE = QUEUE NOTIFICATION_PROVIDER = AWS_SQS AWS_SQS_QUEUE_URL = '{url}' {CREDENTIALS}"

    def announce(self, bucket: str, key: str) -> None:
        self.send(s3_event(bucket, key))

    def send(self, body: str) -> None:
        self.client.send_message(QueueUrl=self.url, MessageBody=body)

    def attributes(self) -> dict[str, str]:
        return dict(self.client.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])["Attributes"])

    def length(self) -> int:
        """Counts the messages that have been received and not deleted, too."""
        attributes = self.attributes()
        return sum(int(attributes[f"ApproximateNumberOfMessages{kind}"]) for kind in ["", "NotVisible"])


class StorageQueue:
    def __init__(self, service: Azurite) -> None:
        self.service = service
        self.client = service.queue()
        self.url = f"{service.queue_url}/{self.client.queue_name}"

    def integration_sql(self, proxy: str | None = None) -> str:
        return (
            "TYPE = QUEUE NOTIFICATION_PROVIDER = AZURE_STORAGE_QUEUE "
            f"AZURE_STORAGE_QUEUE_PRIMARY_URI = '{through(proxy, self.url)}' {self.service.credentials_sql}"
        )

    def announce(self, bucket: str, key: str, api: str = "PutBlob", cloud_events: bool = False) -> None:
        kind, account = (
            "Microsoft.Storage.BlobCreated",
            f"/providers/Microsoft.Storage/storageAccounts/{ACCOUNT}",
        )
        event = {
            **(
                {"specversion": "1.0", "type": kind, "source": account}
                if cloud_events
                else {"eventType": kind, "topic": account}
            ),
            "subject": f"/blobServices/default/containers/{bucket}/blobs/{key}",
            "data": {"api": api, "url": f"https://{ACCOUNT}.blob.core.windows.net/{bucket}/{quote(key)}"},
        }
        self.send(base64.b64encode(json.dumps(event).encode()).decode())

    def send(self, body: str) -> None:
        self.client.send_message(body)

    def length(self) -> int:
        return int(self.client.get_queue_properties().approximate_message_count)


class Subscription:
    def __init__(self, service: PubSub) -> None:
        self.service = service
        self.url = service.url
        self.topic, self.name = service.subscription()

    def integration_sql(self, proxy: str | None = None) -> str:
        return (
            "TYPE = QUEUE NOTIFICATION_PROVIDER = GCP_PUBSUB "
            f"GCP_PUBSUB_SUBSCRIPTION_NAME = '{self.name}' ENDPOINT = '{proxy or self.url}'"
        )

    def announce(self, bucket: str, key: str) -> None:
        self.publish(
            {"eventType": "OBJECT_FINALIZE", "bucketId": bucket, "objectId": key, "payloadFormat": "NONE"}
        )

    def publish(self, attributes: dict[str, str]) -> None:
        self.service.call("POST", f"{self.topic}:publish", {"messages": [{"attributes": attributes}]})
