//! The parts of CUPTI's headers that are used.

use std::ffi::{c_char, c_void};

use libloading::os::unix::Library;

use super::Cupti;
use crate::driver::Context;

pub type Status = u32;
pub type BufferRequested = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub type BufferCompleted = unsafe extern "C" fn(Context, u32, *mut u8, usize, usize);
pub type Callback = unsafe extern "C" fn(&'static Cupti, u32, u32, *const c_void);

macro_rules! functions {
    ($(fn $name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> Status,)*
        }

        impl Functions {
            pub fn find(cupti: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of CUPTI's headers, from 12.0 to 13.5.
                unsafe { Ok(Self { $($name: *cupti.get(stringify!($name).as_bytes())?,)* }) }
            }
        }
    };
}

functions! {
    fn cuptiGetVersion(*mut u32);
    fn cuptiGetResultString(Status, *mut *const c_char);
    fn cuptiGetTimestamp(*mut u64);
    fn cuptiGetThreadIdType(*mut u32);
    fn cuptiGetDeviceId(Context, *mut u32);
    fn cuptiSubscribe(*mut usize, Callback, &'static Cupti);
    fn cuptiUnsubscribe(usize);
    fn cuptiEnableCallback(u32, usize, u32, u32);
    fn cuptiActivityRegisterCallbacks(BufferRequested, BufferCompleted);
    fn cuptiActivityEnable(u32);
    fn cuptiActivityDisable(u32);
    fn cuptiActivityFlushAll(u32);
    fn cuptiActivityGetNextRecord(*mut u8, usize, *mut *mut u8);
    fn cuptiActivityGetNumDroppedRecords(Context, u32, *mut usize);
    fn cuptiPCSamplingEnable(*mut ForContext<()>);
    fn cuptiPCSamplingDisable(*mut ForContext<()>);
    fn cuptiPCSamplingGetNumStallReasons(*mut ForContext<*mut usize>);
    fn cuptiPCSamplingGetStallReasons(*mut ForContext<StallReasons>);
    fn cuptiPCSamplingSetConfigurationAttribute(*mut ForContext<Attributes>);
    fn cuptiPCSamplingGetData(*mut ForContext<*mut SamplingData>);
    fn cuptiGetCubinCrc(*mut CubinCrc);
    fn cuptiGetSassToSourceCorrelation(*mut SourceCorrelation);
}

/// `CUpti_ResourceData`
#[repr(C)]
pub struct ResourceData {
    pub context: Context,
    stream: usize,
    pub descriptor: *const ModuleData,
}

/// `CUpti_ModuleResourceData`
#[repr(C)]
pub struct ModuleData {
    pub id: u32,
    pub cubin_size: usize,
    pub cubin: *const u8,
}

/// `CUpti_CallbackData`
#[repr(C)]
pub struct CallData {
    pub site: u32,
    function_name: *const c_char,
    pub arguments: *const c_void,
    pub return_value: *const u32,
    symbol_name: *const c_char,
    pub context: Context,
    context_id: u32,
    correlation_data: *mut u64,
    pub correlation: u32,
}

/// The parameters of every PC sampling call begin alike.
#[repr(C)]
pub struct ForContext<T> {
    size: usize,
    private: usize,
    context: Context,
    rest: T,
}

impl<T> ForContext<T> {
    pub fn new(context: Context, rest: T) -> Self {
        Self { size: size_of::<Self>(), private: 0, context, rest }
    }
}

pub const STALL_REASON_NAME_BYTES: usize = 128;

#[repr(C)]
pub struct StallReasons {
    pub count: usize,
    pub indexes: *mut u32,
    pub names: *mut *mut u8,
}

#[repr(C)]
pub struct Attributes {
    pub count: usize,
    pub first: *mut Attribute,
}

/// `CUpti_PCSamplingConfigurationInfo`. Its union is three words; a 32-bit member is the low half
/// of the first.
#[repr(C)]
pub struct Attribute {
    pub kind: u32,
    pub status: Status,
    pub value: [usize; 3],
}

/// `CUpti_PCSamplingData`
#[repr(C)]
#[derive(Default)]
pub struct SamplingData {
    pub size: usize,
    pub capacity: usize,
    pub total_samples: u64,
    pub dropped_samples: u64,
    pub filled: usize,
    pub remaining: usize,
    pub range: u64,
    pub instructions: usize,
    pub samples_outside_kernels: u64,
    pub hardware_buffer_full: u8,
}

/// `CUpti_PCSamplingPCData`, without the word that 12.4 added at its end.
#[repr(C)]
pub struct SampledInstruction {
    pub size: usize,
    pub module: u64,
    pub offset: u64,
    pub function_index: [u32; 2],
    pub function: *const c_char,
    pub stall_count: usize,
    pub stalls: *mut Stall,
}

/// `CUpti_PCSamplingStallReason`
#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct Stall {
    pub reason: u32,
    pub samples: u32,
}

/// `CUpti_GetCubinCrcParams`
#[repr(C)]
pub struct CubinCrc {
    pub size: usize,
    pub cubin_size: usize,
    pub cubin: *const u8,
    pub crc: u64,
}

/// `CUpti_GetSassToSourceCorrelationParams`
#[repr(C)]
pub struct SourceCorrelation {
    pub size: usize,
    pub cubin: *const u8,
    pub function: *const c_char,
    pub cubin_size: usize,
    pub line: u32,
    pub offset: u64,
    pub file: *mut c_char,
    pub folder: *mut c_char,
}
