//! Why a network file cannot be used, and what the user can do about it.

use std::io;

use super::file::MAX_BYTES;

/// A network file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot load the network {name}: {problem}")]
pub struct NetError {
    pub(super) name: String,
    pub(super) problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("there is no such file; check the path")]
    Missing,
    #[error("it is a folder; name a network file inside it")]
    Folder,
    #[error("{0}; check the path and the file's permissions")]
    Unreadable(io::Error),
    #[error("the file is empty; download it again")]
    Empty,
    #[error("it is an HTML page, not a network; download the file that the page links to")]
    Html,
    #[error("it is a Git LFS pointer, not a network; fetch the real file with `git lfs pull`")]
    LfsPointer,
    #[error("it is an archive; unpack it and name the network inside")]
    Archive,
    #[error(
        "it is not in a known format; use an Ouzel safetensors, lc0 protobuf or lczero text network"
    )]
    UnknownFormat,
    #[error(
        "it holds tensors, but no description of an Ouzel network; if it is a training checkpoint, \
        use the network that the run saved"
    )]
    OtherTensors,
    #[error("its shape cannot be used ({0}); use another network")]
    Shape(String),
    #[error("the file is truncated; download it again")]
    Truncated,
    #[error("the file is damaged ({0}); download it again")]
    Damaged(String),
    #[error("it holds more than the limit of {} MiB; use a smaller network", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it has {count} {what}, above the limit of {limit}; use a smaller network")]
    OverLimit {
        what: String,
        count: usize,
        limit: usize,
    },
    #[error("its layer sizes do not fit together ({0}); download or export it again")]
    Sizes(String),
    #[error("{0} has a weight that is NaN or infinite; use another network or checkpoint")]
    NotFinite(String),
    #[error(
        "it is an ONNX model, which holds a compute graph instead of plain weights; use the network \
        that it was made from"
    )]
    Onnx,
    #[error("it has no {kind} head named {name}; choose {present}")]
    NoSuchHead {
        kind: &'static str,
        name: &'static str,
        present: String,
    },
    #[error("it is for lc0 {0}.{1} or later; use an older network or a newer Ouzel")]
    TooNew(u64, u64),
    #[error("{0} is not supported; use another network")]
    Architecture(&'static str),
    #[error("{what} {code} is not supported; use an older network or a newer Ouzel")]
    UnknownCode { what: &'static str, code: u64 },
}
