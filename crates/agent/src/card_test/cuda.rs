//! The test on NVIDIA's cards, through the driver API of `libcuda.so.1`. The driver compiles the kernel.

#![allow(unsafe_code, reason = "a library that is loaded at run time has no safe interface")]

use std::{
    ffi::{CStr, c_char, c_void},
    ptr::{null, null_mut},
};

use libloading::Library;
use uuid::Uuid;

use super::{Failure, WORDS, check_count, check_words};

const KERNEL: &str = concat!(include_str!("squares.ptx"), "\0");
const THREADS_PER_BLOCK: u32 = 256;

type Handle = *mut c_void;

/// Gives the UUID of the one card in sight, without its prefix. The card's memory stays allocated.
pub fn compute() -> Result<String, Failure> {
    // SAFETY: loading it runs only the driver's own start-up code. It is never unloaded.
    let library: &Library = Box::leak(Box::new(unsafe { Library::new("libcuda.so.1") }?));
    macro_rules! call {
        ($name:ident($($argument:expr => $type:ty),*)) => {{
            // SAFETY: each signature is that of `cuda.h`, and each pointer is to memory of the size that it needs.
            let status = unsafe {
                library.get::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($name).as_bytes())?($($argument),*)
            };
            if status != 0 {
                let cause = error_name(library, status).unwrap_or(format!("error {status}"));
                return Err(Failure::Fault(format!("{} fails with {cause}", stringify!($name))));
            }
        }};
    }

    let (mut count, mut device, mut uuid) = (0, 0, [0; 16]);
    call!(cuInit(0 => u32));
    call!(cuDeviceGetCount(&mut count => *mut i32));
    check_count(count)?;
    call!(cuDeviceGet(&mut device => *mut i32, 0 => i32));
    call!(cuDeviceGetUuid_v2(&mut uuid => *mut [u8; 16], device => i32));

    let (mut context, mut module, mut kernel): (Handle, Handle, Handle) =
        (null_mut(), null_mut(), null_mut());
    call!(cuDevicePrimaryCtxRetain(&mut context => *mut Handle, device => i32));
    call!(cuCtxSetCurrent(context => Handle));
    call!(cuModuleLoadData(&mut module => *mut Handle, KERNEL.as_ptr() => *const u8));
    call!(cuModuleGetFunction(&mut kernel => *mut Handle, module => Handle, c"squares".as_ptr() => *const c_char));

    let (mut words, mut address) = (vec![0_u32; WORDS], 0_u64);
    let bytes = size_of_val(words.as_slice());
    call!(cuMemAlloc_v2(&mut address => *mut u64, bytes => usize));
    let mut parameters = [&raw mut address];
    call!(cuLaunchKernel(
        kernel => Handle,
        WORDS as u32 / THREADS_PER_BLOCK => u32, 1 => u32, 1 => u32,
        THREADS_PER_BLOCK => u32, 1 => u32, 1 => u32,
        0 => u32, null_mut() => Handle, parameters.as_mut_ptr() => *mut *mut u64, null_mut() => Handle
    ));
    call!(cuCtxSynchronize());
    call!(cuMemcpyDtoH_v2(words.as_mut_ptr() => *mut u32, address => u64, bytes => usize));
    check_words(&words, |index| index.wrapping_mul(index))?;
    Ok(Uuid::from_bytes(uuid).to_string())
}

fn error_name(library: &Library, status: i32) -> Option<String> {
    let mut name = null();
    // SAFETY: the signature is that of `cuda.h`, and the name that it gives is a static string.
    unsafe {
        let get = library.get::<unsafe extern "C" fn(i32, *mut *const c_char) -> i32>(
            b"cuGetErrorName".as_slice(),
        );
        get.ok()?(status, &mut name);
        (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
    }
}
