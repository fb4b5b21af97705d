//! A scraper that keeps its connection, as Prometheus does.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use testkit::{Ran, Rig, http};

const USER: &str = "prometheus";
const PASSWORD: &str = "secret";

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Client {
    stream: Box<dyn Stream>,
    authorization: String,
    /// Reused, so that the client's page faults are not timed.
    body: Vec<u8>,
}

/// Writes a certificate and a password, and gives the flag that has the daemon use them.
pub fn secure(rig: &Rig) -> String {
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout server.key \
                   -out server.crt -subj /CN=server -addext basicConstraints=CA:FALSE \
                   -addext subjectAltName=IP:127.0.0.1";
    Ran::of(Command::new("openssl").args(request.split(' ')).current_dir(rig.path(""))).ok();
    let tls = "tls_server_config: {cert_file: server.crt, key_file: server.key}";
    let hash = bcrypt::hash(PASSWORD, 10).unwrap();
    rig.write("web.yml", format!("{tls}\nbasic_auth_users:\n  {USER}: {hash}\n"));
    format!("--web.config.file={}", rig.path("web.yml").display())
}

impl Client {
    pub fn plain(address: &str) -> Self {
        let stream = Box::new(TcpStream::connect(address).unwrap());
        Self { stream, authorization: String::new(), body: Vec::new() }
    }

    /// For a daemon that has the flag from [`secure`].
    pub fn secured(address: &str, rig: &Rig) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(rig.path("server.crt")).unwrap()).unwrap();
        #[allow(deprecated, reason = "the daemon has this provider too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap();
        let config = config.with_root_certificates(roots).with_no_client_auth();
        let session = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap());
        let stream = StreamOwned::new(session.unwrap(), TcpStream::connect(address).unwrap());
        let pair = BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"));
        let authorization = format!("Authorization: Basic {pair}\r\n");
        Self { stream: Box::new(stream), authorization, body: Vec::new() }
    }

    /// The body as it was sent, or `None` for any status but 200.
    pub fn get(&mut self, path: &str, gzip: bool) -> Option<&[u8]> {
        let encoding = if gzip { "Accept-Encoding: gzip\r\n" } else { "" };
        let request =
            format!("GET {path} HTTP/1.1\r\nHost: x\r\n{encoding}{}\r\n", self.authorization);
        self.stream.write_all(request.as_bytes()).unwrap();
        let answer = http::read_into(&mut self.stream, std::mem::take(&mut self.body)).unwrap();
        self.body = answer.body;
        (answer.status == 200).then_some(&self.body)
    }
}
