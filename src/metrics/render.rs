//! Prometheus's text format.
//!
//! The `prometheus` crate encodes each family's header and each label set, once. A scrape only
//! joins those pieces with the numbers, because building the crate's families anew would cost
//! more than reading the GPU does.

use std::sync::atomic::{AtomicUsize, Ordering};

use prometheus::proto::MetricType;

use super::labels::encode_family;
use super::{Kind, Labels, Metric, Sample, Tag};

#[derive(Default)]
pub struct Renderer {
    /// Indexed by each metric's slot.
    families: Vec<Option<Family>>,
    /// Slots in order of name.
    order: Vec<(&'static str, usize)>,
}

struct Family {
    header: String,
    /// Positions among the samples that are being rendered.
    members: Vec<u32>,
}

impl Renderer {
    /// Appends the samples by family. `after_line` may take away the text so far.
    pub fn render(
        &mut self,
        samples: &[&Sample],
        text: &mut String,
        mut after_line: impl FnMut(&mut String),
    ) {
        self.families.iter_mut().flatten().for_each(|family| family.members.clear());
        for (position, sample) in (0..).zip(samples) {
            self.family(sample.metric).members.push(position);
        }
        let families = self.order.iter().filter_map(|(_, slot)| self.families[*slot].as_ref());
        for family in families.filter(|family| !family.members.is_empty()) {
            text.push_str(&family.header);
            for position in &family.members {
                let sample = samples[*position as usize];
                text.push_str(sample.metric.name);
                text.push_str(sample.suffix());
                push_labels(text, sample);
                push_value(text, sample.value);
                after_line(text);
            }
        }
    }

    fn family(&mut self, metric: &'static Metric) -> &mut Family {
        static NEXT_SLOT: AtomicUsize = AtomicUsize::new(0);
        let slot = *metric.slot.get_or_init(|| NEXT_SLOT.fetch_add(1, Ordering::Relaxed));
        if slot >= self.families.len() {
            self.families.resize_with(slot + 1, || None);
        }
        self.families[slot].get_or_insert_with(|| {
            let place = self.order.partition_point(|(name, _)| *name < metric.name);
            self.order.insert(place, (metric.name, slot));
            Family { header: header(metric.name, metric.help(), metric.kind), members: Vec::new() }
        })
    }
}

/// A family's HELP and TYPE lines.
pub fn header(name: &str, help: &str, kind: Kind) -> String {
    let kind = match kind {
        Kind::Gauge => MetricType::GAUGE,
        Kind::Counter => MetricType::COUNTER,
        Kind::Histogram => MetricType::HISTOGRAM,
    };
    let family = encode_family(name, help, kind, &[]);
    family.split_inclusive('\n').filter(|line| line.starts_with('#')).collect()
}

/// One line, for a family that is not one of our declarations.
pub fn push_series(text: &mut String, name: &str, labels: &Labels, value: f64) {
    text.extend([name, "{", labels.encoded(), "}"]);
    push_value(text, value);
}

fn push_value(text: &mut String, value: f64) {
    text.push(' ');
    if value == value as i64 as f64 && value.abs() < 1e15 {
        text.push_str(itoa::Buffer::new().format(value as i64));
    } else {
        text.push_str(ryu::Buffer::new().format(value));
    }
    text.push('\n');
}

fn push_labels(text: &mut String, sample: &Sample) {
    let mut separator = '{';
    if !sample.labels.encoded().is_empty() {
        text.push(std::mem::replace(&mut separator, ','));
        text.push_str(sample.labels.encoded());
    }
    let mut digits = itoa::Buffer::new();
    for (name, tag) in sample.metric.tags.iter().zip(sample.tags.0.iter().flatten()) {
        let value = match *tag {
            Tag::Word("") | Tag::Suffix(_) => continue,
            Tag::Word(word) => word,
            Tag::Number(number) => digits.format(number),
        };
        text.push(std::mem::replace(&mut separator, ','));
        text.extend([name, "=\"", value, "\""]);
    }
    if separator == ',' {
        text.push('}');
    }
}
