//! Label sets: the only way for outside text to reach a series.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use prometheus::TextEncoder;
use prometheus::proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType};
use serde::{Serialize, Serializer};

use crate::text;

/// Cleaned and encoded once, then shared by every sample that carries it.
#[derive(Clone, Debug, Default)]
pub struct Labels(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    encoded: Box<str>,
    /// The values are shared with the sets that extend this one.
    pairs: Box<[Pair]>,
}

type Pair = (&'static str, Arc<str>);

impl Labels {
    /// Labels with an empty value are left out, as Prometheus would leave them.
    pub fn new<V: AsRef<str>>(pairs: impl IntoIterator<Item = (&'static str, V)>) -> Self {
        Self::default().with(pairs)
    }

    /// These labels, followed by more.
    pub fn with<V: AsRef<str>>(&self, more: impl IntoIterator<Item = (&'static str, V)>) -> Self {
        let more = more.into_iter().map(|(name, value)| (name, text::clean(value.as_ref())));
        let more = more.filter(|(_, value)| !value.is_empty());
        let pairs: Box<[Pair]> = more.map(|(name, value)| (name, value.into())).collect();
        self.join(&Self(Arc::new(Inner { encoded: encode(&pairs).into(), pairs })))
    }

    /// The same for labels that are a set already.
    pub fn join(&self, more: &Self) -> Self {
        match (self.encoded(), more.encoded()) {
            (_, "") => self.clone(),
            ("", _) => more.clone(),
            (first, second) => Self(Arc::new(Inner {
                encoded: [first, second].join(",").into(),
                pairs: [&*self.0.pairs, &more.0.pairs].concat().into(),
            })),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.pairs.iter().map(|(name, value)| (*name, &**value))
    }

    /// What stands between the braces of a series.
    pub(super) fn encoded(&self) -> &str {
        &self.0.encoded
    }
}

impl Ord for Labels {
    fn cmp(&self, other: &Self) -> Ordering {
        match Arc::ptr_eq(&self.0, &other.0) {
            true => Ordering::Equal,
            false => self.encoded().cmp(other.encoded()),
        }
    }
}

impl PartialOrd for Labels {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.encoded() == other.encoded()
    }
}

impl Eq for Labels {}

impl Hash for Labels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.encoded().hash(state);
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.pairs())
    }
}

fn encode(pairs: &[Pair]) -> String {
    if pairs.is_empty() {
        return String::new();
    }
    let text = encode_family("m", "", MetricType::GAUGE, pairs);
    let between_braces = text.split_once('{').and_then(|(_, rest)| rest.rsplit_once('}'));
    between_braces.map_or_else(String::new, |(labels, _)| labels.to_owned())
}

/// The library's text for a family of one series: its header lines, then the series.
pub(super) fn encode_family(name: &str, help: &str, kind: MetricType, pairs: &[Pair]) -> String {
    let pair = |(name, value): &Pair| {
        let mut pair = LabelPair::default();
        pair.set_name((*name).to_owned());
        pair.set_value(value.to_string());
        pair
    };
    let mut series = Metric::from_gauge(Gauge::default());
    series.set_label(pairs.iter().map(pair).collect());
    let mut family = MetricFamily::default();
    family.set_name(name.to_owned());
    family.set_help(help.to_owned());
    family.set_field_type(kind);
    family.set_metric(vec![series]);
    TextEncoder.encode_to_string(&[family]).expect("the family has a name and a series")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_stays_text() {
        let labels = Labels::new([("a", "x\"}\\\n\u{1b}[2J"), ("empty", ""), ("b", "{")]);
        assert_eq!(labels.encoded(), "a=\"x\\\"}\\\\\u{fffd}\u{fffd}[2J\",b=\"{\"");
        let long = Labels::new([("a", "é".repeat(10_000))]);
        assert_eq!(long.get("a").unwrap().chars().count(), text::MAX_NAME_CHARS);
    }
}
