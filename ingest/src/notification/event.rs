//! Reads the storage events in a queue's message, in any of the clouds' shapes.
//!
//! Only an object's name is taken from an event. Its size and version may be out of date by the time that
//! the event arrives, so whoever acts on it asks the store.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::Message;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ObjectEvent {
    /// The bucket or container.
    pub bucket: String,
    /// Where a service does not say how it spells names, every reading. A wrong one names no object.
    pub names: Vec<String>,
    /// False if the object was removed, or only begun.
    pub finished: bool,
}

/// `None` for junk. A service's test message, or an event that changes no object, gives no events.
pub(crate) fn read_events(message: &Message) -> Option<Vec<ObjectEvent>> {
    let attribute = |name| message.attributes.get(name).map(String::as_str);
    if let Some(kind) = attribute("eventType") {
        let (bucket, name) = (attribute("bucketId")?, attribute("objectId")?);
        return Some(match kind {
            "OBJECT_FINALIZE" => vec![event(bucket, [name.to_owned()], true)],
            "OBJECT_DELETE" | "OBJECT_ARCHIVE" => vec![event(bucket, [name.to_owned()], false)],
            _ => Vec::new(),
        });
    }
    let body = message.body.trim();
    let json = serde_json::from_str(body)
        .ok()
        .or_else(|| serde_json::from_slice(&STANDARD.decode(body).ok()?).ok())?;
    events_in(&json)
}

fn events_in(json: &Value) -> Option<Vec<ObjectEvent>> {
    if let Some(batch) = json.as_array().filter(|batch| !batch.is_empty()) {
        return any_of(batch, events_in);
    }
    if let Some(records) = json["Records"].as_array() {
        return any_of(records, s3_record);
    }
    match (json["Type"].as_str(), json["source"].as_str(), json["Event"].as_str()) {
        (Some("Notification"), ..) => events_in(&serde_json::from_str(json["Message"].as_str()?).ok()?),
        (_, Some("aws.s3"), _) => event_bridge(json),
        (.., Some("s3:TestEvent")) => Some(Vec::new()),
        _ => event_grid(json),
    }
}

/// One unreadable item does not cost the others their events.
fn any_of(items: &[Value], read: impl Fn(&Value) -> Option<Vec<ObjectEvent>>) -> Option<Vec<ObjectEvent>> {
    items.iter().filter_map(read).reduce(|mut all, more| {
        all.extend(more);
        all
    })
}

fn s3_record(record: &Value) -> Option<Vec<ObjectEvent>> {
    let name = record["eventName"].as_str()?;
    let (bucket, key) = (record["s3"]["bucket"]["name"].as_str()?, record["s3"]["object"]["key"].as_str()?);
    // MinIO puts `s3:` in front.
    let finished = match name.trim_start_matches("s3:").split(':').next()? {
        "ObjectCreated" => true,
        "ObjectRemoved" | "LifecycleExpiration" => false,
        _ => return Some(Vec::new()),
    };
    Some(vec![event(bucket, [form_decoded(key)?], finished)])
}

fn event_bridge(json: &Value) -> Option<Vec<ObjectEvent>> {
    let finished = match json["detail-type"].as_str()? {
        "Object Created" => true,
        "Object Deleted" => false,
        _ => return Some(Vec::new()),
    };
    let (bucket, key) =
        (json["detail"]["bucket"]["name"].as_str()?, json["detail"]["object"]["key"].as_str()?);
    Some(vec![event(
        bucket,
        [Some(key.to_owned()), form_decoded(key), decoded(key)].into_iter().flatten(),
        finished,
    )])
}

/// Event Grid's own schema and CloudEvents differ only in what they call the type.
fn event_grid(json: &Value) -> Option<Vec<ObjectEvent>> {
    let kind = json["eventType"].as_str().or(json["type"].as_str())?.strip_prefix("Microsoft.Storage.")?;
    let data = &json["data"];
    let finished = match kind {
        "BlobCreated" => !matches!(data["api"].as_str(), Some("CreateFile" | "SftpCreate" | "SftpWrite")),
        "BlobRenamed" => true,
        "BlobDeleted" => false,
        _ => return Some(Vec::new()),
    };
    let subject = json["subject"].as_str()?.strip_prefix("/blobServices/default/containers/")?;
    let (container, name) = subject.split_once("/blobs/")?;
    let readings = |url: &str| {
        let path = data[url]
            .as_str()
            .and_then(|url| Some(url.split_once("://")?.1.split_once(&format!("/{container}/"))?.1));
        path.into_iter().flat_map(|path| [Some(path.to_owned()), decoded(path)]).flatten().collect::<Vec<_>>()
    };
    let names = [vec![name.to_owned()], readings("url"), readings("destinationUrl")].concat();
    let renamed_from = Some(readings("sourceUrl")).filter(|names| !names.is_empty());
    Some(Vec::from_iter(
        renamed_from
            .map(|names| event(container, names, false))
            .into_iter()
            .chain([event(container, names, finished)]),
    ))
}

fn event(bucket: &str, names: impl IntoIterator<Item = String>, finished: bool) -> ObjectEvent {
    let mut names = Vec::from_iter(names);
    names.sort_unstable();
    names.dedup();
    ObjectEvent { bucket: bucket.to_owned(), names, finished }
}

fn decoded(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(String::from)
}

fn form_decoded(text: &str) -> Option<String> {
    decoded(&text.replace('+', " "))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn read(body: impl ToString) -> Option<Vec<ObjectEvent>> {
        read_events(&Message { body: body.to_string(), ..Message::default() })
    }

    fn one(name: &str, finished: bool) -> Option<Vec<ObjectEvent>> {
        Some(vec![event("b", [name.to_owned()], finished)])
    }

    fn record(kind: &str, key: &str) -> Value {
        json!({"eventName": kind, "s3": {"bucket": {"name": "b"}, "object": {"key": key}}})
    }

    fn blob(type_key: &str, kind: &str, api: &str) -> Value {
        json!({
            type_key: format!("Microsoft.Storage.{kind}"),
            "subject": "/blobServices/default/containers/b/blobs/d/blobs/a.csv",
            "data": {"api": api, "url": "https://b.dfs.core.windows.net/b/d/blobs/a.csv"},
        })
    }

    #[test]
    fn s3_events_are_read_bare_or_wrapped() {
        let direct = json!({"Records": [7, record("ObjectCreated:Put", "d%3D1/a+b%2Bc.csv")]});
        assert_eq!(read(&direct), one("d=1/a b+c.csv", true));
        assert_eq!(read(json!({"Type": "Notification", "Message": direct.to_string()})), read(&direct));
        assert_eq!(read(json!({"Records": [record("s3:ObjectRemoved:Delete", "a")]})), one("a", false));
        assert_eq!(read(json!({"Records": [record("ObjectTagging:Put", "a")]})), Some(vec![]));
        assert_eq!(read(json!({"Service": "Amazon S3", "Event": "s3:TestEvent"})), Some(vec![]));
    }

    #[test]
    fn an_event_bridge_key_is_tried_as_it_is_and_decoded() {
        let detail = json!({"bucket": {"name": "b"}, "object": {"key": "a+b%2B"}});
        let events = read(json!({"source": "aws.s3", "detail-type": "Object Created", "detail": detail}));
        assert_eq!(events.unwrap()[0].names, ["a b+", "a+b%2B", "a+b+"]);
    }

    #[test]
    fn both_azure_schemas_are_read_in_base64_or_not() {
        for type_key in ["eventType", "type"] {
            let closed = blob(type_key, "BlobCreated", "FlushWithClose");
            assert_eq!(read(&closed), one("d/blobs/a.csv", true));
            assert_eq!(read(STANDARD.encode(json!([closed]).to_string())), one("d/blobs/a.csv", true));
            assert_eq!(read(blob(type_key, "BlobCreated", "CreateFile")), one("d/blobs/a.csv", false));
            assert_eq!(read(blob(type_key, "BlobTierChanged", "SetBlobTier")), Some(vec![]));
        }
    }

    #[test]
    fn anything_else_is_junk() {
        let deep = "[".repeat(100_000);
        for body in [
            "",
            "hello",
            "7",
            "[]",
            "{}",
            r#"{"Records": [{}]}"#,
            r#"{"Type": "Notification", "Message": "x"}"#,
            &deep,
        ] {
            assert_eq!(read(body), None, "{body:.40}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_form_encoded_key_is_read_back(key in r"[ +%/=&2B\PC]{1,20}") {
            let encoded: String = url::form_urlencoded::byte_serialize(key.as_bytes()).collect();
            prop_assert_eq!(read(json!({"Records": [record("ObjectCreated:Copy", &encoded)]})), one(&key, true));
        }
    }
}
