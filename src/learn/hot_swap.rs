//! A backend whose network can be replaced while games go on.

use std::sync::{Arc, RwLock};

use crate::backend::{Backend, BackendError, Batch, BatchHints, Health, Outputs, Stream};

#[derive(Clone)]
pub struct HotSwap(Arc<RwLock<Arc<dyn Backend>>>);

impl HotSwap {
    pub fn new(backend: Arc<dyn Backend>) -> HotSwap {
        HotSwap(Arc::new(RwLock::new(backend)))
    }

    fn get(&self) -> Arc<dyn Backend> {
        self.0.read().expect("no holder of the lock panics").clone()
    }

    /// Batches in flight finish on the old backend.
    pub fn set(&self, backend: Arc<dyn Backend>) {
        *self.0.write().expect("no holder of the lock panics") = backend;
    }
}

impl Backend for HotSwap {
    fn describe(&self) -> String {
        self.get().describe()
    }

    fn hints(&self) -> BatchHints {
        self.get().hints()
    }

    fn health(&self) -> Health {
        self.get().health()
    }

    fn verify(&self) {
        self.get().verify();
    }

    fn stream(&self) -> Result<Box<dyn Stream>, BackendError> {
        let backend = self.get();
        Ok(Box::new(HotSwapStream {
            stream: backend.stream()?,
            backend,
            hot_swap: self.clone(),
        }))
    }
}

struct HotSwapStream {
    stream: Box<dyn Stream>,
    /// The one that `stream` belongs to.
    backend: Arc<dyn Backend>,
    hot_swap: HotSwap,
}

impl Stream for HotSwapStream {
    fn submit(&mut self, batch: &Batch) -> Result<(), BackendError> {
        let newest = self.hot_swap.get();
        if !Arc::ptr_eq(&newest, &self.backend) {
            (self.stream, self.backend) = (newest.stream()?, newest);
        }
        self.stream.submit(batch)
    }

    fn collect(&mut self, batch: &Batch, outputs: &mut Outputs) -> Result<(), BackendError> {
        self.stream.collect(batch, outputs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::cpu::CpuBackend;
    use crate::net::{Network, Shape};

    #[test]
    fn a_batch_in_flight_keeps_its_network_and_the_next_gets_the_new_one() {
        let backends = [1, 2].map(|seed| {
            Arc::new(CpuBackend::new(
                Network::random(Shape::new(8, 1), seed).into(),
            )) as Arc<dyn Backend>
        });
        let (mut batch, mut outputs) = (Batch::default(), Outputs::default());
        batch.push_with(|_, moves| moves.push(0));
        let expected = backends.each_ref().map(|backend| {
            backend.stream().unwrap().run(&batch, &mut outputs).unwrap();
            outputs.logits[0]
        });
        assert_ne!(expected[0], expected[1]);

        let hot_swap = HotSwap::new(backends[0].clone());
        let mut stream = hot_swap.stream().unwrap();
        stream.submit(&batch).unwrap();
        hot_swap.set(backends[1].clone());
        stream.collect(&batch, &mut outputs).unwrap();
        assert_eq!(outputs.logits, expected[..1]);
        stream.run(&batch, &mut outputs).unwrap();
        assert_eq!(outputs.logits, expected[1..]);
    }
}
