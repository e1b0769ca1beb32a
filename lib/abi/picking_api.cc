// Pages that the host picks.

#include "abi/arguments.h"
#include "pool/picker.h"

using namespace kvsafe;
using namespace kvsafe::abi;

kvsafe_code kvsafe_lease_add_pages(kvsafe_lease lease, uint32_t group, const uint32_t* pages,
                                   size_t count, uint32_t flags, void* stream,
                                   kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find_with_group(lease, group));
    KVSAFE_ASSIGN(Picker picker, Picker::of(*found));
    KVSAFE_ASSIGN(const auto added, read_array(pages, count, kMaxContextTokens, "pages"));
    KVSAFE_TRY(check_flags(flags, KVSAFE_PAGES_INCOMING));
    KVSAFE_ASSIGN(const Stream writer, found->pool().memory().accept_stream(stream));
    return picker.add(group, added, flags != 0 ? Lease::Writer::kTransfer : Lease::Writer::kKernel,
                      writer);
  });
}

kvsafe_code kvsafe_lease_share_pages(kvsafe_lease lease, uint32_t group, const uint32_t* pages,
                                     size_t count, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find_with_group(lease, group));
    KVSAFE_ASSIGN(Picker picker, Picker::of(*found));
    KVSAFE_ASSIGN(const auto shared, read_array(pages, count, kMaxContextTokens, "pages"));
    return picker.share(group, shared);
  });
}

kvsafe_code kvsafe_lease_trim_pages(kvsafe_lease lease, uint32_t group, size_t first_page,
                                    size_t end_page, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find_with_group(lease, group));
    KVSAFE_ASSIGN(Picker picker, Picker::of(*found));
    return picker.trim(group, {first_page, end_page});
  });
}

kvsafe_code kvsafe_lease_add_tokens(kvsafe_lease lease, const uint32_t* tokens, size_t token_count,
                                    kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(lease));
    KVSAFE_ASSIGN(Picker picker, Picker::of(*found));
    KVSAFE_ASSIGN(const auto added, read_array(tokens, token_count, kMaxContextTokens, "tokens"));
    return picker.add_tokens(added);
  });
}
