//! The bucket that `--store` names, reached as the server itself.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use moulin_config::Settings;
use moulin_storage::partition::Bucket;
use moulin_types::{Error, Result};
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, CredentialProvider, ObjectStore, RetryConfig};
use tokio::sync::Mutex;

use super::url::parse_endpoint;
use super::{Cloud, CloudUrl, aws, block_on, causes, runtime};

/// Long enough to send a partition over a slow link.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);

/// `None` if tables are to stay in the data folder. Blocks.
pub fn table_store(settings: &Settings) -> Result<Option<Bucket>> {
    let Some(url) = &settings.store else { return Ok(None) };
    let url = CloudUrl::parse(url)?;
    let endpoint = settings.store_endpoint.as_deref().map(parse_endpoint).transpose()?;
    let failed = |error| Error::io(format_args!("use the store {url}"), causes(&error));
    let prefix = object_store::path::Path::parse(&url.path).map_err(|error| failed(error.into()))?;
    let options = ClientOptions::new().with_timeout(REQUEST_TIMEOUT).with_allow_http(true);
    let retry = RetryConfig { max_retries: 5, retry_timeout: REQUEST_TIMEOUT, ..RetryConfig::default() };
    let objects: Box<dyn ObjectStore> = match url.cloud {
        Cloud::Aws => {
            let identity = aws::Identity::SERVER;
            let client = block_on(identity.s3_client(&url, endpoint.as_deref(), None))?;
            let region = client.config().region().map(ToString::to_string).unwrap_or_default();
            let provider = block_on(identity.provider(&region)).expect("the server's chain is a provider");
            let mut builder = AmazonS3Builder::from_env()
                .with_credentials(Arc::new(StandardChain { provider, latest: Mutex::default() }))
                .with_bucket_name(&url.bucket);
            let domain = if url.scheme == "s3china" { ".cn" } else { "" };
            let given = endpoint
                .or_else(|| builder.get_config_value(&object_store::aws::AmazonS3ConfigKey::Endpoint));
            builder = builder
                .with_endpoint(given.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com{domain}")));
            Box::new(
                builder
                    .with_region(region)
                    .with_client_options(options)
                    .with_retry(retry)
                    .build()
                    .map_err(failed)?,
            )
        }
        Cloud::Azure => {
            let builder = MicrosoftAzureBuilder::from_env()
                .with_account(url.account().unwrap_or_default())
                .with_container_name(&url.bucket)
                .with_endpoint(endpoint.unwrap_or_else(|| format!("https://{}", url.host)));
            Box::new(builder.with_client_options(options).with_retry(retry).build().map_err(failed)?)
        }
        Cloud::Gcp => {
            let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(&url.bucket);
            if let Some(endpoint) = endpoint {
                builder = builder.with_base_url(&endpoint);
            }
            Box::new(builder.with_client_options(options).with_retry(retry).build().map_err(failed)?)
        }
    };
    Ok(Some(Bucket {
        url: url.to_string(),
        objects: Arc::new(PrefixStore::new(objects, prefix)),
        runtime: runtime().handle().clone(),
        cache_bytes_max: settings.store_cache_max.as_u64(),
        explain: causes,
    }))
}

/// object_store's own chain knows no profiles, and integrations must find the same identity as the store.
#[derive(Debug)]
struct StandardChain {
    provider: SharedCredentialsProvider,
    latest: Mutex<Option<Credentials>>,
}

#[async_trait]
impl CredentialProvider for StandardChain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut latest = self.latest.lock().await;
        let lasts =
            |keys: &Credentials| keys.expiry().is_none_or(|end| end > SystemTime::now() + RENEWAL_MARGIN);
        let keys = match latest.take().filter(lasts) {
            Some(keys) => keys,
            None => {
                let keys = self.provider.provide_credentials().await;
                keys.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?
            }
        };
        let keys = latest.insert(keys);
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().to_owned(),
            secret_key: keys.secret_access_key().to_owned(),
            token: keys.session_token().map(str::to_owned),
        }))
    }
}
