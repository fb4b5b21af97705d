//! Every call into StarPU, and the hooks on the calls that it makes to itself.
//!
//! Only the library's own slots are rewritten, so the agent exports no `starpu_` symbol. The public
//! structures change with the options that StarPU was built with, and are never read.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};

use libloading::os::unix::{Library, RTLD_LAZY};
use warpgauge_interpose::{loaded_libraries, redirect_own_calls};

use super::tally::short_name;
use crate::host;

type Opaque = *mut c_void;
/// Takes a worker, a job, an architecture, the worker's rank in the job, and a flag.
type JobEvent = unsafe extern "C-unwind" fn(Opaque, *const Job, Opaque, c_int, c_int);
type Name = unsafe extern "C" fn(Task) -> *const c_char;

/// How the private `struct _starpu_job` begins in every release of 1.3 and 1.4.
#[repr(C)]
struct Job {
    _id: std::ffi::c_ulong,
    task: Task,
}

/// Made only by hooks, during which StarPU keeps the task alive.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Task(Opaque);

impl Task {
    pub fn address(self) -> usize {
        self.0 as usize
    }
}

pub struct Starpu {
    initialize: unsafe extern "C-unwind" fn(Opaque, Opaque, Opaque) -> c_int,
    /// Called late in the last `starpu_shutdown`, when the workers have ended.
    stop: unsafe extern "C-unwind" fn(),
    /// Takes a job in 1.3, which ignores the second argument, and a task in 1.4.
    submit: unsafe extern "C-unwind" fn(Opaque, c_int) -> c_int,
    submits_jobs: bool,
    start_job: JobEvent,
    end_job: JobEvent,
    worker_count: unsafe extern "C" fn() -> c_uint,
    worker_id: unsafe extern "C" fn() -> c_int,
    worker_name: unsafe extern "C" fn(c_int, *mut u8, usize),
    model_name: Name,
    task_name: Name,
}

static STARPU: OnceLock<Starpu> = OnceLock::new();
/// A forked child may have inherited locks that nobody will release.
static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// Runs when the agent is loaded: before `main`, if it is preloaded.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        host::as_agent(super::attach);
    }
    at_load
};

fn is_named(library: &Path, start: &str) -> bool {
    library.file_name().is_some_and(|name| name.as_bytes().starts_with(start.as_bytes()))
}

pub fn loaded_library() -> Option<PathBuf> {
    let is_starpu =
        |path: &PathBuf| is_named(path, "libstarpu-1.") || is_named(path, "libstarpu-2");
    loaded_libraries().into_iter().find(is_starpu)
}

/// Changes nothing if it fails.
pub fn install(path: &Path) -> Result<(), String> {
    if loaded_libraries().iter().any(|library| is_named(library, "libsimgrid.")) {
        return Err("its time is simulated".into());
    }
    // SAFETY: the library is loaded already, and this handle, never closed, keeps it so.
    let library = unsafe { Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD) };
    let library = std::mem::ManuallyDrop::new(library.map_err(|error| error.to_string())?);

    let [mut major, mut minor, mut release] = [0; 3];
    type Version = unsafe extern "C" fn(&mut c_int, &mut c_int, &mut c_int);
    // SAFETY: that has been its type since 1.1.
    unsafe {
        find::<Version>(&library, c"starpu_get_version")?(&mut major, &mut minor, &mut release)
    };
    // Snapshots between two series have the release number 99.
    let (submit_name, stop_name) = match (major, minor, release) {
        (1, 3, ..90) => (c"_starpu_submit_job", c"_starpu_profiling_terminate"),
        (1, 4, ..90) => (c"_starpu_task_submit", c"_starpu_prof_tool_unload"),
        _ => return Err(format!("it is version {major}.{minor}.{release}")),
    };
    let hooks = [
        (c"starpu_initialize", initialize as *const c_void),
        (stop_name, stop as _),
        (submit_name, submit as _),
        (c"_starpu_driver_start_job", start_job as _),
        (c"_starpu_driver_end_job", end_job as _),
    ];
    // SAFETY: these are the functions' types in both versions, and so are those of the hooks.
    unsafe {
        let starpu = Starpu {
            initialize: find(&library, hooks[0].0)?,
            stop: find(&library, hooks[1].0)?,
            submit: find(&library, hooks[2].0)?,
            submits_jobs: minor == 3,
            start_job: find(&library, hooks[3].0)?,
            end_job: find(&library, hooks[4].0)?,
            worker_count: find(&library, c"starpu_worker_get_count")?,
            worker_id: find(&library, c"starpu_worker_get_id")?,
            worker_name: find(&library, c"starpu_worker_get_name")?,
            model_name: find(&library, c"starpu_task_get_model_name")?,
            task_name: find(&library, c"starpu_task_get_name")?,
        };
        STARPU.get_or_init(|| starpu);
        redirect_own_calls(path, &hooks)
            .map_err(|name| format!("it was linked to call {} directly", name.to_string_lossy()))
    }
}

/// Prefers another tool's wrapper, as the loader would.
///
/// # Safety
/// `F` must be the function's type.
unsafe fn find<F: Copy>(library: &Library, name: &CStr) -> Result<F, String> {
    let name = name.to_bytes_with_nul();
    // SAFETY: the caller vouches for the type.
    let found = unsafe { Library::this().get::<F>(name).or_else(|_| library.get(name)) };
    found.map(|function| *function).map_err(|error| error.to_string())
}

impl Starpu {
    pub fn worker_count(&self) -> usize {
        // SAFETY: reads a number.
        unsafe { (self.worker_count)() as usize }
    }

    pub fn current_worker(&self) -> Option<usize> {
        // SAFETY: any thread may ask.
        unsafe { (self.worker_id)() }.try_into().ok()
    }

    /// A driver that the program runs itself has no name before it does.
    pub fn worker_name(&self, worker: usize) -> String {
        assert!(worker < self.worker_count());
        let mut name = [0; 256];
        // SAFETY: the worker exists, and StarPU writes no more than the size that it is given.
        unsafe { (self.worker_name)(worker as c_int, name.as_mut_ptr(), name.len()) };
        let name = CStr::from_bytes_until_nul(&name).ok().filter(|name| !name.is_empty());
        name.map_or_else(|| format!("worker {worker}"), |name| short_name(name.to_bytes()))
    }

    /// The symbol of the codelet's performance model, else its name, else the task's.
    pub fn codelet_name<'a>(&self, task: &'a Task) -> &'a [u8] {
        let names = [self.model_name, self.task_name].into_iter();
        // SAFETY: the task is alive, and a name lives as long as its task.
        let mut names = names.filter_map(|name| unsafe {
            name(*task).as_ref().map(|start| CStr::from_ptr(start).to_bytes())
        });
        names.find(|name| !name.is_empty()).unwrap_or(b"unnamed")
    }
}

fn observe(work: impl FnOnce(&Starpu)) {
    static ONCE: Once = Once::new();
    extern "C" fn in_child() {
        IS_FORKED.store(true, Ordering::Relaxed);
    }
    if !IS_FORKED.load(Ordering::Relaxed) {
        host::as_agent(|| {
            // Not at load: a program may fork first, and start StarPU in each child.
            // SAFETY: the agent is never unloaded.
            ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
            work(STARPU.wait());
        });
    }
}

unsafe extern "C-unwind" fn initialize(conf: Opaque, argc: Opaque, argv: Opaque) -> c_int {
    // SAFETY: StarPU's own call, passed on.
    let status = unsafe { (STARPU.wait().initialize)(conf, argc, argv) };
    if status == 0 {
        observe(super::started);
    }
    status
}

unsafe extern "C-unwind" fn stop() {
    observe(|_| super::stopped());
    // SAFETY: StarPU's own call, passed on.
    unsafe { (STARPU.wait().stop)() }
}

/// Notes the time first: the task may have ended, and been freed, when the call returns.
unsafe extern "C-unwind" fn submit(work: Opaque, flag: c_int) -> c_int {
    let starpu = STARPU.wait();
    // SAFETY: StarPU's own call, passed on. It holds a live job where `submits_jobs` says so.
    unsafe {
        let task = if starpu.submits_jobs { (*work.cast::<Job>()).task } else { Task(work) };
        observe(|starpu| super::submitted(starpu, task));
        (starpu.submit)(work, flag)
    }
}

unsafe extern "C-unwind" fn start_job(
    w: Opaque,
    job: *const Job,
    a: Opaque,
    rank: c_int,
    f: c_int,
) {
    // SAFETY: StarPU's own call, passed on. The job lives until its workers have ended it.
    let task = unsafe {
        (STARPU.wait().start_job)(w, job, a, rank, f);
        (*job).task
    };
    observe(|starpu| super::began(starpu, (rank == 0).then_some(task)));
}

unsafe extern "C-unwind" fn end_job(w: Opaque, job: *const Job, a: Opaque, rank: c_int, f: c_int) {
    // SAFETY: as in `start_job`.
    unsafe {
        let task = (*job).task;
        observe(|starpu| super::ended(starpu, (rank == 0).then_some(task)));
        (STARPU.wait().end_job)(w, job, a, rank, f);
    }
}
