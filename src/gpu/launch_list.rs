//! Launches and their buffers as plain data, recorded without a device.

use bytemuck::Pod;

use super::source::Source;

/// One of a [`Buffers`]' entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferId(pub(super) usize);

/// What a buffer starts with.
pub enum Contents {
    /// This many bytes of zeros.
    Zeros(usize),
    Bytes(Vec<u8>),
}

#[derive(Default)]
pub struct Buffers(pub(super) Vec<Contents>);

impl Buffers {
    /// Its size is rounded up to 16 bytes.
    pub fn zeros(&mut self, bytes: usize) -> BufferId {
        self.0.push(Contents::Zeros(0));
        let id = BufferId(self.0.len() - 1);
        self.grow(id, bytes);
        id
    }

    /// Makes a buffer of zeros at least `bytes` long.
    pub fn grow(&mut self, id: BufferId, bytes: usize) {
        self.0[id.0] = Contents::Zeros(self.size(id).max(bytes.max(1).next_multiple_of(16)));
    }

    pub fn holding<T: Pod>(&mut self, data: &[T]) -> BufferId {
        self.0
            .push(Contents::Bytes(bytemuck::cast_slice(data).to_vec()));
        BufferId(self.0.len() - 1)
    }

    /// In bytes.
    pub fn size(&self, id: BufferId) -> usize {
        match &self.0[id.0] {
            Contents::Zeros(bytes) => *bytes,
            Contents::Bytes(bytes) => bytes.len(),
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = BufferId> + use<> {
        (0..self.0.len()).map(BufferId)
    }

    pub fn is_zeros(&self, id: BufferId) -> bool {
        matches!(self.0[id.0], Contents::Zeros(_))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Arg {
    Uint(u32),
    Uint4([u32; 4]),
    Float(f32),
    Buffer(BufferId),
}

impl From<usize> for Arg {
    fn from(number: usize) -> Arg {
        Arg::Uint(number as u32)
    }
}

/// Kernels know `None` as `NOWHERE`.
impl From<Option<usize>> for Arg {
    fn from(place: Option<usize>) -> Arg {
        place.map_or(Arg::Uint(u32::MAX), Arg::from)
    }
}

impl From<bool> for Arg {
    fn from(flag: bool) -> Arg {
        Arg::Uint(flag.into())
    }
}

impl From<f32> for Arg {
    fn from(number: f32) -> Arg {
        Arg::Float(number)
    }
}

impl From<BufferId> for Arg {
    fn from(id: BufferId) -> Arg {
        Arg::Buffer(id)
    }
}

/// A kernel's arguments under the names that its source gives them, in any order.
pub type Args = Vec<(&'static str, Arg)>;

/// Makes [`Args`], written like the fields of a struct.
macro_rules! args {
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
    ($($name:ident $(: $value:expr)?),* $(,)?) => {
        vec![$((
            stringify!($name),
            $crate::gpu::launch_list::Arg::from(args!(@value $name $($value)?)),
        )),*]
    };
}
pub(crate) use args;

/// A long launch may be cut into several, so its kernel must not ask for the launch's size.
pub struct Launch {
    pub source: Source,
    pub kernel: &'static str,
    pub groups: [usize; 2],
    pub items: usize,
    pub args: Args,
}
