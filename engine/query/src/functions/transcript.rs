//! Records what a definition in `moulin_kernels` asks about its arguments, and plays it back on an executor.

use std::cell::RefCell;
use std::sync::Arc;

use moulin_kernels::{self as kernels, Arguments, Coercion, Collation, Source};
use moulin_types::{Error, Result, SqlType, TextFormats, Value};

use crate::tree::{Answer, Transcript};

pub(super) fn record<T>(
    name: &str,
    formats: &Arc<TextFormats>,
    arguments: &mut dyn Arguments,
    define: impl FnOnce(kernels::Call) -> Result<T>,
) -> Result<(T, Transcript)> {
    let mut recorder = Recorder { arguments, answers: RefCell::default() };
    let defined = define(kernels::Call::new(name, formats, &mut recorder))?;
    let answers = recorder.answers.into_inner();
    Ok((defined, Transcript { name: name.to_owned(), formats: Arc::clone(formats), answers }))
}

pub(super) fn replay<T>(
    transcript: &Transcript,
    define: impl FnOnce(kernels::Call) -> Result<T>,
) -> Result<T> {
    let mut player = Player(RefCell::new(transcript.answers.iter()));
    define(kernels::Call::new(&transcript.name, &transcript.formats, &mut player))
}

struct Recorder<'a> {
    arguments: &'a mut dyn Arguments,
    answers: RefCell<Vec<Answer>>,
}

impl Recorder<'_> {
    fn note<T: Clone>(&self, as_answer: fn(T) -> Answer, value: T) -> T {
        self.answers.borrow_mut().push(as_answer(value.clone()));
        value
    }
}

impl Arguments for Recorder<'_> {
    fn types(&self) -> Vec<SqlType> {
        self.note(Answer::Types, self.arguments.types())
    }

    fn collation(&self, index: usize) -> Option<Collation> {
        self.note(Answer::Collation, self.arguments.collation(index))
    }

    fn coerce(&mut self, index: usize, coercion: Coercion) -> Result<()> {
        let outcome = self.arguments.coerce(index, coercion);
        self.note(Answer::Coerced, outcome)
    }

    fn unify(&mut self, first: usize) -> Result<()> {
        let outcome = self.arguments.unify(first);
        self.note(Answer::Coerced, outcome)
    }

    fn constant(&self, index: usize) -> Option<Result<Value>> {
        self.note(Answer::Constant, self.arguments.constant(index))
    }

    fn draw(&mut self, seed: Option<u64>, source: Source) {
        self.arguments.draw(seed, source);
    }
}

/// The answers fit the questions, as only the same version of Moulin gets a transcript.
struct Player<'a>(RefCell<std::slice::Iter<'a, Answer>>);

impl<'a> Player<'a> {
    fn next(&self) -> Option<&'a Answer> {
        self.0.borrow_mut().next()
    }
}

impl Arguments for Player<'_> {
    fn types(&self) -> Vec<SqlType> {
        if let Some(Answer::Types(types)) = self.next() { types.clone() } else { Vec::new() }
    }

    fn collation(&self, _: usize) -> Option<Collation> {
        if let Some(Answer::Collation(collation)) = self.next() { collation.clone() } else { None }
    }

    fn coerce(&mut self, first: usize, _: Coercion) -> Result<()> {
        self.unify(first)
    }

    fn unify(&mut self, _: usize) -> Result<()> {
        match self.next() {
            Some(Answer::Coerced(outcome)) => outcome.clone(),
            _ => Err(Error::internal("a function is defined otherwise on the executor")),
        }
    }

    fn constant(&self, _: usize) -> Option<Result<Value>> {
        if let Some(Answer::Constant(value)) = self.next() { value.clone() } else { None }
    }

    fn draw(&mut self, _: Option<u64>, _: Source) {}
}
