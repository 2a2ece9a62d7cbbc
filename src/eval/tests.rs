//! An evaluator for the tests of this layer and of those that stand on it.

use std::sync::Arc;

use super::{Evaluator, FreeBackend};
use crate::backend::{Backend, BackendError, Batch, BatchHints, Outputs, Stream, Values};

/// The free evaluator with other batch hints, whose outputs pass through `tamper`.
pub fn tampered(
    hints: BatchHints,
    tamper: impl Fn(&mut Outputs) + Send + Sync + 'static,
) -> Evaluator {
    let backend = Tampered {
        hints,
        tamper: Arc::new(tamper),
        busy: false,
    };
    Evaluator::new(Arc::new(backend), FreeBackend::FORMAT, 1 << 20).unwrap()
}

#[derive(Clone)]
struct Tampered {
    hints: BatchHints,
    tamper: Arc<dyn Fn(&mut Outputs) + Send + Sync>,
    busy: bool,
}

impl Backend for Tampered {
    fn describe(&self) -> String {
        FreeBackend.describe()
    }

    fn hints(&self) -> BatchHints {
        self.hints
    }

    fn stream(&self) -> Result<Box<dyn Stream>, BackendError> {
        Ok(Box::new(self.clone()))
    }
}

impl Stream for Tampered {
    fn submit(&mut self, _: &Batch) -> Result<(), BackendError> {
        assert!(
            !std::mem::replace(&mut self.busy, true),
            "the last batch was not collected"
        );
        Ok(())
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        assert!(std::mem::take(&mut self.busy), "no batch was submitted");
        FreeBackend.collect(batch, outputs)?;
        (self.tamper)(outputs);
        Ok(())
    }
}

pub fn chances(win: f32, loss: f32) -> Values {
    Values {
        q: win - loss,
        d: 1.0 - win - loss,
        m: 0.0,
    }
}
