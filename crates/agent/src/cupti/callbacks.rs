//! The callback API: the lives of contexts and modules, and the program's calls into the driver.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{ptr, slice};

use warpgauge_wire::{CuptiError, Device};

use super::{Cupti, abi, barrier, call};
use crate::driver::Context;
use crate::host;
use crate::lull::LULL;
use crate::session::Session;
use crate::submissions::SUBMISSIONS;
use crate::tail::TAIL;

const DRIVER: u32 = 1;
const RESOURCE: u32 = 3;
/// Above the number of any call into the driver.
const DRIVER_CALLS: u32 = 1024;
const ON_ENTRY: u32 = 0;

const CONTEXT_CREATED: u32 = 1;
const CONTEXT_ENDING: u32 = 2;
const MODULE_LOADED: u32 = 6;
const MODULE_UNLOADING: u32 = 7;
const MODULE_IN_USE: u32 = 8;
const GRAPH_NODE_CREATED: u32 = 13;

/// `cuLaunchKernel`, `cuLaunchCooperativeKernel` and `cuLaunchKernelEx`, each also for per-thread
/// streams.
const LAUNCHES: [u32; 6] = [307, 442, 477, 478, 652, 653];
const GRAPH_LAUNCHES: [u32; 2] = [514, 515];
const GRAPH_DESTROY: u32 = 516;
/// The forms of `cuStreamBeginCapture`.
const CAPTURES: [u32; 4] = [495, 496, 539, 540];
/// `cuStreamBeginCaptureToGraph`, which came with 12.3.
const NEWER_CAPTURES: [u32; 2] = [720, 721];
const CAPTURE_ENDS: [u32; 2] = [497, 498];
/// `cuCtxDestroy`, in two versions.
const DESTROYS: [u32; 2] = [11, 322];
/// `cuDevicePrimaryCtxRelease` and `cuDevicePrimaryCtxReset`, in two versions.
const PRIMARY_RELEASES: [u32; 4] = [387, 389, 544, 545];

static IS_COUNTING: AtomicBool = AtomicBool::new(false);

pub enum Happening<'a> {
    ContextCreated(Context),
    /// The call that may end a context has not begun, so the context can still be used.
    Releasing(Release),
    ContextEnding(Context),
    /// It has been loaded, or one of its kernels is being launched.
    Module {
        id: u32,
        cubin: &'a [u8],
    },
    ModuleUnloading,
    /// The program is about to launch work, or to capture it in a graph.
    Launch(Context),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    Context(Context),
    Primary(Device),
}

/// A reason to be called back. Each costs the program a little, so none stays on without need.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    LaunchTimes,
    GraphLaunches,
    /// For the end of a window, and to hold them while tracing first starts.
    EveryLaunch,
    Sampling,
    /// In a program that was running before sampling began.
    LateSampling,
    Counting,
    /// Every call into the driver, to hold them up.
    Gate,
}

impl Topic {
    fn includes(self, callback: (u32, u32)) -> bool {
        self.callbacks().any(|own| own == callback)
    }

    fn callbacks(self) -> impl Iterator<Item = (u32, u32)> {
        let (resource, driver): (&[u32], &[&[u32]]) = match self {
            Self::LaunchTimes => (&[], &[&LAUNCHES]),
            Self::GraphLaunches => (&[], &[&GRAPH_LAUNCHES, &[GRAPH_DESTROY]]),
            Self::EveryLaunch => (&[], &[&LAUNCHES, &GRAPH_LAUNCHES]),
            Self::Sampling => {
                (&[CONTEXT_CREATED, CONTEXT_ENDING, MODULE_LOADED, MODULE_UNLOADING], &[])
            }
            Self::LateSampling => (
                &[MODULE_IN_USE, GRAPH_NODE_CREATED],
                &[&LAUNCHES, &GRAPH_LAUNCHES, &CAPTURES, &NEWER_CAPTURES, &CAPTURE_ENDS],
            ),
            // Starting counters within a capture would spoil it.
            Self::Counting => (
                &[CONTEXT_CREATED, CONTEXT_ENDING],
                &[
                    &LAUNCHES,
                    &GRAPH_LAUNCHES,
                    &CAPTURES,
                    &NEWER_CAPTURES,
                    &DESTROYS,
                    &PRIMARY_RELEASES,
                ],
            ),
            Self::Gate => (&[], &[]),
        };
        // One by one, since switching the whole domain off would take other topics' calls along.
        let every = (1..DRIVER_CALLS).take_while(move |_| self == Self::Gate);
        let driver = driver.iter().copied().flatten().copied().chain(every).map(|id| (DRIVER, id));
        resource.iter().map(|&id| (RESOURCE, id)).chain(driver)
    }
}

/// Given up on drop.
pub struct Subscription {
    cupti: &'static Cupti,
    handle: usize,
    topics: Vec<Topic>,
}

impl Cupti {
    pub fn subscribe(&'static self) -> Result<Subscription, CuptiError> {
        let mut handle = 0;
        // SAFETY: a valid place for the handle, and a callback of the declared type.
        unsafe { call!(self, cuptiSubscribe(&mut handle, notified, self)) }?;
        Ok(Subscription { cupti: self, handle, topics: Vec::new() })
    }
}

impl Subscription {
    pub fn watch(&mut self, topic: Topic, on: bool) -> Result<(), CuptiError> {
        if self.topics.contains(&topic) == on {
            return Ok(());
        }
        self.topics.retain(|&other| other != topic);
        self.topics.extend(on.then_some(topic));
        IS_COUNTING.store(self.topics.contains(&Topic::Counting), Ordering::Relaxed);
        let is_wanted = |callback| self.topics.iter().any(|topic| topic.includes(callback));
        let mut changed = topic.callbacks().filter(|&callback| on || !is_wanted(callback));
        changed.try_for_each(|(domain, id)| {
            // SAFETY: the handle is live, and CUPTI checks the rest.
            let switched = unsafe {
                call!(self.cupti, cuptiEnableCallback(on.into(), self.handle, domain, id))
            };
            // No release of CUPTI has a call for every number.
            let may_lack = topic == Topic::Gate || NEWER_CAPTURES.contains(&id);
            switched.or_else(|error| if may_lack { Ok(()) } else { Err(error) })
        })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.cupti.functions.cuptiUnsubscribe)(self.handle) };
    }
}

unsafe extern "C" fn notified(cupti: &'static Cupti, domain: u32, id: u32, data: *const c_void) {
    if host::is_agent() {
        return;
    }
    // SAFETY: the domain gives the type of `data`, which is used before the callback returns.
    host::as_agent(|| unsafe {
        let happening = match domain {
            RESOURCE => resource_event(id, data.cast::<abi::ResourceData>().as_ref()?),
            DRIVER => match data.cast::<abi::CallData>().as_ref()? {
                call if call.site == ON_ENTRY => entry(id, call),
                call => {
                    exit(cupti, id, call);
                    None
                }
            },
            _ => None,
        }?;
        Session::current().map(|session| session.observe(cupti, &happening))
    });
}

/// # Safety
/// `resource` is what CUPTI passes for this ID.
unsafe fn resource_event(id: u32, resource: &abi::ResourceData) -> Option<Happening<'_>> {
    match id {
        CONTEXT_CREATED => Some(Happening::ContextCreated(resource.context)),
        CONTEXT_ENDING => {
            LULL.forget(resource.context);
            Some(Happening::ContextEnding(resource.context))
        }
        // SAFETY: for these IDs the descriptor is that of a module, whose code is that long.
        MODULE_LOADED | MODULE_IN_USE => unsafe {
            let module = resource.descriptor.as_ref()?;
            let start = ptr::NonNull::new(module.cubin.cast_mut())?;
            let cubin = slice::from_raw_parts(start.as_ptr(), module.cubin_size);
            Some(Happening::Module { id: module.id, cubin })
        },
        MODULE_UNLOADING => Some(Happening::ModuleUnloading),
        GRAPH_NODE_CREATED => {
            LULL.note_graph_node();
            None
        }
        _ => None,
    }
}

fn is_capture(id: u32) -> bool {
    CAPTURES.contains(&id) || NEWER_CAPTURES.contains(&id)
}

/// # Safety
/// `call` is what CUPTI passes for this ID.
unsafe fn entry(id: u32, call: &abi::CallData) -> Option<Happening<'static>> {
    let is_launch = LAUNCHES.contains(&id) || GRAPH_LAUNCHES.contains(&id);
    LULL.enter(is_launch.then_some(call.context));
    if is_launch {
        barrier::LAUNCHES.pass();
        TAIL.note_launch(call.correlation);
    }
    if GRAPH_LAUNCHES.contains(&id) {
        // SAFETY: the first argument is the graph's handle.
        TAIL.expect_graph(unsafe { *call.arguments.cast() }, call.correlation);
    }
    IS_COUNTING.load(Ordering::Relaxed).then_some(())?;
    // SAFETY: the context or device is the only argument of the calls that release one.
    unsafe {
        if DESTROYS.contains(&id) {
            Some(Happening::Releasing(Release::Context(*call.arguments.cast())))
        } else if PRIMARY_RELEASES.contains(&id) {
            Some(Happening::Releasing(Release::Primary(Device(*call.arguments.cast()))))
        } else {
            (is_launch || is_capture(id)).then_some(Happening::Launch(call.context))
        }
    }
}

/// # Safety
/// `call` is what CUPTI passes for this ID.
unsafe fn exit(cupti: &Cupti, id: u32, call: &abi::CallData) {
    let mut is_news = false;
    if LAUNCHES.contains(&id) {
        is_news = SUBMISSIONS.note(call.correlation, cupti.now());
    } else if GRAPH_LAUNCHES.contains(&id) {
        // SAFETY: the first argument is the graph's handle.
        is_news = TAIL.note_graph(unsafe { *call.arguments.cast() }, call.correlation);
    } else if id == GRAPH_DESTROY {
        // SAFETY: the only argument is the graph's handle.
        is_news = TAIL.forget_graph(unsafe { *call.arguments.cast() });
    } else if CAPTURE_ENDS.contains(&id) {
        LULL.note_capture_end();
    // SAFETY: the call has returned a `CUresult`.
    } else if is_capture(id) && unsafe { call.return_value.as_ref() } == Some(&0) {
        LULL.note_capture();
    }
    LULL.leave();
    if is_news {
        Session::current().map(Session::wake_reporter);
    }
}
