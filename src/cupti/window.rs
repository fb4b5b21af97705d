//! What one GPU did over some samples.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ffi::Sample;
use super::plan::{Plan, split};
use super::signals::Signal;
use crate::reading::{Cause, Reading};

/// Ten periods of the slowest system clock. A longer sample has a wrong timestamp.
const LONGEST_SAMPLE_SECONDS: f64 = 10.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// The summed length of the samples, which leaves out any that were lost or refused.
    pub seconds: f64,
    /// Seconds for a share of the peak rate, and otherwise a count.
    pub amounts: BTreeMap<Signal, f64>,
    pub custom: BTreeMap<String, Custom>,
    /// Detail that had a value which cannot be true. It has no amount.
    pub spoiled: BTreeSet<Signal>,
    /// Samples whose time, activity or most values cannot be true.
    pub refused_samples: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Custom {
    Count(f64),
    /// A rate or ratio, integrated over the seconds in which it was defined.
    Level {
        integral: f64,
        seconds: f64,
    },
}

impl Window {
    pub fn add(&mut self, plan: &Plan, sample: &Sample) {
        let seconds = sample.length.as_secs_f64();
        let amount = |(signal, positions): &(Signal, Vec<usize>)| {
            let values: Vec<_> =
                positions.iter().map(|&position| sample.values[position]).collect();
            (*signal, signal.formula().amount(&values, seconds))
        };
        let amounts: Vec<_> = plan.signals.iter().map(amount).collect();
        let impossible = || amounts.iter().filter(|(_, amount)| amount.is_none()).map(|it| it.0);
        let is_timed = seconds > 0.0 && seconds < LONGEST_SAMPLE_SECONDS;
        let is_garbage = impossible().count() * 2 > amounts.len()
            || impossible().any(|signal| Signal::ACTIVITY.contains(&signal));
        if !is_timed || is_garbage {
            return self.refused_samples += 1;
        }
        self.seconds += seconds;
        self.spoiled.extend(impossible().flat_map(|signal| [signal, signal.partner()]));
        for (signal, amount) in amounts {
            *self.amounts.entry(signal).or_default() += amount.unwrap_or_default();
        }
        self.amounts.retain(|signal, _| !self.spoiled.contains(signal));
        for (name, position) in &plan.custom {
            let value = sample.values[*position];
            if (0.0..1e300).contains(&value) {
                let custom = self.custom.entry(name.clone()).or_insert_with(|| Custom::empty(name));
                custom.add(value, seconds);
            }
        }
    }

    pub fn amount(&self, signal: Signal) -> Reading<f64> {
        let why =
            if self.spoiled.contains(&signal) { Cause::IMPLAUSIBLE } else { Cause::UNSUPPORTED };
        self.amounts.get(&signal).copied().ok_or(why)
    }

    /// Whether the hardware counted nothing at all, which a GPU at work cannot do.
    pub fn is_blank(&self) -> bool {
        !self.amounts.is_empty() && self.amounts.values().all(|&amount| amount == 0.0)
    }
}

impl Custom {
    fn empty(metric: &str) -> Self {
        match split(metric).1 {
            ".sum" | ".avg" | ".min" | ".max" => Self::Count(0.0),
            _ => Self::Level { integral: 0.0, seconds: 0.0 },
        }
    }

    fn add(&mut self, value: f64, length: f64) {
        match self {
            Self::Count(count) => *count += value,
            Self::Level { integral, seconds } => {
                *integral += value * length;
                *seconds += length;
            }
        }
    }
}
