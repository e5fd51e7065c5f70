//! The ENCRYPTION option: what a store is asked to do with the files that Moulin writes. Reading needs none.

use moulin_types::{Error, ErrorCode, Options, Result};

use super::Cloud;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Encryption {
    /// Whatever the bucket does by itself.
    #[default]
    Unasked,
    StoreKeys,
    /// Without a key's id, the default key.
    Kms(Option<String>),
}

impl Encryption {
    pub(crate) fn take(cloud: Cloud, options: &mut Options) -> Result<Self> {
        // The value is not quoted, as it may hold a master key.
        let malformed =
            |_| Error::compilation(ErrorCode::InvalidOptionValue, "expected ENCRYPTION = (TYPE = '..')");
        let mut given = options.take_nested("ENCRYPTION").map_err(malformed)?.unwrap_or_default();
        let encryption = match (given.take_word("TYPE")?.as_deref(), cloud) {
            (None | Some("NONE"), _) => Self::Unasked,
            (Some("AWS_SSE_S3"), Cloud::Aws) => Self::StoreKeys,
            (Some("AWS_SSE_KMS"), Cloud::Aws) | (Some("GCS_SSE_KMS"), Cloud::Gcp) => {
                Self::Kms(given.take_text("KMS_KEY_ID")?)
            }
            (Some(other), _) => {
                return Err(Error::unsupported(format!("{other} encryption in {}", cloud.name())));
            }
        };
        given.finish("ENCRYPTION").map(|()| encryption)
    }

    pub(crate) fn kms_key(&self) -> Option<&str> {
        if let Self::Kms(key) = self { key.as_deref() } else { None }
    }
}
