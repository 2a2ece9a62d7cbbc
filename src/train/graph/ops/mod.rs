//! The operations, as methods of [`Graph`].

mod attention;
mod convolution;
mod linear;
mod losses;
mod norms;
mod pipelined;

pub use convolution::{ConvConfig, MAX_TENSOR_CORE_CHANNELS};
pub use linear::{LinearConfig, Mlp};
pub use losses::Loss;

use super::{Graph, Layout, TensorId};
use crate::encode::InputFormat;
use crate::gpu::launch_list::args;
use crate::net::SQUARES;

impl Graph {
    /// The given `planes` of the batch, with the clock's multiplied by `clock_scale`.
    pub fn input(&mut self, format: InputFormat, planes: &[usize], clock_scale: f32) -> TensorId {
        let layout = self.layout(SQUARES, 1, planes.len());
        let (value, result) = self.output(layout);
        self.tensor(value).is_input = true;
        let mut planes: Vec<u8> = planes.iter().map(|&plane| plane as u8).collect();
        planes.resize(layout.pitch(), u8::MAX);
        let octets = layout.pitch() / 8;
        let args = args! {
            octets, input: self.host.input, planes: self.buffers.holding(&planes),
            tactical: format == InputFormat::Tactical, clock_plane: format.clock_plane(),
            clock_scale, result,
        };
        self.launch_items("unpack_planes", self.config.boards * SQUARES * octets, args);
        value
    }

    /// A feature map as one row for each board.
    pub fn flatten(&mut self, x: TensorId) -> TensorId {
        let (buffer, layout) = self.read(x);
        let flat = Layout {
            rows: 1,
            groups: SQUARES,
            ..layout
        };
        let y = self.view(buffer, flat);
        self.on_backward(move |graph| {
            let gradient = graph.take_gradient(y);
            graph.pass_gradient(x, gradient);
        });
        y
    }
}
