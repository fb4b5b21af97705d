//! Plain readings of a device.

use std::ffi::{c_char, c_uint};

use nvml_wrapper_sys::bindings as sys;

use super::{Handle, export, put, put_text};
use crate::h100;
use crate::scenario::{Scenario, Status};
use crate::world::{Answer, Call};

fn key(function: &str) -> &str {
    function.trim_start_matches("nvmlDeviceGet")
}

fn both(call: &Call, key: &str) -> Answer<(i64, i64)> {
    if key.contains("Utilization") {
        call.refuse_under_mig()?;
    }
    Ok((call.value(key)?, call.value(&format!("{key}/second"))?))
}

macro_rules! numbers {
    ($type:ty: $($name:ident)+) => {export! {$(
        fn $name(device: Handle, to: &mut $type) on device
            => |call| put(to, call.value(key(stringify!($name)))? as $type);
    )+}};
}

macro_rules! numbers_of {
    ($($name:ident)+) => {export! {$(
        fn $name(device: Handle, subject: c_uint, to: &mut c_uint) on device, of subject
            => |call| put(to, call.value(&format!("{}/{subject}", key(stringify!($name))))? as c_uint);
    )+}};
}

macro_rules! pairs {
    ($($name:ident)+) => {export! {$(
        fn $name(device: Handle, first: &mut c_uint, second: &mut c_uint) on device => |call| {
            let values = both(&call, key(stringify!($name)))?;
            put(first, values.0 as c_uint).and(put(second, values.1 as c_uint))
        };
    )+}};
}

numbers!(c_uint: nvmlDeviceGetMinorNumber nvmlDeviceGetBrand nvmlDeviceGetArchitecture nvmlDeviceGetComputeMode
    nvmlDeviceGetVirtualizationMode nvmlDeviceGetPersistenceMode nvmlDeviceGetMaxMigDeviceCount
    nvmlDeviceGetGpuInstanceId nvmlDeviceGetPowerUsage nvmlDeviceGetEnforcedPowerLimit
    nvmlDeviceGetPowerManagementDefaultLimit nvmlDeviceGetNumFans nvmlDeviceGetFanSpeed
    nvmlDeviceGetPerformanceState nvmlDeviceGetCurrPcieLinkGeneration nvmlDeviceGetCurrPcieLinkWidth
    nvmlDeviceGetMaxPcieLinkGeneration nvmlDeviceGetMaxPcieLinkWidth nvmlDeviceGetPcieReplayCounter);
numbers!(u64: nvmlDeviceGetCurrentClocksEventReasons nvmlDeviceGetCurrentClocksThrottleReasons
    nvmlDeviceGetSupportedClocksEventReasons nvmlDeviceGetSupportedClocksThrottleReasons);
numbers_of!(nvmlDeviceGetTemperature nvmlDeviceGetTemperatureThreshold nvmlDeviceGetClockInfo
    nvmlDeviceGetMaxClockInfo nvmlDeviceGetFanSpeed_v2);
pairs!(nvmlDeviceGetCudaComputeCapability nvmlDeviceGetEccMode nvmlDeviceGetMigMode
    nvmlDeviceGetEncoderUtilization nvmlDeviceGetDecoderUtilization nvmlDeviceGetJpgUtilization
    nvmlDeviceGetOfaUtilization nvmlDeviceGetPowerManagementLimitConstraints);

/// Total, reserved and used bytes.
fn memory(call: &Call) -> Answer<[u64; 3]> {
    let gpu = call.gpu();
    let id = call.instance.as_ref().map(|instance| instance.id);
    let here = gpu.processes.iter().filter(|process| id.is_none() || process.instance == id);
    let used = gpu.unowned_mib + here.map(|process| process.memory_mib.max(0) as u64).sum::<u64>();
    let (total, reserved) = match &call.instance {
        Some(instance) => (instance.memory_mib, 0),
        None => (gpu.memory_mib, call.value("Reserved")? as u64),
    };
    let used =
        call.value("UsedBytes").map_or(used.min(total - reserved) << 20, |bytes| bytes as u64);
    Ok([total << 20, reserved << 20, used])
}

fn name(call: &Call) -> Vec<u8> {
    let mut name = call.gpu().name.clone().into_bytes();
    if let Some(instance) = &call.instance {
        name.extend(
            format!(" MIG {}g.{}gb", instance.slices, instance.memory_mib.div_ceil(10 << 10) * 10)
                .bytes(),
        );
    }
    name.extend(if call.gpu().garbled_name { &b"\xf8\x95"[..] } else { b"" });
    name
}

fn has_version<T>(given: u32, number: u32) -> Answer {
    (given == size_of::<T>() as u32 | number << 24)
        .then_some(())
        .ok_or(Status::ArgumentVersionMismatch)
}

export! {
    fn nvmlDeviceGetName(device: Handle, to: *mut c_char, length: c_uint) on device
        => |call| put_text(name(&call), to, length);
    fn nvmlDeviceGetUUID(device: Handle, to: *mut c_char, length: c_uint) on device => |call| {
        let uuid = call.instance.as_ref().map(|instance| Scenario::mig_uuid(call.position, instance.id));
        put_text(uuid.unwrap_or(Scenario::uuid(call.position)), to, length)
    };
    fn nvmlDeviceGetSerial(device: Handle, to: *mut c_char, length: c_uint) on device
        => |call| put_text(format!("16500000000{:02}", call.position), to, length);
    fn nvmlDeviceGetVbiosVersion(device: Handle, to: *mut c_char, length: c_uint) on device
        => |_| put_text(h100::VBIOS, to, length);
    fn nvmlDeviceGetInforomImageVersion(device: Handle, to: *mut c_char, length: c_uint) on device
        => |_| put_text("G520.0200.00.05", to, length);
    fn nvmlDeviceGetInforomVersion(device: Handle, object: c_uint, to: *mut c_char, length: c_uint) on device
        => |_| put_text(*["2.1", "7.16"].get(object as usize).ok_or(Status::NotSupported)?, to, length);
    fn nvmlSystemGetNVMLVersion(to: *mut c_char, length: c_uint)
        => |call| put_text(format!("13.{}", call.scenario.driver_version), to, length);
    fn nvmlDeviceGetPciInfo_v3(device: Handle, pci: &mut sys::nvmlPciInfo_t) on device
        => |call| put(&mut pci.bus, Scenario::pci_bus(call.position));

    fn nvmlDeviceGetMemoryInfo_v2(device: Handle, to: &mut sys::nvmlMemory_v2_t) on device => |call| {
        has_version::<sys::nvmlMemory_v2_t>(to.version, 2)?;
        let [total, reserved, used] = memory(&call)?;
        let free = (total - reserved).wrapping_sub(used);
        put(to, sys::nvmlMemory_v2_t { version: to.version, total, reserved, free, used })
    };
    fn nvmlDeviceGetMemoryInfo(device: Handle, to: &mut sys::nvmlMemory_t) on device => |call| {
        let [total, reserved, used] = memory(&call)?;
        put(to, sys::nvmlMemory_t { total, free: total - reserved - used, used: reserved + used })
    };
    fn nvmlDeviceGetBAR1MemoryInfo(device: Handle, to: &mut sys::nvmlBAR1Memory_t) on device => |call| {
        let (total, used) = both(&call, "BAR1MemoryInfo")?;
        let share = call.instance.as_ref().map_or(8, |instance| instance.slices.into());
        let (total, used) = (total as u64 / 8 * share, used as u64 / 8 * share);
        put(to, sys::nvmlBAR1Memory_t { bar1Total: total, bar1Free: total - used, bar1Used: used })
    };
    fn nvmlDeviceGetUtilizationRates(device: Handle, to: &mut sys::nvmlUtilization_t) on device => |call| {
        let (gpu, memory) = both(&call, "UtilizationRates")?;
        put(to, sys::nvmlUtilization_t { gpu: gpu as c_uint, memory: memory as c_uint })
    };
    fn nvmlDeviceGetTemperatureV(device: Handle, to: &mut sys::nvmlTemperature_v1_t) on device => |call| {
        has_version::<sys::nvmlTemperature_v1_t>(to.version, 1)?;
        put(&mut to.temperature, call.value(&format!("Temperature/{}", to.sensorType))? as i32)
    };
    fn nvmlDeviceGetTotalEnergyConsumption(device: Handle, to: &mut u64) on device
        => |call| put(to, call.counter("energy", call.value("PowerUsage")? as f64));
    fn nvmlDeviceGetAttributes_v2(device: Handle, to: &mut sys::nvmlDeviceAttributes_t) on device => |call| {
        let instance = call.instance.ok_or(Status::NotSupported)?;
        put(&mut to.gpuInstanceSliceCount, instance.slices).and(put(&mut to.memorySizeMB, instance.memory_mib))
    };

    fn nvmlDeviceGetSramEccErrorStatus(device: Handle, to: &mut sys::nvmlEccSramErrorStatus_v1_t) on device => |call| {
        has_version::<sys::nvmlEccSramErrorStatus_v1_t>(to.version, 1)?;
        put(&mut to.bThresholdExceeded, call.value("SramEccErrorStatus")? as c_uint)
    };
    fn nvmlDeviceGetGpuFabricInfoV(device: Handle, to: &mut sys::nvmlGpuFabricInfo_v3_t) on device => |call| {
        has_version::<sys::nvmlGpuFabricInfo_v3_t>(to.version, 3)?;
        let (state, status) = both(&call, "GpuFabricInfo")?;
        put(&mut to.state, state as u8).and(put(&mut to.status, status as u32))
    };
}
