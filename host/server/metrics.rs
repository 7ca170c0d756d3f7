//! `GET /metrics`, in Prometheus's text format.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus::{
    CounterVec, Histogram, IntCounter, IntCounterVec, IntGauge, Registry, TEXT_FORMAT, TextEncoder,
    histogram_opts, opts,
};

use super::Service;

/// The upper bounds of the histogram's buckets, in seconds.
const BUCKETS: [f64; 13] = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0];
const VALID: &str = "the metrics' names and labels are valid and distinct";

/// What the server counts as it goes. The rest is read from the engine and the limits when it is asked for.
pub struct Metrics {
    replies: IntCounterVec,
    inputs: IntCounterVec,
    durations: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let counter = |name, help, label| IntCounterVec::new(opts!(name, help), &[label]).expect(VALID);
        let help = "From the end of a body to its embeddings' reply.";
        let durations = histogram_opts!("request_duration_seconds", help, BUCKETS.to_vec());
        let metrics = Self {
            replies: counter("requests_total", "Replies, by status.", "status"),
            inputs: counter("inputs_total", "Inputs embedded.", "modality"),
            durations: Histogram::with_opts(durations).expect(VALID),
        };
        // So that both show from the start.
        metrics.count_inputs(0, 0);
        metrics
    }
}

impl Metrics {
    pub fn count_reply(&self, status: StatusCode) {
        self.replies.with_label_values(&[status.as_str()]).inc();
    }

    pub fn count_inputs(&self, images: usize, texts: usize) {
        self.inputs.with_label_values(&["image"]).inc_by(images as u64);
        self.inputs.with_label_values(&["text"]).inc_by(texts as u64);
    }

    pub fn time_request(&self, time: Duration) {
        self.durations.observe(time.as_secs_f64());
    }
}

pub async fn report(State(service): State<Arc<Service>>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, TEXT_FORMAT)], page(&service).expect(VALID))
}

fn page(service: &Service) -> prometheus::Result<String> {
    let registry = Registry::new_custom(Some("ferroclip".into()), None)?;
    registry.register(Box::new(service.metrics.replies.clone()))?;
    registry.register(Box::new(service.metrics.inputs.clone()))?;
    registry.register(Box::new(service.metrics.durations.clone()))?;

    let timings = service.engine.timings();
    let batches = IntCounter::new("batches_total", "Batches that the device ran.")?;
    batches.inc_by(timings.batches);
    registry.register(Box::new(batches))?;
    let seconds = CounterVec::new(opts!("device_seconds_total", "The device's time, by stage."), &["stage"])?;
    for (stage, time) in [
        ("host_to_device", timings.host_to_device),
        ("kernels", timings.kernels),
        ("device_to_host", timings.device_to_host),
    ] {
        seconds.with_label_values(&[stage]).inc_by(time.as_secs_f64());
    }
    registry.register(Box::new(seconds))?;

    for (name, help, value) in [
        ("queued_inputs", "Inputs accepted and not yet answered.", service.queue.used()),
        ("buffered_bytes", "Memory set aside for bodies and replies.", service.buffers.used()),
        ("connections", "Open connections.", service.connections.used()),
        ("healthy", "1 until the engine fails.", service.failure.get().is_none().into()),
    ] {
        let gauge = IntGauge::new(name, help)?;
        gauge.set(value as i64);
        registry.register(Box::new(gauge))?;
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
