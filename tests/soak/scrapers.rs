//! One scraper that checks what it gets, and others that do not wait for it.

use std::collections::{HashMap, VecDeque};
use std::io::{Read, Write, read_to_string};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use flate2::read::GzDecoder;
use socket2::SockRef;
use testkit::{Scrape, http};

use crate::{LINGER, STEP};

const GZIP: &str = "Accept-Encoding: gzip\r\n";
/// These are served as the driver gives them, so they start again when GPU 0 is reset.
const DRIVERS_TOTALS: [&str; 4] = ["gpu_energy_", "gpu_throttle_", "gpu_nvlink_", "DCGM_"];

/// Remembers each counter, also while it is absent.
#[derive(Default)]
pub struct Witness {
    /// By the text of its name and labels.
    counters: HashMap<String, Counter>,
    pub scrapes: u64,
    pub comparisons: u64,
}

struct Counter {
    value: f64,
    seen: Instant,
    /// It was lower at this time.
    rose_after: Option<Instant>,
}

impl Witness {
    pub fn watch(&mut self, address: &str, is_on: impl Fn() -> bool) {
        while is_on() {
            let (asked, gzip) = (Instant::now(), self.scrapes.is_multiple_of(2));
            // Among the others' connections, this one may be closed to make room.
            let Ok(answer) =
                http::request(address, "GET", "/metrics", if gzip { GZIP } else { "" })
            else {
                continue;
            };
            assert_eq!(answer.status, 200);
            match gzip {
                true => {
                    self.check(&read_to_string(GzDecoder::new(&answer.body[..])).unwrap(), asked)
                }
                false => self.check(answer.text(), asked),
            }
            sleep(STEP);
        }
    }

    fn check(&mut self, page: &str, asked: Instant) {
        let is_workloads = |series: &str| series.contains("workload=");
        self.counters.retain(|series, it| !is_workloads(series) || it.seen.elapsed() < LINGER);
        // Parsing it all checks that no series is there twice, and takes long.
        if self.scrapes.is_multiple_of(15) {
            Scrape::parse(page);
        }
        let mut is_counter = false;
        for line in page.lines() {
            if line.starts_with('#') {
                is_counter = line.ends_with(" counter") || line.ends_with(" histogram");
                continue;
            }
            let (series, value) = line.rsplit_once(' ').unwrap();
            let is_reset = series.contains(r#"{gpu="0","#)
                && DRIVERS_TOTALS.iter().any(|start| series.starts_with(start));
            if !is_counter || is_reset {
                continue;
            }
            let mut now = Counter { value: value.parse().unwrap(), seen: asked, rose_after: None };
            if let Some(before) = self.counters.get(series) {
                now.rose_after =
                    if now.value > before.value { Some(before.seen) } else { before.rose_after };
                // A workload that has stood still for long may have been dropped, and come back.
                let is_lively = before.rose_after.is_some_and(|at| at.elapsed() < LINGER / 2);
                if is_lively || !is_workloads(series) {
                    assert!(now.value >= before.value, "{line} was {}", before.value);
                    self.comparisons += 1;
                }
            }
            self.counters.insert(series.to_owned(), now);
        }
        self.scrapes += 1;
    }
}

/// Gives the number of connections made.
pub fn misbehave(address: &str, random: &mut Rng, is_on: impl Fn() -> bool) -> u32 {
    let (mut held, mut count) = (VecDeque::new(), 0);
    while is_on() {
        let encoding = random.choice(["", GZIP]).unwrap();
        let path = random.choice(["/metrics", "/metrics", "/", "/none"]).unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: x\r\n{encoding}\r\n");
        let sent = if random.bool() { request.len() } else { random.usize(..request.len()) };
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(&request.as_bytes()[..sent]).unwrap();
        if sent == request.len() && random.bool() {
            let _ = stream.read(&mut [0; 100]);
        }
        match random.u32(..3) {
            0 => held.push_front(stream),
            // Closing then sends a reset.
            1 => SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap(),
            _ => {}
        }
        // More than the daemon keeps open.
        held.truncate(40);
        count += 1;
        sleep(STEP);
    }
    count
}
