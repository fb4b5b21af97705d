//! The file and line of sampled instructions. A look-up parses the module, so the hottest go first.

use std::cmp::Reverse;
use std::ffi::CStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use warpgauge_wire::{Instruction, KernelId};

use crate::cupti::Cupti;

const MAX_MODULE_BYTES: usize = 128 << 20;
const MAX_INSTRUCTIONS: usize = 1 << 17;
/// The section that `nvcc -lineinfo` adds. Library kernels come without.
const LINE_TABLE: &[u8] = b".debug_line\0";

#[derive(Default)]
pub struct Sources(Mutex<State>);

#[derive(Default)]
struct State {
    /// By checksum. Copies, because a module may be unloaded before its samples are read.
    modules: HashMap<u64, Arc<[u8]>>,
    new_modules: Vec<Arc<[u8]>>,
    module_bytes: usize,
    /// By CUPTI's number. A module in use is announced at each launch.
    seen: HashSet<u32>,
    functions: HashMap<KernelId, Arc<CStr>>,
    /// Samples so far, or `None` once looked up.
    instructions: HashMap<Instruction, Option<u64>>,
}

impl Sources {
    /// It calls nothing of CUPTI's, which announces a module in use with its own locks held.
    pub fn add_module(&self, id: u32, cubin: &[u8]) {
        let mut state = self.0.lock();
        if state.seen.insert(id)
            && state.module_bytes + cubin.len() <= MAX_MODULE_BYTES
            && memchr::memmem::find(cubin, LINE_TABLE).is_some()
        {
            state.module_bytes += cubin.len();
            state.new_modules.push(cubin.into());
        }
    }

    fn take_checksums(&self, cupti: &Cupti) {
        let new = std::mem::take(&mut self.0.lock().new_modules);
        for cubin in new {
            let checksum = cupti.checksum(&cubin).ok();
            let mut state = self.0.lock();
            let twin = checksum.and_then(|checksum| state.modules.insert(checksum, cubin));
            state.module_bytes -= twin.map_or(0, |twin| twin.len());
        }
    }

    pub fn want(&self, at: Instruction, function: &CStr, samples: u64) {
        let mut state = self.0.lock();
        let has_room =
            state.instructions.len() < MAX_INSTRUCTIONS || state.instructions.contains_key(&at);
        let may_have_lines =
            state.modules.contains_key(&at.module) || !state.new_modules.is_empty();
        if has_room && at.kernel != KernelId::OTHER && may_have_lines {
            state.functions.entry(at.kernel).or_insert_with(|| function.into());
            if let Some(total) = state.instructions.entry(at).or_insert(Some(0)) {
                *total += samples;
            }
        }
    }

    pub fn look_up(&self, cupti: &Cupti, time: Duration) -> Vec<(Instruction, (String, u32))> {
        self.take_checksums(cupti);
        let deadline = Instant::now() + time;
        let mut waiting: Vec<_> = (self.0.lock().instructions.iter())
            .filter_map(|(&at, &samples)| Some((Reverse(samples?), at)))
            .collect();
        waiting.sort_unstable();
        let in_time = waiting.into_iter().take_while(|_| Instant::now() < deadline);
        in_time
            .filter_map(|(_, at)| {
                let mut state = self.0.lock();
                state.instructions.insert(at, None);
                let cubin = state.modules.get(&at.module)?.clone();
                let function = state.functions.get(&at.kernel)?.clone();
                drop(state);
                Some((at, cupti.source_line(&cubin, &function, at.offset?)?))
            })
            .collect()
    }
}
