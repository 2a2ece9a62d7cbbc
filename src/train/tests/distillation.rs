//! The samples that a teacher labels.

use super::*;
use crate::backend::Outputs;
use crate::backend::cpu::CpuBackend;
use crate::net::{Network, Shape};

fn teacher(shape: Shape) -> Teacher {
    Teacher {
        backend: Arc::new(CpuBackend::new(Network::random(shape, 1).into())),
        shape,
        policy_share: 1.0,
        value_share: 1.0,
    }
}

fn hybrid_teacher() -> Teacher {
    teacher("8-e-1h".parse().unwrap())
}

/// The first batch for a hybrid student.
fn samples(episode: Episode, teacher: &Teacher, batch: usize) -> Samples {
    let config = LoaderConfig {
        teacher: Some(teacher.clone()),
        format: InputFormat::Tactical,
        ..episode_config(episode, batch)
    };
    let mut loader = DataLoader::new(&config, 1, 0).unwrap();
    loader.take().unwrap().clone()
}

/// The game's last position but one, where its target gives `moves` these visits.
fn episode(game: &str, moves: &[(&str, u32)]) -> Episode {
    let game = line(game);
    let position = &game.frames()[game.plies() - 1].position;
    let visits = (moves.iter()).map(|&(m, visits)| (parse::uci_move(position, m).unwrap(), visits));
    let policy = Policy::Visits(visits.collect());
    let mut record = last_ply_of(game);
    let label = record.plies.last_mut().unwrap().label.as_mut().unwrap();
    label.policy = policy;
    Episode::new(&record, ValueMix::default()).unwrap()
}

fn assert_targets_are_outputs(samples: &Samples, teacher: &Teacher, input: &Batch) {
    let mut outputs = Outputs::default();
    let mut stream = teacher.backend.stream().unwrap();
    stream.run(input, &mut outputs).unwrap();
    assert_eq!(samples.policy.len(), outputs.logits.len());
    for (at, &Target { wdl, plies_left }) in samples.targets.iter().enumerate() {
        let logits = &outputs.logits[input.span(at)];
        let sum: f32 = logits.iter().map(|logit| logit.exp()).sum();
        for (found, logit) in samples.policy[input.span(at)].iter().zip(logits) {
            assert!((found - logit.exp() / sum).abs() < 1e-5);
        }
        let values = outputs.values[at];
        assert!((wdl[0] - wdl[2] - values.q).abs() < 1e-5 && (wdl[1] - values.d).abs() < 1e-5);
        assert_eq!(plies_left, values.m);
    }
}

/// The share of the samples that have this many legal moves.
fn share_with_moves(samples: &Samples, moves: usize) -> f32 {
    let matching = (0..samples.len()).filter(|&at| samples.positions.span(at).len() == moves);
    matching.count() as f32 / samples.len() as f32
}

#[test]
fn a_teacher_of_another_format_supplies_the_targets() {
    let format = InputFormat::CanonicalV2;
    let teacher = teacher(Shape {
        format,
        ..Shape::new(8, 1)
    });
    let episode = episode("startpos moves e2e4", &[]).without_augmentation();
    let start = encoded(&Game::default(), format, HistoryFill::FenOnly);
    assert_targets_are_outputs(&samples(episode, &teacher, 1), &teacher, &start);
}

#[test]
fn a_hybrid_teacher_labels_what_the_student_sees() {
    let game = "4k3/1p6/8/8/8/8/6P1/R3K3 w - - moves g2g4 b7b5 a1a8";
    let episode = episode(game, &[("a1a8", 1), ("e1d2", 1)]);
    let teacher = hybrid_teacher();
    let samples = samples(episode, &teacher, 64);
    assert_targets_are_outputs(&samples, &teacher, &samples.positions);
}

#[test]
fn variations_follow_the_softened_policy_and_never_end_the_game() {
    // White has 20 moves. These leave Black 1, 5 and none.
    let game = "7k/1p6/6K1/8/8/8/8/R7 w - - moves a1a8";
    let episode = || episode(game, &[("a1h1", 16), ("g6g5", 1), ("a1a8", 25)]);
    let varied = samples(episode(), &hybrid_teacher(), 2000);
    for (moves, expected) in [(20, 0.825), (1, 0.14), (5, 0.035)] {
        let share = share_with_moves(&varied, moves);
        assert!((share - expected).abs() < 0.02, "{moves} moves: {share}");
    }

    // Targets that come from the game, even in part, hold only for its own positions.
    let partial = Teacher {
        policy_share: 0.5,
        ..hybrid_teacher()
    };
    assert_eq!(share_with_moves(&samples(episode(), &partial, 50), 20), 1.0);
    let held_out = samples(episode().without_augmentation(), &hybrid_teacher(), 50);
    assert_eq!(share_with_moves(&held_out, 20), 1.0);
}
