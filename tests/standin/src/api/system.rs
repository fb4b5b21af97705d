//! The session, handles and events.

use std::collections::HashMap;
use std::ffi::{c_char, c_uint};
use std::fs::File;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use nvml_wrapper_sys::bindings as sys;
use parking_lot::Mutex;

use super::{Handle, export, put, put_text};
use crate::scenario::Status;
use crate::world::{self, Answer, Call, WORLD};

/// By handle. Like the real ones, each holds a descriptor until it is freed.
static EVENT_SETS: LazyLock<Mutex<HashMap<usize, EventSet>>> = LazyLock::new(Mutex::default);
static NEXT_EVENT_SET: AtomicUsize = AtomicUsize::new(1);

struct EventSet {
    _descriptor: File,
    device: Handle,
    delivered: usize,
}

fn descriptor() -> Answer<File> {
    let path = world::scenario_path();
    File::open(path.parent().filter(|parent| parent.is_dir()).unwrap_or(".".as_ref()))
        .map_err(|_| Status::Unknown)
}

fn counted() -> Vec<usize> {
    WORLD.lock().session.as_ref().map(|(_, positions)| positions.clone()).unwrap_or_default()
}

fn by_index(index: c_uint) -> Handle {
    counted().get(index as usize).map_or(0, |position| world::handle(*position, None))
}

fn device_of(set: usize) -> Handle {
    EVENT_SETS.lock().get(&set).map_or(0, |set| set.device)
}

fn with_set<T>(set: usize, with: impl FnOnce(&mut EventSet) -> Answer<T>) -> Answer<T> {
    with(EVENT_SETS.lock().get_mut(&set).ok_or(Status::InvalidArgument)?)
}

fn open(call: &Call) -> Answer {
    let gpus = &call.scenario.gpus;
    let positions = (0..gpus.len()).filter(|position| !gpus[*position].hidden).collect();
    put(&mut WORLD.lock().session, Some((descriptor()?, positions)))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlShutdown() -> u32 {
    // It closes the session even when it fails.
    let answer = Call::enter("nvmlShutdown", None, 0).map(drop);
    WORLD.lock().session = None;
    super::code(answer)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlEventSetFree(set: usize) -> u32 {
    let answer = Call::enter("nvmlEventSetFree", None, 0).map(drop);
    EVENT_SETS.lock().remove(&set);
    super::code(answer)
}

export! {
    fn nvmlInit_v2() => |call| open(&call);
    fn nvmlDeviceGetCount_v2(count: &mut c_uint) => |_| put(count, counted().len() as c_uint);
    fn nvmlSystemGetDriverVersion(to: *mut c_char, length: c_uint)
        => |call| put_text(call.scenario.driver_version.clone(), to, length);
    fn nvmlSystemGetCudaDriverVersion(version: &mut i32) => |call| put(version, call.scenario.cuda_version);
    fn nvmlDeviceGetHandleByIndex_v2(index: c_uint, device: &mut Handle) on by_index(index)
        => |_| put(device, Some(by_index(index)).filter(|found| *found != 0).ok_or(Status::InvalidArgument)?);
    fn nvmlDeviceGetMigDeviceHandleByIndex(parent: Handle, index: c_uint, device: &mut Handle) on parent => |call| {
        let instance = call.gpu().instances.get(index as usize).ok_or(Status::NotFound)?;
        put(device, world::handle(call.position, Some(instance.id)))
    };

    fn nvmlEventSetCreate(set: &mut usize) => |_| {
        let id = NEXT_EVENT_SET.fetch_add(1, Ordering::Relaxed);
        EVENT_SETS.lock().insert(id, EventSet { _descriptor: descriptor()?, device: 0, delivered: 0 });
        put(set, id)
    };
    fn nvmlDeviceRegisterEvents(device: Handle, _types: u64, set: usize) on device => |call| {
        with_set(set, |set| put(&mut set.device, device).and(put(&mut set.delivered, call.gpu().xids.len())))
    };
    fn nvmlEventSetWait_v2(set: usize, event: &mut sys::nvmlEventData_t, _timeout: c_uint) on device_of(set) => |call| {
        with_set(set, |set| {
            event.eventData = (*call.gpu().xids.get(set.delivered).ok_or(Status::Timeout)?).into();
            event.eventType = sys::nvmlEventTypeXidCriticalError.into();
            set.delivered += 1;
            Ok(())
        })
    };
}
