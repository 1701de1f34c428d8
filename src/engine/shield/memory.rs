//! What the shield has learned, in a form that outlives the process.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::baseline::Usual;
use super::floods::Span;
use super::pressure::Pressure;
use super::readers::History;
use super::{Shield, Signature};
use crate::engine::time::{Micros, SECOND};

/// A node that was under pressure no longer ago than this starts with its shield raised.
const PRESSURE_OUTLASTS: Micros = 60 * SECOND;

#[derive(Serialize, Deserialize)]
pub struct Memory {
    saved: Micros,
    was_under_pressure: bool,
    /// Requests for the origin in a second.
    usual_demand: f64,
    floods: Vec<Span>,
    signatures: Vec<Signature>,
    baseline: Vec<Usual>,
    readers: Vec<History>,
}

impl Memory {
    pub fn readers(&self) -> usize {
        self.readers.len()
    }
}

impl Shield {
    pub fn memory(&self, now: Micros) -> Memory {
        let (readers, state) = (self.readers.all(now), self.state.lock());
        Memory {
            saved: now,
            was_under_pressure: state.pressure.is_raised(),
            usual_demand: state.pressure.usual_demand(),
            floods: self.readers.floods.all(),
            signatures: self.signatures().to_vec(),
            baseline: state.baseline.samples().cloned().collect(),
            readers,
        }
    }

    /// Call it before the first tick.
    pub fn restore(&self, memory: Memory, now: Micros) {
        let is_still_pressed = memory.was_under_pressure && now < memory.saved.saturating_add(PRESSURE_OUTLASTS);
        for span in memory.floods {
            self.readers.floods.add(span);
        }
        if !is_still_pressed {
            self.readers.floods.end(memory.saved.min(now));
        }
        for history in memory.readers {
            self.readers.restore(history, now);
        }
        for signature in memory.signatures.iter().rev() {
            self.adopt(signature, now);
        }
        let mut state = self.state.lock();
        state.pressure = Pressure::resumed(is_still_pressed, memory.usual_demand, now);
        for sample in memory.baseline {
            state.baseline.keep(sample, &self.shares);
        }
        self.note_usual_rates(&state);
        self.raised.store(is_still_pressed, Relaxed);
        self.is_flooded.store(is_still_pressed, Relaxed);
    }
}
