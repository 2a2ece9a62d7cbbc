//! Reads lczero's `leelaz_opencl_tuning`, whose tile sizes make a starting candidate.

use crate::backend::opencl::variant::{GemmTiling, NumberFormat};

/// The GEMM of each line that names this device and width.
pub fn candidates(text: &str, device: &str, channels: usize) -> Vec<GemmTiling> {
    let matching = |line: &str| {
        let fields: Vec<_> = line.split(';').collect();
        let ["0", "XgemmBatched", width, _, _, _, definitions, owner] = fields[..] else {
            return None;
        };
        let owner = owner.split_whitespace().collect::<Vec<_>>().join(" ");
        (width.parse() == Ok(channels) && owner.contains(device)).then(|| gemm(definitions))?
    };
    text.lines().filter_map(matching).collect()
}

/// lczero's M is our columns and its N our rows. Our work-items take at least four of each.
fn gemm(definitions: &str) -> Option<GemmTiling> {
    let value = |name: &str| -> Option<usize> {
        let mut words = definitions.split_whitespace();
        words.find_map(|word| {
            word.strip_prefix("-D")?
                .strip_prefix(name)?
                .strip_prefix('=')?
                .parse()
                .ok()
        })
    };
    let tile = [value("NWG")?, value("MWG")?];
    let item = [
        tile[0].checked_div(value("NDIMC")?)?,
        tile[1].checked_div(value("MDIMC")?)?,
    ];
    let staged = value("SA")? != 0 || value("SB")? != 0;
    Some(GemmTiling {
        tile,
        item: item.map(|size| size.max(4)),
        vector: 4,
        stage: if staged { 16 } else { 0 },
        numbers: NumberFormat::Fp32,
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const LINE: &str = "0;XgemmBatched;64;16;64;16; -DKWG=32 -DKWI=2 -DMDIMA=32 -DMDIMC=32 -DMWG=32 \
        -DNDIMB=8 -DNDIMC=8 -DNWG=16 -DSA=1 -DSB=1 -DSTRM=0 -DSTRN=0 -DVWM=1 -DVWN=2;\
        OpenCL: NVIDIA Corporation GeForce  210 @ 1402MHz\r\n";

    #[test]
    fn reads_only_the_line_of_this_device_and_width() {
        let text = format!("rubbish\n{}{LINE}", LINE.replace("NDIMC=8", "NDIMC=0"));
        let expected = GemmTiling {
            tile: [16, 32],
            item: [4, 4],
            vector: 4,
            stage: 16,
            numbers: NumberFormat::Fp32,
        };
        assert_eq!(candidates(&text, "GeForce 210", 64), [expected]);
        assert_eq!(candidates(&text, "GeForce 210", 128), []);
        assert_eq!(candidates(&text, "Radeon", 64), []);
    }
}
