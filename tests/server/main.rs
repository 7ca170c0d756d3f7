//! `ferroclip serve` as its clients meet it. `clients.py` does the same with the `openai` package and a browser.

mod access;
#[path = "../../benches/serving/client.rs"]
mod client;
mod forms;
mod harness;
mod limits;
mod operation;
mod search;
