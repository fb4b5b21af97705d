use std::collections::BTreeMap;

use proptest::prelude::*;
use warpgauge_wire::daemon::{Activity, GpuUuid, Histogram, Kernel};
use warpgauge_wire::{Codelet, Loss, Mode, Protocol, Transfer, Worker, encode};

use super::*;
use crate::agents::connection::{Decoder, Message};

const GPU: GpuUuid = GpuUuid([0; 16]);
const SECOND: Duration = Duration::from_secs(1);
const RULES: Rules = Rules {
    kernels: 4,
    named_series: 1000,
    fixed_series: 400,
    review: SECOND,
    linger: Duration::from_secs(60),
};

/// By name and labels, as Prometheus tells them apart.
type Page = BTreeMap<(String, Vec<(&'static str, String)>), f64>;

struct Desk {
    book: Book,
    now: Instant,
}

impl Desk {
    fn new(rules: Rules) -> Self {
        Self { book: Book::new(rules), now: Instant::now() }
    }

    fn enter(&mut self, peer: &Peer, bulletin: &Bulletin) -> Result<(), Refusal> {
        let is_of_gpu =
            !matches!(bulletin, Bulletin::Lost { .. } | Bulletin::Codelet(_) | Bulletin::Worker(_));
        self.book.enter(peer, is_of_gpu.then(|| Labels::new([("gpu", "0")])), bulletin, self.now)
    }

    /// Kernels named `prefix` and a number, each launched once.
    fn run(
        &mut self,
        peer: &Peer,
        prefix: &str,
        count: u64,
        nanoseconds: u64,
    ) -> Result<(), Refusal> {
        let kernel = |n| Kernel { name: format!("{prefix}{n}").into(), launches: 1, nanoseconds };
        self.enter(peer, &Bulletin::Kernels { gpu: GPU, kernels: (0..count).map(kernel).collect() })
    }

    fn page_after(&mut self, time: Duration) -> Page {
        self.now += time;
        self.book.tidy(|_| true, self.now);
        let mut page = Page::new();
        for output in self.book.outputs(self.now) {
            for sample in output.samples() {
                let name = format!("{}{:?}", sample.metric.name, sample.tags);
                let mut labels: Vec<_> =
                    sample.labels.pairs().map(|(k, v)| (k, v.to_owned())).collect();
                labels.sort();
                assert!(page.insert((name, labels), sample.value).is_none(), "twice: {sample:?}");
            }
        }
        page
    }

    /// Launches by kernel, once all are shown.
    fn launches(&mut self, unit: &str) -> BTreeMap<String, f64> {
        self.page_after(SECOND);
        let value = |labels: &[(&str, String)], key| {
            labels.iter().find(|it| it.0 == key).unwrap().1.clone()
        };
        let page = self.page_after(SECOND).into_iter();
        page.filter(|((name, labels), _)| {
            name.starts_with("gpu_kernel_launches") && value(labels, "unit") == unit
        })
        .map(|((_, labels), count)| (value(&labels, "kernel"), count))
        .collect()
    }
}

#[test]
fn heavy_kernels_take_the_places_of_those_that_came_first() {
    let (mut desk, job) = (Desk::new(RULES), Peer::example(1, "job"));
    desk.run(&job, "init", 10, 1000).unwrap();
    for _ in 0..20 {
        desk.run(&job, "step", 4, 100).unwrap();
        desk.page_after(SECOND);
    }
    let launches = desk.launches("job");
    assert_eq!((launches.len(), launches.values().sum::<f64>()), (9, 90.0));
    assert!(launches["step3"] > 1.0 && launches["init0"] == 1.0);

    desk.page_after(RULES.linger);
    let names: Vec<_> = desk.launches("job").into_keys().collect();
    assert_eq!(names, ["other", "step0", "step1", "step2", "step3"]);
}

#[test]
fn an_output_is_made_again_only_when_its_figures_have_changed() {
    let (mut desk, jobs) = (Desk::new(RULES), ["a", "b"].map(|unit| Peer::example(1, unit)));
    jobs.iter().for_each(|job| desk.run(job, "k", 1, 1).unwrap());
    desk.launches("a");
    let before: Vec<_> = desk.book.outputs(desk.now).collect();
    desk.run(&jobs[1], "k", 1, 1).unwrap();
    let after = desk.book.outputs(desk.now + SECOND);
    let same: Vec<_> = after.zip(before).map(|(a, b)| Arc::ptr_eq(&a, &b)).collect();
    assert_eq!(same, [true, false]);
}

#[test]
fn a_tenant_who_fills_the_node_has_to_make_room() {
    let mut desk = Desk::new(Rules { kernels: 100, named_series: 200, ..RULES });
    let early = Peer::example(1, "early");
    desk.run(&early, "k", 5, 1).unwrap();
    let mint =
        |desk: &mut Desk, n: u32| desk.run(&Peer::example(2, &n.to_string()), "junk", 100, 9);
    let refused = (0..50).filter(|n| mint(&mut desk, *n).is_err()).count();
    assert_eq!(refused, 41);

    desk.run(&Peer::example(3, "late"), "k", 30, 1).unwrap();
    assert_eq!(mint(&mut desk, 50), Err(Refusal::Series));
    assert_eq!([desk.launches("early").len(), desk.launches("late").len()], [5, 30]);
    assert!(desk.book.named_series <= 200 && desk.book.fixed_series <= RULES.fixed_series);
}

#[test]
fn finished_workloads_give_way_to_their_tenants_next() {
    let mut desk = Desk::new(RULES);
    for number in 0..30 {
        desk.run(&Peer::example(1, &number.to_string()), "k", 1, 1).unwrap();
        desk.now += SECOND;
        desk.book.tidy(|_| false, desk.now);
    }
    assert_eq!(["19", "20", "29"].map(|unit| desk.launches(unit).len()), [0, 1, 1]);
}

fn bulletin() -> impl Strategy<Value = Bulletin<'static>> {
    let name =
        || prop_oneof![4 => "[a-h]", 1 => "other|nccl.?||[a\n\u{1}\u{2}\u{fffd}]{1,3}|x{300}[ab]"];
    let number = || prop_oneof![3 => 0..1000_u64, 1 => any::<u64>(), 1 => Just(u64::MAX)];
    let time = move || number().prop_map(|seconds| Duration::new(seconds, 999_999_999));
    let histogram = move || {
        (prop::array::uniform(number()), number())
            .prop_map(|(counts, nanoseconds)| Histogram { counts, nanoseconds })
    };
    let kernel = (name(), 0..1000_u64, number()).prop_map(|(name, launches, nanoseconds)| Kernel {
        name: name.into(),
        launches,
        nanoseconds,
    });
    let activity = ([time(), time(), time()], number(), histogram(), histogram()).prop_map(
        |([total, traced, executing], bytes, lengths, delays)| {
            let transferred_bytes = vec![(Transfer::Memset, bytes); 2];
            Activity { gpu: GPU, total, traced, executing, transferred_bytes, lengths, delays }
        },
    );
    prop_oneof![
        4 => prop::collection::vec(kernel, 0..8).prop_map(|kernels| Bulletin::Kernels { gpu: GPU, kernels }),
        1 => activity.prop_map(|activity| Bulletin::Activity(activity.into())),
        2 => (name(), prop::collection::vec((name(), number()), 0..8))
            .prop_map(|(kernel, samples)| Bulletin::Stalls { gpu: GPU, kernel, samples }),
        1 => (name(), any::<f64>()).prop_map(|(event, count)| Bulletin::Event { gpu: GPU, event, count }),
        1 => number().prop_map(|count| Bulletin::Lost { what: Loss::LateRecords, count }),
        1 => (name(), number(), time(), time())
            .prop_map(|(name, tasks, delay, length)| Bulletin::Codelet(Codelet { name, tasks, delay, length })),
        1 => (name(), time(), time())
            .prop_map(|(name, executing, overhead)| Bulletin::Worker(Worker { name, executing, overhead })),
    ]
}

fn stream_of(bulletins: &[Bulletin]) -> Vec<u8> {
    let mut bytes = Protocol::DAEMON.greeting();
    encode(&Bulletin::Status { mode: Mode::Full, obstacle: None }, &mut bytes).unwrap();
    bulletins.iter().for_each(|bulletin| encode(bulletin, &mut bytes).unwrap());
    bytes
}

/// Hands on each bulletin of a stream that arrives in pieces.
fn decode_in_pieces(
    stream: &[u8],
    piece: usize,
    mut take: impl FnMut(Bulletin),
) -> Result<(), Refusal> {
    let mut decoder = Decoder::default();
    for piece in stream.chunks(piece) {
        let buffer = [&decoder.unfinished, piece].concat();
        let mut bytes = &buffer[..];
        while let Some(message) = decoder.next(&mut bytes)? {
            if let Message::Bulletin(bulletin) = message {
                take(bulletin);
            }
        }
    }
    Ok(())
}

fn assert_nothing_fell(before: &Page, after: &Page) {
    for (series, value) in after {
        let least = before.get(series).copied();
        assert!(value.is_finite() && least.map_or(*value == 0.0, |it| *value >= it), "{series:?}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn counters_start_at_zero_never_fall_and_miss_no_launch(
        bulletins in prop::collection::vec(bulletin(), 0..30),
        named_series in 0..60_usize,
    ) {
        let (mut desk, job) = (Desk::new(Rules { named_series, ..RULES }), Peer::example(1, "job"));
        let (mut page, mut launches) = (Page::new(), 0);
        for bulletin in &bulletins {
            let _ = desk.enter(&job, bulletin);
            if let Bulletin::Kernels { kernels, .. } = bulletin {
                launches += kernels.iter().map(|kernel| kernel.launches).sum::<u64>();
            }
            let next = desk.page_after(SECOND);
            assert_nothing_fell(&std::mem::replace(&mut page, next), &page);
            prop_assert!(page.len() <= named_series + desk.book.fixed_series);
        }
        let by_kernel = desk.launches("job");
        prop_assert!(by_kernel.len() <= 2 * RULES.kernels + 1);
        prop_assert_eq!(by_kernel.values().sum::<f64>(), launches as f64);
    }

    #[test]
    fn a_stream_means_the_same_however_it_is_cut(
        bulletins in prop::collection::vec(bulletin(), 0..8),
        piece in 1..200_usize,
    ) {
        let (stream, mut again) = (stream_of(&bulletins), Protocol::DAEMON.greeting());
        let decoded = decode_in_pieces(&stream, piece, |it| encode(&it, &mut again).unwrap());
        prop_assert_eq!((decoded, again), (Ok(()), stream));
    }

    #[test]
    fn a_damaged_stream_does_no_harm(
        bulletins in prop::collection::vec(bulletin(), 1..8),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6),
        piece in 1..500_usize,
    ) {
        let mut stream = stream_of(&bulletins);
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut stream) = *byte);
        let (mut desk, job, mut page) = (Desk::new(RULES), Peer::example(1, "job"), Page::new());
        let _ = decode_in_pieces(&stream, piece, |bulletin| {
            let _ = desk.enter(&job, &bulletin);
            let next = desk.page_after(SECOND);
            assert_nothing_fell(&std::mem::replace(&mut page, next), &page);
        });
    }
}
