//! Batch norm, with what follows it in a residual block, and RMS norm.

use crate::gpu::launch_list::{Args, BufferId, args};
use crate::net::SQUARES;
use crate::train::graph::gradient::FusedActivation;
use crate::train::graph::{Graph, Init, Layout, Role, TensorId};

/// The squares that a work-item of `batch_norm` and its backward pass takes.
const ITEM_SQUARES: usize = 4;

/// What the kernels of one batch norm share; see `kernels/train/batch_norm.cl`.
#[derive(Clone, Copy)]
struct BatchNorm {
    x: TensorId,
    layout: Layout,
    raw: BufferId,
    board_sums: BufferId,
    coefficients: BufferId,
    partials_at: usize,
}

/// The tensors around an SE unit.
#[derive(Clone, Copy)]
struct Excitation {
    means: TensorId,
    gates: TensorId,
    skip: TensorId,
}

impl Graph {
    /// Batch norm and ReLU, after the convolution of that `name`.
    pub fn batch_norm(&mut self, name: &str, x: TensorId) -> TensorId {
        let norm = self.batch_statistics(name, 1.0, x, None);
        let (y, d_sums) = self.normalise(norm, None);
        self.on_backward(move |graph| graph.batch_norm_backward(norm, y, d_sums, None));
        y
    }

    /// Batch norm with scales that start at zero, SE, a skip connection, and ReLU. `excite` turns
    /// each board's means into a group of gates and a group of offsets.
    pub fn batch_norm_excited(
        &mut self,
        name: &str,
        x: TensorId,
        skip: TensorId,
        excite: impl FnOnce(&mut Graph, TensorId) -> TensorId,
    ) -> TensorId {
        let row = Layout {
            rows: 1,
            ..self.tensor(x).layout
        };
        let (means, pooled) = self.output(row);
        let norm = self.batch_statistics(name, 0.0, x, Some(pooled));
        let before_excitation = self.tape.len();
        let gates = excite(self, means);
        let excitation = Excitation { means, gates, skip };
        let (y, d_sums) = self.normalise(norm, Some(excitation));

        // The norm's backward pass needs the means' gradient, so it comes after the SE unit's.
        let backward = move |graph: &mut Graph| {
            graph.batch_norm_backward(norm, y, d_sums, Some(excitation));
        };
        self.tape.insert(before_excitation, Box::new(backward));
        self.on_backward(move |graph| {
            graph.take_gradient(y);
            let channels = row.pitch();
            let args = args! {
                channels, d_sums, coefficients: norm.coefficients,
                gates: graph.tensor(gates).buffer, d_gates: graph.gradient_share(gates).buffer,
            };
            graph.launch_items("gates_backward", graph.config.boards * channels, args);
        });
        y
    }

    fn batch_statistics(
        &mut self,
        name: &str,
        scale: f32,
        x: TensorId,
        means: Option<BufferId>,
    ) -> BatchNorm {
        let (raw, layout) = self.read(x);
        let board_sums = self.tensor(x).board_sums.unwrap_or_else(|| {
            let board_sums = self.allocate_sums(layout);
            let epilogue = self.plain_conv_epilogue(raw, board_sums);
            self.finish_convolution(raw, layout, epilogue);
            self.tensor(x).board_sums = Some(board_sums);
            board_sums
        });
        let starts = [
            ("weight", Role::Vector(1.0), scale),
            ("bias", Role::Vector(1.0), 0.0),
            ("running_mean", Role::Statistic, 0.0),
            ("running_var", Role::Statistic, 1.0),
        ]
        .map(|(part, role, start)| {
            let name = format!("{name}.norm.{part}");
            self.registry
                .declare(name, &[layout.channels], role, Init::Constant(start))
        });
        let channels = layout.pitch();
        let index =
            move |at: usize| Some(starts[at / channels] + layout.feature_at(at % channels)?);
        let norm = BatchNorm {
            x,
            layout,
            raw,
            board_sums,
            coefficients: self.floats(4 * channels),
            partials_at: self.packing.partials.add(4 * channels, index),
        };
        let args = args! {
            boards: self.config.boards, channels, controls: self.host.targets, board_sums,
            parameters: self.packing.vectors.buffer,
            parameters_at: self.packing.vectors.add(4 * channels, index),
            partials: self.packing.partials.buffer, partials_at: norm.partials_at,
            coefficients: norm.coefficients, excited: means.is_some(),
            means: means.unwrap_or(self.unused()),
        };
        self.launch_groups("batch_statistics", channels, self.config.group, args);
        norm
    }

    /// Returns the output, and where the board sums of its gradient will be.
    fn normalise(
        &mut self,
        norm: BatchNorm,
        excitation: Option<Excitation>,
    ) -> (TensorId, BufferId) {
        let (y, result) = self.output(norm.layout);
        let (raw, d_sums) = (norm.raw, self.allocate_sums(norm.layout));
        self.tensor(y).activation = Some(FusedActivation::BatchNorm { raw, d_sums });
        let [gates, skip] = match excitation {
            Some(it) => [it.gates, it.skip].map(|value| self.read(value).0),
            None => [self.unused(); 2],
        };
        let octets = norm.layout.pitch() / 8;
        let args = args! {
            octets, raw, coefficients: norm.coefficients, excited: excitation.is_some(), gates,
            skip, result, descending: self.next_order(),
        };
        let count = self.config.boards * SQUARES / ITEM_SQUARES * octets;
        self.launch_items("batch_norm", count, args);
        (y, d_sums)
    }

    fn batch_norm_backward(
        &mut self,
        norm: BatchNorm,
        y: TensorId,
        d_sums: BufferId,
        excitation: Option<Excitation>,
    ) {
        let (boards, channels) = (self.config.boards, norm.layout.pitch());
        let d_result = self.take_gradient(y);
        let [gates, d_means] = match excitation {
            Some(it) => [self.tensor(it.gates).buffer, self.take_gradient(it.means)],
            None => [self.unused(); 2],
        };
        let shared = args! {
            coefficients: norm.coefficients, excited: excitation.is_some(), gates, d_means,
        };
        let args = args! {
            boards, channels, board_sums: norm.board_sums, d_sums,
            partials: self.packing.partials.buffer, partials_at: norm.partials_at,
        };
        let args = [args, shared.clone()].concat();
        self.launch_groups(
            "batch_statistics_backward",
            channels,
            self.config.group,
            args,
        );

        let (octets, d_raw) = (channels / 8, self.gradient_share(norm.x));
        assert!(!d_raw.accumulate, "a batch norm's input has no other use");
        let args = args! {
            octets, raw: norm.raw, d_result, d_raw: d_raw.buffer, descending: self.next_order(),
        };
        let count = boards * SQUARES / ITEM_SQUARES * octets;
        self.launch_items("batch_norm_backward", count, [args, shared].concat());
        match excitation {
            Some(it) => self.pass_gradient(it.skip, d_result),
            None => self.release(norm.layout, d_result),
        }
    }

    /// The RMS norm of each square's channels, for a dense layer that cannot apply it itself.
    pub(super) fn rms_norm(&mut self, from: BufferId, layout: Layout) -> BufferId {
        let result = self.allocate(layout);
        self.launch_rms_norm("rms_norm", layout, args! { from, result });
        result
    }

    /// Passes `d_result` back through the RMS norm of `x`, and releases it.
    pub(super) fn rms_norm_backward(&mut self, x: TensorId, d_result: BufferId) {
        let (from, layout) = (self.tensor(x).buffer, self.tensor(x).layout);
        let d_from = self.gradient_share(x);
        let args = args! { from, d_result, accumulate: d_from.accumulate, d_from: d_from.buffer };
        self.launch_rms_norm("rms_norm_backward", layout, args);
        self.release(layout, d_result);
    }

    fn launch_rms_norm(&mut self, kernel: &'static str, layout: Layout, mut args: Args) {
        args.extend(args! { channels: layout.channels, octets: layout.pitch() / 8 });
        let count = self.rows(layout) * self.config.warp.map_or(1, |_| 4);
        self.launch_items(kernel, count, args);
    }
}
