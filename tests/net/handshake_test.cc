// Who gets a connection, and what the others are told.

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <atomic>
#include <cerrno>

#include "tests/net/harness.h"

// The linker sends accept4() here. A real lack of descriptors would break the sanitizers too.
static std::atomic<bool> out_of_descriptors = false;
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" int __real_accept4(int, sockaddr*, socklen_t*, int);
extern "C" int __wrap_accept4(int listener, sockaddr* from, socklen_t* size, int flags) {
  if (!out_of_descriptors) return __real_accept4(listener, from, size, flags);
  errno = EMFILE;
  return -1;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace kvsafe {
namespace {

using namespace std::chrono_literals;

class Handshake : public testing::Test {
 protected:
  const ClusterKey key = new_key();
  Node server{key};
  Node client{key, ""};
};

// Runs OpenSSL's side of a handshake on a non-blocking socket, and returns whether it succeeded.
bool shake_hands(SSL* ssl, const UniqueFd& socket) {
  SSL_set_fd(ssl, socket.get());
  int status = 0;
  do {
    status = SSL_do_handshake(ssl);
  } while (SSL_get_error(ssl, status) == SSL_ERROR_WANT_READ && is_ready(socket, POLLIN));
  ERR_clear_error();
  return status == 1;
}

// An ordinary TLS program: it has a certificate, trusts anyone, and lacks the key.
OpenSslPtr<SSL> new_keyless_tls(int max_version = TLS1_3_VERSION) {
  const OpenSslPtr<SSL_CTX> context(SSL_CTX_new(TLS_method()));
  const std::unique_ptr<EVP_PKEY, void (*)(EVP_PKEY*)> pair(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const std::unique_ptr<X509, void (*)(X509*)> certificate(X509_new(), X509_free);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_set_pubkey(certificate.get(), pair.get());
  X509_sign(certificate.get(), pair.get(), EVP_sha256());
  EXPECT_TRUE(SSL_CTX_use_certificate(context.get(), certificate.get()) &&
              SSL_CTX_use_PrivateKey(context.get(), pair.get()) &&
              SSL_CTX_set_max_proto_version(context.get(), max_version));
  return OpenSslPtr<SSL>(SSL_new(context.get()));
}

TEST_F(Handshake, IsTls13WithAesGcmAndAnEphemeralKeyAndNoTicket) {
  const auto context = must(TlsContext::create(key));
  const OpenSslPtr<SSL> ssl(SSL_new(context->get()));
  SSL_set_ciphersuites(ssl.get(), "TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_GCM_SHA256");
  SSL_set_options(ssl.get(), SSL_OP_ALLOW_NO_DHE_KEX);
  SSL_set_connect_state(ssl.get());
  const UniqueFd socket = plain_connect(server.address);
  ASSERT_TRUE(shake_hands(ssl.get(), socket));
  EXPECT_STREQ(SSL_get_version(ssl.get()), "TLSv1.3");
  EXPECT_STREQ(SSL_get_cipher_name(ssl.get()), "TLS_AES_128_GCM_SHA256");
  EVP_PKEY* ephemeral = nullptr;
  // NOLINTNEXTLINE(bugprone-multi-level-implicit-pointer-conversion): inside OpenSSL's macro.
  EXPECT_TRUE(SSL_get_peer_tmp_key(ssl.get(), &ephemeral));
  EVP_PKEY_free(ephemeral);

  // A ticket would be the next thing on the wire.
  const PeerId peer = server.await_peer();
  server.loop.run([&] { server.network->close(peer); });
  ASSERT_TRUE(is_hung_up(socket));
  char byte = 0;
  EXPECT_EQ(::recv(socket.get(), &byte, 1, 0), 0);
}

TEST_F(Handshake, AWrongKeyIsToldSoAndTheListenerSeesNoPeer) {
  Node outsider(new_key(), "");
  EXPECT_TRUE(is_error(outsider.await_close(outsider.dial(server.address)), Code::kAuthentication,
                       {"different cluster key"}));
  server.await([](Node::Record& record) { return record.log.size() == 1; });
  const Node::Record record = server.record();
  EXPECT_NE(record.log[0].find("different cluster key"), std::string::npos) << record.log[0];
  EXPECT_TRUE(record.connected.empty() && record.closed.empty());
  EXPECT_TRUE(outsider.record().connected.empty());
  EXPECT_EQ(outsider.loop.run(ERR_peek_error), 0);
  EXPECT_EQ(server.loop.run(ERR_peek_error), 0);
}

TEST_F(Handshake, AServerWithACertificateDoesNotPassForAPeer) {
  for (const int version : {TLS1_3_VERSION, TLS1_2_VERSION}) {
    const PlainListener impostor;
    const PeerId peer = client.dial(impostor.address);
    const OpenSslPtr<SSL> ssl = new_keyless_tls(version);
    SSL_set_accept_state(ssl.get());
    const UniqueFd socket = impostor.accept();
    EXPECT_FALSE(shake_hands(ssl.get(), socket));
    EXPECT_TRUE(is_error(client.await_close(peer), Code::kAuthentication, {"did not prove"}));
  }
  EXPECT_TRUE(client.record().connected.empty());
}

TEST_F(Handshake, AClientWithACertificateDoesNotPassForAPeer) {
  for (const int version : {TLS1_3_VERSION, TLS1_2_VERSION}) {
    const OpenSslPtr<SSL> ssl = new_keyless_tls(version);
    SSL_set_connect_state(ssl.get());
    EXPECT_FALSE(shake_hands(ssl.get(), plain_connect(server.address)));
  }
  EXPECT_TRUE(server.record().connected.empty());
}

TEST_F(Handshake, AReplayedHelloGetsNoConnection) {
  const PlainListener eavesdropper;
  client.dial(eavesdropper.address);
  const UniqueFd overheard = eavesdropper.accept();
  ASSERT_TRUE(is_ready(overheard, POLLIN));
  std::string hello(4096, '\0');
  hello.resize(static_cast<size_t>(::recv(overheard.get(), hello.data(), hello.size(), 0)));

  const UniqueFd replay = plain_connect(server.address);
  plain_send(replay, hello);
  ASSERT_TRUE(is_ready(replay, POLLIN));
  EXPECT_FALSE(is_hung_up(replay, 0ms));
  EXPECT_TRUE(server.loop.run([&] { return server.record().connected.empty(); }));
}

TEST_F(Handshake, AFailedDialSaysWhy) {
  const ClosedPort closed;
  EXPECT_TRUE(is_error(client.await_close(client.dial(closed.address)), Code::kPeerUnavailable,
                       {"refused"}));
  EXPECT_TRUE(is_error(client.await_close(client.dial("nowhere")), Code::kInvalidArgument));

  const PlainListener other;
  const PeerId dropped = client.dial(other.address);
  other.accept();
  EXPECT_TRUE(is_error(client.await_close(dropped), Code::kPeerUnavailable));

  const PeerId misdirected = client.dial(other.address);
  const UniqueFd web_server = other.accept();
  plain_send(web_server, "HTTP/1.1 400 Bad Request\r\n\r\n");
  EXPECT_TRUE(is_error(client.await_close(misdirected), Code::kAuthentication, {"kvsafe node"}));

  Node hasty(key, "", 50ms);
  EXPECT_TRUE(is_error(hasty.await_close(hasty.dial(other.address)), Code::kPeerUnavailable,
                       {"timed out after 50 ms"}));
}

TEST_F(Handshake, AClosedDialReportsNothing) {
  const PlainListener mute;
  const PeerId handshaking = client.dial(mute.address);
  const UniqueFd socket = mute.accept();
  ASSERT_TRUE(is_ready(socket, POLLIN));
  client.loop.run([&] {
    client.network->close(client.network->connect(server.address));
    client.network->close(client.network->connect("nowhere"));
    client.network->close(handshaking);
  });
  EXPECT_TRUE(is_hung_up(socket));
  const PeerId last = client.connect(server.address);
  EXPECT_EQ(client.record().connected, std::vector{last});
  EXPECT_TRUE(client.record().closed.empty());
}

TEST_F(Handshake, WorksByName) {
  Node named(key, "localhost:0");
  const Address address = must(parse_address(named.address));
  EXPECT_TRUE(resolve_number(address));
  client.connect(fmt::format("localhost:{}", address.port));
}

TEST_F(Handshake, WorksOverIpv6) {
  if (!listen_on({"::1", 0})) GTEST_SKIP() << "this machine has no IPv6 loopback";
  Node six(key, "[::1]:0");
  EXPECT_TRUE(six.address.starts_with("[::1]:"));
  client.connect(six.address);
}

TEST_F(Handshake, ADialBeyondTheLimitIsOverloaded) {
  const PeerId last = client.loop.run([&] {
    for (size_t i = 0; i < TlsNetwork::kMaxConnections; ++i) client.network->connect("nowhere");
    return client.network->connect(server.address);
  });
  EXPECT_TRUE(is_error(client.await_close(last), Code::kOverloaded, {"4096"}));
  client.connect(server.address);
}

using Strangers = Handshake;

TEST_F(Strangers, JunkIsDroppedWithOneLineOfLog) {
  for (size_t i = 0; i < 100; ++i) {
    const UniqueFd stranger = plain_connect(server.address);
    plain_send(stranger, i % 2 ? "GET / HTTP/1.1\r\n\r\n" : std::string(999, static_cast<char>(i)));
    ASSERT_TRUE(is_hung_up(stranger)) << i;
  }
  const Node::Record record = server.record();
  EXPECT_TRUE(record.connected.empty() && record.frames.empty() && record.closed.empty());
  EXPECT_GE(record.log.size(), 1);
  EXPECT_LE(record.log.size(), 5);
}

TEST_F(Strangers, HundredsAreBoundedAndDelayNobody) {
  const PeerId early = client.connect(server.address);
  const UniqueFd talker = plain_connect(server.address);
  plain_send(talker, "\x16");
  client.connect(server.address);  // By now the listener has heard the talker.

  std::vector<UniqueFd> silent(TlsNetwork::kMaxStrangers + 99);
  for (UniqueFd& socket : silent) socket = plain_connect(server.address);
  for (size_t i = 0; i < 100; ++i) ASSERT_TRUE(is_hung_up(silent[i])) << i;
  EXPECT_FALSE(is_hung_up(silent[100], 0ms));
  EXPECT_FALSE(is_hung_up(talker, 0ms));

  client.send(client.connect(server.address), {});
  client.send(early, {});
  server.await_frames(2);
}

TEST_F(Strangers, WhoEachSentAByteDoNotPushOutANewcomer) {
  std::vector<UniqueFd> talkers(TlsNetwork::kMaxStrangers - 1);
  for (UniqueFd& socket : talkers) plain_send(socket = plain_connect(server.address), "\x16");
  client.connect(server.address);

  const UniqueFd newcomer = plain_connect(server.address);
  const UniqueFd next = plain_connect(server.address);
  EXPECT_TRUE(is_hung_up(talkers[0]));
  EXPECT_FALSE(is_hung_up(newcomer, 0ms));
}

TEST_F(Strangers, RunOutOfTimeButPeersDoNot) {
  Node hasty(key, "127.0.0.1:0", 1s);
  const PeerId peer = client.connect(hasty.address);
  const UniqueFd silent = plain_connect(hasty.address);
  const UniqueFd slow = plain_connect(hasty.address);
  plain_send(slow, "\x16\x03\x01");
  EXPECT_TRUE(is_hung_up(silent));
  EXPECT_TRUE(is_hung_up(slow));
  client.send(peer, {});
  hasty.await_frames(1);
}

TEST(Listener, OutOfDescriptorsPausesAndThenGoesOn) {
  std::vector<Instant> failures;
  std::promise<void> accepted;
  std::unique_ptr<Listener> listener;
  const RunningLoop loop;
  listener = must(Listener::open(*loop, "127.0.0.1:0"));
  const UniqueFd waiting = plain_connect(listener->address());

  out_of_descriptors = true;
  loop.run([&] {
    listener->start([&](const Result<AcceptedSocket>& socket) {
      if (socket) return accepted.set_value();
      EXPECT_TRUE(is_error(socket, Code::kIo, {"Too many open files"}));
      failures.push_back(loop->now());
      out_of_descriptors = failures.size() < 3;
    });
  });
  ASSERT_EQ(accepted.get_future().wait_for(kPatience), std::future_status::ready);
  ASSERT_EQ(failures.size(), 3);
  EXPECT_GE(failures[2] - failures[0], 100ms);
}

}  // namespace
}  // namespace kvsafe
