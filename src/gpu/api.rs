//! Every call that creates or drives an OpenCL object, and all of them from OpenCL 1.1.
//!
//! This wraps opencl3's plain functions, not its objects: those make newer calls, which crash
//! old drivers, and panic when a release fails, as it does after a device is lost.

use std::ffi::{CString, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use bytemuck::Pod;
use opencl3::context::context;
use opencl3::error_codes::{CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE, error_text};
use opencl3::{command_queue as queue, event, kernel, memory, program};

use super::BackendError;

type Result<T> = std::result::Result<T, BackendError>;

/// Words an error code as the failure of `action`.
pub fn failed(action: &str) -> impl Fn(i32) -> BackendError + '_ {
    move |code| {
        BackendError(format!(
            "OpenCL could not {action}: {} ({code})",
            error_text(code)
        ))
    }
}

/// Calls the library directly. The plain functions ask for an event with every command, and making
/// one costs more than a small kernel's run.
fn without_event(action: &str, call: impl FnOnce(&cl3::OpenCl) -> Option<i32>) -> Result<()> {
    let status = cl3::load_library()
        .as_ref()
        .ok()
        .and_then(|library| call(library));
    match status.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE) {
        CL_SUCCESS => Ok(()),
        code => Err(failed(action)(code)),
    }
}

/// A device's identity, which needs no release.
#[derive(Clone, Copy, Debug)]
pub struct DeviceId(pub *mut c_void);

// SAFETY: a device id is an immutable name that any thread may pass to the driver.
unsafe impl Send for DeviceId {}
// SAFETY: as for `Send`.
unsafe impl Sync for DeviceId {}

/// One reference to a driver's object.
struct Handle {
    raw: *mut c_void,
    release: unsafe fn(*mut c_void) -> std::result::Result<(), i32>,
}

// SAFETY: since 1.1 every call is thread-safe except setting a kernel's arguments, and
// `Kernel::set` takes `&mut self`.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one release. A failure leaves nothing to undo.
        let _ = unsafe { (self.release)(self.raw) };
    }
}

pub struct Context {
    handle: Handle,
    device: DeviceId,
}

pub struct Buffer(Handle);

pub struct Program {
    handle: Handle,
    device: DeviceId,
}

pub struct Kernel {
    handle: Handle,
    /// The largest work-group that the compiler allows this kernel.
    pub group_limit: usize,
}

/// Runs commands in order.
pub struct CommandQueue(Handle);

pub struct ClEvent(Handle);

impl Context {
    pub fn new(device: DeviceId) -> Result<Context> {
        let raw = context::create_context(&[device.0], ptr::null(), None, ptr::null_mut())
            .map_err(failed("open the device"))?;
        Ok(Context {
            handle: Handle {
                raw,
                release: context::release_context,
            },
            device,
        })
    }

    /// A failed build's error holds the compiler's log.
    pub fn build(&self, source: &str, options: &str) -> Result<Program> {
        let raw = program::create_program_with_source(self.handle.raw, &[source])
            .map_err(failed("create a program"))?;
        self.finish_build(raw, options)
    }

    /// `binary` must be what [`Program::binary`] gave on this driver, since others may crash it.
    pub fn load(&self, binary: &[u8], options: &str) -> Result<Program> {
        // SAFETY: the device is the context's own.
        let raw = unsafe {
            program::create_program_with_binary(self.handle.raw, &[self.device.0], &[binary])
        }
        .map_err(failed("load a program"))?;
        self.finish_build(raw, options)
    }

    fn finish_build(&self, raw: *mut c_void, options: &str) -> Result<Program> {
        let handle = Handle {
            raw,
            release: program::release_program,
        };
        let options = CString::new(options).expect("options are plain text");
        let device = self.device;
        program::build_program(raw, &[device.0], &options, None, ptr::null_mut()).map_err(
            |code| {
                let log =
                    program::get_program_build_info(raw, device.0, program::CL_PROGRAM_BUILD_LOG);
                let log = log.map(String::from).unwrap_or_default();
                BackendError(format!(
                    "{}\n{}",
                    failed("build a program")(code),
                    log.trim()
                ))
            },
        )?;
        Ok(Program { handle, device })
    }

    pub fn queue(&self) -> Result<CommandQueue> {
        // SAFETY: the device is the context's own.
        let raw = unsafe { queue::create_command_queue(self.handle.raw, self.device.0, 0) }
            .map_err(failed("create a queue"))?;
        Ok(CommandQueue(Handle {
            raw,
            release: queue::release_command_queue,
        }))
    }

    /// # Safety
    /// If `flags` ask for a copy, `source` must point at `bytes` readable bytes.
    unsafe fn create(&self, flags: u64, bytes: usize, source: *const u8) -> Result<Buffer> {
        // SAFETY: the caller guarantees `source`, which the driver only reads.
        let raw = unsafe {
            memory::create_buffer(self.handle.raw, flags, bytes, source.cast_mut().cast())
        }
        .map_err(|code| failed(&format!("allocate {bytes} bytes"))(code))?;
        Ok(Buffer(Handle {
            raw,
            release: memory::release_mem_object,
        }))
    }

    /// Device memory with undefined contents.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        // SAFETY: nothing is copied.
        unsafe { self.create(memory::CL_MEM_READ_WRITE, bytes.max(1), ptr::null()) }
    }

    /// Device memory that holds a copy of `data`.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer> {
        if data.is_empty() {
            return self.allocate(0);
        }
        let flags = memory::CL_MEM_READ_WRITE | memory::CL_MEM_COPY_HOST_PTR;
        // SAFETY: the size is the slice's.
        unsafe { self.create(flags, size_of_val(data), data.as_ptr().cast()) }
    }
}

impl Program {
    /// `None` if the driver does not give one.
    pub fn binary(&self) -> Option<Vec<u8>> {
        let binaries = program::get_program_info(self.handle.raw, program::CL_PROGRAM_BINARIES);
        Vec::<Vec<u8>>::from(binaries.ok()?).pop()
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let name = CString::new(name).expect("kernel names are plain text");
        let raw =
            kernel::create_kernel(self.handle.raw, &name).map_err(failed("create a kernel"))?;
        let handle = Handle {
            raw,
            release: kernel::release_kernel,
        };
        let limit = kernel::get_kernel_work_group_info(
            raw,
            self.device.0,
            kernel::CL_KERNEL_WORK_GROUP_SIZE,
        )
        .map_err(failed("query a kernel"))?;
        Ok(Kernel {
            handle,
            group_limit: limit.into(),
        })
    }
}

impl Kernel {
    pub fn set<T: Pod>(&mut self, index: usize, value: T) -> Result<()> {
        self.set_bytes(index, bytemuck::bytes_of(&value))
    }

    /// Sets an argument of any type from its bytes.
    pub fn set_bytes(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the driver copies the bytes before it returns.
        unsafe {
            kernel::set_kernel_arg(
                self.handle.raw,
                index as u32,
                bytes.len(),
                bytes.as_ptr().cast(),
            )
        }
        .map_err(failed("set a kernel's argument"))
    }

    /// The buffer must outlive the kernel's launches.
    pub fn set_buffer(&mut self, index: usize, buffer: &Buffer) -> Result<()> {
        self.set(index, buffer.0.raw.expose_provenance())
    }
}

impl CommandQueue {
    /// Starts `groups` one-dimensional work-groups of `items` each.
    ///
    /// # Safety
    /// The kernel's buffers must be alive, and large enough for all that it will touch.
    pub unsafe fn launch(&self, kernel: &Kernel, groups: [usize; 2], items: usize) -> Result<()> {
        // SAFETY: the caller guarantees the kernel.
        unsafe { self.launch_from(kernel, [0, 0], groups, items) }
    }

    /// As [`CommandQueue::launch`], with global ids that begin at those of work-group `first`.
    ///
    /// # Safety
    /// As there.
    pub unsafe fn launch_from(
        &self,
        kernel: &Kernel,
        first: [usize; 2],
        groups: [usize; 2],
        items: usize,
    ) -> Result<()> {
        let (global, local) = ([groups[0] * items, groups[1]], [items, 1]);
        let offset = [first[0] * items, first[1]];
        // OpenCL 1.0 takes no offset, not even one of zero.
        let offset = if first == [0, 0] {
            ptr::null()
        } else {
            offset.as_ptr()
        };
        let queue = self.0.raw;
        let kernel = kernel.handle.raw;
        let none = ptr::null();
        without_event("launch a kernel", |library| {
            library.clEnqueueNDRangeKernel(
                queue,
                kernel,
                2,
                offset,
                global.as_ptr(),
                local.as_ptr(),
                0,
                none,
                ptr::null_mut(),
            )
        })
    }

    /// Starts copying the start of a buffer.
    ///
    /// # Safety
    /// `floats` must stay alive and untouched until the event is complete.
    pub unsafe fn start_read(&self, buffer: &Buffer, floats: &mut [f32]) -> Result<ClEvent> {
        let to = floats.as_mut_ptr().cast();
        let bytes = size_of_val(floats);
        // SAFETY: the caller guarantees the slice, and the driver checks the range.
        let event = unsafe {
            queue::enqueue_read_buffer(self.0.raw, buffer.0.raw, 0, 0, bytes, to, 0, ptr::null())
        };
        event
            .map(ClEvent::new)
            .map_err(failed("read from the device"))
    }

    /// Starts overwriting the start of a buffer.
    ///
    /// # Safety
    /// `floats` must stay alive and unchanged until the event is complete.
    pub unsafe fn start_write(&self, buffer: &Buffer, floats: &[f32]) -> Result<ClEvent> {
        let from = floats.as_ptr().cast();
        let bytes = size_of_val(floats);
        // SAFETY: the caller guarantees the slice, and the driver checks the range.
        let event = unsafe {
            queue::enqueue_write_buffer(self.0.raw, buffer.0.raw, 0, 0, bytes, from, 0, ptr::null())
        };
        event
            .map(ClEvent::new)
            .map_err(failed("write to the device"))
    }

    pub fn flush(&self) -> Result<()> {
        queue::flush(self.0.raw).map_err(failed("start its work"))
    }

    pub fn finish(&self) -> Result<()> {
        queue::finish(self.0.raw).map_err(failed("finish its work"))
    }
}

impl ClEvent {
    fn new(raw: *mut c_void) -> ClEvent {
        ClEvent(Handle {
            raw,
            release: event::release_event,
        })
    }

    pub fn is_complete(&self) -> Result<bool> {
        let status = event::get_event_info(self.0.raw, event::CL_EVENT_COMMAND_EXECUTION_STATUS);
        match status.map(i32::from) {
            Ok(status) if status >= 0 => Ok(status == event::CL_COMPLETE),
            Ok(code) | Err(code) => Err(failed("finish its work")(code)),
        }
    }

    /// The driver's own wait, which has no deadline, and spins on some GPUs.
    pub fn block(&self) -> Result<()> {
        event::wait_for_events(&[self.0.raw]).map_err(failed("finish its work"))
    }
}

/// A device buffer with a copy in pinned host memory, from which transfers run at full speed.
pub struct PinnedBuffer {
    pub device: Arc<Buffer>,
    pinned: Buffer,
    host: NonNull<u8>,
    bytes: usize,
    queue: Arc<CommandQueue>,
}

// SAFETY: the mapping belongs to this value alone, and any thread may use it.
unsafe impl Send for PinnedBuffer {}

impl PinnedBuffer {
    pub fn new(context: &Context, queue: &Arc<CommandQueue>, bytes: usize) -> Result<PinnedBuffer> {
        let device = Arc::new(context.allocate(bytes)?);
        let flags = memory::CL_MEM_READ_WRITE | memory::CL_MEM_ALLOC_HOST_PTR;
        // SAFETY: nothing is copied.
        let pinned = unsafe { context.create(flags, bytes, ptr::null()) }?;
        let mut mapped = ptr::null_mut();
        let access = memory::CL_MAP_READ | memory::CL_MAP_WRITE;
        // SAFETY: the range is the whole buffer, and the call blocks until it is mapped.
        unsafe {
            queue::enqueue_map_buffer(
                queue.0.raw,
                pinned.0.raw,
                1,
                access,
                0,
                bytes,
                &mut mapped,
                0,
                ptr::null(),
            )
        }
        .map(ClEvent::new)
        .map_err(failed("map a buffer"))?;
        let host = NonNull::new(mapped.cast::<u8>())
            .ok_or(BackendError("OpenCL mapped no memory".into()))?;
        // SAFETY: the mapping is `bytes` long; from here on it counts as initialised.
        unsafe { host.write_bytes(0, bytes) };
        Ok(PinnedBuffer {
            device,
            pinned,
            host,
            bytes,
            queue: queue.clone(),
        })
    }

    /// The host's side, aligned as any OpenCL type.
    pub fn host(&mut self) -> &mut [u8] {
        // SAFETY: the mapping lives as long as `self`, and whoever starts a transfer promises
        // not to call this until it is over.
        unsafe { std::slice::from_raw_parts_mut(self.host.as_ptr(), self.bytes) }
    }

    /// Starts copying the first `bytes` to the device.
    ///
    /// # Safety
    /// [`PinnedBuffer::host`] must not be called until the queue has done so.
    pub unsafe fn send(&mut self, bytes: usize) -> Result<()> {
        assert!(bytes <= self.bytes);
        let queue = self.queue.0.raw;
        let host = self.host.as_ptr().cast();
        // The range is inside both sides, and `drop` waits for the queue.
        without_event("write to the device", |library| {
            library.clEnqueueWriteBuffer(
                queue,
                self.device.0.raw,
                0,
                0,
                bytes,
                host,
                0,
                ptr::null(),
                ptr::null_mut(),
            )
        })
    }

    /// Starts copying the first `bytes` from the device.
    ///
    /// # Safety
    /// [`PinnedBuffer::host`] must not be called until the event is complete.
    pub unsafe fn fetch(&mut self, bytes: usize) -> Result<ClEvent> {
        assert!(bytes <= self.bytes);
        let queue = self.queue.0.raw;
        let host = self.host.as_ptr().cast();
        // SAFETY: the range is inside both sides, and `drop` waits for the queue.
        let event = unsafe {
            queue::enqueue_read_buffer(queue, self.device.0.raw, 0, 0, bytes, host, 0, ptr::null())
        };
        event
            .map(ClEvent::new)
            .map_err(failed("read from the device"))
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        let queue = self.queue.0.raw;
        let host = self.host.as_ptr().cast();
        // SAFETY: `host` is this buffer's one mapping, and the queue runs earlier transfers first.
        let event = unsafe {
            queue::enqueue_unmap_mem_object(queue, self.pinned.0.raw, host, 0, ptr::null())
        };
        // On a lost device there is nothing left to wait for.
        let _ = (event.map(ClEvent::new), self.queue.finish());
    }
}
