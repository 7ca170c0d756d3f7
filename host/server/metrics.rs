//! `GET /metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;

use super::Service;

/// The upper bounds of the histogram's buckets, in seconds.
const BUCKETS: [f64; 13] = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0];

#[derive(Default)]
pub struct Metrics(Mutex<Counts>);

#[derive(Clone, Default)]
struct Counts {
    /// By status.
    replies: BTreeMap<u16, usize>,
    images: usize,
    texts: usize,
    /// Requests for embeddings: those within each bucket's bound, all of them, and their time.
    within: [usize; BUCKETS.len()],
    timed: usize,
    time: Duration,
}

impl Metrics {
    pub fn count_reply(&self, status: StatusCode) {
        *self.counts().replies.entry(status.as_u16()).or_default() += 1;
    }

    pub fn count_inputs(&self, images: usize, texts: usize) {
        let mut counts = self.counts();
        counts.images += images;
        counts.texts += texts;
    }

    pub fn time_request(&self, time: Duration) {
        let mut counts = self.counts();
        let first = BUCKETS.partition_point(|&bound| bound < time.as_secs_f64());
        counts.within[first..].iter_mut().for_each(|count| *count += 1);
        counts.timed += 1;
        counts.time += time;
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub async fn report(State(service): State<Arc<Service>>) -> impl IntoResponse {
    let (counts, timings) = (service.metrics.counts().clone(), service.engine.timings());
    let mut page = String::new();
    // A sample is what follows the metric's name on its line.
    let mut metric = |name: &str, kind: &str, help: &str, samples: &[String]| {
        page += &format!("# HELP ferroclip_{name} {help}\n# TYPE ferroclip_{name} {kind}\n");
        page.extend(samples.iter().map(|sample| format!("ferroclip_{name}{sample}\n")));
    };

    let replies = counts.replies.iter().map(|(status, count)| format!(r#"{{status="{status}"}} {count}"#));
    metric("requests_total", "counter", "Replies, by status.", &Vec::from_iter(replies));
    let inputs = [("image", counts.images), ("text", counts.texts)];
    let inputs = inputs.map(|(modality, count)| format!(r#"{{modality="{modality}"}} {count}"#));
    metric("inputs_total", "counter", "Inputs embedded.", &inputs);

    let bounds = BUCKETS.iter().map(f64::to_string).zip(counts.within).chain([("+Inf".into(), counts.timed)]);
    let mut times: Vec<_> =
        bounds.map(|(bound, count)| format!(r#"_bucket{{le="{bound}"}} {count}"#)).collect();
    times.extend([format!("_sum {}", counts.time.as_secs_f64()), format!("_count {}", counts.timed)]);
    metric(
        "request_duration_seconds",
        "histogram",
        "From the end of a body to its embeddings' reply.",
        &times,
    );

    metric("batches_total", "counter", "Batches that the device ran.", &[format!(" {}", timings.batches)]);
    let stages = [
        ("host_to_device", timings.host_to_device),
        ("kernels", timings.kernels),
        ("device_to_host", timings.device_to_host),
    ];
    let stages = stages.map(|(stage, time)| format!(r#"{{stage="{stage}"}} {}"#, time.as_secs_f64()));
    metric("device_seconds_total", "counter", "The device's time, by stage.", &stages);

    for (name, help, value) in [
        ("queued_inputs", "Inputs accepted and not yet answered.", service.queue.used()),
        ("buffered_bytes", "Memory set aside for bodies and replies.", service.buffers.used()),
        ("connections", "Open connections.", service.connections.used()),
        ("healthy", "1 until the engine fails.", service.failure.get().is_none().into()),
    ] {
        metric(name, "gauge", help, &[format!(" {value}")]);
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], page)
}
