//! Resource monitors. Their triggers become the option TRIGGERS, which pairs each percentage with its action.

use moulin_types::{OptionValue, Options, Result};

use crate::cursor::Cursor;
use crate::statement::{AlterAction, PropertyChange};

impl Cursor<'_> {
    pub(super) fn monitor_triggers(&mut self, options: &mut Options) -> Result<()> {
        if self.eat("NOTRIGGERS") {
            return options.insert("TRIGGERS", OptionValue::Nested(Options::default()));
        }
        if !self.eat_any(&["TRIGGERS", "WITH TRIGGERS"]) {
            return Ok(());
        }
        let mut triggers = Options::default();
        while triggers.is_empty() || self.sees("ON") {
            self.expect("ON")?;
            let percent = self.count()?;
            self.expect("PERCENT DO")?;
            triggers.insert(percent.to_string(), OptionValue::Word(self.identifier()?))?;
        }
        options.insert("TRIGGERS", OptionValue::Nested(triggers))
    }

    pub(super) fn monitor_action(&mut self) -> Result<AlterAction> {
        let mut options = if self.eat("SET") { self.options()? } else { Options::default() };
        self.monitor_triggers(&mut options)?;
        if options.is_empty() {
            return Err(self.unexpected());
        }
        Ok(AlterAction::Change(PropertyChange::Set(options)))
    }
}
