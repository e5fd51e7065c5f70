//! The options of COPY INTO a stage, apart from its file format.

use moulin_types::{Error, ErrorCode, Options, Result};

const FILE_BYTES_DEFAULT: u64 = 16 << 20;
const FILE_BYTES_MAX: u64 = 5 << 30;

pub(super) struct UnloadOptions {
    pub header: bool,
    pub overwrite: bool,
    pub single: bool,
    pub include_query_id: bool,
    pub detailed_output: bool,
    pub return_rows: bool,
    pub partitioned: bool,
    pub file_bytes_max: u64,
}

impl UnloadOptions {
    pub fn parse(mut given: Options, partitioned: bool) -> Result<Self> {
        let mut flag = |key, default| given.take_bool(key).map(|flag| flag.unwrap_or(default));
        let (header, overwrite, single) =
            (flag("HEADER", false)?, flag("OVERWRITE", false)?, flag("SINGLE", false)?);
        let include_query_id = flag("INCLUDE_QUERY_ID", partitioned)?;
        let detailed_output = flag("DETAILED_OUTPUT", false)?;
        let file_bytes_max = given
            .take_with("MAX_FILE_SIZE", |text| {
                text.parse().ok().filter(|bytes| (1..=FILE_BYTES_MAX).contains(bytes))
            })?
            .unwrap_or(if single { FILE_BYTES_MAX } else { FILE_BYTES_DEFAULT });
        let return_rows = given
            .take_with("VALIDATION_MODE", |mode| mode.eq_ignore_ascii_case("RETURN_ROWS").then_some(()))?
            .is_some();
        given.finish("COPY INTO a location")?;

        let unique_names = if partitioned { "PARTITION BY" } else { "INCLUDE_QUERY_ID = TRUE" };
        let clash = match () {
            () if partitioned && !include_query_id => Some("INCLUDE_QUERY_ID = FALSE"),
            () if include_query_id && single => Some("SINGLE = TRUE"),
            () if include_query_id && overwrite => Some("OVERWRITE = TRUE"),
            () => None,
        };
        if let Some(clash) = clash {
            let message = format!("{unique_names} cannot be used with {clash}");
            return Err(Error::compilation(ErrorCode::InvalidOptionValue, message));
        }
        Ok(Self {
            header,
            overwrite,
            single,
            include_query_id,
            detailed_output,
            return_rows,
            partitioned,
            file_bytes_max,
        })
    }
}
