//! A stand-in for the kubelet. The scale benchmark uses it too.

use std::convert::Infallible;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use testkit::Rig;
use tokio::net::UnixListener;
use tokio::runtime::Runtime;
use tonic_prost::ProstCodec;
use warpgauge::workloads::kubelet::api;

/// A kubelet whose pods have these devices from a device plugin.
pub fn kubelet(rig: &Rig, pods: &[(&str, &[String])]) -> Runtime {
    let with_ids = |(name, ids): &(&str, &[String])| {
        pod(
            name,
            api::Container {
                devices: vec![api::Devices { ids: ids.to_vec() }],
                ..Default::default()
            },
        )
    };
    serve(rig, pods.iter().map(with_ids).collect())
}

pub fn pod(name: &str, container: api::Container) -> api::Pod {
    let containers = vec![api::Container { name: "main".to_owned(), ..container }];
    api::Pod { name: name.to_owned(), namespace: "ml".to_owned(), containers }
}

/// A gRPC server on the kubelet's socket, which lives as long as the runtime.
pub fn serve(rig: &Rig, pods: Vec<api::Pod>) -> Runtime {
    #[derive(Clone)]
    struct List(api::ListResponse);
    impl tonic::server::UnaryService<()> for List {
        type Response = api::ListResponse;
        type Future = std::future::Ready<Result<tonic::Response<Self::Response>, tonic::Status>>;

        fn call(&mut self, _: tonic::Request<()>) -> Self::Future {
            std::future::ready(Ok(tonic::Response::new(self.0.clone())))
        }
    }
    let list = List(api::ListResponse { pods });
    let service =
        hyper::service::service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
            assert_eq!(request.uri().path(), "/v1.PodResourcesLister/List");
            let list = list.clone();
            async move {
                Ok::<_, Infallible>(
                    tonic::server::Grpc::new(ProstCodec::default()).unary(list, request).await,
                )
            }
        });

    let socket = rig.path("kubelet/kubelet.sock");
    rig.write(&socket, "");
    std::fs::remove_file(&socket).unwrap();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(async { UnixListener::bind(socket) }).unwrap();
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                http2::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });
    runtime
}
