//! Slurm's three commands that a run needs.
//!
//! A job is named `ouzel-ROLE-FIRST-RUN`, and a task's number is `FIRST` plus its index in the
//! array. So the queue alone tells who works on what, and numbers may pass Slurm's highest index.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsString;
use std::fmt;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::Script;
use crate::util::file;
use crate::util::text::hex;

/// The states that a job never leaves.
const FINAL_STATES: [&str; 10] = [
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

/// A job that waits for one of these reasons asks for what it can never get. `InvalidAccount` and
/// `PartitionNodeLimit` are not among them, since Slurm also gives those for a while only.
const PERMANENT_REASONS: [&str; 7] = [
    "AccountNotAllowed",
    "BadConstraints",
    "DependencyNeverSatisfied",
    "MaxMemPerLimit",
    "PartitionConfig",
    "PartitionTimeLimit",
    "QOSNotAllowed",
];

/// The reasons of a job that only waits for its turn.
const ORDINARY_REASONS: [&str; 4] = ["", "None", "Priority", "Resources"];

/// In the folder of logs: the other clusters that have taken jobs, one a line.
const CLUSTERS: &str = "clusters";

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
pub(super) struct SlurmTask {
    pub role: String,
    pub number: u64,
    /// `JOB` or `JOB_INDEX`.
    pub id: String,
    pub state: String,
    /// Why it is in that state.
    pub reason: String,
    /// `None` for the local one.
    cluster: Option<String>,
}

impl SlurmTask {
    pub fn has_ended(&self) -> bool {
        FINAL_STATES.contains(&&*self.state)
    }

    /// Whether it waits for something other than its turn.
    pub fn is_held_up(&self) -> bool {
        self.state == "PENDING" && !ORDINARY_REASONS.contains(&&*self.reason)
    }

    /// The limits on a single job, as in `QOSMaxWallDurationPerJobLimit`, do not pass with time.
    pub fn can_never_start(&self) -> bool {
        let reason = &*self.reason;
        let is_limit =
            reason.contains("Max") && reason.contains("PerJob") || reason.starts_with("QOSMin");
        self.is_held_up() && (is_limit || PERMANENT_REASONS.contains(&reason))
    }
}

/// A run's tasks, with those that ended in the last few minutes.
#[derive(Default)]
pub struct SlurmQueue(pub(super) Vec<SlurmTask>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TaskCounts {
    pub running: usize,
    pub waiting: usize,
}

impl fmt::Display for TaskCounts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} running, {} waiting", self.running, self.waiting)
    }
}

impl SlurmQueue {
    fn parse(listing: &str, run: &str, cluster: Option<&str>) -> SlurmQueue {
        let task = |line: &str| {
            let [id, state, name, reason] =
                line.trim_start().splitn(4, ' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let name = name.strip_prefix("ouzel-")?.strip_suffix(run)?;
            let (role, first) = name.strip_suffix('-')?.split_once('-')?;
            let index = id.split_once('_').map_or("0", |(_, index)| index);
            Some(SlurmTask {
                role: role.into(),
                number: first.parse::<u64>().ok()? + index.parse::<u64>().ok()?,
                id: id.into(),
                state: state.into(),
                reason: reason.trim().into(),
                cluster: cluster.map(String::from),
            })
        };
        SlurmQueue(listing.lines().filter_map(task).collect())
    }

    pub(super) fn live(&self) -> impl Iterator<Item = &SlurmTask> {
        self.0.iter().filter(|task| !task.has_ended())
    }

    pub fn counts(&self, role: &str) -> TaskCounts {
        let tasks = self.live().filter(|task| task.role == role);
        let (waiting, running): (Vec<_>, Vec<_>) = tasks.partition(|task| task.state == "PENDING");
        TaskCounts {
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

    pub fn queue(&self) -> Result<SlurmQueue> {
        let clusters = self.clusters();
        let mut tasks = Vec::<SlurmTask>::new();
        for cluster in clusters.lines().map(Some).chain([None]) {
            let args = "--me --all --array --states=all --noheader".split(' ');
            let args = args.chain(["--format=%i %T %j %r"]);
            let listing = call("squeue", on(cluster, args), &[])?;
            // `--clusters` may have named the local one.
            let known: BTreeSet<_> = tasks.iter().map(|task| task.id.clone()).collect();
            let found = SlurmQueue::parse(&listing, &self.run, cluster)
                .0
                .into_iter();
            tasks.extend(found.filter(|task| cluster.is_some() || !known.contains(&task.id)));
        }
        Ok(SlurmQueue(tasks))
    }

    fn clusters(&self) -> String {
        fs::read_to_string(self.logs.join(CLUSTERS)).unwrap_or_default()
    }

    /// Has this process and later ones look for the run's jobs on another cluster too.
    fn remember(&self, cluster: &str) -> Result<()> {
        let known = self.clusters();
        let path = self.logs.join(CLUSTERS);
        if known.lines().any(|name| name == cluster) {
            return Ok(());
        }
        file::replace(&path, format!("{known}{cluster}\n").as_bytes())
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
        let (id, cluster) = answer
            .lines()
            .rev()
            .map(|line| line.split_once(';').unwrap_or((line, "")))
            .find_map(|(id, cluster)| Some((id.trim().parse::<u64>().ok()?, cluster.trim())))
            .with_context(|| format!("sbatch named no job, but said: {}", answer.trim()))?;
        if !cluster.is_empty() {
            self.remember(cluster)?;
        }
        let task = |index| match job.is_array {
            true => format!("{id}_{index}"),
            false => id.to_string(),
        };
        Ok(indices.into_iter().map(task).collect())
    }

    /// Cancels the tasks' whole jobs.
    pub fn cancel<'a>(&self, tasks: impl Iterator<Item = &'a SlurmTask>) -> Result<()> {
        let mut by_cluster = BTreeMap::<_, BTreeSet<_>>::new();
        for task in tasks {
            let jobs = by_cluster.entry(task.cluster.as_deref()).or_default();
            jobs.extend(task.id.split('_').next());
        }
        for (cluster, jobs) in by_cluster {
            call(
                "scancel",
                on(cluster, ["--quiet"].into_iter().chain(jobs)),
                &[],
            )?;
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

/// The arguments of a command that is meant for `cluster`.
fn on<'a>(cluster: Option<&str>, args: impl Iterator<Item = &'a str>) -> Vec<String> {
    let option = cluster.map(|name| format!("--clusters={name}"));
    option.into_iter().chain(args.map(String::from)).collect()
}

/// It must never change, or a new version would not find the jobs that an older one submitted.
fn run_name(path: &Path) -> String {
    let digest = Sha256::digest(path.as_os_str().as_encoded_bytes());
    hex(&digest[..6])
}

/// Returns what the program printed, or fails with its complaint.
fn call(
    program: &str,
    args: impl IntoIterator<Item = impl Into<OsString>>,
    input: &[u8],
) -> Result<String> {
    let mut command = crate::util::spawn::command(program);
    command.args(args.into_iter().map(Into::into));
    for (name, _) in env::vars_os() {
        let is_unwanted = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
        if UNWANTED_VARIABLES.iter().any(is_unwanted) {
            command.env_remove(name);
        }
    }
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let spawned = piped.stderr(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run Slurm's {program}"))?;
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
        let listing = "7_2 RUNNING ouzel-shard-1000-abc None\n\
            7_3 PENDING ouzel-shard-1000-abc Nodes required for job are DOWN\n\
            6_0 NODE_FAIL ouzel-shard-0-abc NodeDown\n8 COMPLETING ouzel-trainer-0-abc None\n\
            9_1 RUNNING ouzel-shard-0-def None\n10 RUNNING a name with spaces None\n";
        let queue = SlurmQueue::parse(listing, "abc", None);
        assert!(queue.0[1].is_held_up() && !queue.0[1].can_never_start());
        let live: Vec<_> = queue.live().map(|task| (&*task.id, task.number)).collect();
        assert_eq!(live, [("7_2", 1002), ("7_3", 1003), ("8", 0)]);
        let (running, waiting) = (1, 1);
        assert_eq!(queue.counts("shard"), TaskCounts { running, waiting });
    }
}
