//! The header's functions.

use std::os::raw::{c_char, c_int, c_void};

use crate::types::*;

extern "C" {
    pub fn kvsafe_version() -> *const c_char;
    pub fn kvsafe_version_number() -> u32;
    pub fn kvsafe_code_name(code: kvsafe_code) -> *const c_char;
    pub fn kvsafe_feature_check(name: *const c_char, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_state_name(state: u32) -> *const c_char;
    pub fn kvsafe_phase_name(phase: u32) -> *const c_char;
    pub fn kvsafe_queue_create(queue: *mut kvsafe_queue, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_queue_poll(
        queue: kvsafe_queue,
        events: *mut kvsafe_event,
        capacity: usize,
        stride: usize,
        count: *mut usize,
        timeout_ms: i32,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_queue_get_fd(
        queue: kvsafe_queue,
        fd: *mut c_int,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_queue_release(queue: kvsafe_queue, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_scope_create(
        tenant: *const c_char,
        tenant_size: usize,
        adapter: *const c_char,
        adapter_size: usize,
        salt: *const c_char,
        salt_size: usize,
        scope: *mut kvsafe_scope,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_scope_create_shared(
        base: kvsafe_scope,
        group: *const c_char,
        group_size: usize,
        scope: *mut kvsafe_scope,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_scope_hash_pages(
        scope: kvsafe_scope,
        tokens: *const u32,
        token_count: usize,
        page_tokens: u32,
        hashes: *mut u64,
        capacity: usize,
        count: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_scope_release(scope: kvsafe_scope, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_key_generate(path: *const c_char, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_tokenizer_create(
        model_path: *const c_char,
        tokenizer: *mut kvsafe_tokenizer,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_tokenizer_encode(
        tokenizer: kvsafe_tokenizer,
        text: *const c_char,
        text_size: usize,
        flags: u32,
        tokens: *mut u32,
        capacity: usize,
        count: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_tokenizer_decode(
        tokenizer: kvsafe_tokenizer,
        tokens: *const u32,
        token_count: usize,
        text: *mut c_char,
        capacity: usize,
        size: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_tokenizer_release(
        tokenizer: kvsafe_tokenizer,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_step_complete(
        step: kvsafe_step_id,
        failure: *const c_char,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_plan(
        config: *const kvsafe_node_config,
        concurrency: u64,
        memory_bytes: u64,
        plan: *mut kvsafe_plan,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_create(
        config: *const kvsafe_node_config,
        node: *mut kvsafe_node,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_add_prefill(
        node: kvsafe_node,
        address: *const c_char,
        prefill: *mut u32,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_remove_prefill(
        node: kvsafe_node,
        prefill: u32,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_get_load(
        node: kvsafe_node,
        prefill: u32,
        load: *mut kvsafe_load,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_set_quota(
        node: kvsafe_node,
        tenant: *const c_char,
        tenant_size: usize,
        quota: *const kvsafe_quota,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_purge(
        node: kvsafe_node,
        tenant: *const c_char,
        tenant_size: usize,
        unreached: *mut u32,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_reload_keys(node: kvsafe_node, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_node_get_health(
        node: kvsafe_node,
        health: *mut kvsafe_health,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_get_metrics(
        node: kvsafe_node,
        text: *mut c_char,
        capacity: usize,
        size: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_get_info(
        node: kvsafe_node,
        info: *mut kvsafe_node_info,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_get_stats(
        node: kvsafe_node,
        stats: *mut kvsafe_stats,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_drain(
        node: kvsafe_node,
        timeout_ms: u64,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_node_release(node: kvsafe_node, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_bias_create(
        tokens: *const u32,
        values: *const f32,
        count: usize,
        bias: *mut kvsafe_bias,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_bias_release(bias: kvsafe_bias, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_stops_create(
        tokens: *const u32,
        token_count: usize,
        strings: *const c_char,
        string_sizes: *const usize,
        string_count: usize,
        stops: *mut kvsafe_stops,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_stops_release(stops: kvsafe_stops, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_request_submit(
        node: kvsafe_node,
        tokens: *const u32,
        token_count: usize,
        options: *const kvsafe_request_options,
        queue: kvsafe_queue,
        user_data: u64,
        request: *mut kvsafe_request,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_request_submit_text(
        node: kvsafe_node,
        text: *const c_char,
        text_size: usize,
        options: *const kvsafe_request_options,
        queue: kvsafe_queue,
        user_data: u64,
        request: *mut kvsafe_request,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_request_cancel(request: kvsafe_request, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_request_set_mask(
        request: kvsafe_request,
        mask: *const u32,
        word_count: usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_request_fail_mask(
        request: kvsafe_request,
        message: *const c_char,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_request_get_logits(
        request: kvsafe_request,
        index: usize,
        logits: *mut f32,
        capacity: usize,
        count: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_request_release(request: kvsafe_request, error: *mut kvsafe_error)
        -> kvsafe_code;
    pub fn kvsafe_preflight_start(
        node: kvsafe_node,
        options: *const kvsafe_preflight_options,
        queue: kvsafe_queue,
        user_data: u64,
        preflight: *mut kvsafe_preflight,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_preflight_get_checks(
        preflight: kvsafe_preflight,
        checks: *mut kvsafe_check,
        capacity: usize,
        stride: usize,
        count: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_preflight_release(
        preflight: kvsafe_preflight,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_network_inspect(
        config: *const kvsafe_network_config,
        checks: *mut kvsafe_check,
        capacity: usize,
        stride: usize,
        count: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pool_create(
        config: *const kvsafe_pool_config,
        pool: *mut kvsafe_pool,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pool_get_info(
        pool: kvsafe_pool,
        info: *mut kvsafe_pool_info,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pool_get_plane(
        pool: kvsafe_pool,
        index: u32,
        plane: *mut kvsafe_plane,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pool_get_stats(
        pool: kvsafe_pool,
        stats: *mut kvsafe_stats,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pool_release(pool: kvsafe_pool, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_lease_claim(
        pool: kvsafe_pool,
        scope: kvsafe_scope,
        tokens: *const u32,
        token_count: usize,
        lease: *mut kvsafe_lease,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_lease_claim_probe(
        pool: kvsafe_pool,
        token_count: u64,
        flags: u32,
        stream: *mut c_void,
        lease: *mut kvsafe_lease,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_lease_grow(
        lease: kvsafe_lease,
        position_count: u64,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_lease_truncate(
        lease: kvsafe_lease,
        position_count: u64,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_lease_get_pages(
        lease: kvsafe_lease,
        group: u32,
        pages: *mut u32,
        capacity: usize,
        count: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_lease_check(
        lease: kvsafe_lease,
        group: u32,
        pages: *const u32,
        page_count: usize,
        position_count: u64,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_lease_get_pin_count(
        lease: kvsafe_lease,
        count: *mut u64,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_lease_release(lease: kvsafe_lease, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_lease_add_pages(
        lease: kvsafe_lease,
        group: u32,
        pages: *const u32,
        page_count: usize,
        flags: u32,
        stream: *mut c_void,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_lease_share_pages(
        lease: kvsafe_lease,
        group: u32,
        pages: *const u32,
        page_count: usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_lease_trim_pages(
        lease: kvsafe_lease,
        group: u32,
        first_page: usize,
        end_page: usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_lease_add_tokens(
        lease: kvsafe_lease,
        tokens: *const u32,
        token_count: usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pin_read(
        lease: kvsafe_lease,
        stream: *mut c_void,
        pin: *mut kvsafe_pin,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pin_write(
        lease: kvsafe_lease,
        region: *const kvsafe_region,
        stream: *mut c_void,
        pin: *mut kvsafe_pin,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pin_step(
        pool: kvsafe_pool,
        rows: *const kvsafe_row,
        row_count: usize,
        row_stride: usize,
        tables: *const kvsafe_step_tables,
        group_count: usize,
        tables_stride: usize,
        stream: *mut c_void,
        verdicts: *mut kvsafe_code,
        pin: *mut kvsafe_pin,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pin_advance(
        pin: kvsafe_pin,
        first_plane: u32,
        plane_count: u32,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pin_receive(
        lease: kvsafe_lease,
        region: *const kvsafe_region,
        stream: *mut c_void,
        pin: *mut kvsafe_pin,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pin_verify(
        pin: kvsafe_pin,
        manifest: *const c_void,
        manifest_size: usize,
        queue: kvsafe_queue,
        user_data: u64,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_pin_get_verdict(pin: kvsafe_pin, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_pin_commit(pin: kvsafe_pin, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_pin_release(pin: kvsafe_pin, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_seal_create(
        lease: kvsafe_lease,
        region: *const kvsafe_region,
        stream: *mut c_void,
        queue: kvsafe_queue,
        user_data: u64,
        seal: *mut kvsafe_seal,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_seal_get_manifest(
        seal: kvsafe_seal,
        manifest: *mut c_void,
        capacity: usize,
        size: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_seal_release(seal: kvsafe_seal, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_batch_create(
        pool: kvsafe_pool,
        max_rows: usize,
        batch: *mut kvsafe_batch,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_batch_begin(
        batch: kvsafe_batch,
        rows: *const kvsafe_row,
        row_count: usize,
        row_stride: usize,
        stream: *mut c_void,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_batch_check(
        batch: kvsafe_batch,
        group: u32,
        tables: *mut u32,
        row_entries: usize,
        stream: *mut c_void,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_batch_end(
        batch: kvsafe_batch,
        queue: kvsafe_queue,
        user_data: u64,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_batch_take_verdicts(
        batch: kvsafe_batch,
        verdicts: *mut kvsafe_code,
        capacity: usize,
        count: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_batch_release(batch: kvsafe_batch, error: *mut kvsafe_error) -> kvsafe_code;
    pub fn kvsafe_endpoint_create(
        pool: kvsafe_pool,
        config: *const kvsafe_endpoint_config,
        endpoint: *mut kvsafe_endpoint,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_endpoint_get_info(
        endpoint: kvsafe_endpoint,
        info: *mut kvsafe_endpoint_info,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_endpoint_get_stats(
        endpoint: kvsafe_endpoint,
        stats: *mut kvsafe_stats,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_endpoint_reload_keys(
        endpoint: kvsafe_endpoint,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_endpoint_release(
        endpoint: kvsafe_endpoint,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_ticket_create(
        lifetime_ms: u64,
        ticket: *mut c_void,
        capacity: usize,
        size: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_ticket_derive(
        ticket: *const c_void,
        ticket_size: usize,
        index: u64,
        derived: *mut c_void,
        capacity: usize,
        size: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_route_list(
        shard_count: u32,
        source_ranks: u32,
        destination_ranks: u32,
        routes: *mut kvsafe_route,
        capacity: usize,
        stride: usize,
        count: *mut usize,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_transfer_offer(
        endpoint: kvsafe_endpoint,
        ticket: *const c_void,
        ticket_size: usize,
        lease: kvsafe_lease,
        region: *const kvsafe_region,
        options: *const kvsafe_transfer_options,
        queue: kvsafe_queue,
        user_data: u64,
        transfer: *mut kvsafe_transfer,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_transfer_add_seal(
        transfer: kvsafe_transfer,
        seal: kvsafe_seal,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_transfer_pull(
        endpoint: kvsafe_endpoint,
        address: *const c_char,
        ticket: *const c_void,
        ticket_size: usize,
        lease: kvsafe_lease,
        region: *const kvsafe_region,
        options: *const kvsafe_transfer_options,
        queue: kvsafe_queue,
        user_data: u64,
        transfer: *mut kvsafe_transfer,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_transfer_refuse(
        endpoint: kvsafe_endpoint,
        address: *const c_char,
        ticket: *const c_void,
        ticket_size: usize,
        reason: kvsafe_code,
        message: *const c_char,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_transfer_cancel(
        transfer: kvsafe_transfer,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
    pub fn kvsafe_transfer_release(
        transfer: kvsafe_transfer,
        error: *mut kvsafe_error,
    ) -> kvsafe_code;
}
