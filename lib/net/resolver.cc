#include "net/resolver.h"

#include <utility>

#include "base/thread.h"

namespace kvsafe {

Resolver::~Resolver() {
  for (auto& [name, lookup] : *lookups_) {
    if (lookup.thread.joinable()) lookup.thread.join();
  }
}

Resolver::Query Resolver::resolve(const Address& address, Completion<SocketAddresses> done) {
  auto query = std::make_shared<Completion<SocketAddresses>>(std::move(done));
  if (const auto numeric = resolve_number(address)) {
    answer({query}, *numeric);
    return query;
  }
  Lookup& lookup = lookups_->try_emplace(address.text(), Lookup{address}).first->second;
  lookup.queries.push_back(query);
  start_waiting_lookups();
  return query;
}

// Also forgets what nobody waits for, which bounds the table by the dials in progress.
void Resolver::start_waiting_lookups() {
  for (auto next = lookups_->begin(); next != lookups_->end();) {
    const auto entry = next++;
    Lookup& lookup = entry->second;
    std::erase_if(lookup.queries, [](const WeakQuery& query) { return query.expired(); });
    if (lookup.thread.joinable()) continue;

    if (lookup.queries.empty()) {
      lookups_->erase(entry);
    } else if (thread_count_ < kMaxThreads) {
      if (const Status started = start(entry); !started) {
        answer(lookup.queries, fail(Code::kPeerUnavailable, "{}", started.error().message));
        lookups_->erase(entry);
      }
    }
  }
}

Status Resolver::start(Lookups::iterator lookup) {
  auto done = loop_.completion<SocketAddresses>(
      [this, lookup, alive = std::weak_ptr(lookups_)](const Result<SocketAddresses>& result) {
        if (alive.expired()) return;
        lookup->second.thread.join();  // Posting this was the last thing that it did.
        --thread_count_;
        answer(lookups_->extract(lookup).mapped().queries, result);
        start_waiting_lookups();
      });
  auto body = [this, address = lookup->second.address, done = std::move(done)] {
    Result<SocketAddresses> found;
    try {
      found = look_up_(address);
    } catch (...) {
      found = fail(current_exception_error());
    }
    // A completion is spent even if it throws, so there is no second try.
    try {
      done(std::move(found));
    } catch (...) {  // NOLINT(bugprone-empty-catch): with no memory left, the dial times out.
    }
  };
  KVSAFE_ASSIGN(lookup->second.thread, start_thread("kvsafe-resolve", std::move(body)));
  ++thread_count_;
  return {};
}

void Resolver::answer(const std::vector<WeakQuery>& queries,
                      const Result<SocketAddresses>& result) {
  for (const WeakQuery& query : queries) {
    loop_.post([query, copy = result.map([](SocketAddresses found) { return found; })]() mutable {
      if (const Query done = query.lock()) (*done)(std::move(copy));
    });
  }
}

}  // namespace kvsafe
