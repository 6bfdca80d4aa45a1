//! The test on AMD's cards, through ROCm's runtime. Its driver compiles no kernels, so the card runs one of
//! the runtime's own, which fills memory.

#![allow(unsafe_code, reason = "a library that is loaded at run time has no safe interface")]

use std::{
    ffi::{CStr, c_void},
    ptr::null_mut,
};

use libloading::Library;

use super::{Failure, WORDS, check_count, check_words};

const PATTERN: u32 = 0x5a3c_96e1;

/// Gives the PCI slot of the one card in sight. The card's memory stays allocated.
pub fn compute() -> Result<String, Failure> {
    // SAFETY: loading it runs only the runtime's own start-up code. It is never unloaded.
    let load = |name| unsafe { Library::new(name) };
    let library = load("libamdhip64.so").or_else(|_| load("/opt/rocm/lib/libamdhip64.so"))?;
    let library: &Library = Box::leak(Box::new(library));
    macro_rules! call {
        ($name:ident($($argument:expr => $type:ty),*)) => {{
            // SAFETY: each signature is that of `hip_runtime_api.h`, and each pointer is to enough memory.
            let status = unsafe {
                library.get::<unsafe extern "C" fn($($type),*) -> i32>(stringify!($name).as_bytes())?($($argument),*)
            };
            if status != 0 {
                return Err(Failure::Fault(format!("{} fails with error {status}", stringify!($name))));
            }
        }};
    }

    let (mut count, mut address) = (0, [0_u8; 32]);
    call!(hipGetDeviceCount(&mut count => *mut i32));
    check_count(count)?;
    call!(hipDeviceGetPCIBusId(address.as_mut_ptr() => *mut u8, address.len() as i32 => i32, 0 => i32));

    let (mut words, mut memory) = (vec![0_u32; WORDS], null_mut());
    let bytes = size_of_val(words.as_slice());
    call!(hipMalloc(&mut memory => *mut *mut c_void, bytes => usize));
    call!(hipMemsetD32(memory => *mut c_void, PATTERN => u32, WORDS => usize));
    call!(hipMemcpyDtoH(words.as_mut_ptr() => *mut u32, memory => *mut c_void, bytes => usize));
    check_words(&words, |_| PATTERN)?;
    let address = CStr::from_bytes_until_nul(&address).unwrap_or_default().to_string_lossy();
    Ok(address.split('.').next().unwrap_or_default().to_lowercase())
}
