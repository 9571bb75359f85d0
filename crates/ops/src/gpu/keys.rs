//! The keys of one pass's dropout masks, on the device.

use super::kernels::wide::dropout::{Draw, DrawLaunch};
use crate::{profile::note_upload, runtime};
use burn::tensor::Device;
use burnmark_core::random::Seed;
use burnmark_cpu::dropout as host;
use cubecl::{
    bytes::Bytes,
    client::Client,
    prelude::{BufferArg, ComptimeOptionArgs},
    server::Handle,
};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A pass does not say how many masks it will draw. BERT-base's 38 fit one page.
const KEYS_PER_PAGE: usize = 64;

/// Mask number `index` has the key `seed.at(index)`, as on `cpu`. Clones share the buffers.
#[derive(Clone, Debug)]
pub struct Keys {
    device: Device,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    seed: Seed,
    pages: Vec<Handle>,
}

impl Keys {
    /// Uploads nothing until a mask is drawn.
    pub fn new(device: &Device, seed: Seed) -> Self {
        let pages = Vec::new();
        Self {
            device: device.clone().without_autodiff(),
            state: Arc::new(Mutex::new(State { seed, pages })),
        }
    }

    /// Writes another seed's keys into the same buffers, after all work that is queued so far.
    pub fn rewrite(&self, seed: Seed) {
        super::drain(&self.device);
        let mut state = self.state();
        state.seed = seed;
        for (number, handle) in state.pages.iter().enumerate() {
            self.client().write(handle, page(seed, number));
        }
    }

    pub(crate) fn seed(&self) -> Seed {
        self.state().seed
    }

    pub(crate) fn mask(&self, index: usize, probability: f64) -> Mask {
        let (mut state, number) = (self.state(), index / KEYS_PER_PAGE);
        while state.pages.len() <= number {
            let keys = page(state.seed, state.pages.len());
            state.pages.push(self.client().create(keys));
        }
        Mask {
            page: state.pages[number].clone(),
            slot: index % KEYS_PER_PAGE,
            rule: host::Mask::new(probability, 0),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn client(&self) -> Client {
        runtime::client(&self.device).expect("masks are drawn here on a GPU alone")
    }
}

fn page(seed: Seed, number: usize) -> Bytes {
    let indices = (number * KEYS_PER_PAGE..).take(KEYS_PER_PAGE);
    let keys = indices.flat_map(|index| host::Mask::new(0.0, seed.at(index as u64).bits()).key);
    let bytes = Bytes::from_elems(keys.collect::<Vec<u32>>());
    note_upload(bytes.len() as u64);
    bytes
}

/// One draw of a mask.
#[derive(Clone, Debug)]
pub(crate) struct Mask {
    page: Handle,
    slot: usize,
    /// All but the key.
    rule: host::Mask,
}

pub(super) fn draw(mask: &Option<Mask>) -> ComptimeOptionArgs<Draw> {
    let draw = |mask: &Mask| {
        // SAFETY: a page holds two u32 for each key.
        let keys = unsafe { BufferArg::from_raw_parts(mask.page.clone(), 2 * KEYS_PER_PAGE) };
        DrawLaunch::new(keys, mask.slot, mask.rule.threshold, mask.rule.scale)
    };
    mask.as_ref().map(draw).into()
}
