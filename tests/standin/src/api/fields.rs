//! Field values and NVLink.

use std::ffi::c_uint;

use nvml_wrapper_sys::bindings::{self as sys, field_id::*};

use super::{Handle, code, export, put};
use crate::scenario::Status;
use crate::world::{Answer, Call};

/// What each link carries, in KiB per second.
const LINK_TRAFFIC: f64 = 2e6;

fn is_link_up(call: &Call, link: u32) -> Answer<bool> {
    (link < call.gpu().nvlinks)
        .then(|| !call.gpu().nvlinks_down.contains(&link))
        .ok_or(Status::NotSupported)
}

fn field(call: &Call, id: u32, scope: u32) -> Answer<u64> {
    let key = format!("Field/{id}");
    call.check(&key)?;
    let set = call.value(&key).map(|value| value as u64);
    match id {
        NVML_FI_DEV_NVLINK_LINK_COUNT => is_link_up(call, 0).map(|_| call.gpu().nvlinks.into()),
        NVML_FI_DEV_NVLINK_GET_STATE => is_link_up(call, scope).map(|up| set.unwrap_or(up.into())),
        NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY..=NVML_FI_DEV_NVLINK_ERROR_DL_CRC => {
            is_link_up(call, scope).and(set)
        }
        NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX | NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX => {
            // The largest scope stands for all links.
            let (link, links) =
                if scope == u32::MAX { (0, call.gpu().nvlinks.into()) } else { (scope, 1) };
            let each = call.counter("nvlink", call.under_load(LINK_TRAFFIC as i64) as f64);
            is_link_up(call, link).map(|_| each * links)
        }
        NVML_FI_DEV_PERF_POLICY_POWER => set.or_else(|_| {
            let is_capped = call.value("CurrentClocksEventReasons")? & 0x4 != 0;
            Ok(call.counter("power_cap", if is_capped { 1e9 } else { 0.0 }))
        }),
        _ => set,
    }
}

export! {
    fn nvmlDeviceGetFieldValues(device: Handle, count: i32, values: *mut sys::nvmlFieldValue_t) on device => |call| {
        // SAFETY: the caller passes `count` values.
        for value in unsafe { std::slice::from_raw_parts_mut(values, count as usize) } {
            let answer = field(&call, value.fieldId, value.scopeId);
            value.nvmlReturn = code(answer.map(drop));
            let kind = call.value(&format!("Field/{}/type", value.fieldId));
            value.valueType = kind.map_or(sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG, |kind| kind as u32);
            value.value.ullVal = answer.unwrap_or(0);
        }
        Ok(())
    };
    fn nvmlDeviceGetNvLinkState(device: Handle, link: c_uint, is_up: &mut c_uint) on device
        => |call| put(is_up, is_link_up(&call, link)?.into());
    fn nvmlDeviceGetNvLinkErrorCounter(device: Handle, link: c_uint, _counter: c_uint, count: &mut u64) on device
        => |call| is_link_up(&call, link).and(put(count, call.value("Field/161")? as u64));
}
