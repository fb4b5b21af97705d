//! Metric declarations, samples, and their text form.

mod labels;
mod output;
pub mod reference;
mod render;
mod sample;

use std::sync::OnceLock;

pub use labels::Labels;
pub use output::{ABSENT, Output};
pub use render::{Renderer, header, push_series};
pub use sample::{Sample, Tag, Tags};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Gauge,
    Counter,
    /// Declared `by "le"`, and put with [`Output::put_histogram`].
    Histogram,
}

/// One metric family. Declare it with [`metrics!`](crate::metrics!), beside the read that feeds it.
#[derive(Debug)]
pub struct Metric {
    pub name: &'static str,
    pub kind: Kind,
    #[doc(hidden)]
    pub doc: &'static str,
    /// The labels that say what is measured, as the reference shows them.
    pub scope: &'static str,
    /// The names of the labels that each sample gives as [`Tags`].
    pub tags: &'static [&'static str],
    /// Where the renderer keeps this family.
    #[doc(hidden)]
    pub slot: OnceLock<usize>,
}

impl Metric {
    pub fn help(&self) -> &'static str {
        self.doc.trim()
    }
}

impl PartialEq for Metric {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// Declares metrics and lists them in `METRICS`. The doc comment is the HELP text, and the name
/// ends in the unit.
#[macro_export]
macro_rules! metrics {
    ($(
        $(#[doc = $doc:literal])+
        $id:ident: $kind:ident $name:literal per $scope:literal $(by $($tag:literal),+)?;
    )+) => {
        $(
            $(#[doc = $doc])+
            pub static $id: $crate::metrics::Metric = $crate::metrics::Metric {
                name: $name,
                kind: $crate::metrics::Kind::$kind,
                doc: concat!($($doc),+),
                scope: $scope,
                tags: &[$($($tag),+)?],
                slot: std::sync::OnceLock::new(),
            };
        )+
        pub static METRICS: &[&$crate::metrics::Metric] = &[$(&$id),+];
    };
}
