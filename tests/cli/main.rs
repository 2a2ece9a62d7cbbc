//! Tests of the `ouzel` binary. They find their files from the working directory, which must be
//! the repository's root.

#[path = "../golden/cases.rs"]
mod cases;
mod dialogue;
mod faults;
mod faulty;
mod support;
#[path = "../../src/util/testing.rs"]
mod testing;

mod analyse;
mod attention;
mod bench;
mod data;
mod doctor;
mod drivers;
mod eval;
mod fit;
mod golden;
mod gui;
mod label;
mod lczero;
mod learn;
mod manual;
mod matches;
mod net;
mod page;
mod saved_trees;
mod selfplay;
mod sequences;
mod shards;
#[cfg(target_os = "linux")]
mod slurm;
#[cfg(unix)]
mod slurm_mock;
mod tablebases;
mod uci;
