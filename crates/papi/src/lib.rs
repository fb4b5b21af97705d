//! libpapi 6 and 7, loaded at run time: for the daemon, and for the agent inside a program.

mod error;
mod event;
#[allow(unsafe_code)]
mod ffi;
mod set;
#[cfg(feature = "testing")]
pub mod testing;

use std::path::Path;
use std::sync::Arc;

pub use error::{Error, ErrorKind, LoadError};
pub use event::{Component, Event, Version};
pub use set::{EventSet, Scope};

/// The component that counts CPU events per thread.
pub const CPU_COMPONENT: &str = "perf_event";

/// An initialised libpapi. It is shut down when the last clone and the last event set are gone,
/// unless the host program had initialised it first.
///
/// A process has one at a time. Any thread may use it; calls are serialised.
#[derive(Clone)]
pub struct Papi(Arc<ffi::Library>);

impl Papi {
    /// Loads `library`, or else the newest version that the dynamic loader finds.
    ///
    /// The components named in `without` are never initialised. That matters for `cuda` and
    /// `sysdetect`, which may call `cuInit`.
    pub fn load(library: Option<&Path>, without: &[&str]) -> Result<Self, LoadError> {
        ffi::Library::load(library, without).map(|library| Self(Arc::new(library)))
    }

    pub fn version(&self) -> Version {
        self.0.version
    }

    /// Every component that the library was built with, working or not.
    pub fn components(&self) -> Vec<Component> {
        (0..).map_while(|index| self.0.component(index)).collect()
    }

    /// The presets that `component` can count here, then its native events. This initialises a
    /// component that had put that off, which may then turn out to be disabled.
    pub fn events(&self, component: &Component) -> Vec<Event> {
        let natives = self.0.native_codes(component.index);
        let codes = self.0.preset_codes().into_iter().chain(natives);
        codes
            .filter_map(|code| self.0.event(code).ok())
            .filter(|event| event.component_index == component.index)
            .collect()
    }

    /// Looks an event up. Whether it can be counted shows when it is added to a set.
    pub fn event(&self, name: &str) -> Result<Event, Error> {
        let found = self.0.event_code(name).and_then(|code| self.0.event(code));
        found.map(|event| event.named(name)).map_err(|error| self.blame_component(name, error))
    }

    /// An empty set for events of the same component as `like`.
    pub fn event_set(&self, like: &Event, scope: Scope) -> Result<EventSet, Error> {
        EventSet::new(self.clone(), like.component_index, scope)
    }

    /// PAPI says "Event does not exist" also when the event's whole component is absent or off.
    fn blame_component(&self, event: &str, error: Error) -> Error {
        let wanted = match event.split_once(":::") {
            Some((prefix, _)) => prefix,
            None if event.starts_with("perf::") || event.starts_with("PAPI_") => CPU_COMPONENT,
            None => return error,
        };
        let components = self.components();
        match components.iter().find(|found| found.answers_to(wanted)) {
            None => error.because(format!("this libpapi has no {wanted} component")),
            Some(Component { disabled: Some(reason), .. }) => {
                error.because(format!("the {wanted} component is disabled: {reason}"))
            }
            Some(_) => error,
        }
    }
}
