//! Slurm's three commands that a run needs.
//!
//! A job is named `ouzel-ROLE-FIRST-RUN`, and a task's number is `FIRST` plus its index in the
//! array. So the queue alone tells who works on what, and numbers may pass Slurm's highest index.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::Script;

/// The states that a job never leaves.
const ENDS: [&str; 10] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
];

/// The variables that begin so would hide jobs, make a command wait, or reach a job as its own.
const UNWANTED_VARIABLES: [&str; 8] = [
    "SQUEUE_",
    "SCANCEL_",
    "SBATCH_WAIT",
    "SBATCH_ARRAY_INX",
    "SBATCH_ERROR",
    "SLURM_CPUS_PER_TASK",
    "SLURM_JOB_GPUS",
    "SLURM_STEP_GPUS",
];

#[derive(Debug, PartialEq)]
pub(super) struct Task {
    pub role: String,
    pub number: u64,
    /// `JOB` or `JOB_INDEX`.
    pub id: String,
    pub state: String,
}

impl Task {
    pub fn has_ended(&self) -> bool {
        ENDS.contains(&&*self.state)
    }
}

/// A run's tasks, with those that ended in the last few minutes.
#[derive(Default)]
pub struct Queue(pub(super) Vec<Task>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Headcount {
    pub running: usize,
    pub waiting: usize,
}

impl Queue {
    fn parse(listing: &str, run: &str) -> Queue {
        let task = |line: &str| {
            let [id, state, name] = line.trim().splitn(3, ' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let name = name.strip_prefix("ouzel-")?.strip_suffix(run)?;
            let (role, first) = name.strip_suffix('-')?.split_once('-')?;
            let index = id.split_once('_').map_or("0", |(_, index)| index);
            Some(Task {
                role: role.into(),
                number: first.parse::<u64>().ok()? + index.parse::<u64>().ok()?,
                id: id.into(),
                state: state.into(),
            })
        };
        Queue(listing.lines().filter_map(task).collect())
    }

    pub(super) fn live(&self) -> impl Iterator<Item = &Task> {
        self.0.iter().filter(|task| !task.has_ended())
    }

    pub fn headcount(&self, role: &str) -> Headcount {
        let tasks = self.live().filter(|task| task.role == role);
        let (waiting, running): (Vec<_>, Vec<_>) = tasks.partition(|task| task.state == "PENDING");
        Headcount {
            running: running.len(),
            waiting: waiting.len(),
        }
    }
}

/// Tasks to submit together.
pub(super) struct Job<'a> {
    pub role: &'a str,
    pub script: &'a Script,
    pub sbatch_args: &'a [OsString],
    /// In rising order.
    pub numbers: &'a [u64],
    /// If not, there is one number.
    pub is_array: bool,
}

pub(super) struct Slurm {
    /// Tells this run's jobs from the user's others.
    run: String,
    logs: PathBuf,
}

impl Slurm {
    /// `run` is a file or folder that belongs to this run alone.
    pub fn new(run: &Path, logs: &Path) -> Result<Slurm> {
        let find = || {
            fs::create_dir_all(logs)?;
            std::io::Result::Ok((run.canonicalize()?, logs.canonicalize()?))
        };
        let (run, logs) = find().with_context(|| format!("cannot write to {}", logs.display()))?;
        let run = run_name(&run);
        Ok(Slurm { run, logs })
    }

    pub fn queue(&self) -> Result<Queue> {
        let args = "--me --all --array --states=all --noheader".split(' ');
        let listing = call("squeue", args.chain(["--format=%i %T %j"]), &[])?;
        Ok(Queue::parse(&listing, &self.run))
    }

    /// Returns the tasks' ids.
    pub fn submit(&self, job: &Job) -> Result<Vec<String>> {
        let first = job.numbers[0];
        let indices: Vec<_> = job.numbers.iter().map(|number| number - first).collect();
        // Slurm's own requeueing waits for minutes, and has no bound.
        let mut args = vec![OsString::from("--no-requeue")];
        // The last of two equal options wins, and those after the user's must.
        args.extend_from_slice(job.sbatch_args);
        let name = format!("--job-name=ouzel-{}-{first}-{}", job.role, self.run);
        args.extend(["--parsable", "--open-mode=append", &name].map(OsString::from));
        args.push(self.output_option(if job.is_array { "%A_%a" } else { "%j" }));
        let script = if job.is_array {
            let list: Vec<_> = indices.iter().map(u64::to_string).collect();
            args.push(format!("--array={}", list.join(",")).into());
            job.script.text(&format!("{first} + SLURM_ARRAY_TASK_ID"))
        } else {
            job.script.text(&first.to_string())
        };
        let answer = call("sbatch", args, &script)?;
        // A site's filter may print first, and a cluster's name may follow.
        let id = (answer.lines().rev())
            .find_map(|line| line.split(';').next()?.trim().parse::<u64>().ok())
            .with_context(|| format!("sbatch named no job, but said: {}", answer.trim()))?;
        let task = |index| match job.is_array {
            true => format!("{id}_{index}"),
            false => id.to_string(),
        };
        Ok(indices.into_iter().map(task).collect())
    }

    /// Cancels the tasks' whole jobs.
    pub fn cancel<'a>(&self, tasks: impl Iterator<Item = &'a Task>) -> Result<()> {
        let jobs: BTreeSet<_> = tasks.filter_map(|task| task.id.split('_').next()).collect();
        if !jobs.is_empty() {
            call("scancel", ["--quiet"].into_iter().chain(jobs), &[])?;
        }
        Ok(())
    }

    pub fn log(&self, id: &str) -> PathBuf {
        let name = if self.takes_patterns() { id } else { "all" };
        self.logs.join(format!("{name}.log"))
    }

    /// Slurm fills in nothing in a path that has a backslash.
    fn takes_patterns(&self) -> bool {
        !self.logs.as_os_str().as_encoded_bytes().contains(&b'\\')
    }

    fn output_option(&self, pattern: &str) -> OsString {
        let special = if self.takes_patterns() { b'%' } else { b'\\' };
        let mut option = b"--output=".to_vec();
        for &byte in self.logs.as_os_str().as_encoded_bytes() {
            option.extend([byte].repeat(1 + usize::from(byte == special)));
        }
        let log = self.log(pattern);
        option.push(b'/');
        option.extend(log.file_name().unwrap_or_default().as_encoded_bytes());
        // SAFETY: these are pieces of `OsStr`s, cut and joined only beside ASCII characters.
        unsafe { OsString::from_encoded_bytes_unchecked(option) }
    }
}

/// It must never change, or a new version would not find the jobs that an older one submitted.
fn run_name(path: &Path) -> String {
    let digest = Sha256::digest(path.as_os_str().as_encoded_bytes());
    let digits = digest[..6].iter().map(|byte| format!("{byte:02x}"));
    digits.collect()
}

/// Returns what the program printed, or fails with its complaint.
fn call(
    program: &str,
    args: impl IntoIterator<Item = impl Into<OsString>>,
    input: &[u8],
) -> Result<String> {
    let mut command = crate::spawn::command(program);
    command.args(args.into_iter().map(Into::into));
    for (name, _) in env::vars_os() {
        let is_unwanted = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
        if UNWANTED_VARIABLES.iter().any(is_unwanted) {
            command.env_remove(name);
        }
    }
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = (piped.stderr(Stdio::piped()).spawn())
        .with_context(|| format!("cannot run Slurm's {program}"))?;
    if let Some(mut stdin) = child.stdin.take() {
        // If it has ended without reading, it says why.
        let _ = stdin.write_all(input);
    }
    let output = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        complaint.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_named_by_the_start_of_its_paths_hash() {
        assert_eq!(run_name("abc".as_ref()), "ba7816bf8f01");
    }

    #[test]
    fn the_queue_holds_this_runs_tasks_by_their_numbers() {
        let listing = "7_2 RUNNING ouzel-shard-1000-abc\n7_3 PENDING ouzel-shard-1000-abc\n\
            6_0 NODE_FAIL ouzel-shard-0-abc\n8 COMPLETING ouzel-trainer-0-abc\n\
            9_1 RUNNING ouzel-shard-0-def\n10 RUNNING a name with spaces\n";
        let queue = Queue::parse(listing, "abc");
        let live: Vec<_> = queue.live().map(|task| (&*task.id, task.number)).collect();
        assert_eq!(live, [("7_2", 1002), ("7_3", 1003), ("8", 0)]);
        let (running, waiting) = (1, 1);
        assert_eq!(queue.headcount("shard"), Headcount { running, waiting });
    }
}
