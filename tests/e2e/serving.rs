//! The endpoints, starting without a driver, and shutting down.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use nix::sys::signal::Signal;
use nvml_standin::Status;
use testkit::{Daemon, Scrape, eventually, http};

use crate::h100s;

#[test]
fn metrics_are_gzipped_only_when_asked() {
    // Enough for the page to be compressed in several pieces.
    let rig = h100s(8);
    let daemon = rig.start(&[]);
    let ask = |encoding: &str| {
        http::request(
            &daemon.address,
            "GET",
            "/metrics",
            &format!("Accept-Encoding: {encoding}\r\n"),
        )
        .unwrap()
    };
    let zipped = ask("zstd, GZIP;q=0.5");
    assert!(zipped.head.contains("content-encoding: gzip"));
    let mut text = String::new();
    flate2::read::GzDecoder::new(&zipped.body[..]).read_to_string(&mut text).unwrap();
    Scrape::parse(&text).assert(&["gpu_up 1"]);
    for refusal in ["identity", "gzip; q=0.0"] {
        let plain = ask(refusal);
        assert!(plain.head.contains("content-type: text/plain; version=0.0.4"));
        Scrape::parse(plain.text()).assert(&["gpu_up 1"]);
    }
}

#[test]
fn paths_and_addresses_can_be_chosen() {
    let rig = h100s(1);
    let daemon = rig.start(&[
        "--web.telemetry-path=/gpu",
        "--web.listen-address=127.0.0.1:0",
        "--web.listen-address=127.0.0.2:0",
    ]);
    assert_eq!(
        ["/gpu", "/metrics", "/-/healthy"].map(|path| daemon.get(path).status),
        [200, 404, 200]
    );
    assert!(daemon.get("/").text().contains(r#"href="./gpu""#));
    assert_eq!(http::request(&daemon.address, "POST", "/gpu", "").unwrap().status, 405);
    assert!(daemon.log().contains(r#""address":"127.0.0.2:"#));
}

#[test]
fn it_serves_on_an_inherited_socket() {
    let rig = h100s(1);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let inner = rig.command(&[]);
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" --web.systemd-socket 3<&0 </dev/null"#,
        crate::BINARY,
    ]);
    shell.envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())));
    let daemon = Daemon::start(shell.stdin(std::os::fd::OwnedFd::from(listener)));
    assert_eq!(daemon.address, address);
}

#[test]
fn without_a_driver_it_stays_up_says_so_once_and_picks_the_driver_up() {
    let rig = h100s(1);
    std::fs::rename(rig.library(), rig.path("elsewhere")).unwrap();
    let daemon = rig.start(&[]);
    let first = daemon.until(&[
        "gpu_driver_up 0",
        r#"gpu_driver_down_info{reason="library_missing"} 1"#,
        "gpu_memory* absent",
    ]);
    // Another attempt shows in the time spent on them.
    daemon.until_grown(&first, "warpgauge_nvml_calls_total", 1.0);
    std::fs::rename(rig.path("elsewhere"), rig.library()).unwrap();
    daemon.until(&["gpu_driver_up 1", "gpu_up 1", "gpu_driver_down_info absent"]);
    let log = daemon.log();
    assert_eq!(log.matches("--nvml.library").count(), 1, "{log}");
    assert!(log.contains("libnvidia-ml.so.1"), "{log}");
}

#[test]
fn each_signal_shuts_nvml_down_and_exits_with_zero() {
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGHUP] {
        let rig = h100s(2);
        let mut daemon = rig.start(&[]);
        let _idle = TcpStream::connect(&daemon.address).unwrap();
        daemon.signal(signal);
        assert_eq!(daemon.wait().code(), Some(0), "{signal}");
        let count = rig.call_counts();
        assert_eq!(rig.calls().last().unwrap(), "nvmlShutdown");
        assert_eq!(
            (count("nvmlEventSetFree"), count("nvmlGpmSampleFree")),
            (2, count("nvmlGpmSampleAlloc"))
        );
        assert!(!rig.path("run/control.sock").exists());
    }
}

#[test]
fn a_scrape_in_flight_is_finished() {
    let rig = h100s(1);
    let mut daemon = rig.start(&[]);
    let mut client = TcpStream::connect(&daemon.address).unwrap();
    client.write_all(b"GET /metrics HTTP/1.1\r\nHost: x\r\n").unwrap();
    // The server takes connections in order, so it has read that much by the time this is answered.
    daemon.scrape();
    daemon.signal(Signal::SIGTERM);
    eventually(|| TcpStream::connect(&daemon.address).err().ok_or("it still listens".to_owned()));
    client.write_all(b"\r\n").unwrap();
    Scrape::parse(http::read(&mut client).unwrap().text()).assert(&["warpgauge_build_info 1"]);
    assert_eq!(daemon.wait().code(), Some(0));
}

#[test]
fn a_second_signal_exits_at_once() {
    let rig = h100s(1);
    let mut daemon = rig.start(&[]);
    rig.change(|s| s.fail("Shutdown", Status::Hang));
    daemon.signal(Signal::SIGTERM);
    eventually(|| daemon.log().contains("shutting down").then_some(()).ok_or(daemon.log()));
    daemon.signal(Signal::SIGINT);
    assert_eq!(daemon.wait().code(), Some(130));
}
