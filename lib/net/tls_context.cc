#include "net/tls_context.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <string_view>

namespace kvsafe {
namespace {

// Sent in the clear. It also names the framing, which would change only with a new identity.
constexpr std::string_view kIdentity = "kvsafe/1";

constexpr const char* kCipherName = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> kCipherId = {0x13, 0x01};

// An ALPN list of one name, after its length.
constexpr std::array<unsigned char, 14> kDataProtocol = {13,  'k', 'v', 's', 'a', 'f', 'e',
                                                         '-', 'd', 'a', 't', 'a', '/', '1'};

const unsigned char* identity_bytes() {
  return reinterpret_cast<const unsigned char*>(kIdentity.data());
}

const TlsContext::Keys& keys_of(SSL* ssl) {
  return *static_cast<const TlsContext::Keys*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)));
}

// The form in which OpenSSL takes an external key. Its simpler callbacks choose their own cipher.
SSL_SESSION* new_session(SSL* ssl, size_t key_index) {
  const ByteView key = keys_of(ssl).key.bytes(key_index);
  const SSL_CIPHER* cipher = SSL_CIPHER_find(ssl, kCipherId.data());
  OpenSslPtr<SSL_SESSION> session(SSL_SESSION_new());
  const bool made =
      session && cipher && SSL_SESSION_set_cipher(session.get(), cipher) &&
      SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION) &&
      SSL_SESSION_set1_id_context(session.get(), identity_bytes(), kIdentity.size()) &&
      SSL_SESSION_set1_master_key(session.get(), reinterpret_cast<const unsigned char*>(key.data()),
                                  key.size());
  return made ? session.release() : nullptr;
}

int offer_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity, size_t* size,
              SSL_SESSION** session) {
  *identity = keys_of(ssl).names.front().data();
  *size = keys_of(ssl).names.front().size();
  *session = new_session(ssl, 0);
  return *session != nullptr;
}

// With no session and no certificate, a listener cannot finish the handshake. A key that it does
// not know is tried against its first, so that a stranger cannot ask which keys it has.
int find_key(SSL* ssl, const unsigned char* identity, size_t size, SSL_SESSION** session) {
  const TlsContext::Keys& keys = keys_of(ssl);
  size_t index = keys.key.count() - 1;
  while (index > 0 && !std::ranges::equal(keys.names[index], std::span(identity, size))) --index;
  const std::string_view name(reinterpret_cast<const char*>(identity), size);
  *session = name.starts_with(kIdentity) ? new_session(ssl, index) : nullptr;
  return 1;
}

// A server may ignore the offered key and show a certificate instead. None is good enough.
int refuse_certificate(X509_STORE_CTX* store, void* /*argument*/) {
  X509_STORE_CTX_set_error(store, X509_V_ERR_CERT_REJECTED);
  return 0;
}

int select_protocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* chosen_size,
                    const unsigned char* offered, unsigned int offered_size, void* /*argument*/) {
  if (!std::ranges::equal(std::span(offered, offered_size), kDataProtocol)) {
    return SSL_TLSEXT_ERR_NOACK;
  }
  *chosen = &kDataProtocol[1];
  *chosen_size = kDataProtocol[0];
  return SSL_TLSEXT_ERR_OK;
}

// States even the defaults, since the machine's openssl.cnf can change them.
bool configure(SSL_CTX* context) {
  SSL_CTX_set_psk_use_session_callback(context, offer_key);
  SSL_CTX_set_psk_find_session_callback(context, find_key);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_cert_verify_callback(context, refuse_certificate, nullptr);
  SSL_CTX_set_alpn_select_cb(context, select_protocol, nullptr);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
  SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
  // A server that verifies its peers accepts only sessions of a named context.
  return SSL_CTX_set_session_id_context(context, identity_bytes(), kIdentity.size()) &&
         SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
         SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
         SSL_CTX_set_ciphersuites(context, kCipherName) && SSL_CTX_set_num_tickets(context, 0) &&
         SSL_CTX_set_max_early_data(context, 0) && SSL_CTX_set_recv_max_early_data(context, 0) &&
         SSL_CTX_set_block_padding(context, 0);
}

const char* reason_of(unsigned long error) {
  const char* reason = ERR_reason_error_string(error);
  return reason ? reason : "no reason given";
}

}  // namespace

BorrowedThread::BorrowedThread()
    : hosts_default_(OSSL_LIB_CTX_set0_default(OSSL_LIB_CTX_get0_global_default())),
      host_has_errors_(ERR_set_mark() != 0) {}

BorrowedThread::~BorrowedThread() {
  if (host_has_errors_) {
    ERR_pop_to_mark();
  } else {
    ERR_clear_error();  // Out of memory, OpenSSL can leave marks of its own.
  }
  OSSL_LIB_CTX_set0_default(hosts_default_);
}

void OpenSslFree::operator()(BIO* bio) const { BIO_free(bio); }
void OpenSslFree::operator()(SSL_SESSION* session) const { SSL_SESSION_free(session); }
void OpenSslFree::operator()(SSL* ssl) const { SSL_free(ssl); }

// This one allocates, and so can leave an error.
void OpenSslFree::operator()(SSL_CTX* context) const {
  const BorrowedThread borrowed;
  SSL_CTX_free(context);
}

const char* take_openssl_error() {
  const char* const reason = reason_of(ERR_peek_error());
  ERR_clear_error();
  return reason;
}

Status check_openssl_had_memory() {
  if (errno != ENOMEM) return {};
  return fail(Code::kOutOfMemory, "OpenSSL ran out of memory");
}

bool TlsContext::ask_for_data(SSL* ssl) {
  return SSL_set_alpn_protos(ssl, kDataProtocol.data(), kDataProtocol.size()) == 0;
}

bool TlsContext::has_agreed_on_data(const SSL* ssl) {
  const unsigned char* name = nullptr;
  unsigned int size = 0;
  SSL_get0_alpn_selected(ssl, &name, &size);
  return size > 0;
}

Result<std::unique_ptr<TlsContext>> TlsContext::create(const ClusterKey& key) {
  std::unique_ptr<TlsContext> tls(new TlsContext(key));
  errno = 0;
  // The host may exit while our threads run, so OpenSSL must not free itself then.
  const bool has_started = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  const BorrowedThread borrowed;
  if (has_started && OPENSSL_init_ssl(0, nullptr)) tls->context_.reset(SSL_CTX_new(TLS_method()));
  const bool made =
      tls->context_ && SSL_CTX_set_app_data(tls->get(), &tls->keys_) && configure(tls->get());
  KVSAFE_TRY(check_openssl_had_memory());
  if (!made) {
    return fail(Code::kUnsupported, "OpenSSL cannot set up TLS 1.3 with {}: {}", kCipherName,
                reason_of(ERR_peek_last_error()));
  }
  KVSAFE_TRY(tls->set_key(key));
  return tls;
}

Status TlsContext::set_key(const ClusterKey& key) {
  Keys keys{key};
  for (size_t index = 0; index < key.count(); ++index) {
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    errno = 0;
    if (!HMAC(EVP_sha256(), key.bytes(index).data(), ClusterKey::kSizeBytes, identity_bytes(),
              kIdentity.size(), digest.data(), nullptr)) {
      KVSAFE_TRY(check_openssl_had_memory());
      return fail(Code::kUnsupported, "OpenSSL cannot do SHA-256: {}",
                  reason_of(ERR_peek_last_error()));
    }
    auto& name = keys.names[index];
    std::copy_n(digest.begin(), name.size() - kIdentity.size(),
                std::ranges::copy(kIdentity, name.begin()).out);
  }
  keys_ = keys;
  return {};
}

}  // namespace kvsafe
