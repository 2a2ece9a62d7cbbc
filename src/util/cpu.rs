//! Lets plain code use the instructions of newer processors.

/// Runs `work`, compiled for AVX2 and the bit instructions of its time where the processor has
/// them. The operations stay the same, and so do the results. Only what is inlined gains, so `work`
/// should be an `#[inline(always)]` closure.
#[inline(always)]
pub fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn run<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[inline(never)]
        fn run_plain<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt")
        {
            // SAFETY: the processor has all four.
            unsafe { run(work) }
        } else {
            run_plain(work)
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    work()
}
