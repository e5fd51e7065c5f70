//! The URL of a place in a bucket or container.
//!
//! Its path is a raw prefix of object names, as in Snowflake: nothing in it is decoded or resolved.

use std::fmt;

use moulin_types::{Error, ErrorCode, Options, Result};

/// Entra's tokens are good for every account, so they go to no other hosts.
const AZURE_DOMAINS: [&str; 4] =
    ["core.windows.net", "core.usgovcloudapi.net", "core.chinacloudapi.cn", "fabric.microsoft.com"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cloud {
    Aws,
    Azure,
    Gcp,
}

impl Cloud {
    /// As SHOW STAGES has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "AWS",
            Self::Azure => "AZURE",
            Self::Gcp => "GCP",
        }
    }
}

/// Displays in one form, however it was written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CloudUrl {
    pub cloud: Cloud,
    pub scheme: &'static str,
    /// The account's blob host in Azure; otherwise empty.
    pub host: String,
    /// Or the container.
    pub bucket: String,
    pub path: String,
}

impl CloudUrl {
    /// No error quotes the text, which may hold a secret.
    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let (cloud, scheme) = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3compat" => (Cloud::Aws, "s3"),
            "s3gov" => (Cloud::Aws, "s3gov"),
            "s3china" => (Cloud::Aws, "s3china"),
            "azure" => (Cloud::Azure, "azure"),
            "gcs" | "gs" => (Cloud::Gcp, "gcs"),
            _ => return Err(malformed()),
        };
        let (host, rest) = match cloud {
            Cloud::Azure => {
                let (host, rest) = rest.split_once('/').ok_or_else(malformed)?;
                (blob_host(host).ok_or_else(malformed)?, rest)
            }
            _ => (String::new(), rest),
        };
        if rest.contains('?') && ["sig=", "signature="].iter().any(|part| rest.to_lowercase().contains(part))
        {
            return Err(Error::invalid("A URL must not hold a signature. Put a SAS token in CREDENTIALS."));
        }
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-._$".contains(letter);
        if !bucket.chars().all(allowed) || bucket.chars().all(|letter| letter == '.') {
            return Err(malformed());
        }
        Ok(Self { cloud, scheme, host, bucket: bucket.to_owned(), path: path.to_owned() })
    }

    /// The storage account, in Azure.
    pub fn account(&self) -> Option<&str> {
        self.host.split_once('.').map(|(account, _)| account)
    }

    #[must_use]
    pub fn with_path(&self, path: &str) -> Self {
        Self { path: path.to_owned(), ..self.clone() }
    }

    /// Host names ignore case, and a bucket's name may be sent as one.
    pub fn is_in_bucket_of(&self, other: &Self) -> bool {
        (self.scheme, &self.host) == (other.scheme, &other.host)
            && self.bucket.eq_ignore_ascii_case(&other.bucket)
    }
}

impl fmt::Display for CloudUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, host, bucket, path, .. } = self;
        let slash = if host.is_empty() { "" } else { "/" };
        write!(f, "{scheme}://{host}{slash}{bucket}/{path}")
    }
}

/// Data Lake Storage serves the same files on its blob host.
fn blob_host(host: &str) -> Option<String> {
    let host = host.to_ascii_lowercase();
    let (account, service) = host.split_once('.')?;
    let domain = service.strip_prefix("blob.").or_else(|| service.strip_prefix("dfs."))?;
    let is_name =
        !account.is_empty() && account.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    (is_name && AZURE_DOMAINS.contains(&domain)).then(|| format!("{account}.blob.{domain}"))
}

fn malformed() -> Error {
    Error::invalid(
        "A URL must look like 's3://bucket/path/', 'azure://account.blob.core.windows.net/container/path/', \
         'gcs://bucket/path/' or, for a stage, 'file:///absolute/folder/'.",
    )
}

pub fn take_endpoint(options: &mut Options) -> Result<Option<String>> {
    options.take("ENDPOINT").map(|value| parse_endpoint(value.as_text().unwrap_or_default())).transpose()
}

/// Gives a URL without a final `/`. A bare host means HTTPS.
pub(super) fn parse_endpoint(text: &str) -> Result<String> {
    let scheme = if text.contains("://") { "" } else { "https://" };
    let url = url::Url::parse(&format!("{scheme}{text}")).ok().filter(|url| {
        let plain = url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none();
        plain && matches!(url.scheme(), "http" | "https")
    });
    url.map(|url| url.as_str().trim_end_matches('/').to_owned()).ok_or_else(|| {
        let expected = "An endpoint must be a host or an http(s) URL, without credentials or a query.";
        Error::compilation(ErrorCode::InvalidOptionValue, expected)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_have_one_form_and_keep_their_paths() {
        for (written, shown) in [
            ("S3://b", "s3://b/"),
            ("s3compat://b/a b+%41//../ü?#", "s3://b/a b+%41//../ü?#"),
            ("gs://b.example/in", "gcs://b.example/in"),
            ("azure://Acct.dfs.core.windows.net/c/D/", "azure://acct.blob.core.windows.net/c/D/"),
        ] {
            assert_eq!(CloudUrl::parse(written).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for written in [
            "s3://key:hunter2@b/",
            "s3:///hunter2",
            "s3://../hunter2",
            "hunter2://b/",
            "azure://hunter2.blob.core.windows.net",
            "azure://a.blob.core.windows.net.hunter2.test/c",
            "azure://a.blob.core.windows.net/c/?sv=1&sig=hunter2",
        ] {
            assert!(!CloudUrl::parse(written).unwrap_err().message().contains("hunter2"), "{written}");
        }
    }
}
