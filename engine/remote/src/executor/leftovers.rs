//! Deletes the files of jobs that are over.
//!
//! A scheduler asks for that only once, and only of the executors that it hears from. It does not after a restart, nor
//! again for a task that ends later.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use ballista_core::serde::protobuf::job_status::Status;
use parking_lot::Mutex;
use tonic::transport::Channel;

use crate::client::{job_status, scheduler_client};
use crate::settings::RESULT_KEPT;

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

/// The jobs that may have files here. Each has the time when it was seen to have succeeded, which a scheduler soon forgets.
#[derive(Default)]
pub(super) struct Leftovers(Mutex<HashMap<String, Option<Instant>>>);

impl Leftovers {
    /// For when one of the job's tasks has ended.
    pub fn note(&self, job: &str) {
        self.0.lock().entry(job.to_owned()).or_default();
    }

    pub async fn sweep(&self, shuffle_dir: &Path, scheduler: Channel) {
        let mut scheduler = scheduler_client(scheduler);
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let jobs = std::mem::take(&mut *self.0.lock());
            for (job, mut succeeded) in jobs {
                let dir = shuffle_dir.join(&job);
                if !dir.exists() {
                    continue;
                }
                let is_over = match succeeded {
                    Some(since) => since.elapsed() > RESULT_KEPT,
                    None => match job_status(&mut scheduler, &job).await {
                        Ok(None | Some(Status::Failed(_))) => true,
                        Ok(Some(Status::Successful(_))) => {
                            succeeded = Some(Instant::now());
                            false
                        }
                        Ok(Some(_)) | Err(_) => false,
                    },
                };
                if !is_over || tokio::fs::remove_dir_all(dir).await.is_err() {
                    self.0.lock().insert(job, succeeded);
                }
            }
        }
    }
}
