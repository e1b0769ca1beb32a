#pragma once

#include <array>
#include <memory>

#include "base/result.h"
#include "net/cluster_key.h"

struct bio_st;
struct ossl_lib_ctx_st;
struct ssl_ctx_st;
struct ssl_session_st;
struct ssl_st;

namespace kvsafe {

struct OpenSslFree {
  void operator()(bio_st* bio) const;
  void operator()(ssl_ctx_st* context) const;
  void operator()(ssl_session_st* session) const;
  void operator()(ssl_st* ssl) const;
};
template <typename T>
using OpenSslPtr = std::unique_ptr<T, OpenSslFree>;

// OpenSSL keeps an error queue and a default library context for each thread. For as long as this
// lives, a thread that may be the host's has the global context; then both are as they were.
class BorrowedThread {
 public:
  BorrowedThread();
  BorrowedThread(const BorrowedThread&) = delete;
  ~BorrowedThread();

 private:
  ossl_lib_ctx_st* hosts_default_;
  bool host_has_errors_;
};

// Empties this thread's queue of OpenSSL errors, and returns the oldest one's reason.
const char* take_openssl_error();

// Fails if an allocation has failed since errno was cleared. OpenSSL's own account of one is often
// missing or misleading, and it sometimes carries on without a cipher or a group.
Status check_openssl_had_memory();

// The one kind of TLS that peers speak: version 1.3 and AES-128-GCM, with the cluster key as an
// external pre-shared key and an ephemeral key exchange. No certificate, ticket or early data.
class TlsContext {
 public:
  // Each key goes by a name in the handshake: the protocol's, and a digest of the key.
  struct Keys {
    ClusterKey key;
    std::array<std::array<unsigned char, 16>, ClusterKey::kMaxCount> names{};
  };

  static Result<std::unique_ptr<TlsContext>> create(const ClusterKey& key);
  // For later handshakes. On the thread that does them.
  Status set_key(const ClusterKey& key);

  ssl_ctx_st* get() const { return context_.get(); }

  // A data connection says what it is in its handshake, by ALPN.
  static bool ask_for_data(ssl_st* ssl);
  static bool has_agreed_on_data(const ssl_st* ssl);

 private:
  explicit TlsContext(const ClusterKey& key) : keys_{key} {}

  Keys keys_;
  OpenSslPtr<ssl_ctx_st> context_;
};

}  // namespace kvsafe
