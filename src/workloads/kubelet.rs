//! Allocations from the kubelet's pod-resources API.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::http::uri::PathAndQuery;
use tonic::transport::Endpoint;
use tonic_prost::ProstCodec;

use super::allocation::{Allocation, Allocations, Device, Holder};
use crate::engine::{NodeCollector, Shared};
use crate::metrics::Output;
use crate::reading::{Cause, Reading};
use crate::registry::{Cadence, Runs, Spec, Switch};
use crate::snapshot::Report;

pub static SPEC: Spec = Spec {
    name: "kubelet",
    about: "GPUs that the kubelet has allocated to pods",
    switch: Switch::On,
    metrics: &[],
    runs: Runs::Alone { make: |_| Box::new(Kubelet), cadence: Cadence::Slow, holds_driver: false },
};

const NO_KUBELET: Cause =
    Cause::absence("no_kubelet", "Under Kubernetes, mount the directory of --kubelet.socket.");
const DENIED: Cause =
    Cause::fault("no_permission", "The kubelet's socket is for root: run as uid 0.");
const UNREACHABLE: Cause = Cause::fault(
    "unreachable",
    "The kubelet does not answer. Check that it runs, and --kubelet.socket.",
);

/// Short enough not to hold up shutdown. The kubelet answers from memory.
const TIMEOUT: Duration = Duration::from_millis(800);
const LONGEST_ANSWER: usize = 16 << 20;
/// NVIDIA's driver for Dynamic Resource Allocation. Other vendors' also name a device `gpu-0`.
const DRA_DRIVER: &str = "gpu.nvidia.com";

/// The fields that we need of the API's `v1` messages.
pub mod api {
    pub const LIST: &str = "/v1.PodResourcesLister/List";

    #[derive(Clone, prost::Message)]
    pub struct ListResponse {
        #[prost(message, repeated, tag = "1")]
        pub pods: Vec<Pod>,
    }

    #[derive(Clone, prost::Message)]
    pub struct Pod {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(string, tag = "2")]
        pub namespace: String,
        #[prost(message, repeated, tag = "3")]
        pub containers: Vec<Container>,
    }

    #[derive(Clone, prost::Message)]
    pub struct Container {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(message, repeated, tag = "2")]
        pub devices: Vec<Devices>,
        #[prost(message, repeated, tag = "5")]
        pub claims: Vec<Claim>,
    }

    /// `DynamicResource`
    #[derive(Clone, prost::Message)]
    pub struct Claim {
        #[prost(message, repeated, tag = "4")]
        pub devices: Vec<ClaimedDevice>,
    }

    /// `ClaimResource`
    #[derive(Clone, prost::Message)]
    pub struct ClaimedDevice {
        #[prost(string, tag = "2")]
        pub driver: String,
        #[prost(string, tag = "4")]
        pub name: String,
    }

    #[derive(Clone, prost::Message)]
    pub struct Devices {
        #[prost(string, repeated, tag = "2")]
        pub ids: Vec<String>,
    }
}

struct Kubelet;

impl NodeCollector for Kubelet {
    fn collect(&mut self, shared: &Shared) -> Vec<Report> {
        let mut out = Output::default();
        let pods = out.check(pods(&shared.options.workloads.kubelet_socket)).unwrap_or_default();
        let mut allocations = Vec::new();
        for (pod, container) in
            pods.iter().flat_map(|pod| pod.containers.iter().map(move |c| (pod, c)))
        {
            let path = [&pod.namespace, &pod.name, &container.name].map(String::clone);
            let holder = || Holder::Container(path.clone());
            // Sites rename the resource freely, but a device's ID always says what it is.
            let ids = container.devices.iter().flat_map(|devices| &devices.ids);
            allocations.extend(ids.filter_map(|id| Allocation::of(holder(), id)));

            // A claim is listed whole for each of its requests that the container names.
            let claimed = container.claims.iter().flat_map(|claim| &claim.devices);
            let names: BTreeSet<_> = claimed
                .filter(|device| device.driver == DRA_DRIVER)
                .map(|device| &device.name)
                .collect();
            let devices = names.into_iter().filter_map(|name| Device::parse_claimed(name));
            allocations.extend(devices.map(|device| Allocation {
                holder: holder(),
                device,
                replica: None,
            }));
        }
        Allocations::set(shared, SPEC.name, allocations);
        vec![Report::new(SPEC.name, None, vec![Arc::new(out)])]
    }
}

fn pods(socket: &Path) -> Reading<Vec<api::Pod>> {
    // The directory outlives a kubelet that has stopped, and the socket may not.
    if matches!(socket.parent().map(Path::try_exists), Some(Ok(false))) {
        return Err(NO_KUBELET);
    }
    // A new connection each time, since the kubelet makes a new socket whenever it restarts.
    let answer = crate::commands::block_on(async {
        tokio::time::timeout(TIMEOUT, list(socket)).await.context("no answer in time")?
    });
    answer.map_err(|error| {
        tracing::debug!("the kubelet: {error:#}");
        let mut io_errors = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        if io_errors.any(|error| error.kind() == ErrorKind::PermissionDenied) {
            DENIED
        } else {
            UNREACHABLE
        }
    })
}

async fn list(socket: &Path) -> anyhow::Result<Vec<api::Pod>> {
    let channel = Endpoint::from_shared(format!("unix:{}", socket.display()))?.connect().await?;
    let mut client = tonic::client::Grpc::new(channel).max_decoding_message_size(LONGEST_ANSWER);
    client.ready().await?;
    let codec = ProstCodec::<(), api::ListResponse>::default();
    let answer =
        client.unary(tonic::Request::new(()), PathAndQuery::from_static(api::LIST), codec).await?;
    Ok(answer.into_inner().pods)
}
