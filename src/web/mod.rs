//! The HTTP server. Nothing here calls the driver or changes any state.

mod connections;
mod guard;
mod gzip;
mod landing;
mod listen;
mod scrape;

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
pub use connections::serve;
use guard::Guard;
pub use listen::bind;

use crate::dcgm::flags::DcgmFlags;
use crate::engine::Engine;

const FIXED_PATHS: [&str; 2] = ["/-/healthy", "/-/ready"];

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
pub struct WebOptions {
    /// Where to listen: HOST:PORT, or :PORT for every interface (repeatable)
    #[arg(long = "web.listen-address", value_name = "ADDRESS", default_value = "127.0.0.1:9400")]
    #[arg(value_delimiter = ',')]
    addresses: Vec<listen::Address>,
    /// Listen on the sockets that systemd passes instead
    #[arg(long = "web.systemd-socket")]
    systemd_socket: bool,
    /// The path that serves metrics
    #[arg(long = "web.telemetry-path", value_name = "PATH", default_value = "/metrics", value_parser = path)]
    telemetry_path: String,
    /// A file that sets TLS, client certificates and passwords, in the exporter toolkit's format
    #[arg(long = "web.config.file", value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// Past this many connections, the one that has been quiet longest is closed
    #[arg(long = "web.max-connections", value_name = "N", default_value_t = 512)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub max_connections: u16,
}

impl WebOptions {
    pub fn take_over(&mut self, theirs: &DcgmFlags) -> anyhow::Result<()> {
        let default = (theirs.is_drop_in() && !theirs.has_native("addresses")).then_some(":9400");
        if let Some(address) = theirs.in_place_of("addresses", "address").or(default) {
            let wrong = |why| anyhow::anyhow!("--address {address:?}: {why}");
            self.addresses = vec![address.parse().map_err(wrong)?];
        }
        if let Some(file) = theirs.in_place_of("config_file", "web-config-file") {
            self.config_file = Some(file.into());
        }
        self.systemd_socket |= theirs.is_on("web-systemd-socket");
        Ok(())
    }

    pub fn guard(&self) -> anyhow::Result<Option<Arc<Guard>>> {
        self.config_file.as_deref().map(Guard::load).transpose()
    }
}

fn path(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
    if !text.starts_with('/') || text.starts_with("//") || !text.chars().all(is_plain) {
        return Err(
            "a path starts with one / and has only letters, digits and / - . _ ~".to_owned()
        );
    }
    if FIXED_PATHS.contains(&text) {
        Err("that path is taken".to_owned())
    } else {
        Ok(text.to_owned())
    }
}

pub fn router(engine: &Engine, options: &WebOptions) -> Router {
    let scrapes = Arc::new(scrape::Scrapes::new(engine.clone()));
    let (for_ready, for_landing) = (engine.clone(), engine.clone());
    let ready = async move || match for_ready.store().fleet().ready {
        true => (StatusCode::OK, "Ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "The first pass has not ended\n"),
    };
    let [healthy_path, ready_path] = FIXED_PATHS;
    let router = Router::new()
        .route(&options.telemetry_path, get(async move |headers| scrapes.answer(&headers)))
        .route(healthy_path, get("Healthy\n"))
        .route(ready_path, get(ready));
    // What dcgm-exporter's probes ask for.
    let router = match engine.0.options.dcgm.is_some() && options.telemetry_path != "/health" {
        true => router.route("/health", get(([("x-registry-available", "true")], "OK"))),
        false => router,
    };
    let metrics_path = options.telemetry_path.clone();
    match metrics_path.as_str() {
        "/" => router,
        _ => router.route(
            "/",
            get(async move || landing::page(&for_landing.store().snapshot(), &metrics_path)),
        ),
    }
}
