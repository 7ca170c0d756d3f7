//! The `ferroclip` program.

fn main() {}
