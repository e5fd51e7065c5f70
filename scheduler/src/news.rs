//! Follows what the other nodes of a cluster do to tasks.

use std::sync::Arc;

use futures::FutureExt;
use moulin_storage::{News, Topic};

use crate::Scheduler;

impl Scheduler {
    pub(crate) async fn follow_news(self: Arc<Self>, mut news: News) {
        while let Some(first) = news.next().await {
            let rest = std::iter::from_fn(|| news.next().now_or_never().flatten());
            let topics: Vec<_> = rest.chain([first]).collect();
            for &topic in &topics {
                let (Topic::Cancel(task), scheduler) = (topic, self.clone()) else { continue };
                if let Err(error) = self.blocking(move || scheduler.cancel(task)).await {
                    tracing::warn!(%error, "cannot cancel the runs of a task");
                }
            }
            if topics.iter().any(|topic| matches!(topic, Topic::Tasks | Topic::Anything)) {
                self.rescheduled.notify_one();
                self.progress.lock().retain(|_, watchers| watchers.send(()).is_ok());
                self.take_up(None).await;
            }
        }
    }
}
