//! The files that a path or a URL stands for.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use moulin_ingest::pipe::is_scratch_below;
use tempfile::TempPath;
use url::{Position, Url};
use walkdir::WalkDir;
use xxhash_rust::xxh3::xxh3_64;

const SILENCE_MAX: Duration = Duration::from_secs(60);
/// The parts of a signed URL that differ each time that it is signed.
const SIGNATURE_PARAMETERS: [&str; 9] =
    ["x-amz-", "x-goog-", "sig", "se", "st", "expires", "signature", "token", "key-pair-id"];
/// Leaves room for the hash within the longest name of a file.
const STAGED_NAME_BYTES_MAX: usize = 120;

pub enum Source {
    Local(PathBuf),
    Web(Url),
}

/// Changes whenever the file does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Version {
    pub size: u64,
    changed: (i64, i64),
}

impl From<&Metadata> for Version {
    fn from(metadata: &Metadata) -> Self {
        Self { size: metadata.len(), changed: (metadata.ctime(), metadata.ctime_nsec()) }
    }
}

pub struct SourceFile {
    /// As messages name it, without any secret of a URL.
    pub shown: String,
    /// The same for the same file, however it is named on the command line.
    pub identity: Vec<u8>,
    pub path: PathBuf,
    pub version: Version,
    _download: Option<TempPath>,
}

impl SourceFile {
    /// Its name in the table's stage, by which the ledger knows it.
    pub fn staged_name(&self) -> String {
        let identity = String::from_utf8_lossy(&self.identity);
        let name = identity.split('\0').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let name =
            name.replace(|character: char| !character.is_alphanumeric() && !".-".contains(character), "_");
        let tail = &name[name.ceil_char_boundary(name.len().saturating_sub(STAGED_NAME_BYTES_MAX))..];
        format!("{:016x}-{tail}", xxh3_64(&self.identity))
    }

    fn local(shown: &Path) -> io::Result<Self> {
        let path = shown.canonicalize()?;
        Ok(Self {
            shown: shown.display().to_string(),
            identity: path.as_os_str().as_encoded_bytes().to_vec(),
            version: Version::from(&fs::metadata(&path)?),
            path,
            _download: None,
        })
    }

    fn download(url: &Url) -> Result<Self> {
        let shown = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath]);
        let config = ureq::Agent::config_builder()
            .timeout_connect(Some(SILENCE_MAX))
            .timeout_recv_response(Some(SILENCE_MAX));
        let fetch = || {
            let reply =
                ureq::Agent::from(config.build()).get(url.as_str()).call().map_err(|error| match error {
                    // This one quotes the URL.
                    ureq::Error::BadUri(_) => anyhow!("the URL is not valid"),
                    other => other.into(),
                })?;
            ensure!(
                reply.body().mime_type() != Some("text/html"),
                "it is a web page; give the address of the file itself"
            );
            let mut file = tempfile::NamedTempFile::new()?;
            io::copy(&mut reply.into_body().into_reader(), &mut file)?;
            Ok::<_, anyhow::Error>((Version::from(&File::metadata(file.as_file())?), file.into_temp_path()))
        };
        let (version, file) = fetch().with_context(|| format!("cannot download {shown}"))?;
        let signs = |name: &str| {
            let name = name.to_ascii_lowercase();
            SIGNATURE_PARAMETERS
                .iter()
                .any(|known| name == *known || known.ends_with('-') && name.starts_with(known))
        };
        let query = url
            .query_pairs()
            .filter(|(name, _)| !signs(name))
            .map(|(name, value)| format!("\0{name}={value}"));
        let identity = std::iter::once(shown.clone()).chain(query).collect::<String>().into_bytes();
        Ok(Self { shown, identity, path: file.to_path_buf(), version, _download: Some(file) })
    }
}

impl Source {
    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(text).ok().filter(|_| text.contains("://"));
        let path = match url.as_ref().map(|url| (url.scheme(), url)) {
            None => PathBuf::from(text),
            Some(("http" | "https", url)) => return Ok(Self::Web(url.clone())),
            Some(("file", url)) => {
                url.to_file_path().map_err(|()| anyhow!("{text} is not a path on this machine"))?
            }
            Some((scheme, _)) => {
                bail!("load reads paths and http(s) URLs. For {scheme}://, create a stage and use COPY INTO")
            }
        };
        let metadata = fs::metadata(&path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(metadata.is_file() || metadata.is_dir(), "{} is neither a file nor a folder", path.display());
        Ok(Self::Local(path))
    }

    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local(_))
    }
}

/// Each file once. Within a folder they are in order of name, without hidden files and writers' scratch files.
pub fn files_of(sources: &[Source]) -> Result<Vec<SourceFile>> {
    let mut files = Vec::new();
    for source in sources {
        match source {
            Source::Web(url) => files.push(SourceFile::download(url)?),
            Source::Local(root) => add_files_below(root, &mut files)?,
        }
    }
    let mut identities = HashSet::new();
    files.retain(|file| identities.insert(file.identity.clone()));
    Ok(files)
}

fn add_files_below(root: &Path, files: &mut Vec<SourceFile>) -> Result<()> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let below = entry.path().strip_prefix(root).unwrap_or(entry.path()).to_string_lossy();
        // The default data folder is often inside the folder to load.
        let is_data_folder = entry.file_type().is_dir() && entry.path().join("catalog.db").exists();
        entry.depth() == 0 || !(is_data_folder || is_scratch_below("", &below))
    };
    for entry in WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted)
    {
        let file = entry.map_err(io::Error::from).and_then(|entry| {
            entry.file_type().is_file().then(|| SourceFile::local(entry.path())).transpose()
        });
        match file {
            Ok(file) => files.extend(file),
            // It was there when its folder was listed.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", root.display())),
        }
    }
    Ok(())
}
