//! Starts and stops the engine, the pipes, the tasks and the listener together.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use moulin_config::Settings;
use moulin_engine::{ADMIN_USER, Body, Engine, Request, SessionStart};
use moulin_ingest::{Ingest, cloud};
use moulin_scheduler::{Scheduler, SystemClock};
use moulin_storage::maintenance::Schedule;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::{block_in_place, spawn_blocking};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::http::App;
use crate::http::probes::{self, Phase};
use crate::listener::Listener;
use crate::owner_file::{OwnerAccess, OwnerFile};

/// At shutdown, first running statements and then open connections each get this long to finish.
const GRACE: Duration = Duration::from_secs(5);

pub struct Server {
    pub address: SocketAddr,
    /// That address, with its scheme.
    pub url: String,
    /// Where the data folder's owner reaches the server: on loopback, without TLS.
    owner_url: String,
    pub engine: Arc<Engine>,
    ingest: Arc<Ingest>,
    maintenance: Schedule,
    scheduler: Arc<Scheduler>,
    app: Arc<App>,
    owner_file: Option<OwnerFile>,
    phase: watch::Sender<Phase>,
    stop_listening: CancellationToken,
    serving: AbortOnDropHandle<Vec<()>>,
    _sweeping: AbortOnDropHandle<()>,
    _supervising: AbortOnDropHandle<()>,
}

impl Server {
    /// Returns once the init file has run and requests are being answered.
    pub async fn start(settings: Settings) -> Result<Self> {
        let settings = Arc::new(settings);
        let public = Listener::public(Arc::clone(&settings)).await?;
        let private = match settings.is_encrypted() {
            true => Some(Listener::private(Arc::clone(&settings)).await?),
            false => None,
        };
        let (address, url, owner_url) =
            (public.address, public.url(), private.as_ref().unwrap_or(&public).url());
        // Listening comes first, so that a long recovery or upgrade is not taken for a hang.
        let (phase, stop_listening) = (watch::Sender::new(Phase::Starting), CancellationToken::new());
        let serve =
            |listener: Listener| listener.serve(probes::router(phase.subscribe()), stop_listening.clone());
        let serving = futures::future::join_all([public].into_iter().chain(private).map(serve));
        let serving = AbortOnDropHandle::new(tokio::spawn(serving));

        let engine = spawn_blocking(move || {
            let bucket = cloud::table_store(&settings)?;
            Engine::open_with(settings, bucket)
        })
        .await??;
        let opened = Arc::clone(&engine);
        let (ingest, scheduler, app) = spawn_blocking(move || {
            moulin_script::register(&opened);
            let ingest = Ingest::start(Arc::clone(&opened))?;
            opened.notify_through(&ingest.notifier());
            let scheduler = Scheduler::start(Arc::clone(&opened), ingest.notifier(), Arc::new(SystemClock));
            if let Some(path) = &opened.settings().init_file {
                run_init_file(&opened, path)
                    .with_context(|| format!("the init file {} failed", path.display()))?;
            }
            anyhow::Ok((Arc::clone(&ingest), scheduler, App::new(opened, ingest)?))
        })
        .await??;

        phase.send_replace(Phase::Serving(app.router(), Arc::clone(engine.store())));
        let _sweeping = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&app).sweep()));
        let _supervising = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&engine).supervise_warehouses()));
        let maintenance = engine.start_maintenance()?;
        Ok(Self {
            maintenance,
            address,
            url,
            owner_url,
            engine,
            ingest,
            scheduler,
            app,
            owner_file: None,
            phase,
            stop_listening,
            serving,
            _sweeping,
            _supervising,
        })
    }

    pub fn owner_access(&self) -> OwnerAccess {
        OwnerAccess { url: self.owner_url.clone(), token: self.app.owner_token().to_owned() }
    }

    /// Lets `moulin sql --data` find this server.
    pub fn publish(&mut self) -> Result<()> {
        let published = self.owner_access().publish(self.engine.store().dir());
        self.owner_file = Some(published.context("cannot write the server's address to its data folder")?);
        Ok(())
    }

    /// A statement that has to be cancelled commits nothing, and what pipes have queued stays queued.
    pub async fn stop(mut self) {
        self.owner_file = None;
        self.phase.send_replace(Phase::Draining);
        tokio::join!(self.app.end_statements(GRACE), self.scheduler.shutdown(GRACE));
        self.stop_listening.cancel();
        if tokio::time::timeout(GRACE, &mut self.serving).await.is_err() {
            tracing::warn!("closing connections that are still in use");
        }
        self.ingest.shutdown().await;
        block_in_place(|| self.maintenance.stop(GRACE));
        if let Err(error) = self.engine.write_history().await {
            tracing::warn!(%error, "the latest statements are missing from the query history");
        }
        if let Err(error) = block_in_place(|| self.engine.record_usage()) {
            tracing::warn!(%error, "the latest use is missing from the metering history");
        }
        if let Err(error) = block_in_place(|| self.engine.store().leave_cluster()) {
            tracing::warn!(%error, "the other nodes take over once they miss this one");
        }
        // Closing the catalog would do this, but a task that is still ending may keep it open past the exit.
        if let Err(error) = block_in_place(|| self.engine.store().checkpoint()) {
            tracing::warn!(%error, "the catalog's log is left for the next start");
        }
    }
}

/// Runs the file as ADMIN, up to the first statement that fails. Blocks.
fn run_init_file(engine: &Arc<Engine>, path: &Path) -> Result<()> {
    let session = engine.session(ADMIN_USER, SessionStart::default())?;
    for (index, parsed) in moulin_sql::parse(&std::fs::read_to_string(path)?)?.iter().enumerate() {
        let statement = async {
            let Body::Rows { mut stream, .. } = session.execute(parsed, Request::default()).await?.body
            else {
                bail!("PUT and GET need a client: run them with `moulin sql -f`");
            };
            while stream.try_next().await?.is_some() {}
            Ok(())
        };
        Handle::current().block_on(statement).with_context(|| format!("statement {}", index + 1))?;
    }
    Ok(())
}
