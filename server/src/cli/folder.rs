//! The commands that work on a data folder's files: `check`, `backup`, `restore`, `move-catalog` and `unseal`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanBytes;
use moulin_config::{Flags, Secret, Settings};
use moulin_engine::{cluster_settings, key_settings};
use moulin_ingest::cloud::table_store;
use moulin_storage::cluster;
use moulin_storage::encryption::KEY_FILE;
use moulin_storage::inspection::{self, Checked, Inspection, Manifest, Progress};
use tokio::task::spawn_blocking;

use super::client::Trouble;
use super::exit::Exit;
use super::output::{count, one_line, progress_bar};
use super::stop_signal;

pub const CHECK_EXAMPLES: &str = "\
Examples:
  moulin check --data /var/lib/moulin               With or without a running server
  moulin check --config /etc/moulin/moulin.toml --json

Exit status: 0 if all is sound, 5 if something is damaged, 1 if the check could not be made.";

pub const BACKUP_EXAMPLES: &str = "\
Examples:
  moulin backup /backups/$(date +%F) --data /var/lib/moulin     With or without a running server
  moulin backup /backups/monday --config /etc/moulin/moulin.toml --with-key";

pub const RESTORE_EXAMPLES: &str = "\
Examples:
  moulin restore /backups/monday --data /var/lib/moulin-new
  moulin restore /backups/monday --data /var/lib/moulin-new --store s3://lake/moulin-new/";

pub const MOVE_EXAMPLES: &str = "\
Examples:
  moulin move-catalog --data /var/lib/moulin --catalog postgres://moulin@db.internal/moulin     Stop its server first";

pub const UNSEAL_EXAMPLES: &str = "\
Examples:
  moulin unseal /var/lib/moulin/catalog-format-1.sealed old-catalog.db --data /var/lib/moulin";

#[derive(clap::Args)]
pub struct Cluster {
    /// The catalog in PostgreSQL: postgres://USER@HOST/DATABASE; give one with a password as MOULIN_CATALOG
    #[arg(long, value_name = "URL")]
    pub catalog: Option<String>,
    /// The folder that the nodes of that catalog share [default: the data folder]
    #[arg(long, value_name = "DIR")]
    pub shared_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Folder {
    /// The data folder [default: moulin-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    cluster: Cluster,
    /// The bucket or container of its table data, if it has one
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// The server's TOML file of settings, for its data folder, store and key
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct CheckArguments {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    folder: Folder,
}

#[derive(clap::Args)]
pub struct BackupArguments {
    /// A new or empty folder for the backup
    #[arg(value_name = "BACKUP_DIR")]
    to: PathBuf,
    /// Put the secret key in the backup, so that whoever has the backup can read everything
    #[arg(long)]
    with_key: bool,
    #[command(flatten)]
    folder: Folder,
}

#[derive(clap::Args)]
pub struct RestoreArguments {
    /// What `moulin backup` wrote. The data folder, and the store if any, must be new or empty
    #[arg(value_name = "BACKUP_DIR")]
    from: PathBuf,
    #[command(flatten)]
    folder: Folder,
}

#[derive(clap::Args)]
pub struct UnsealArguments {
    /// The catalog that an upgrade saved
    sealed: PathBuf,
    /// A new file for it, which may hold plain secrets
    output: PathBuf,
    #[command(flatten)]
    folder: Folder,
}

impl Folder {
    fn settings(self) -> Result<Settings> {
        let (catalog, shared_dir) = (self.cluster.catalog.map(Secret::new), self.cluster.shared_dir);
        let flags = Flags { data_dir: self.data, catalog, shared_dir, store: self.store, ..Flags::default() };
        Ok(Settings::load(self.config.as_deref(), flags)?)
    }

    /// At a signal, `work` stops after the file that it is at, and takes back what it has written.
    async fn work<T: Send + 'static>(
        self,
        doing: &'static str,
        work: impl FnOnce(&Settings, &Progress) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (settings, stop, stopped) = (self.settings()?, stop_signal()?, Arc::new(AtomicBool::new(false)));
        let (bar, is_stopped) = (progress_bar()?.with_message(doing), Arc::clone(&stopped));
        let mut working = spawn_blocking(move || {
            work(&settings, &|done, due| {
                bar.set_length(due);
                bar.set_position(done);
                if is_stopped.load(Relaxed) { Err(moulin_types::Error::cancelled()) } else { Ok(()) }
            })
        });
        tokio::select! {
            outcome = &mut working => return outcome?,
            () = stop => stopped.store(true, Relaxed),
        }
        tokio::select! {
            outcome = working => outcome?.context(Trouble::Interrupted),
            () = stop_signal()? => bail!(Trouble::Interrupted),
        }
    }
}

fn inspect(settings: &Settings) -> Result<Inspection> {
    Ok(Inspection::begin(&settings.data_dir, cluster_settings(settings).as_ref(), table_store(settings)?)?)
}

pub async fn check(CheckArguments { json, folder }: CheckArguments) -> Result<Exit> {
    let checking = folder.work("Checking", |settings, progress| {
        let scratch = tempfile::tempdir()?;
        let downloads = scratch.path().join("downloads");
        Ok(inspect(settings)?.check(&key_settings(settings)?, &downloads, settings.threads, progress)?)
    });
    let (checked, out) = (checking.await?, &mut io::stdout().lock());
    match json {
        true => writeln!(out, "{}", serde_json::to_string_pretty(&checked)?)?,
        false => describe(out, &checked)?,
    }
    Ok(if checked.damage.is_empty() { Exit::Success } else { Exit::Broken })
}

fn describe(out: &mut impl Write, checked: &Checked) -> io::Result<()> {
    for damage in &checked.damage {
        let rows = damage.rows.map(|rows| format!(" ({})", count(rows, "row"))).unwrap_or_default();
        let file = damage.file.as_ref().filter(|file| !damage.problem.contains(*file));
        let file = file.map(|file| format!("{file}: ")).unwrap_or_default();
        writeln!(
            out,
            "{}",
            one_line(&format!("DAMAGED  {}{rows}: {file}{}", damage.object, damage.problem))
        )?;
    }
    writeln!(
        out,
        "Checked {}, {} ({} in files) and {}: {}. {}.",
        count(checked.tables, "table"),
        count(checked.partitions, "partition"),
        checked.files,
        count(checked.staged_files, "staged file"),
        HumanBytes(checked.bytes),
        match checked.damage.len() {
            0 => "Nothing is damaged".to_owned(),
            faults => format!("Found {}", count(faults as u64, "fault")),
        }
    )
}

pub async fn backup(BackupArguments { to, with_key, folder }: BackupArguments) -> Result<Exit> {
    let shown = to.display().to_string();
    let copying = folder.work("Copying", move |settings, progress| {
        let key = with_key.then(|| key_settings(settings)).transpose()?;
        Ok(inspect(settings)?.back_up(&to, key.as_ref(), progress)?)
    });
    let manifest = copying.await?;
    writeln!(io::stdout(), "Backed up {} to {shown}.", summary(&manifest))?;
    match &manifest.key_fingerprint {
        _ if manifest.has_key() => {
            eprintln!("The backup holds the secret key. Guard it as you would the key.")
        }
        Some(fingerprint) => {
            eprintln!("It is of no use without the secret key {fingerprint}. Keep a copy elsewhere.")
        }
        None => eprintln!("This catalog's format keeps secrets unsealed, and so does the backup."),
    }
    Ok(Exit::Success)
}

pub async fn restore(RestoreArguments { from, folder }: RestoreArguments) -> Result<Exit> {
    let copying = folder.work("Copying", move |settings, progress| {
        ensure!(
            settings.catalog.is_none(),
            "a backup is restored with an embedded catalog: leave out the setting catalog, and run `moulin move-catalog` afterwards"
        );
        let manifest =
            inspection::restore(&from, &settings.data_dir, table_store(settings)?.as_ref(), progress)?;
        Ok((manifest, settings.data_dir.clone()))
    });
    let (manifest, dir) = copying.await?;
    writeln!(io::stdout(), "Restored {} to {}.", summary(&manifest), dir.display())?;
    if let Some(fingerprint) = manifest.key_fingerprint.as_ref().filter(|_| !manifest.has_key()) {
        let file = dir.join(KEY_FILE);
        eprintln!("Its server needs the secret key {fingerprint}, in its settings or in {}.", file.display());
    }
    eprintln!("Its pipes and tasks go on as soon as it starts, so stop the original server first.");
    Ok(Exit::Success)
}

pub async fn move_catalog(folder: Folder) -> Result<Exit> {
    let Settings { data_dir, catalog, shared_dir, .. } = folder.settings()?;
    let url = catalog.context("give the new catalog's URL as --catalog or MOULIN_CATALOG")?;
    let dir = shared_dir.unwrap_or(data_dir);
    let shown = dir.display().to_string();
    let address = spawn_blocking(move || cluster::move_catalog(&dir, url.expose())).await??;
    writeln!(io::stdout(), "Moved the catalog of {shown} to {address}.")?;
    eprintln!("Start each node with that catalog, a data folder of its own, and --shared-dir {shown}.");
    Ok(Exit::Success)
}

fn summary(manifest: &Manifest) -> String {
    let (files, bytes) = (count(manifest.file_count() as u64, "file"), HumanBytes(manifest.bytes()));
    format!("the state of {:.3} ({files}, {bytes})", manifest.taken_at)
}

pub fn unseal(UnsealArguments { sealed, output, folder }: UnsealArguments) -> Result<Exit> {
    let settings = folder.settings()?;
    ensure!(!output.try_exists()?, "{} exists, and is never overwritten", output.display());
    let key = key_settings(&settings)?.secret_key(&settings.data_dir)?;
    key.open_file(&sealed, &output).with_context(|| format!("cannot unseal {}", sealed.display()))?;
    Ok(Exit::Success)
}
