#pragma once

// What every FlatBuffers codec needs. Include it only from a codec's .cc file.

#include <flatbuffers/flatbuffers.h>

#include <cstring>
#include <vector>

#include "base/result.h"
#include "base/types.h"
#include "base/utf8.h"
#include "transfer/ticket.h"

namespace kvsafe::flat {

using Builder = flatbuffers::FlatBufferBuilder;

template <typename Root>
Bytes finish(Builder& builder, flatbuffers::Offset<Root> root) {
  builder.Finish(root);
  const auto* bytes = reinterpret_cast<const std::byte*>(builder.GetBufferPointer());
  return {bytes, bytes + builder.GetSize()};
}

// The envelope in `body`, with every offset checked, and a message in it.
template <typename Envelope>
Result<const Envelope*> open(ByteView body) {
  // Tables may share their strings, so without this a small frame could decode to a huge one.
  constexpr flatbuffers::uoffset_t kMaxTables = 64;
  constexpr flatbuffers::uoffset_t kMaxDepth = 8;
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(body.data()), body.size(),
                                 kMaxDepth, kMaxTables);
  if (body.empty() || !verifier.VerifyBuffer<Envelope>(nullptr) ||
      !flatbuffers::GetRoot<Envelope>(body.data())->body()) {
    return fail(Code::kProtocol, "a frame of {} bytes is malformed", body.size());
  }
  return flatbuffers::GetRoot<Envelope>(body.data());
}

inline auto write(Builder& builder, ByteView bytes) {
  return builder.CreateVector(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
}

inline auto write(Builder& builder, const Ticket& ticket) {
  return write(builder, ticket.encode());
}

// Empty if the field is absent.
inline Bytes read_bytes(const flatbuffers::Vector<uint8_t>* from) {
  if (!from) return {};
  const auto* bytes = reinterpret_cast<const std::byte*>(from->data());
  return {bytes, bytes + from->size()};
}

inline Result<Ticket> read_ticket(const flatbuffers::Vector<uint8_t>& bytes) {
  return Ticket::decode(std::as_bytes(std::span(bytes.data(), bytes.size())));
}

template <typename T>
std::vector<T> read_vector(const flatbuffers::Vector<T>& from) {
  // This version's verifier does not check that 8-byte elements are aligned.
  std::vector<T> values(from.size());
  if (!values.empty()) std::memcpy(values.data(), from.Data(), values.size() * sizeof(T));
  return values;
}

// A peer's reason. It is always a failure, and fit to show to the host, who would take kInternal to
// mean that its own node has stopped for good.
inline Error read_error(int32_t code, const flatbuffers::String& message) {
  const Code reason = failure_code(code, Code::kProtocol);
  return {reason == Code::kInternal ? Code::kPeerUnavailable : reason,
          utf8_repaired(utf8_prefix(message.string_view(), KVSAFE_MESSAGE_SIZE))};
}

}  // namespace kvsafe::flat
