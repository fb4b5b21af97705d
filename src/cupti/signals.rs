//! The built-in figures, and the CUPTI metrics that give each on one chip or another.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Signal {
    SmActive,
    TensorActive,
    DramActive,
    Occupancy,
    PcieReceived,
    PcieSent,
    DramRead,
    DramWritten,
    Instructions,
    ActiveCycles,
    L2Misses,
    L2Lookups,
    L1Hits,
    L1Misses,
}

/// One lookup misses a whole cache line at most.
const SECTORS_PER_LINE: f64 = 4.0;

/// How a sample's metrics become an amount that can be added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formula {
    /// Percentages of the peak rate, summed and turned into seconds at that rate.
    Share,
    Count,
    /// A hit rate and the lookups. The hardware counts misses, and CUPTI's rate is 1 less their
    /// share. A lookup can miss its neighbours too, so the rate understates hits, even below 0.
    Misses,
}

impl Formula {
    /// The suffix that the formula needs on its `position`th metric.
    pub fn suffix(self, position: usize) -> &'static str {
        match (self, position) {
            (Self::Share, _) => ".avg.pct_of_peak_sustained_elapsed",
            (Self::Misses, 0) => ".ratio",
            (Self::Count | Self::Misses, _) => ".sum",
        }
    }

    /// `None` for values that cannot be true.
    pub fn amount(self, values: &[f64], seconds: f64) -> Option<f64> {
        // Counters are latched a few cycles apart, so a saturated unit reads just over its peak.
        let ratio = |ratio: f64| (0.0..=1.05).contains(&ratio).then(|| ratio.min(1.0));
        let count = |count: f64| (0.0..1e18).contains(&count).then_some(count);
        match (self, values) {
            (Self::Share, _) => Some(ratio(values.iter().sum::<f64>() / 100.0)? * seconds),
            (Self::Count, &[value]) => count(value),
            // The ratio of nothing is NaN.
            (Self::Misses, &[_, 0.0]) => Some(0.0),
            (Self::Misses, &[hit_rate, lookups]) => {
                let share_of_lines = ratio((1.0 - hit_rate) / SECTORS_PER_LINE)?;
                Some((share_of_lines * SECTORS_PER_LINE * count(lookups)?).round())
            }
            _ => None,
        }
    }
}

impl Signal {
    /// What GPM also measures, most wanted first.
    pub const ACTIVITY: [Self; 6] = [
        Self::SmActive,
        Self::TensorActive,
        Self::DramActive,
        Self::Occupancy,
        Self::PcieReceived,
        Self::PcieSent,
    ];

    /// What only CUPTI measures, most wanted first.
    pub const DETAIL: [Self; 8] = [
        Self::DramRead,
        Self::DramWritten,
        Self::Instructions,
        Self::ActiveCycles,
        Self::L2Misses,
        Self::L2Lookups,
        Self::L1Hits,
        Self::L1Misses,
    ];

    /// The one that it is divided by or into, or else itself. Both must cover the same time.
    pub fn partner(self) -> Self {
        match self {
            Self::Instructions => Self::ActiveCycles,
            Self::ActiveCycles => Self::Instructions,
            Self::L2Misses => Self::L2Lookups,
            Self::L2Lookups => Self::L2Misses,
            Self::L1Hits => Self::L1Misses,
            Self::L1Misses => Self::L1Hits,
            alone => alone,
        }
    }

    pub fn formula(self) -> Formula {
        match self {
            Self::SmActive | Self::TensorActive | Self::DramActive | Self::Occupancy => {
                Formula::Share
            }
            Self::L2Misses => Formula::Misses,
            _ => Formula::Count,
        }
    }

    /// Alternative lists of base metrics, best first.
    pub fn recipes(self, chip: &str) -> &'static [&'static [&'static str]] {
        match self {
            Self::SmActive | Self::ActiveCycles => &[&["sm__cycles_active"]],
            // Turing's own tensor counter needs two passes. This one adds FP16, which shares the pipe.
            Self::TensorActive if chip.starts_with("TU10") => {
                &[&["sm__pipe_shared_cycles_active_realtime"]]
            }
            // NVIDIA has withdrawn the first version on Ada.
            Self::TensorActive if chip.starts_with("AD") => {
                &[&["sm__pipe_tensor_cycles_active_realtime_v2"]]
            }
            Self::TensorActive => &[&["sm__pipe_tensor_cycles_active_realtime"]],
            Self::DramActive => &[
                &["dram__read_throughput", "dram__write_throughput"],
                &["dramc__read_throughput", "dramc__write_throughput"],
            ],
            Self::Occupancy => &[&["sm__warps_active_realtime"], &["tpc__warps_active_realtime"]],
            Self::PcieReceived => &[&["pcie__read_bytes"]],
            Self::PcieSent => &[&["pcie__write_bytes"]],
            Self::DramRead => &[&["dram__bytes_read"], &["dram__bytes_op_read"]],
            Self::DramWritten => &[&["dram__bytes_write"], &["dram__bytes_op_write"]],
            Self::Instructions => &[&["sm__inst_executed_realtime"]],
            Self::L2Misses => &[&["lts__average_t_sector_hit_rate_realtime", "lts__t_sectors"]],
            Self::L2Lookups => &[&["lts__t_sectors"]],
            Self::L1Hits => &[&["l1tex__t_sectors_lookup_hit"]],
            Self::L1Misses => &[&["l1tex__t_sectors_lookup_miss"]],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Formula::*;

    #[test]
    fn samples_become_amounts() {
        assert_eq!(Share.amount(&[20.0, 30.0], 0.25), Some(0.125));
        assert_eq!(Share.amount(&[100.2], 0.25), Some(0.25));
        assert_eq!(Misses.amount(&[0.75, 1000.0], 0.25), Some(250.0));
        assert_eq!(Misses.amount(&[-0.274, 1000.0], 0.25), Some(1274.0));
        assert_eq!(Misses.amount(&[f64::NAN, 0.0], 0.25), Some(0.0));
    }

    #[test]
    fn impossible_values_are_refused() {
        for value in [f64::NAN, f64::INFINITY, -1.0, 1.9e19] {
            assert_eq!(Share.amount(&[value], 0.25), None);
            assert_eq!(Count.amount(&[value], 0.25), None);
        }
        for value in [f64::NAN, f64::INFINITY, -5.0, 1.9e19] {
            assert_eq!(Misses.amount(&[value, 10.0], 0.25), None);
        }
    }
}
