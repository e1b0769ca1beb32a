//! The header's types.

use std::os::raw::{c_char, c_void};

use crate::constants::*;

pub type kvsafe_code = i32;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_error {
    pub struct_size: usize,
    pub code: kvsafe_code,
    pub retryable: u32,
    pub message: [c_char; KVSAFE_MESSAGE_SIZE],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_queue {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_scope {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_tokenizer {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_node {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_bias {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_stops {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_request {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_preflight {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_step_id {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_pool {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_lease {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_pin {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_seal {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_batch {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_endpoint {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvsafe_transfer {
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_event {
    pub struct_size: usize,
    pub user_data: u64,
    pub kind: u32,
    pub state: u32,
    pub token: u32,
    pub logprob: f32,
    pub text_size: usize,
    pub text: [c_char; KVSAFE_TEXT_SIZE],
    pub top_count: u32,
    pub top_tokens: [u32; KVSAFE_MAX_TOP_LOGPROBS],
    pub top_logprobs: [f32; KVSAFE_MAX_TOP_LOGPROBS],
    pub reason: kvsafe_code,
    pub retryable: u32,
    pub stop_string: u32,
    pub message: [c_char; KVSAFE_MESSAGE_SIZE],
    pub cached_tokens: u64,
    pub kv_bytes_verified: u64,
    pub transport: [c_char; KVSAFE_NAME_SIZE],
    pub request_id: u64,
    pub trace_id: [u8; KVSAFE_TRACE_ID_SIZE],
    pub phase_ns: [u64; KVSAFE_MAX_PHASES],
    pub preemption_count: u32,
    pub retry_count: u32,
    pub progress: u64,
    pub progress_total: u64,
    pub sequence: u64,
    pub page_hash: u64,
    pub parent_hash: u64,
}

pub type kvsafe_log_sink =
    Option<unsafe extern "C" fn(context: *mut c_void, level: u32, message: *const c_char)>;

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_network_config {
    pub struct_size: usize,
    pub key_file: *const c_char,
    pub listen_address: *const c_char,
    pub transport: *const c_char,
    pub peer_timeout_ms: u64,
    pub transfer_timeout_ms: u64,
    pub trusted_fabric: u32,
    pub transfer_threads: u32,
    pub rdma_devices: *const c_char,
    pub rdma_traffic_class: u32,
    pub rdma_service_level: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_plane {
    pub struct_size: usize,
    pub base: *mut c_void,
    pub page_stride: u64,
    pub token_stride: u64,
    pub head_stride: u64,
    pub dtype: u32,
    pub head_count: u32,
    pub head_size: u32,
    pub group: u32,
    pub flags: u64,
    pub size_bytes: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_group {
    pub struct_size: usize,
    pub page_count: u64,
    pub window_tokens: u64,
    pub page_tokens: u32,
    pub block_tokens: u32,
    pub shard_count: u32,
    pub flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_layout {
    pub struct_size: usize,
    pub planes: *const kvsafe_plane,
    pub plane_count: usize,
    pub plane_stride: usize,
    pub page_count: u64,
    pub page_tokens: u32,
    pub block_tokens: u32,
    pub groups: *const kvsafe_group,
    pub group_count: usize,
    pub group_stride: usize,
    pub tensor_rank: u32,
    pub tensor_ranks: u32,
    pub flags: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_stats {
    pub struct_size: usize,
    pub pages_total: u64,
    pub pages_in_use: u64,
    pub pages_quarantined: u64,
    pub pages_allocated_total: u64,
    pub kv_bytes_sent_total: u64,
    pub kv_bytes_verified_total: u64,
    pub requests_active: u64,
    pub requests_finished_total: u64,
    pub requests_rejected_total: u64,
    pub requests_failed_total: u64,
    pub requests_cancelled_total: u64,
    pub peers_connected: u64,
    pub peers_unlike: u64,
    pub pages_cached: u64,
    pub pages_offloaded: u64,
    pub cached_tokens_total: u64,
    pub preemptions_total: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_sequence {
    pub struct_size: usize,
    pub tokens: *const u32,
    pub token_count: u64,
    pub first_position: u64,
    pub page_tables: *const *const u32,
    pub page_count: u64,
    pub logits: *mut f32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_step {
    pub struct_size: usize,
    pub id: kvsafe_step_id,
    pub sequences: *const kvsafe_sequence,
    pub sequence_count: usize,
    pub sequence_stride: usize,
    pub verdicts: *mut kvsafe_code,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_runner_setup {
    pub struct_size: usize,
    pub layout: *const kvsafe_layout,
    pub context_tokens: u64,
    pub max_step_tokens: u64,
    pub max_step_sequences: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_runner {
    pub struct_size: usize,
    pub context: *mut c_void,
    pub model_id: *const c_char,
    pub arithmetic: *const c_char,
    pub layout: *const kvsafe_layout,
    pub vocab_size: u64,
    pub context_tokens: u64,
    pub stop_tokens: *const u32,
    pub stop_token_count: usize,
    pub attach: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            setup: *const kvsafe_runner_setup,
            error: *mut kvsafe_error,
        ) -> kvsafe_code,
    >,
    pub submit: Option<unsafe extern "C" fn(context: *mut c_void, step: *const kvsafe_step)>,
    pub release: Option<unsafe extern "C" fn(context: *mut c_void)>,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_node_config {
    pub struct_size: usize,
    pub role: u32,
    pub allow_short_pool: u32,
    pub model_path: *const c_char,
    pub runner: *const kvsafe_runner,
    pub tokenizer: kvsafe_tokenizer,
    pub network: *const kvsafe_network_config,
    pub device: *const c_char,
    pub context_tokens: u64,
    pub pool_tokens: u64,
    pub offload_tokens: u64,
    pub no_prefix_cache: u32,
    pub chunk_tokens: u32,
    pub max_running: u32,
    pub max_requests: u32,
    pub tenant_pool_tokens: u64,
    pub tenant_max_requests: u64,
    pub step_timeout_ms: u64,
    pub threads: u32,
    pub kv_dtype: u32,
    pub page_tokens: u32,
    pub activation_dtype: u32,
    pub progress_queue: kvsafe_queue,
    pub event_queue: kvsafe_queue,
    pub event_user_data: u64,
    pub log: kvsafe_log_sink,
    pub log_context: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_quota {
    pub struct_size: usize,
    pub pool_tokens: u64,
    pub max_requests: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_load {
    pub struct_size: usize,
    pub connected: u32,
    pub ready: u32,
    pub context_tokens: u64,
    pub page_tokens: u64,
    pub pages_free: u64,
    pub requests_waiting: u64,
    pub requests_running: u64,
    pub prompt_tokens: u64,
    pub age_ms: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_health {
    pub struct_size: usize,
    pub live: u32,
    pub ready: u32,
    pub message: [c_char; KVSAFE_MESSAGE_SIZE],
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_node_info {
    pub struct_size: usize,
    pub context_tokens: u64,
    pub pool_tokens: u64,
    pub page_tokens: u64,
    pub vocab_size: u64,
    pub address: [c_char; KVSAFE_ADDRESS_SIZE],
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_plan {
    pub struct_size: usize,
    pub context_tokens: u64,
    pub concurrency: u64,
    pub pool_tokens: u64,
    pub model_context_tokens: u64,
    pub token_bytes: u64,
    pub pool_bytes: u64,
    pub weight_bytes: u64,
    pub working_bytes: u64,
    pub total_bytes: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_request_options {
    pub struct_size: usize,
    pub scope: kvsafe_scope,
    pub max_tokens: u64,
    pub timeout_ms: u64,
    pub prefill: u32,
    pub priority: i32,
    pub trace_id: [u8; KVSAFE_TRACE_ID_SIZE],
    pub seed: u64,
    pub temperature: f32,
    pub top_k: u32,
    pub top_p: f32,
    pub min_p: f32,
    pub repetition_penalty: f32,
    pub frequency_penalty: f32,
    pub presence_penalty: f32,
    pub use_masks: u32,
    pub mask_timeout_ms: u64,
    pub bias: kvsafe_bias,
    pub stops: kvsafe_stops,
    pub ignore_eos: u32,
    pub top_logprobs: u32,
    pub keep_logits: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_preflight_options {
    pub struct_size: usize,
    pub prefill: u32,
    pub flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_check {
    pub struct_size: usize,
    pub result: kvsafe_code,
    pub prefill: u32,
    pub duration_ms: u64,
    pub name: [c_char; KVSAFE_NAME_SIZE],
    pub message: [c_char; KVSAFE_MESSAGE_SIZE],
    pub transport: [c_char; KVSAFE_NAME_SIZE],
    pub round_trip_ns: u64,
    pub bytes_per_second: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_pool_config {
    pub struct_size: usize,
    pub layout: *const kvsafe_layout,
    pub model_id: *const c_char,
    pub context_tokens: u64,
    pub device: *const c_char,
    pub allow_short_pool: u32,
    pub host_picks_pages: u32,
    pub reserved_pages: u64,
    pub end_queue: kvsafe_queue,
    pub end_user_data: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_pool_info {
    pub struct_size: usize,
    pub context_tokens: u64,
    pub pool_tokens: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_region {
    pub struct_size: usize,
    pub first_position: u64,
    pub position_count: u64,
    pub first_plane: u32,
    pub plane_count: u32,
    pub first_shard: u32,
    pub shard_count: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_row {
    pub struct_size: usize,
    pub lease: kvsafe_lease,
    pub position_count: u64,
    pub token_count: u64,
    pub page_count: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_step_tables {
    pub struct_size: usize,
    pub pages: *const u32,
    pub row_entries: usize,
    pub slots: *const i64,
    pub slot_count: usize,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_endpoint_config {
    pub struct_size: usize,
    pub network: *const kvsafe_network_config,
    pub log: kvsafe_log_sink,
    pub log_context: *mut c_void,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_endpoint_info {
    pub struct_size: usize,
    pub address: [c_char; KVSAFE_ADDRESS_SIZE],
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_route {
    pub struct_size: usize,
    pub source_rank: u32,
    pub destination_rank: u32,
    pub first_shard: u32,
    pub shard_count: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct kvsafe_transfer_options {
    pub struct_size: usize,
    pub timeout_ms: u64,
    pub into: kvsafe_pin,
}

macro_rules! default_with_size {
    ($($name:ident,)*) => {$(
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is a number, a raw pointer or an optional function.
                let zeroed = unsafe { std::mem::zeroed() };
                Self { struct_size: std::mem::size_of::<Self>(), ..zeroed }
            }
        }
    )*};
}

default_with_size! {
    kvsafe_error,
    kvsafe_event,
    kvsafe_network_config,
    kvsafe_plane,
    kvsafe_group,
    kvsafe_layout,
    kvsafe_stats,
    kvsafe_sequence,
    kvsafe_step,
    kvsafe_runner_setup,
    kvsafe_runner,
    kvsafe_node_config,
    kvsafe_quota,
    kvsafe_load,
    kvsafe_health,
    kvsafe_node_info,
    kvsafe_plan,
    kvsafe_request_options,
    kvsafe_preflight_options,
    kvsafe_check,
    kvsafe_pool_config,
    kvsafe_pool_info,
    kvsafe_region,
    kvsafe_row,
    kvsafe_step_tables,
    kvsafe_endpoint_config,
    kvsafe_endpoint_info,
    kvsafe_route,
    kvsafe_transfer_options,
}
