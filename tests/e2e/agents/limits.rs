//! Peers that send too much, or the wrong thing.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::Signal;
use nvml_standin::Scenario;
use testkit::FakeAgent;
use warpgauge::agents::passing;
use warpgauge_wire::daemon::Bulletin;
use warpgauge_wire::{Loss, Mode, Protocol};

use super::{OK, connect, period, refusals};
use crate::h100s;

#[test]
fn what_is_not_the_protocol_ends_its_connection_and_is_counted() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let mut good = connect(&rig, Mode::Full);
    let hello = FakeAgent::hello(Mode::Full);
    let lost = FakeAgent::frames(&[Bulletin::Lost { what: Loss::LateRecords, count: 1 }]);
    for bytes in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        b"WGAD\x63\0\0\0".to_vec(),
        [hello.clone(), vec![0xff; 4]].concat(),
        [hello, vec![1, 0, 0, 0, 99]].concat(),
        [Protocol::DAEMON.greeting(), lost].concat(),
    ] {
        let mut stream = UnixStream::connect(rig.path("run/agents/agent.sock")).unwrap();
        stream.write_all(&bytes).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
    let gpu = FakeAgent::uuid(&Scenario::uuid(0));
    let event = |count| Bulletin::Event { gpu, event: "bytes".into(), count };
    good.say(&[2.0, f64::NAN, -1.0, f64::INFINITY].map(event));
    daemon.until(&[
        OK,
        &refusals("version", "1"),
        &refusals("too_long", "1"),
        &refusals("malformed", "6"),
        "gpu_workload_papi_events_total 2",
        "gpu_agent_dropped_records_total absent",
        "warpgauge_agent_connections 1",
    ]);
}

#[test]
fn a_flood_is_slowed_down_and_none_of_it_is_lost() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let mut agent = connect(&rig, Mode::Full);
    let kernels: Vec<_> = (0..2000).map(|number| (format!("{number:096}"), 1, 1000)).collect();
    let (period, mut sent) = (period(&kernels), 0.0);
    // Small messages are the quickest way to the limit, in a build of any speed.
    let chatter = &FakeAgent::hello(Mode::Full)[8..].repeat(5000);
    testkit::eventually(|| {
        (0..10).for_each(|_| agent.send(chatter));
        agent.send(&period);
        sent += 2000.0;
        daemon.scrape().check(&[&refusals("rate", ">0")])
    });
    let all = format!("gpu_launch_duration_seconds_count {sent}");
    let scrape = testkit::eventually(|| {
        let scrape = daemon.until(&[&all]);
        let launches = scrape.sum("gpu_kernel_launches_total");
        (launches == sent).then_some(scrape).ok_or(format!("{launches} launches"))
    });
    assert_eq!(scrape.all("gpu_kernel_launches_total").len(), 33);
}

#[test]
fn a_workload_has_a_limit_on_connections() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let open = |_| UnixStream::connect(rig.path("run/agents/agent.sock")).unwrap();
    let streams: Vec<_> = (0..260).map(open).collect();
    daemon.until(&["warpgauge_agent_connections 256", &refusals("connections", "4")]);
    drop(streams);
    daemon.until(&["warpgauge_agent_connections 0"]);
}

#[test]
fn unfinished_messages_have_a_limit_on_memory() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let most_of_a_frame = [&65_536_u32.to_le_bytes()[..], &[0; 65_532]].concat();
    let mut agents: Vec<_> = (0..70).map(|_| connect(&rig, Mode::Full)).collect();
    agents.iter_mut().for_each(|agent| agent.send(&most_of_a_frame));
    daemon.until(&["warpgauge_agent_connections 64", &refusals("memory", "6")]);
}

#[test]
fn a_descriptor_that_is_slow_to_close_holds_nobody_up() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let mut good = connect(&rig, Mode::Full);
    let deaf = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    // The daemon's copies must be the last. One is read, and one is unread when it hangs up.
    daemon.signal(Signal::SIGSTOP);
    let _peers = [FakeAgent::hello(Mode::Full), vec![0; 200_000]].map(|opening| {
        let mut slow = std::net::TcpStream::connect(deaf.local_addr().unwrap()).unwrap();
        slow.set_nonblocking(true).unwrap();
        while slow.write(&[0; 1 << 16]).is_ok() {}
        socket2::SockRef::from(&slow).set_linger(Some(Duration::from_secs(300))).unwrap();
        let mut peer = UnixStream::connect(rig.path("run/agents/agent.sock")).unwrap();
        peer.write_all(&opening).unwrap();
        let status = Bulletin::Status { mode: Mode::Full, obstacle: None };
        passing::send(&peer, Vec::new(), &status, Some(&slow.into())).unwrap();
        peer
    });
    daemon.signal(Signal::SIGCONT);
    daemon.until(&[&refusals("malformed", "1"), "gpu_agent_processes 2"]);
    good.send(&period(&[("gemm", 3, 1000)]));
    daemon.until(&[r#"gpu_kernel_launches_total{kernel="gemm"} 3"#]);
}

#[test]
fn a_connected_agent_is_heard_through_a_flood_of_connections() {
    let rig = h100s(1);
    let daemon = rig.start(&[]);
    let mut good = connect(&rig, Mode::Full);
    daemon.until(&["gpu_agent_processes 1"]);
    let flood =
        || (0..200).for_each(|_| drop(UnixStream::connect(rig.path("run/agents/agent.sock"))));
    flood();
    good.send(&period(&[("gemm", 3, 1000)]));
    testkit::eventually(|| {
        flood();
        daemon.scrape().check(&[r#"gpu_kernel_launches_total{kernel="gemm"} 3"#])
    });
}
