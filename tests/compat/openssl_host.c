/* A host that uses OpenSSL itself: the library's copy, or one that is linked into it.
 *
 * Usage: openssl_host LIBRARY MODEL_FOLDER KEY_FILE shared|own|own-exported */

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/provider.h>
#include <openssl/ssl.h>
#include <string.h>

#include "guest.h"

enum { HOSTS_REASON = 77 };

static void use_openssl(void) {
  unsigned char digest[EVP_MAX_MD_SIZE];
  check(EVP_Q_digest(NULL, "SHA256", NULL, "abc", 3, digest, NULL) && digest[0] == 0xba,
        "the host can hash");
  SSL_CTX* context = SSL_CTX_new(TLS_method());
  check(context && SSL_CTX_get_max_proto_version(context) == TLS1_2_VERSION,
        "the host's contexts follow its configuration");
  SSL_CTX_free(context);
}

static void check_error_queue(void) {
  check(
      ERR_GET_REASON(ERR_peek_error()) == HOSTS_REASON && ERR_peek_error() == ERR_peek_last_error(),
      "the host's error queue is as it left it");
}

static void serve(int flags) {
  ERR_raise(ERR_LIB_USER, HOSTS_REASON);
  load_guest(flags);
  const Pair pair = start_pair("cpu", "tcp");
  check_error_queue();
  run_request(pair);
  CALL(kvsafe_node_reload_keys, pair.decode);
  release_pair(pair);
  unload_guest();
  check_error_queue();
  ERR_clear_error();
}

/* This thread's default context has no algorithms, and is not the library's to use. */
static void serve_beside_an_empty_context(int flags) {
  OSSL_LIB_CTX* empty = OSSL_LIB_CTX_new();
  OSSL_PROVIDER* none = OSSL_PROVIDER_load(empty, "null");
  OSSL_LIB_CTX* usual = OSSL_LIB_CTX_set0_default(empty);
  serve(flags);
  check(OSSL_LIB_CTX_set0_default(usual) == empty, "the thread's default is still the host's");
  OSSL_PROVIDER_unload(none);
  OSSL_LIB_CTX_free(empty);
}

/* The process's policy is the library's too, and it says so if that leaves it no cipher. */
static void check_policy_is_obeyed(void) {
  check(EVP_set_default_properties(NULL, "provider=none"), "the host sets a policy");
  load_guest(RTLD_LOCAL);
  kvsafe_node node;
  check(try_to_start_node(KVSAFE_ROLE_DECODE, "cpu", "tcp", &node) == KVSAFE_E_UNSUPPORTED &&
            strstr(thread_error()->message, "OpenSSL"),
        "a node refuses to start");
  unload_guest();
  check(EVP_set_default_properties(NULL, ""), "the host lifts it");
}

int main(int argc, char** argv) {
  const char* kind = read_arguments(argc, argv);
  check(kind != NULL, "the last argument is the kind of host");
  const int is_shared = strcmp(kind, "shared") == 0;
  const int is_exported = strcmp(kind, "own-exported") == 0;
  check((dlopen("libssl.so.3", RTLD_LAZY | RTLD_NOLOAD) != NULL) == is_shared &&
            (dlsym(RTLD_DEFAULT, "SSL_CTX_new") != NULL) == (is_shared || is_exported),
        "the host is of that kind");
  const int flags = argv[5] ? RTLD_DEEPBIND : RTLD_LOCAL;

  use_openssl();
  serve(flags);
  use_openssl();
  serve_beside_an_empty_context(flags);
  if (is_shared) check_policy_is_obeyed();
  serve(flags);
  use_openssl();
  return 0;
}
