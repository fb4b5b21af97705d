//! When the `sampled` mode traces.

use std::time::{Duration, Instant};

use warpgauge_wire::Windows;

pub struct Schedule {
    windows: Windows,
    opens: Instant,
    random: fastrand::Rng,
}

impl Schedule {
    /// `seed` must differ between the processes of a job, or all would be slowed at once and see
    /// each other's tracing.
    pub fn new(windows: Windows, now: Instant, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self { windows, opens: now + windows.period.mul_f64(random.f64()), random }
    }

    /// Whether a window is open, and when that changes. One that is found late is not cut short.
    pub fn at(&mut self, now: Instant, is_tracing: bool) -> (bool, Instant) {
        if now >= self.opens && !is_tracing {
            self.opens = now;
        } else if now >= self.opens + self.windows.length {
            self.opens = now + self.gap();
        }
        match now < self.opens {
            true => (false, self.opens),
            false => (true, self.opens + self.windows.length),
        }
    }

    /// Random, so that the windows keep step with no loop of the program.
    fn gap(&mut self) -> Duration {
        (self.windows.period - self.windows.length).mul_f64(0.5 + self.random.f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_take_their_share_of_the_time_and_fall_on_every_part_of_a_loop() {
        let start = Instant::now();
        let mut schedule = Schedule::new(Windows::default(), start, 7);
        let (mut now, mut is_open, mut traced) = (start, false, Duration::ZERO);
        let mut hits = [0; 5];
        for _ in 0..4000 {
            let next;
            (is_open, next) = schedule.at(now, is_open);
            if is_open {
                traced += next - now;
                hits[(now - start).as_secs() as usize % 5] += 1;
            }
            now = next;
        }
        assert!((traced.div_duration_f64(now - start) - 0.02).abs() < 0.001);
        assert!(hits.iter().all(|count| (330..470).contains(count)), "{hits:?}");
    }
}
