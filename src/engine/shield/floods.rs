//! When the floods were. A visit or a cookie from such a time earns nothing.

use parking_lot::RwLock;

use crate::engine::time::Micros;

const MAX_FLOODS: usize = 32;

/// From a flood's onset until the shield stood down.
pub type Span = (Micros, Micros);

#[derive(Default)]
pub struct Floods(RwLock<Vec<Span>>);

impl Floods {
    pub fn contain(&self, at: Micros) -> bool {
        self.0.read().iter().any(|(from, until)| (*from..*until).contains(&at))
    }

    pub fn add(&self, span: Span) {
        let mut floods = self.0.write();
        if floods.len() == MAX_FLOODS {
            floods.remove(0);
        }
        floods.push(span);
    }

    pub fn end(&self, at: Micros) {
        for (_, until) in self.0.write().iter_mut() {
            *until = at.min(*until);
        }
    }

    pub fn last_onset(&self) -> Option<Micros> {
        self.0.read().last().map(|(from, _)| *from)
    }

    pub fn all(&self) -> Vec<Span> {
        self.0.read().clone()
    }
}
