//! One series and its value.

use super::{Kind, Labels, Metric};

#[derive(Clone, Debug)]
pub struct Sample {
    pub metric: &'static Metric,
    pub labels: Labels,
    pub tags: Tags,
    pub value: f64,
}

impl Sample {
    pub fn new(
        metric: &'static Metric,
        labels: &Labels,
        tags: impl Into<Tags>,
        value: f64,
    ) -> Self {
        let tags = tags.into();
        debug_assert_eq!(tags.0.iter().flatten().count(), metric.tags.len(), "{}", metric.name);
        Self { metric, labels: labels.clone(), tags, value }
    }

    /// What follows the family's name in the name of this series.
    pub fn suffix(&self) -> &'static str {
        match (self.metric.kind, self.tags.0[0]) {
            (Kind::Histogram, Some(Tag::Suffix(suffix))) => suffix,
            (Kind::Histogram, _) => "_bucket",
            _ => "",
        }
    }
}

/// A label value that is ours, so that it needs neither cleaning nor memory of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Word(&'static str),
    Number(u32),
    /// In place of `le`: a histogram's `_sum` or `_count`.
    Suffix(&'static str),
}

impl From<&'static str> for Tag {
    fn from(word: &'static str) -> Self {
        Self::Word(word)
    }
}

impl From<u32> for Tag {
    fn from(number: u32) -> Self {
        Self::Number(number)
    }
}

/// Values for a metric's `by` labels: `()`, one tag, or a tuple of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tags(pub [Option<Tag>; 3]);

impl From<()> for Tags {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl<A: Into<Tag>> From<A> for Tags {
    fn from(a: A) -> Self {
        Self([Some(a.into()), None, None])
    }
}

impl<A: Into<Tag>, B: Into<Tag>> From<(A, B)> for Tags {
    fn from((a, b): (A, B)) -> Self {
        Self([Some(a.into()), Some(b.into()), None])
    }
}

impl<A: Into<Tag>, B: Into<Tag>, C: Into<Tag>> From<(A, B, C)> for Tags {
    fn from((a, b, c): (A, B, C)) -> Self {
        Self([Some(a.into()), Some(b.into()), Some(c.into())])
    }
}
