//! Process lists and per-process activity.

use std::ffi::c_uint;

use nvml_wrapper_sys::bindings as sys;

use super::{Handle, export, put_list, unix_microseconds};
use crate::scenario::{ProcessSpec, Status};
use crate::world::{Answer, Call};

fn list(
    call: &Call,
    function: &str,
    count: &mut c_uint,
    to: *mut sys::nvmlProcessInfo_t,
) -> Answer {
    let name =
        function.trim_start_matches("nvmlDeviceGet").split("Running").next().unwrap_or_default();
    let is_listed = |process: &&ProcessSpec| {
        (process.lists.iter().any(|list| list == name)
            || (process.lists.is_empty() && name == "Compute"))
            && call.instance.as_ref().is_none_or(|instance| process.instance == Some(instance.id))
    };
    // Early 535 drivers shuffle the newest list.
    let is_shuffled =
        function.ends_with("_v3") && call.scenario.driver_version.starts_with("535.54");
    let entry = |process: &ProcessSpec| sys::nvmlProcessInfo_t {
        pid: if is_shuffled { process.memory_mib as u32 } else { process.pid },
        usedGpuMemory: u64::try_from(process.memory_mib).map_or(u64::MAX, |mib| mib << 20),
        gpuInstanceId: process.instance.unwrap_or(u32::MAX),
        computeInstanceId: process.instance.map_or(u32::MAX, |_| 0),
    };
    let entries: Vec<_> = call.gpu().processes.iter().filter(is_listed).map(entry).collect();
    put_list(&entries, to, count)
        .inspect_err(|_| *count = count.saturating_sub(call.gpu().process_list_growth))
}

macro_rules! lists {
    ($($name:ident)+) => {export! {$(
        fn $name(device: Handle, count: &mut c_uint, to: *mut sys::nvmlProcessInfo_t) on device
            => |call| list(&call, stringify!($name), count, to);
    )+}};
}

lists!(nvmlDeviceGetComputeRunningProcesses_v3 nvmlDeviceGetComputeRunningProcesses_v2
    nvmlDeviceGetGraphicsRunningProcesses_v3 nvmlDeviceGetGraphicsRunningProcesses_v2
    nvmlDeviceGetMPSComputeRunningProcesses_v3 nvmlDeviceGetMPSComputeRunningProcesses_v2);

export! {
    fn nvmlDeviceGetProcessUtilization(device: Handle, to: *mut sys::nvmlProcessUtilizationSample_t, count: &mut c_uint, _since: u64) on device => |call| {
        call.refuse_under_mig()?;
        let sample = |process: &ProcessSpec| sys::nvmlProcessUtilizationSample_t {
            pid: process.pid,
            timeStamp: unix_microseconds(),
            smUtil: call.under_load(process.busy_percent.into()) as c_uint,
            memUtil: 0,
            encUtil: 0,
            decUtil: 0,
        };
        let samples: Vec<_> = call.gpu().processes.iter().filter(|process| process.busy_percent > 0).map(sample).collect();
        if samples.is_empty() {
            return Err(Status::NotFound);
        }
        // Like some real drivers, it reports the buffer's size and not the number of samples.
        let room = *count;
        // NVIDIA's header has no error for a buffer that is too small.
        put_list(&samples[..samples.len().min(room as usize)], to, count).inspect(|()| *count = room)
    };
}
