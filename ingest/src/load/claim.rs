//! What the ledger says about one file, and what follows from that for its load.

use std::borrow::Cow;
use std::collections::BTreeSet;

use foldhash::HashMap;
use moulin_storage::ledger::{
    Consumed, Content, FileKey, FileState, Head, HeadMove, LoadRecord, Scope, UncommittedHeads, Withdrawn,
};
use moulin_storage::{Reader, Transaction};
use moulin_types::Result;

use crate::stage::FileVersion;

/// The heads of one file as a load found them, before it read the file.
#[derive(Debug)]
pub(super) struct Claim {
    heads: Vec<(Scope, FileKey, Option<Head>)>,
    /// The marks of the heads' loads that count for nothing: a later load replaced them, or this is a COPY
    /// and they were undone. Such a head is as good as absent.
    void: Vec<u64>,
    /// The marks of those that were undone, which a pipe does not repeat.
    undone: Vec<u64>,
    /// The marks of those whose file was last seen under another name. They are no longer this name's.
    moved: Vec<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    New,
    /// Nothing is left to load. `in_table` says that the table's ledger knows it, and not only the pipe.
    Unchanged {
        state: FileState,
        in_table: bool,
    },
    /// The file starts with what was loaded and has more.
    Grown(Consumed),
    /// Other content was loaded under this name.
    Changed,
}

impl Claim {
    /// One for each file's keys. Where heads disagree, earlier scopes and keys win.
    pub fn read(
        reader: &Reader,
        own: &UncommittedHeads,
        scopes: &[Scope],
        files: &[Vec<FileKey>],
    ) -> Result<Vec<Self>> {
        let keys = Vec::from_iter(files.iter().flatten());
        let of_scope = |&scope| Ok((scope, own.heads(reader, scope, &keys)?.into_iter()));
        let mut found = scopes.iter().map(of_scope).collect::<Result<Vec<_>>>()?;
        let claim = |keys: &Vec<FileKey>| {
            let mut heads = Vec::with_capacity(scopes.len() * keys.len());
            for (scope, found) in &mut found {
                heads.extend(keys.iter().zip(found).map(|(key, head)| (*scope, key.clone(), head)));
            }
            Self::of(reader, heads)
        };
        files.iter().map(claim).collect()
    }

    fn of(reader: &Reader, heads: Vec<(Scope, FileKey, Option<Head>)>) -> Result<Self> {
        let marks: BTreeSet<_> =
            heads.iter().filter_map(|(.., head)| head.as_ref()?.state.last_load).collect();
        let is_pipe = heads.iter().any(|(scope, ..)| !is_table(*scope));
        let mut claim = Self { heads, void: Vec::new(), undone: Vec::new(), moved: Vec::new() };
        for mark in marks {
            let Some(load) = reader.load_record(mark)? else { continue };
            match load.withdrawn {
                Some(Withdrawn::Undone) if is_pipe => claim.undone.push(mark),
                Some(_) => claim.void.push(mark),
                None => {}
            }
            if load.renamed_to.is_some() && load.renamed_to.as_ref() != claim.url() {
                claim.moved.push(mark);
            }
        }
        Ok(claim)
    }

    fn url(&self) -> Option<&String> {
        self.heads.iter().find_map(|(_, key, _)| if let FileKey::Url(url) = key { Some(url) } else { None })
    }

    /// What the ledger knows the file by.
    pub fn keys(&self) -> impl Iterator<Item = &FileKey> {
        self.heads.iter().filter(|(scope, ..)| is_table(*scope)).map(|(_, key, _)| key)
    }

    /// For each claim, whether no head has moved since it was read, provided that the epoch is still the same.
    pub fn hold(reader: &Reader, claims: &[&Self]) -> Result<Vec<bool>> {
        // A transaction foresees its own heads, but not the marks that its loads will get.
        let essence = |head: &Head| (head.generation, head.state.loaded, head.state.failed);
        let mut present = Self::heads_now(reader, claims)?.into_iter();
        let holds = |claim: &&Self| {
            // `all` would stop early, and leave this claim's other heads to the next.
            let pairs = claim.heads.iter().zip(&mut present);
            pairs.filter(|((.., then), now)| then.as_ref().map(essence) != now.as_ref().map(essence)).count()
                == 0
        };
        Ok(claims.iter().map(holds).collect())
    }

    /// The heads of one claim after another.
    fn heads_now(reader: &Reader, claims: &[&Self]) -> Result<Vec<Option<Head>>> {
        let heads = || claims.iter().flat_map(|claim| &claim.heads);
        let mut keys = HashMap::<Scope, Vec<&FileKey>>::default();
        heads().for_each(|(scope, key, _)| keys.entry(*scope).or_default().push(key));
        let of_scope = |(scope, keys): (_, Vec<_>)| Ok((scope, reader.heads(scope, &keys)?.into_iter()));
        let mut found = keys.into_iter().map(of_scope).collect::<Result<HashMap<_, _>>>()?;
        Ok(heads().map(|(scope, ..)| found.get_mut(scope)?.next()?).collect())
    }

    /// What sets the pipe's heads and, with `in_table`, the table's.
    pub fn move_to<'a>(
        &'a self,
        reader: &Reader,
        state: &'a FileState,
        in_table: bool,
    ) -> Result<HeadMove<'a>> {
        let heads = self.differing(state, in_table).map(|(scope, key, _)| (scope, key)).collect();
        let mut state = Cow::Borrowed(state);
        if state.loaded.is_some() && state.last_load.is_none() {
            // The state is that of an earlier load of the same transaction, which has its mark only now.
            state.to_mut().last_load = self.last_load_in(reader, state.loaded)?;
        }
        Ok(HeadMove { heads, state })
    }

    /// What the table's heads say, void or not, of loads that belong to the file or to its name.
    fn table_loads(&self) -> impl Iterator<Item = (&FileKey, Option<Consumed>, u64)> {
        let loads = self.heads.iter().filter(|(scope, ..)| is_table(*scope)).filter_map(|(_, key, head)| {
            let state = &head.as_ref()?.state;
            Some((key, state.loaded, state.last_load?))
        });
        loads.filter(|(key, _, mark)| matches!(key, FileKey::Identity(_)) || !self.moved.contains(mark))
    }

    /// The table's latest load of the file: the one that got as far as `loaded`, or else the one under this name.
    pub fn last_load(&self, loaded: Option<Consumed>) -> Option<u64> {
        let continued = self.table_loads().find(|(_, own, _)| loaded.is_some() && *own == loaded);
        let named = || self.table_loads().find(|(key, ..)| matches!(key, FileKey::Url(_)));
        continued.or_else(named).map(|(.., mark)| mark)
    }

    /// The same, as the heads are now.
    pub fn last_load_in(&self, reader: &Reader, loaded: Option<Consumed>) -> Result<Option<u64>> {
        let heads = self.heads.iter().zip(Self::heads_now(reader, &[self])?);
        let heads = heads.map(|((scope, key, _), head)| (*scope, key.clone(), head));
        Ok(Self::of(reader, heads.collect())?.last_load(loaded))
    }

    /// The latest load of the file and that of its name.
    pub fn last_loads(&self) -> impl Iterator<Item = u64> {
        self.table_loads().map(|(.., mark)| mark)
    }

    /// Gives this name the load that got as far as `loaded`, if that was another name's.
    pub fn follow_rename(&self, tx: &Transaction, loaded: Consumed) -> Result<()> {
        if let Some(mark) = self.last_load(Some(loaded)).filter(|&mark| Some(mark) != self.last_load(None))
            && let Some(load) = tx.load_record(mark)?
        {
            tx.update_load(&LoadRecord { renamed_to: self.url().cloned(), ..load })?;
        }
        Ok(())
    }

    /// Whether the table had a head for the file, void or not.
    pub fn is_in_table(&self) -> bool {
        self.heads.iter().any(|(scope, _, head)| is_table(*scope) && head.is_some())
    }

    /// Whether a pipe finds the file's latest load undone.
    pub fn is_undone(&self) -> bool {
        self.states().find_map(|(.., state)| state.last_load).is_some_and(|mark| self.undone.contains(&mark))
    }

    /// Whether another system loaded the file, so that its rows are unknown.
    pub fn is_marked(&self) -> bool {
        self.last_load(None).is_none() && self.states().any(|(.., state)| state.marked.is_some())
    }

    /// What a failure is remembered under. A version that was refused as changed loads once the old one is undone.
    pub fn recipe(&self, of_plan: u64) -> u64 {
        of_plan ^ u64::from(self.is_undone())
    }

    /// Notes what [`move_to`](Self::move_to) will do when a COPY's transaction commits.
    pub fn foresee(&self, own: &mut UncommittedHeads, state: &FileState, in_table: bool) {
        self.differing(state, in_table).for_each(|(_, key, before)| own.set(key, before, state));
    }

    pub fn is_set_to(&self, state: &FileState, in_table: bool) -> bool {
        self.differing(state, in_table).next().is_none()
    }

    fn differing(
        &self,
        state: &FileState,
        in_table: bool,
    ) -> impl Iterator<Item = (Scope, &FileKey, Option<&Head>)> {
        self.heads.iter().filter_map(move |(scope, key, head)| {
            let differs = head.as_ref().is_none_or(|head| head.state != *state);
            (differs && (in_table || !is_table(*scope))).then_some((*scope, key, head.as_ref()))
        })
    }

    pub fn rests_on_table_ledger(&self) -> bool {
        self.states().any(|(scope, ..)| is_table(scope))
    }

    /// What has been loaded under this name.
    pub fn loaded_here(&self) -> Option<Consumed> {
        self.states_here().find_map(|state| state.loaded)
    }

    /// What a later state of the same file takes over.
    pub fn inheritance(&self) -> FileState {
        FileState {
            last_load: self.states().find_map(|(.., state)| state.last_load),
            flawed_load: self.states().find_map(|(.., state)| state.flawed_load),
            marked: self.states().find_map(|(.., state)| state.marked.clone()),
            ..FileState::default()
        }
    }

    pub fn is_blank(&self) -> bool {
        self.states().next().is_none()
    }

    pub fn has_loaded_any(&self) -> bool {
        self.states().any(|(.., state)| state.loaded.is_some())
    }

    pub fn pipe_state(&self) -> Option<&FileState> {
        self.states().find_map(|(scope, _, state)| (!is_table(scope)).then_some(state))
    }

    fn states_here(&self) -> impl Iterator<Item = &FileState> {
        self.states().filter_map(|(_, key, state)| matches!(key, FileKey::Url(_)).then_some(state))
    }

    pub fn states(&self) -> impl Iterator<Item = (Scope, &FileKey, &FileState)> {
        let states =
            self.heads.iter().filter_map(|(scope, key, head)| Some((*scope, key, &head.as_ref()?.state)));
        states.filter(|(.., state)| state.last_load.is_none_or(|mark| !self.void.contains(&mark)))
    }

    /// The verdict that needs no read: the file has not been touched since a head was set.
    pub fn by_version(&self, version: &FileVersion, recipe: u64) -> Option<Verdict> {
        let recipe = self.recipe(recipe);
        let is_marked =
            |state: &FileState| state.marked.as_ref().is_some_and(|marked| *marked == mark_of(version));
        if let Some((scope, _, state)) = self.states().find(|(.., state)| is_marked(state)) {
            let state = FileState { marked: state.marked.clone(), ..FileState::default() };
            return Some(Verdict::Unchanged { state, in_table: is_table(scope) });
        }
        let (scope, _, state) = self.states().find(|(.., state)| {
            state.stamp.as_ref().is_some_and(|stamp| *stamp == version.stamp())
                && state.failed.is_none_or(|failed| failed.recipe == recipe)
        })?;
        Some(Verdict::Unchanged { state: state.clone(), in_table: is_table(scope) })
    }

    /// `content_to` sums up the file's first bytes. It is asked for rising lengths, and only for those
    /// that a head could match.
    pub fn by_content(
        &self,
        size: u64,
        recipe: u64,
        content_to: impl FnMut(u64) -> Result<Content>,
    ) -> Result<Verdict> {
        let recipe = self.recipe(recipe);
        let failed = |state: &FileState| {
            state.failed.filter(|failed| failed.recipe == recipe).map(|failed| failed.content)
        };
        let lengths: BTreeSet<u64> = self
            .states()
            .flat_map(|(.., state)| {
                let loaded = state.loaded.map(|loaded| loaded.content.bytes).filter(|&bytes| bytes <= size);
                loaded
                    .into_iter()
                    .chain(failed(state).map(|failed| failed.bytes).filter(|&bytes| bytes == size))
            })
            .collect();
        let prefixes = lengths.into_iter().map(content_to).collect::<Result<Vec<_>>>()?;

        let whole = prefixes.last().filter(|prefix| prefix.bytes == size).copied();
        let is_whole = |content: Option<Content>| content.is_some() && content == whole;
        if let Some((scope, _, state)) =
            self.states().find(|(.., state)| is_whole(state.loaded.map(|loaded| loaded.content)))
        {
            return Ok(Verdict::Unchanged {
                state: FileState { failed: None, ..state.clone() },
                in_table: is_table(scope),
            });
        }
        // A failure belongs to the name, so a file that was refused as changed loads under a new one.
        if let Some(state) = self.states_here().find(|state| is_whole(failed(state))) {
            return Ok(Verdict::Unchanged { state: state.clone(), in_table: false });
        }

        // The table's heads move with every load, so a pipe's can only be older.
        let trust_table = self.rests_on_table_ledger();
        let grown = self
            .states()
            .filter(|(scope, ..)| is_table(*scope) == trust_table)
            .filter_map(|(.., state)| state.loaded)
            .filter(|loaded| loaded.records > 0 && prefixes.contains(&loaded.content))
            .max_by_key(|loaded| loaded.content.bytes);
        Ok(match grown {
            Some(loaded) => Verdict::Grown(loaded),
            None if self.loaded_here().is_some_and(|loaded| loaded.records > 0) => Verdict::Changed,
            None if self.states().any(|(.., state)| state.marked.is_some()) => Verdict::Changed,
            None => Verdict::New,
        })
    }
}

/// Stands for content that was never read. Unlike a stamp, it stays the same through a rename or `chmod`.
pub(super) fn mark_of(version: &FileVersion) -> String {
    match version.etag {
        Some(_) => version.stamp(),
        None => format!("{:x}:{:x}", version.size, version.modified.as_nanosecond()),
    }
}

fn is_table(scope: Scope) -> bool {
    matches!(scope, Scope::Table(_))
}
