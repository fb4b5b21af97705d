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
    /// Indexed by each metric's slot. The buffers are reused from one scrape to the next.
    families: Vec<Option<Family>>,
    /// Slots in order of name.
    order: Vec<(&'static str, usize)>,
}

struct Family {
    text: String,
    header_length: usize,
}

impl Renderer {
    pub fn add(&mut self, sample: &Sample) {
        let text = &mut self.family(sample.metric).text;
        text.push_str(sample.metric.name);
        text.push_str(sample.suffix());
        push_labels(text, sample);
        push_value(text, sample.value);
    }

    /// The text of all that was added since the last call.
    pub fn finish(&mut self) -> String {
        let size = self.families.iter().flatten().map(|family| family.text.len()).sum();
        let mut page = String::with_capacity(size);
        for (_, slot) in &self.order {
            if let Some(family) = &mut self.families[*slot]
                && family.text.len() > family.header_length
            {
                page.push_str(&family.text);
                family.text.truncate(family.header_length);
            }
        }
        page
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
            let text = header(metric.name, metric.help(), metric.kind);
            Family { header_length: text.len(), text }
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
    if value.fract() == 0.0 && value.abs() < 1e15 {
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
