#include "net/tls_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <cerrno>

#include "net/socket.h"

namespace kvsafe {
namespace {

// Each way. It is also the most that a connection moves in one turn of the loop. Its pages are
// touched only as far as traffic fills it.
constexpr size_t kBufferBytes = size_t{256} << 10;

// A record's header and tag, and a key update before it, with plenty to spare.
constexpr size_t kRecordOverheadBytes = 256;

// SSL_get_error() would take an error that is left on this thread for the next call's.
void forget_openssl_errors() {
  if (ERR_peek_error() != 0) ERR_clear_error();
  errno = 0;
}

tl::unexpected<Error> handshake_failure() {
  const int reason = ERR_GET_REASON(ERR_peek_error());
  const char* const words = take_openssl_error();
  switch (reason) {
    // What a listener finds, and the alerts that it sends, depending on OpenSSL's version.
    case SSL_R_BINDER_DOES_NOT_VERIFY:
    case SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
      return fail(Code::kAuthentication,
                  "the peer holds a different cluster key; give every node a copy of the same key "
                  "file");
    case ERR_R_MALLOC_FAILURE:
      return fail(Code::kOutOfMemory, "OpenSSL ran out of memory");
    // The peer is in trouble, which says nothing about its key.
    case SSL_R_TLSV1_ALERT_INTERNAL_ERROR:
      return fail(Code::kPeerUnavailable, "the TLS handshake failed: {}", words);
    default:
      return fail(Code::kAuthentication,
                  "the peer did not prove that it holds the cluster key (TLS: {}); check that it "
                  "is a kvsafe node",
                  words);
  }
}

}  // namespace

Result<TlsStream> TlsStream::create(const TlsContext& context, TlsRole role, int socket) {
  TlsStream stream(socket);
  stream.ssl_.reset(SSL_new(context.get()));
  BIO* inner = nullptr;
  BIO* outer = nullptr;
  if (!stream.ssl_ || !BIO_new_bio_pair(&inner, kBufferBytes, &outer, kBufferBytes)) {
    return fail(Code::kOutOfMemory, "cannot start TLS: {}", take_openssl_error());
  }
  SSL_set_bio(stream.ssl_.get(), inner, inner);
  stream.ciphertext_.reset(outer);
  if (role == TlsRole::kListener) {
    SSL_set_accept_state(stream.ssl_.get());
  } else {
    SSL_set_connect_state(stream.ssl_.get());
  }
  stream.is_for_data_ = role == TlsRole::kDataDialer;
  if (stream.is_for_data_ && !TlsContext::ask_for_data(stream.ssl_.get())) {
    return fail(Code::kOutOfMemory, "cannot start TLS: {}", take_openssl_error());
  }
  return stream;
}

Result<bool> TlsStream::receive() {
  char* space = nullptr;
  const int room = BIO_nwrite0(ciphertext_.get(), &space);
  if (room <= 0) return false;
  KVSAFE_ASSIGN(const size_t count,
                bytes_moved(::recv(socket_, space, static_cast<size_t>(room), 0)));
  if (count > 0) BIO_nwrite(ciphertext_.get(), &space, static_cast<int>(count));
  return count > 0;
}

Result<bool> TlsStream::flush() {
  // The buffer is a ring, so its contents may come in two runs.
  while (BIO_ctrl_pending(ciphertext_.get()) > 0) {
    char* run = nullptr;
    const auto size = static_cast<size_t>(BIO_nread0(ciphertext_.get(), &run));
    KVSAFE_ASSIGN(const size_t count, bytes_moved(::send(socket_, run, size, MSG_NOSIGNAL)));
    if (count > 0) BIO_nread(ciphertext_.get(), &run, static_cast<int>(count));
    if (count < size) return false;
  }
  return true;
}

Result<bool> TlsStream::handshake() {
  forget_openssl_errors();
  const int status = SSL_do_handshake(ssl_.get());
  if (status != 1 && SSL_get_error(ssl_.get(), status) == SSL_ERROR_WANT_READ) return false;
  // OpenSSL calls a session "reused" when it came from a pre-shared key.
  if (status != 1 || !SSL_session_reused(ssl_.get())) return handshake_failure();
  forget_openssl_errors();
  is_for_data_ |= TlsContext::has_agreed_on_data(ssl_.get());
  return true;
}

Result<size_t> TlsStream::read(std::span<std::byte> plaintext) {
  forget_openssl_errors();
  size_t count = 0;
  if (SSL_read_ex(ssl_.get(), plaintext.data(), plaintext.size(), &count)) return count;
  KVSAFE_TRY(check_openssl_had_memory());
  switch (SSL_get_error(ssl_.get(), 0)) {
    case SSL_ERROR_WANT_READ:
      return 0;
    case SSL_ERROR_ZERO_RETURN:
      return bytes_moved(0);
    default:
      return fail(Code::kProtocol, "the TLS stream is damaged: {}", take_openssl_error());
  }
}

Status TlsStream::write(ByteView plaintext) {
  const bool key_is_spent = records_under_key_ == kRecordsPerKey;
  records_under_key_ = key_is_spent ? 1 : records_under_key_ + 1;
  size_t count = 0;
  errno = 0;
  if ((key_is_spent && !SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED)) ||
      !SSL_write_ex(ssl_.get(), plaintext.data(), plaintext.size(), &count)) {
    KVSAFE_TRY(check_openssl_had_memory());
    return fail(Code::kProtocol, "cannot write to the TLS stream: {}", take_openssl_error());
  }
  return {};
}

bool TlsStream::has_room_to_write() const {
  return BIO_ctrl_get_write_guarantee(SSL_get_wbio(ssl_.get())) >=
         kMaxRecordBytes + kRecordOverheadBytes;
}

}  // namespace kvsafe
