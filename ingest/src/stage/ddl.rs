//! CREATE, DROP, SHOW and DESCRIBE for named stages.

use std::path::PathBuf;
use std::sync::Arc;

use moulin_engine::{Outcome, StatementContext, StatementKind, dated_text_columns, text_columns};
use moulin_formats::Property;
use moulin_sql::{Create, DropObject, Show};
use moulin_storage::ObjectKind;
use moulin_types::{Error, ObjectName, Options, Result, Rows, Value};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{LocalFiles, Stages};
use crate::load::CopyOptions;

#[derive(Serialize, Deserialize)]
pub(super) struct StageSpec {
    /// As typed; an internal stage has none.
    pub url: Option<String>,
    pub file_format: Option<Options>,
    pub copy_options: Options,
}

impl Stages {
    pub(super) fn create(&self, context: &StatementContext, create: &Create) -> Result<Outcome> {
        let mut options = create.options.clone();
        let url = options.take_text("URL")?;
        if let Some(url) = &url {
            LocalFiles::external(&folder_of_url(url)?, Arc::clone(&self.guard))?;
        }
        let file_format = context.take_file_format(&mut options, "FILE_FORMAT")?;
        let copy_options = options.take_nested("COPY_OPTIONS")?.unwrap_or_default();
        CopyOptions::parse(copy_options.clone())?;
        options.finish("STAGE")?;
        let spec = StageSpec { url, file_format, copy_options };
        context.create_object(ObjectKind::Stage, create, spec, |_, _| Ok(())).wait().inspect(|_| self.sweep())
    }

    pub(super) fn drop_stage(&self, context: &StatementContext, drop: &DropObject) -> Result<Outcome> {
        context.drop_object(ObjectKind::Stage, drop).wait().inspect(|_| self.sweep())
    }
}

/// No error quotes the URL, which may hold a secret.
pub(super) fn folder_of_url(text: &str) -> Result<PathBuf> {
    let invalid = || {
        Error::invalid(
            "A stage's URL must look like 'file:///absolute/folder/', with ? and # as %3F and %23.",
        )
    };
    let url = Url::parse(text).map_err(|_| invalid())?;
    if url.scheme() != "file" {
        return Err(Error::unsupported(format_args!("stages on {}://", url.scheme())));
    }
    // The parser would take `file:inbox` for `/inbox`.
    if url.query().is_some() || url.fragment().is_some() || !text.contains("://") {
        return Err(invalid());
    }
    url.to_file_path().map_err(|()| invalid())
}

pub(super) fn show(context: &StatementContext, show: &Show) -> Result<Outcome> {
    let columns = dated_text_columns(&[
        "name",
        "database_name",
        "schema_name",
        "url",
        "has_credentials",
        "has_encryption_key",
        "owner",
        "comment",
        "region",
        "type",
        "cloud",
        "notification_channel",
        "storage_integration",
        "endpoint",
        "owner_role_type",
        "directory_enabled",
    ]);
    context.show(ObjectKind::Stage, show, &columns, |_, listed| {
        let StageSpec { url, .. } = listed.object.definition()?;
        Ok(vec![
            listed.object.created_at.into(),
            listed.object.name.as_str().into(),
            listed.database.as_deref().into(),
            listed.schema.as_deref().into(),
            url.as_deref().unwrap_or_default().into(),
            "N".into(),
            "N".into(),
            listed.object.owner.as_str().into(),
            listed.comment(),
            Value::Null,
            if url.is_some() { "EXTERNAL" } else { "INTERNAL" }.into(),
            Value::Null,
            Value::Null,
            Value::Null,
            Value::Null,
            "ROLE".into(),
            "N".into(),
        ])
    })
}

pub(super) fn describe(context: &StatementContext, name: &ObjectName) -> Result<Outcome> {
    let StageSpec { url, file_format, copy_options } =
        context.resolve(ObjectKind::Stage, name)?.definition()?;
    let row = |cells: [&str; 5]| cells.map(Value::from).to_vec();
    let property_row = |parent, Property { name, value, default }| {
        row([parent, name, value.type_name(), &value.to_string(), &default.to_string()])
    };
    let mut rows = Vec::new();
    let file_format = file_format.unwrap_or_default();
    if file_format.get("FORMAT_NAME").is_some() {
        for (key, value) in file_format.iter() {
            let text = value.as_text().map_or_else(|| value.to_string(), str::to_owned);
            rows.push(row(["STAGE_FILE_FORMAT", key, "String", &text, ""]));
        }
    } else {
        let properties = context.file_format(file_format)?.properties();
        rows.extend(properties.into_iter().map(|property| property_row("STAGE_FILE_FORMAT", property)));
    }
    let properties = CopyOptions::parse(copy_options)?.properties();
    rows.extend(properties.into_iter().map(|property| property_row("STAGE_COPY_OPTIONS", property)));
    let urls = url.map(|url| serde_json::json!([url]).to_string()).unwrap_or_default();
    rows.push(row(["STAGE_LOCATION", "URL", "String", &urls, ""]));
    let columns =
        text_columns(&["parent_property", "property", "property_type", "property_value", "property_default"]);
    Ok(Outcome::rows(StatementKind::Describe, Rows::new(&columns, rows)?))
}
