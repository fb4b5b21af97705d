//! A GPU or MIG instance as DCGM sees it: its labels, and each field's value.

use foldhash::HashMap;

use super::counters::Counter;
use super::fields::{Field, Native, Source};
use super::{Compat, Style, extras};
use crate::collect::{Part, clocks, mig};
use crate::health::xid;
use crate::identity::Identity;
use crate::metrics::{ABSENT, Labels, Metric, Sample, Tag, Tags};
use crate::reading::Cause;

/// One GPU's samples, by family.
pub struct Readings<'a> {
    pub identity: &'a Identity,
    /// Each sample with the part that it is of.
    families: HashMap<&'static str, Vec<(Part, &'a Sample)>>,
}

pub struct Entity<'a> {
    pub readings: &'a Readings<'a>,
    pub part: Part,
    pub labels: Labels,
}

impl<'a> Readings<'a> {
    pub fn new(identity: &'a Identity, samples: impl Iterator<Item = &'a Sample>) -> Self {
        let mut families = HashMap::<_, Vec<_>>::default();
        for sample in samples {
            let part = sample.labels.get("gpu_instance").and_then(|id| id.parse().ok());
            families.entry(sample.metric.name).or_default().push((part, sample));
        }
        Self { identity, families }
    }

    fn all(&self, metric: &Metric) -> impl Iterator<Item = (Part, &'a Sample)> {
        self.families.get(metric.name).into_iter().flatten().copied()
    }

    pub fn of_part(&self, metric: &Metric, part: Part) -> impl Iterator<Item = &'a Sample> {
        self.all(metric).filter(move |(of, _)| *of == part).map(|(_, sample)| sample)
    }

    fn find(&self, metric: &Metric, part: Part, tags: impl Into<Tags>) -> Option<&'a Sample> {
        let tags = tags.into();
        self.of_part(metric, part).find(|sample| metric.tags.is_empty() || sample.tags == tags)
    }

    pub fn value(&self, metric: &Metric, part: Part, tags: impl Into<Tags>) -> Option<f64> {
        self.find(metric, part, tags).map(|sample| sample.value)
    }

    /// Each MIG device's instance and UUID.
    pub fn mig_devices(&self) -> impl Iterator<Item = (u32, &'a str)> {
        self.all(&mig::INFO).filter_map(|(part, info)| part.zip(info.labels.get("mig_uuid")))
    }

    /// Those that `--devices` selects.
    pub fn entities(&'a self, compat: &Compat, counters: &[Counter]) -> Vec<Entity<'a>> {
        let mut instances: Vec<_> = self.mig_devices().map(|(id, _)| id).collect();
        instances.dedup();
        let index = self.identity.index;
        let first_entity =
            index * self.value(&extras::MOST_INSTANCES, None, ()).unwrap_or(0.0) as u32;
        let whole = compat.selector.has_gpu(index, !instances.is_empty()).then_some(None);
        let chosen = (first_entity..)
            .zip(instances)
            .filter(|(entity, _)| compat.selector.has_instance(*entity));
        let parts = whole.into_iter().chain(chosen.map(|(_, id)| Some(id)));
        let device = self.device_labels(&compat.style);
        let host = Labels::new(["Hostname", "hostname"].map(|name| (name, &compat.style.hostname)));
        let entity = |part| {
            let labels = device.with(self.instance_labels(part)).join(&host);
            let entity = Entity { readings: self, part, labels };
            let as_labels = counters.iter().filter(|counter| counter.header.is_none());
            let more = as_labels.filter_map(|c| Some((c.name, entity.text(c.field)?)));
            Entity { labels: entity.labels.with(more), ..entity }
        };
        parts.map(entity).collect()
    }

    fn device_labels(&self, style: &Style) -> Labels {
        let identity = self.identity;
        let model = identity.model().unwrap_or_default();
        let model = if style.dashed_model {
            model.split_whitespace().collect::<Vec<_>>().join("-")
        } else {
            model.to_owned()
        };
        Labels::new([
            ("gpu", identity.index.to_string()),
            (if style.old_names { "uuid" } else { "UUID" }, identity.uuid.to_string()),
            ("pci_bus_id", identity.pci.map(|pci| pci.to_string()).unwrap_or_default()),
            ("device", format!("nvidia{}", identity.index)),
            ("modelName", model),
        ])
    }

    fn instance_labels(&self, part: Part) -> [(&'static str, String); 2] {
        let profile = part.and_then(|_| {
            let gigabytes = (self.value(&mig::TOTAL, part, ())? / f64::from(1 << 30)).ceil();
            Some(format!("{}g.{gigabytes}gb", self.value(&mig::SLICES, part, ())?))
        });
        [
            ("GPU_I_PROFILE", profile.unwrap_or_default()),
            ("GPU_I_ID", part.map(|id| id.to_string()).unwrap_or_default()),
        ]
    }
}

impl Entity<'_> {
    pub fn number(&self, field: &Field) -> Option<f64> {
        let readings = self.readings;
        match field.source {
            Source::Native(native) => self.native(native),
            // Activity is the instance's own, or unknown. All else is its GPU's.
            Source::Extra(_) => readings.value(
                &extras::NUMBER,
                self.part.filter(|_| field.is_profiling()),
                field.id,
            ),
            Source::LastXid => self.last_xid().map(f64::from),
            Source::ThrottleMask => {
                let idle = readings.value(&clocks::IDLE, None, ())?;
                let known = clocks::REASONS.iter().filter(|(_, bits, _)| bits.is_power_of_two());
                let bit = |(name, bits, _): &(&'static str, u64, _)| {
                    Some(readings.value(&clocks::THROTTLED, None, *name)? * *bits as f64)
                };
                Some(idle + known.filter_map(bit).sum::<f64>())
            }
            Source::Info(_) => None,
        }
    }

    pub fn text(&self, field: &Field) -> Option<String> {
        let text = match field.source {
            Source::Info(label) => self.readings.identity.info.get(label),
            _ if field.is_text() => {
                self.readings.find(&extras::TEXT, None, field.id)?.labels.get("text")
            }
            _ => return self.number(field).map(|number| number.to_string()),
        };
        text.map(str::to_owned)
    }

    fn native(&self, Native { gpu, mig, tag, unit, zero_if_unsupported }: Native) -> Option<f64> {
        let (metric, part) =
            mig.zip(self.part).map_or((gpu, None), |(metric, id)| (metric, Some(id)));
        let not_fitted =
            || self.readings.value(&ABSENT, None, (metric.name, Cause::UNSUPPORTED.reason));
        let value = self.readings.value(metric, part, tag).map(|value| unit.convert(value));
        value.or_else(|| not_fitted().filter(|_| zero_if_unsupported).map(|_| 0.0))
    }

    /// The latest since the exporter started.
    fn last_xid(&self) -> Option<u32> {
        let codes =
            self.readings.of_part(&xid::LAST_SEEN, None).filter_map(|seen| match seen.tags.0[0]? {
                Tag::Number(code) => (self.readings.value(&xid::ERRORS, None, code)? > 0.0)
                    .then_some((code, seen.value)),
                Tag::Word(_) | Tag::Suffix(_) => None,
            });
        codes.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(code, _)| code)
    }
}
