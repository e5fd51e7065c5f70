//! A file format: its type and options, checked once so that reading a file cannot find them wrong.

use moulin_types::{BinaryFormat, Error, FormatModel, OptionValue, Options, Result, TextFormats};

use crate::binary::{BinaryOptions, BinaryType};
use crate::compression::Compression;
use crate::csv::CsvOptions;
use crate::encoding::Encoding;
use crate::json::JsonOptions;
use crate::xml::XmlOptions;
use crate::{Property, PropertyValue};

/// The default is CSV with Snowflake's defaults.
#[derive(Clone, Debug)]
pub struct FileFormat {
    pub(crate) syntax: Syntax,
    pub(crate) compression: Compression,
    pub(crate) skip_byte_order_mark: bool,
    /// Names unloaded files, and plays no part in loading.
    pub(crate) file_extension: String,
    date: Option<FormatModel>,
    time: Option<FormatModel>,
    timestamp: Option<FormatModel>,
    binary: BinaryFormat,
}

#[derive(Clone, Debug)]
pub(crate) enum Syntax {
    Csv(CsvOptions),
    Json(JsonOptions),
    Xml(XmlOptions),
    Binary(BinaryOptions),
}

impl FileFormat {
    /// Reads `TYPE` and that type's options. Any other option is an error.
    pub fn from_options(mut options: Options) -> Result<Self> {
        let syntax = match options.take_word("TYPE")?.as_deref().unwrap_or("CSV") {
            "CSV" => Syntax::Csv(CsvOptions::take(&mut options)?),
            "JSON" => Syntax::Json(JsonOptions::take(&mut options)?),
            "AVRO" => return Self::binary(BinaryType::Avro, options),
            "ORC" => return Self::binary(BinaryType::Orc, options),
            "PARQUET" => return Self::binary(BinaryType::Parquet, options),
            "PROTOBUF" => return Self::binary(BinaryType::Protobuf, options),
            "XML" => Syntax::Xml(XmlOptions::take(&mut options)?),
            "CUSTOM" => return Err(Error::unsupported("TYPE = CUSTOM")),
            name => return Err(OptionValue::Word(name.to_owned()).invalid_for("TYPE")),
        };
        let mut format = Self {
            compression: options.take_with("COMPRESSION", Compression::from_name)?.unwrap_or_default(),
            skip_byte_order_mark: options.take_bool("SKIP_BYTE_ORDER_MARK")?.unwrap_or(true),
            ..Self::with_defaults(syntax)
        };
        if !matches!(format.syntax, Syntax::Xml(_)) {
            format.file_extension = options.take_text("FILE_EXTENSION")?.unwrap_or_default();
            format.date = take_model(&mut options, "DATE_FORMAT")?;
            format.time = take_model(&mut options, "TIME_FORMAT")?;
            format.timestamp = take_model(&mut options, "TIMESTAMP_FORMAT")?;
            format.binary = options.take_with("BINARY_FORMAT", BinaryFormat::from_name)?.unwrap_or_default();
        }
        options.finish(format_args!("file format type {}", format.type_name()))?;
        Ok(format)
    }

    /// These formats have none of the options that describe text.
    fn binary(kind: BinaryType, mut options: Options) -> Result<Self> {
        let mut format = Self::with_defaults(Syntax::Binary(BinaryOptions::take(kind, &mut options)?));
        if kind == BinaryType::Avro {
            format.compression =
                options.take_with("COMPRESSION", Compression::from_name)?.unwrap_or_default();
        }
        options.finish(format_args!("file format type {}", format.type_name()))?;
        Ok(format)
    }

    pub fn type_name(&self) -> &'static str {
        match &self.syntax {
            Syntax::Csv(_) => "CSV",
            Syntax::Json(_) => "JSON",
            Syntax::Xml(_) => "XML",
            Syntax::Binary(options) => options.kind.name(),
        }
    }

    pub fn is_csv(&self) -> bool {
        matches!(self.syntax, Syntax::Csv(_))
    }

    /// Whether the records come with types of their own, as in Parquet, Avro and ORC.
    pub fn is_binary(&self) -> bool {
        matches!(self.syntax, Syntax::Binary(_))
    }

    /// Whether it can give [`Shape::Members`](crate::Shape::Members).
    pub fn has_members(&self) -> bool {
        matches!(self.syntax, Syntax::Binary(_) | Syntax::Json(_))
    }

    /// Whether files are read at scattered offsets, and not from front to back.
    pub fn reads_ranges(&self) -> bool {
        matches!(&self.syntax, Syntax::Binary(options) if matches!(options.kind, BinaryType::Parquet | BinaryType::Orc))
    }

    /// Every option of the format's type, with its value and its default.
    pub fn properties(&self) -> Vec<Property> {
        let mut defaults = Self::with_defaults(match &self.syntax {
            Syntax::Csv(_) => Syntax::Csv(CsvOptions::default()),
            Syntax::Json(_) => Syntax::Json(JsonOptions::default()),
            Syntax::Xml(_) => Syntax::Xml(XmlOptions::default()),
            Syntax::Binary(options) => Syntax::Binary(BinaryOptions::defaults(options.kind)),
        })
        .values();
        defaults[0].1 = Self::default().type_name().into();
        let pairs = self.values().into_iter().zip(defaults);
        pairs.map(|((name, value), (_, default))| Property { name, value, default }).collect()
    }

    fn values(&self) -> Vec<(&'static str, PropertyValue)> {
        let shown = |format: &Option<FormatModel>| format.as_ref().map_or("AUTO", FormatModel::as_str).into();
        let mut values = vec![("TYPE", self.type_name().into())];
        values.extend(match &self.syntax {
            Syntax::Csv(options) => options.properties(),
            Syntax::Json(options) => options.properties(),
            Syntax::Xml(options) => options.properties(),
            Syntax::Binary(options) => options.properties(),
        });
        if let Syntax::Binary(BinaryOptions { kind, .. }) = self.syntax {
            values
                .extend((kind == BinaryType::Avro).then(|| ("COMPRESSION", self.compression.name().into())));
            return values;
        }
        if !matches!(self.syntax, Syntax::Xml(_)) {
            values.extend([
                ("FILE_EXTENSION", self.file_extension.as_str().into()),
                ("DATE_FORMAT", shown(&self.date)),
                ("TIME_FORMAT", shown(&self.time)),
                ("TIMESTAMP_FORMAT", shown(&self.timestamp)),
                ("BINARY_FORMAT", self.binary.name().into()),
            ]);
        }
        values.extend([
            ("COMPRESSION", self.compression.name().into()),
            ("SKIP_BYTE_ORDER_MARK", self.skip_byte_order_mark.into()),
        ]);
        values
    }

    fn with_defaults(syntax: Syntax) -> Self {
        Self {
            syntax,
            compression: Compression::default(),
            skip_byte_order_mark: true,
            file_extension: String::new(),
            date: None,
            time: None,
            timestamp: None,
            binary: BinaryFormat::default(),
        }
    }

    pub(crate) fn encoding(&self) -> Encoding {
        match &self.syntax {
            Syntax::Csv(options) => options.encoding,
            Syntax::Xml(_) => Encoding::OF_XML,
            _ => Encoding::default(),
        }
    }

    /// The session's input formats, under those that this format names.
    pub fn text_formats(&self, session: &TextFormats) -> TextFormats {
        let session = session.clone();
        TextFormats {
            date_input: self.date.clone().or(session.date_input),
            time_input: self.time.clone().or(session.time_input),
            timestamp_input: self.timestamp.clone().or(session.timestamp_input),
            binary_input: self.binary,
            refuse_day_numbers: true,
            ..session
        }
    }

    /// The session's output formats, under those that this format names. The standard ones, which nobody
    /// chose, do not drop part of a second.
    pub(crate) fn output_formats(&self, session: &TextFormats) -> TextFormats {
        let choose = |named: &Option<FormatModel>, model: fn(&TextFormats) -> &FormatModel| match named {
            Some(named) => named.clone(),
            None if model(session) == model(TextFormats::standard()) => model(session).with_whole_fraction(),
            None => model(session).clone(),
        };
        TextFormats {
            date_output: choose(&self.date, |formats| &formats.date_output),
            time_output: choose(&self.time, |formats| &formats.time_output),
            timestamp_ntz_output: choose(&self.timestamp, |formats| &formats.timestamp_ntz_output),
            timestamp_ltz_output: choose(&self.timestamp, |formats| &formats.timestamp_ltz_output),
            timestamp_tz_output: choose(&self.timestamp, |formats| &formats.timestamp_tz_output),
            binary_output: self.binary,
            ..session.clone()
        }
    }
}

impl Default for FileFormat {
    fn default() -> Self {
        Self::with_defaults(Syntax::Csv(CsvOptions::default()))
    }
}

/// `None` is AUTO.
fn take_model(options: &mut Options, key: &str) -> Result<Option<FormatModel>> {
    options.take_text(key)?.map_or(Ok(None), |text| FormatModel::parse_input(&text))
}
