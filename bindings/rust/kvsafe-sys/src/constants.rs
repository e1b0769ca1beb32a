//! The header's constants, each with the type of the field or argument that takes it.

use crate::kvsafe_code;

pub const KVSAFE_VERSION_MAJOR: u32 = 1;
pub const KVSAFE_VERSION_MINOR: u32 = 0;
pub const KVSAFE_VERSION_PATCH: u32 = 0;
pub const KVSAFE_VERSION_NUMBER: u32 =
    KVSAFE_VERSION_MAJOR * 1_000_000 + KVSAFE_VERSION_MINOR * 1_000 + KVSAFE_VERSION_PATCH;

pub const KVSAFE_OK: kvsafe_code = 0;
pub const KVSAFE_STOP: kvsafe_code = 1;
pub const KVSAFE_LENGTH: kvsafe_code = 2;
pub const KVSAFE_E_INVALID_ARGUMENT: kvsafe_code = 10;
pub const KVSAFE_E_INVALID_HANDLE: kvsafe_code = 11;
pub const KVSAFE_E_INVALID_STATE: kvsafe_code = 12;
pub const KVSAFE_E_BUFFER_TOO_SMALL: kvsafe_code = 13;
pub const KVSAFE_E_UNSUPPORTED: kvsafe_code = 14;
pub const KVSAFE_E_OUT_OF_MEMORY: kvsafe_code = 15;
pub const KVSAFE_E_IO: kvsafe_code = 16;
pub const KVSAFE_E_CHECKPOINT: kvsafe_code = 17;
pub const KVSAFE_E_INTERNAL: kvsafe_code = 18;
pub const KVSAFE_E_INVALID_PROMPT: kvsafe_code = 30;
pub const KVSAFE_E_CONTEXT_EXCEEDED: kvsafe_code = 31;
pub const KVSAFE_E_POOL_TOO_SMALL: kvsafe_code = 32;
pub const KVSAFE_E_POOL_FULL: kvsafe_code = 33;
pub const KVSAFE_E_OVERLOADED: kvsafe_code = 34;
pub const KVSAFE_E_SHUTTING_DOWN: kvsafe_code = 35;
pub const KVSAFE_E_QUOTA_EXCEEDED: kvsafe_code = 36;
pub const KVSAFE_E_CANCELLED: kvsafe_code = 50;
pub const KVSAFE_E_DEADLINE: kvsafe_code = 51;
pub const KVSAFE_E_OWNERSHIP: kvsafe_code = 52;
pub const KVSAFE_E_INTEGRITY: kvsafe_code = 53;
pub const KVSAFE_E_RUNNER: kvsafe_code = 54;
pub const KVSAFE_E_TICKET: kvsafe_code = 55;
pub const KVSAFE_E_GRAMMAR: kvsafe_code = 56;
pub const KVSAFE_E_PEER_UNAVAILABLE: kvsafe_code = 70;
pub const KVSAFE_E_AUTHENTICATION: kvsafe_code = 71;
pub const KVSAFE_E_MISMATCH: kvsafe_code = 72;
pub const KVSAFE_E_PROTOCOL: kvsafe_code = 73;

pub const KVSAFE_MESSAGE_SIZE: usize = 512;
pub const KVSAFE_ADDRESS_SIZE: usize = 64;
pub const KVSAFE_TEXT_SIZE: usize = 128;
pub const KVSAFE_TICKET_SIZE: usize = 64;
pub const KVSAFE_NAME_SIZE: usize = 32;
pub const KVSAFE_MAX_TOP_LOGPROBS: usize = 20;
pub const KVSAFE_TRACE_ID_SIZE: usize = 16;
pub const KVSAFE_MAX_PHASES: usize = 12;

pub const KVSAFE_STATE_PENDING: u32 = 1;
pub const KVSAFE_STATE_ACCEPTED: u32 = 2;
pub const KVSAFE_STATE_REJECTED: u32 = 3;
pub const KVSAFE_STATE_FINISHED: u32 = 4;
pub const KVSAFE_STATE_FAILED: u32 = 5;
pub const KVSAFE_STATE_CANCELLED: u32 = 6;

pub const KVSAFE_EVENT_ACCEPTED: u32 = 1;
pub const KVSAFE_EVENT_PROGRESS: u32 = 2;
pub const KVSAFE_EVENT_TOKEN: u32 = 3;
pub const KVSAFE_EVENT_TEXT: u32 = 4;
pub const KVSAFE_EVENT_END: u32 = 5;
pub const KVSAFE_EVENT_PAGE_STORED: u32 = 6;
pub const KVSAFE_EVENT_PAGE_REMOVED: u32 = 7;
pub const KVSAFE_EVENT_AUDIT: u32 = 8;

pub const KVSAFE_PHASE_ADMISSION: u32 = 0;
pub const KVSAFE_PHASE_QUEUE: u32 = 1;
pub const KVSAFE_PHASE_RESTORE: u32 = 2;
pub const KVSAFE_PHASE_HANDOFF: u32 = 3;
pub const KVSAFE_PHASE_PREFILL: u32 = 4;
pub const KVSAFE_PHASE_DECODE: u32 = 5;
pub const KVSAFE_PHASE_PREEMPTED: u32 = 6;
pub const KVSAFE_PHASE_MASK: u32 = 7;

pub const KVSAFE_LOG_ERROR: u32 = 1;
pub const KVSAFE_LOG_WARNING: u32 = 2;
pub const KVSAFE_LOG_INFO: u32 = 3;

pub const KVSAFE_DTYPE_F32: u32 = 1;
pub const KVSAFE_DTYPE_F16: u32 = 2;
pub const KVSAFE_DTYPE_BF16: u32 = 3;
pub const KVSAFE_DTYPE_U8: u32 = 4;
pub const KVSAFE_DTYPE_F8_E4M3: u32 = 5;
pub const KVSAFE_DTYPE_F8_E5M2: u32 = 6;

pub const KVSAFE_PLANE_OPAQUE: u64 = 1;
pub const KVSAFE_PLANE_ELSEWHERE: u64 = 2;

pub const KVSAFE_GROUP_STATE: u32 = 1;

pub const KVSAFE_LAYOUT_OVERLAID: u64 = 1;

pub const KVSAFE_ENCODE_BARE: u32 = 1;
pub const KVSAFE_ENCODE_LITERAL: u32 = 2;

pub const KVSAFE_ROLE_DECODE: u32 = 0;
pub const KVSAFE_ROLE_PREFILL: u32 = 1;

pub const KVSAFE_PREFILL_LOCAL: u32 = u32::MAX;

pub const KVSAFE_PREFLIGHT_LINK: u32 = 1;

pub const KVSAFE_PROBE_FILL: u32 = 1;

pub const KVSAFE_NO_PAGE: u32 = u32::MAX;

pub const KVSAFE_PAGES_INCOMING: u32 = 1;
