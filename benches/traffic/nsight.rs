//! Holds the simulator's counts of sectors and bank conflicts against Nsight Compute's, on the transpose ladder.
//!
//! `cargo run --release --example traffic` needs a GPU, and `ncu` on the path. It exits with 1 if a count differs.

use ferroclip::cuda::{Gpu, TransposeRung};
use ferroclip::unstable::Traffic;
use serde::Deserialize;
use std::process::{Command, ExitCode, Stdio};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SIDE: usize = 256;
/// The argument with which this program has `ncu` run it again.
const ON_GPU: &str = "--on-gpu";

/// Each of Nsight Compute's metrics, and the simulator's count of the same.
fn metrics(traffic: Traffic) -> [(&'static str, u64); 8] {
    [
        ("l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum", traffic.global_loads.requests),
        ("l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum", traffic.global_loads.sectors),
        ("l1tex__t_requests_pipe_lsu_mem_global_op_st.sum", traffic.global_stores.requests),
        ("l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum", traffic.global_stores.sectors),
        ("smsp__inst_executed_op_shared_ld.sum", traffic.shared_loads.requests),
        ("l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum", traffic.shared_loads.conflicts),
        ("smsp__inst_executed_op_shared_st.sum", traffic.shared_stores.requests),
        ("l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum", traffic.shared_stores.conflicts),
    ]
}

/// A row of `ncu --csv`.
#[derive(Deserialize)]
struct Measurement {
    /// Which launch it is of, counted from 0.
    #[serde(rename = "ID")]
    launch: usize,
    #[serde(rename = "Metric Name")]
    metric: String,
    /// With commas between the thousands.
    #[serde(rename = "Metric Value")]
    value: String,
}

fn transpose(gpu: &Gpu, rung: TransposeRung) -> ferroclip::Result<()> {
    gpu.transpose_by(Some(rung), &gpu.zeros::<f32>(&[SIDE, SIDE])?, &mut gpu.zeros(&[SIDE, SIDE])?)
}

fn measure() -> Result<Vec<Measurement>> {
    let names = metrics(Traffic::default()).map(|(name, _)| name).join(",");
    let mut ncu = Command::new("ncu");
    ncu.args(["--csv", "--print-units", "base", "--kernel-name", "regex:^transpose", "--metrics", &names]);
    ncu.arg(std::env::current_exe()?).arg(ON_GPU).stderr(Stdio::inherit());
    let output = ncu.output().map_err(|error| format!("running Nsight Compute's ncu: {error}"))?;
    if !output.status.success() {
        return Err(format!("ncu failed: {}", String::from_utf8_lossy(&output.stdout)).into());
    }
    // Its own messages start with `==`.
    let mut table = csv::ReaderBuilder::new().comment(Some(b'=')).from_reader(&*output.stdout);
    Ok(table.deserialize().collect::<csv::Result<_>>()?)
}

fn compare() -> Result<()> {
    let (measurements, simulator, mut differences) = (measure()?, Gpu::simulator(), 0);
    for (launch, rung) in TransposeRung::ALL.into_iter().enumerate() {
        let (result, traffic) = simulator.count_traffic(|| transpose(&simulator, rung));
        result?;
        println!("{:60}{:>10}{:>10}", format!("{rung:?}"), "simulator", "ncu");
        for (metric, counted) in metrics(traffic) {
            let row = measurements.iter().find(|row| row.launch == launch && row.metric == metric);
            let value = row.ok_or(format!("ncu gave no {metric} for {rung:?}"))?.value.replace(',', "");
            let measured: u64 = value.parse().map_err(|_| format!("ncu gave {value:?} for {metric}"))?;
            println!(
                "  {metric:58}{counted:10}{measured:10}{}",
                if counted == measured { "" } else { "  differs" }
            );
            differences += u32::from(counted != measured);
        }
    }
    if differences > 0 { Err(format!("{differences} of the counts differ").into()) } else { Ok(()) }
}

fn run_on_gpu() -> Result<()> {
    let gpu = Gpu::open(0)?.with_sync(true);
    Ok(TransposeRung::ALL.into_iter().try_for_each(|rung| transpose(&gpu, rung))?)
}

fn main() -> ExitCode {
    let outcome = if std::env::args().any(|argument| argument == ON_GPU) { run_on_gpu() } else { compare() };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
