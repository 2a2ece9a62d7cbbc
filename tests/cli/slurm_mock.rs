//! `selfplay --slurm` against scripts that stand in for Slurm, for what one cluster cannot show.

use std::os::unix::fs::PermissionsExt;
use std::{env, fs};

use crate::support::{TINY_NETWORK, ouzel, run};

/// The job lies in the queue of the cluster `far`, and asks for more time than it can have.
const COMMANDS: [(&str, &str); 3] = [
    (
        "sbatch",
        r#"cat >/dev/null
        for word; do case $word in --job-name=*) name=${word#*=} ;; esac; done
        echo "7_0 PENDING $name PartitionTimeLimit" >>"$MOCK/queue"
        echo "$name" >>"$MOCK/submitted"
        echo '7;far'"#,
    ),
    (
        "squeue",
        r#"[ "$1" != --clusters=far ] || cat "$MOCK/queue""#,
    ),
    (
        "scancel",
        r#"[ "$*" != '--clusters=far --quiet 7' ] || : >"$MOCK/queue""#,
    ),
];

#[test]
fn a_job_on_another_cluster_that_can_never_start_is_named_and_cancelled() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for (name, script) in COMMANDS {
        fs::write(folder.join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", folder.display(), env::var("PATH").unwrap());
    let flags = "selfplay --games 1 --slurm --shards 1 --sbatch-arg=--clusters=far -w";
    let mut command = ouzel(flags.split(' ').chain([TINY_NETWORK, "--out"]));
    command
        .arg(folder.join("games"))
        .env("PATH", path)
        .env("MOCK", folder);
    run(&mut command, "").failure("can never start, for Slurm's reason PartitionTimeLimit");
    let lines = |name| {
        fs::read_to_string(folder.join(name))
            .unwrap()
            .lines()
            .count()
    };
    assert_eq!((lines("submitted"), lines("queue")), (1, 0));
}
