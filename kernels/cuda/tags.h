#pragma once

// The ownership guarantee, on a device.

#include "kernels/cuda/warp.h"

namespace kvsafe::cuda {

// Whether `page` is tagged as that entry of the request's table, with its readable slots written.
KVSAFE_DEVICE bool is_own(const Guard& guard, const Claim& claim, uint32_t ordinal, uint32_t page) {
  if (ordinal >= claim.page_count || page >= guard.tag_count) return false;
  const OwnerRun* run = guard.runs + claim.first_run;
  for (uint32_t count = claim.run_count; count > 1;) {
    const uint32_t half = count / 2;
    const bool is_later = run[half - 1].end <= ordinal;
    run += is_later ? half : 0;
    count = is_later ? count - half : half;
  }
  const Tag tag = guard.tags[page];
  const uint32_t start = ordinal * guard.page_tokens;
  const uint32_t needed = lesser(claim.readable - lesser(claim.readable, start), guard.page_tokens);
  return tag.owner == run->owner && tag.ordinal == ordinal && tag.written >= needed;
}

KVSAFE_DEVICE void store_tags(const StoreTags& job) {
  const uint64_t index = uint64_t{block_index()} * kThreads + thread_index();
  if (index < job.count) job.tags[job.changes[index].index] = job.changes[index].tag;
}

KVSAFE_DEVICE void check_tables(const CheckTables& job) {
  const uint32_t row = block_index();
  if (row >= *job.row_count) return;
  const Claim claim = job.guard.claims[row];
  uint32_t* const table = job.tables + row * job.row_stride;
  const uint32_t count = claim.page_count <= job.row_stride ? claim.page_count : 0;
  bool is_wrong = count != claim.page_count;
  KVSAFE_UNROLL_4
  for (uint32_t ordinal = claim.first_page + thread_index(); ordinal < count; ordinal += kThreads) {
    is_wrong |= !is_own(job.guard, claim, ordinal, table[ordinal]);
  }
  is_wrong = any_in_block(is_wrong);
  if (thread_index() == 0) {
    raise_to(is_wrong ? Verdict::kFailed : Verdict::kPassed, &job.guard.verdicts[row]);
  }
  for (uint64_t entry = thread_index(); is_wrong && entry < job.row_stride; entry += kThreads) {
    table[entry] = job.zero_page;
  }
}

}  // namespace kvsafe::cuda
