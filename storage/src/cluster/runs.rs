//! Which node carries out a run of a task graph. It keeps the run until that ends or the node goes, because a
//! body that is under way cannot move.

use moulin_types::Result;

use crate::catalog::news::Topic;
use crate::{ObjectId, Reader, Store};

impl Reader {
    fn run_holder(&self, run: u64) -> Result<Option<u64>> {
        self.query_opt("SELECT node_id FROM run_holders WHERE run_id = ?1", &[&run], |row| row.get(0))
    }
}

impl super::Share {
    pub fn includes_task(&self, root: ObjectId) -> bool {
        self.includes(format!("task {root}"))
    }
}

impl Store {
    /// The ids of the root's open runs, or of every root's, that no other node holds. Blocks.
    pub fn runs_to_take(&self, root: Option<ObjectId>) -> Result<Vec<u64>> {
        self.read(|reader| {
            let mut runs = reader.open_graph_runs(root)?;
            if let Some(node) = self.node.as_ref().filter(|_| !runs.is_empty()) {
                let sql = "SELECT run_id FROM run_holders WHERE node_id <> ?1";
                let held: Vec<u64> = reader.query_rows(sql, &[&node.id], |row| row.get(0))?;
                runs.retain(|run| !held.contains(run));
            }
            Ok(runs)
        })
    }

    /// Whether the run is this node's to carry out. It takes one that is in its share and has no holder. Blocks.
    pub fn take_run(&self, run: u64, root: ObjectId) -> Result<bool> {
        let Some(own) = self.node.as_ref().map(|node| node.id) else { return Ok(true) };
        let holder = self.read(|reader| reader.run_holder(run))?;
        if holder.is_some() || !self.share().includes_task(root) {
            return Ok(holder == Some(own));
        }
        let taking = self.commit(move |tx| {
            let sql = "DELETE FROM run_holders \
                       WHERE NOT EXISTS (SELECT 1 FROM graph_runs WHERE id = run_id AND completed_at IS NULL)";
            tx.send(sql, &[])?;
            tx.send("INSERT INTO run_holders (run_id, node_id) VALUES (?1, ?2) ON CONFLICT DO NOTHING", &[&run, &own])?;
            Ok(tx.run_holder(run)? == Some(own))
        });
        taking.wait()
    }

    /// Asks the other nodes to cancel their runs of a task. Blocks.
    pub fn cancel_elsewhere(&self, task: ObjectId) -> Result<()> {
        if !self.is_clustered() {
            return Ok(());
        }
        let request = self.commit(move |tx| {
            tx.note(Topic::Cancel(task));
            Ok(())
        });
        request.wait()
    }
}
