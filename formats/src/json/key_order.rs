//! Predicts the next key of an object from the objects before it.
//!
//! A *lead* is all the text between one value and the next, such as `, "name": `. When the text ahead
//! equals the lead that came next last time, one comparison stands for reading the comma, the key and the
//! colon and finding the key's column.

use foldhash::HashMap;

/// Keys that never repeat must not fill memory.
const LEADS_MAX: usize = 4096;
const LEAD_BYTES_MAX: usize = 256;

pub(super) type LeadId = usize;

/// Stands before an object's opening brace.
pub(super) const START: LeadId = 0;

struct Lead {
    /// The first 16 bytes, and which of them there are.
    head: u128,
    mask: u128,
    text: Box<[u8]>,
    column: Option<usize>,
    /// The latest two different leads that followed, which covers a key that is often absent.
    followers: [LeadId; 2],
}

impl Lead {
    fn new(text: &[u8], column: Option<usize>) -> Self {
        let (mut head, mut mask) = ([0; 16], [0; 16]);
        for (index, byte) in text.iter().take(16).enumerate() {
            (head[index], mask[index]) = (*byte, 0xFF);
        }
        let (head, mask) = (u128::from_le_bytes(head), u128::from_le_bytes(mask));
        Self { head, mask, text: text.into(), column, followers: [START; 2] }
    }
}

pub(super) struct KeyOrder {
    leads: Vec<Lead>,
    by_text: HashMap<Box<[u8]>, LeadId>,
}

/// A lead that the text ahead starts with.
pub(super) struct Predicted {
    pub id: LeadId,
    pub len: usize,
    pub column: Option<usize>,
}

impl KeyOrder {
    pub fn new() -> Self {
        // The start is also every lead's follower until it has one, so its own text matches nothing.
        Self { leads: vec![Lead { head: 1, ..Lead::new(b"", None) }], by_text: HashMap::default() }
    }

    /// Call between objects.
    #[inline]
    pub fn forget_if_full(&mut self) {
        if self.leads.len() >= LEADS_MAX {
            *self = Self::new();
        }
    }

    #[inline(always)]
    pub fn predict(&self, previous: LeadId, ahead: &[u8]) -> Option<Predicted> {
        let head = u128::from_le_bytes(*ahead.first_chunk()?);
        self.leads[previous].followers.into_iter().find_map(|id| {
            let lead = &self.leads[id];
            (head & lead.mask == lead.head && (lead.text.len() <= 16 || ahead.starts_with(&lead.text)))
                .then_some(Predicted { id, len: lead.text.len(), column: lead.column })
        })
    }

    /// A lead that was not predicted but is known, which is now recorded as coming after `previous`.
    #[inline]
    pub fn recall(&mut self, previous: Option<LeadId>, text: &[u8]) -> Option<Predicted> {
        let id = *self.by_text.get(text)?;
        self.follow(previous, id);
        Some(Predicted { id, len: text.len(), column: self.leads[id].column })
    }

    /// Records that the new lead `text` came after `previous`. A lead that is not remembered has no id.
    pub fn learn(&mut self, previous: Option<LeadId>, text: &[u8], column: Option<usize>) -> Option<LeadId> {
        if text.len() > LEAD_BYTES_MAX || self.leads.len() >= LEADS_MAX {
            return None;
        }
        let id = self.leads.len();
        self.by_text.insert(text.into(), id);
        self.leads.push(Lead::new(text, column));
        self.follow(previous, id);
        Some(id)
    }

    #[inline]
    fn follow(&mut self, previous: Option<LeadId>, id: LeadId) {
        if let Some(previous) = previous {
            let followers = &mut self.leads[previous].followers;
            *followers = [id, followers[0]];
        }
    }
}
