//! State, errors and traffic of each NVLink.

use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;

use super::{GpuCollector, Pass};
use crate::health::LinkState;
use crate::nvml::field_id::*;
use crate::nvml::{Field, Gpu};
use crate::reading::{Cause, Raw, Reading, or_older, within};
use crate::registry::Spec;

pub static SPEC: Spec =
    Spec::per_gpu::<NvLink>("nvlink", "State, errors and traffic of each NVLink", &[METRICS]);

crate::metrics! {
    /// 1 if the link can carry traffic, even if it is asleep to save power. A card without a bridge
    /// shows every link down.
    UP: Gauge "gpu_nvlink_link_up" per "GPU" by "link";
    /// Errors on the link: replay, recovery and crc up to Hopper; recovery, receive, integrity and
    /// symbol from Blackwell on.
    ERRORS: Counter "gpu_nvlink_link_errors_total" per "GPU" by "link", "error";
    /// Data sent over the link.
    TRANSMIT: Counter "gpu_nvlink_link_transmit_bytes_total" per "GPU" by "link";
    /// Data received over the link.
    RECEIVE: Counter "gpu_nvlink_link_receive_bytes_total" per "GPU" by "link";
}

/// One bit each in the health check's mask.
const MOST_LINKS: f64 = 64.0;

/// Each error's field, and the call that drivers without the field have.
const ERRORS_TO_HOPPER: [(&str, u32, ErrorCounter); 3] = [
    ("replay", NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, ErrorCounter::DlReplay),
    ("recovery", NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, ErrorCounter::DlRecovery),
    ("crc", NVML_FI_DEV_NVLINK_ERROR_DL_CRC, ErrorCounter::DlCrcFlit),
];
const ERRORS_FROM_BLACKWELL: [(&str, u32); 4] = [
    ("receive", NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS),
    ("recovery", NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS),
    ("integrity", NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS),
    ("symbol", NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS),
];

#[derive(Default)]
struct NvLink;

impl GpuCollector for NvLink {
    fn slow(&mut self, pass: &mut Pass) {
        let states = match link_states(pass) {
            Ok(states) if states.is_empty() => return pass.out.absent(&UP, Cause::UNSUPPORTED),
            Ok(states) => states,
            Err(cause) => return pass.out.absent(&UP, cause),
        };
        for (link, state) in (0..).zip(&states) {
            pass.out.put(&UP, link, state.map(|state| (state == LinkState::Up).into()));
        }

        let links = Links { gpu: pass.gpu, count: states.len() as u32 };
        for (name, counts) in links.errors() {
            for (link, count) in (0..).zip(counts) {
                pass.out.put(&ERRORS, (link, name), count);
            }
        }
        for (metric, kibibytes, bytes) in [
            (&TRANSMIT, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES),
            (&RECEIVE, NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES),
        ] {
            let (counts, scale) = match links.field(kibibytes) {
                counts if is_supported(&counts) => (counts, 1024.0),
                _ => (links.field(bytes), 1.0),
            };
            for (link, count) in (0..).zip(counts) {
                pass.out.put(metric, link, count.map(|count| count * scale));
            }
        }
    }
}

pub(super) type LinkStates = Reading<Vec<Reading<LinkState>>>;

/// Read once in a slow stage, by whichever collector asks first.
pub(super) fn link_states(pass: &mut Pass) -> LinkStates {
    let gpu = pass.gpu;
    let read = || {
        let [count] = gpu.fields([NVML_FI_DEV_NVLINK_LINK_COUNT]);
        Ok(Links { gpu, count: within(count?, 0.0, MOST_LINKS)? as u32 }.states())
    };
    pass.notes.slow.link_states.get_or_insert_with(read).clone()
}

struct Links<'a> {
    gpu: &'a Gpu,
    count: u32,
}

impl Links<'_> {
    fn field(&self, id: u32) -> Vec<Reading<f64>> {
        let fields: Vec<_> = (0..self.count).map(|scope| Field { id, scope }).collect();
        self.gpu.scoped_fields(&fields)
    }

    fn states(&self) -> Vec<Reading<LinkState>> {
        let state = |(link, newer): (u32, Reading<f64>)| {
            let code = or_older(newer, || {
                let read = |d: &nvml_wrapper::Device| d.link_wrapper_for(link).is_active();
                self.gpu.read_of("nvmlDeviceGetNvLinkState", link, read).map(f64::from)
            });
            match code? {
                0.0 => Ok(LinkState::Down),
                // Active, and asleep.
                1.0 | 2.0 => Ok(LinkState::Up),
                3.0 => Ok(LinkState::TrafficDisabled),
                _ => Err(Cause::NO_DATA),
            }
        };
        (0..).zip(self.field(NVML_FI_DEV_NVLINK_GET_STATE)).map(state).collect()
    }

    fn errors(&self) -> Vec<(&'static str, Vec<Reading<f64>>)> {
        let [(first, id), others @ ..] = ERRORS_FROM_BLACKWELL;
        let counts = self.field(id);
        if is_supported(&counts) {
            let others = others.map(|(name, id)| (name, self.field(id)));
            return [(first, counts)].into_iter().chain(others).collect();
        }
        let of_kind = |(name, id, counter): (_, _, ErrorCounter)| {
            let count = |(link, newer): (u32, _)| {
                or_older(newer, || {
                    let read =
                        |d: &nvml_wrapper::Device| d.link_wrapper_for(link).error_counter(counter);
                    self.gpu.read_of("nvmlDeviceGetNvLinkErrorCounter", link, read)?.known()
                })
            };
            (name, (0..).zip(self.field(id)).map(count).collect())
        };
        ERRORS_TO_HOPPER.map(of_kind).into()
    }
}

fn is_supported(readings: &[Reading<f64>]) -> bool {
    !readings.iter().all(|reading| reading.is_err_and(Cause::is_unsupported))
}
