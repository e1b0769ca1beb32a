#include "transfer/messages.h"

#include "transfer/flat.h"
#include "transfer/wire_generated.h"

namespace kvsafe::message {
namespace {

using flat::Builder;

constexpr size_t kMaxHelloBytes = size_t{1} << 20;

wire::Region write(const Region& region) {
  return {region.planes.begin, region.planes.end, region.positions.begin, region.positions.end};
}

Region read(const wire::Region& region) {
  return {{region.first_plane(), region.end_plane()},
          {region.first_position(), region.end_position()}};
}

auto write(Builder& builder, const Hello& hello) {
  std::vector<flatbuffers::Offset<wire::Field>> fields;
  fields.reserve(hello.identity.fields.size());
  for (const auto& [name, value] : hello.identity.fields) {
    fields.push_back(wire::CreateFieldDirect(builder, name.c_str(), value.c_str()));
  }
  return wire::CreateHelloDirect(builder, hello.identity.oldest_protocol,
                                 hello.identity.newest_protocol, &fields,
                                 hello.identity.arithmetic.c_str(), to_ms(hello.timeout),
                                 hello.identity.context_tokens, hello.identity.pool_tokens);
}

Result<Any> read(const wire::Hello& hello) {
  Identity identity{hello.oldest_protocol(),   hello.newest_protocol(), {},
                    hello.arithmetic()->str(), hello.context_tokens(),  hello.pool_tokens()};
  for (const wire::Field* field : *hello.fields()) {
    identity.fields.push_back({field->name()->str(), field->value()->str()});
  }
  return Hello{std::move(identity), std::chrono::milliseconds(hello.timeout_ms())};
}

auto write(Builder& builder, const Heartbeat& /*heartbeat*/) {
  return wire::CreateHeartbeat(builder);
}

auto write(Builder& builder, const Goodbye& goodbye) {
  return wire::CreateGoodbyeDirect(builder, static_cast<int32_t>(goodbye.why.code),
                                   goodbye.why.message.c_str());
}

Result<Any> read(const wire::Goodbye& goodbye) {
  return Goodbye{flat::read_error(goodbye.code(), *goodbye.message())};
}

auto write(Builder& builder, const Pull& pull) {
  const wire::Region region = write(pull.region);
  return wire::CreatePull(builder, flat::write(builder, pull.ticket), pull.binding.low,
                          pull.binding.high, &region);
}

Result<Any> read(const wire::Pull& pull) {
  KVSAFE_ASSIGN(const Ticket ticket, flat::read_ticket(*pull.ticket()));
  return Pull{ticket, {pull.binding_low(), pull.binding_high()}, read(*pull.region())};
}

auto write(Builder& builder, const Offered& offered) {
  const wire::Region region = write(offered.region);
  return wire::CreateOffered(builder, flat::write(builder, offered.ticket), &region, offered.last);
}

Result<Any> read(const wire::Offered& offered) {
  KVSAFE_ASSIGN(const Ticket ticket, flat::read_ticket(*offered.ticket()));
  return Offered{ticket, read(*offered.region()), offered.last()};
}

auto write(Builder& builder, const End& end) {
  const Error why = end.result ? Error{Code::kOk, ""} : end.result.error();
  const auto ticket = flat::write(builder, end.ticket);
  return wire::CreateEnd(builder, ticket, end.result.has_value(), static_cast<int32_t>(why.code),
                         builder.CreateString(why.message));
}

Result<Any> read(const wire::End& end) {
  KVSAFE_ASSIGN(const Ticket ticket, flat::read_ticket(*end.ticket()));
  if (end.verified()) return End{ticket, {}};
  return End{ticket, fail(flat::read_error(end.code(), *end.message()))};
}

auto write(Builder& builder, const Read& request) {
  const wire::Region region = write(request.region);
  return wire::CreateRead(builder, flat::write(builder, request.ticket), request.id, &region);
}

Result<Any> read(const wire::Read& request) {
  KVSAFE_ASSIGN(const Ticket ticket, flat::read_ticket(*request.ticket()));
  return Read{ticket, request.id(), read(*request.region())};
}

auto write(Builder& builder, const Data& data) {
  return wire::CreateDataDirect(builder, data.id, &data.checksums);
}

Result<Any> read(const wire::Data& data) {
  return Data{data.id(), flat::read_vector(*data.checksums())};
}

template <typename Table>
Bytes wrap(Builder& builder, flatbuffers::Offset<Table> body) {
  return flat::finish(
      builder, wire::CreateEnvelope(builder, wire::BodyTraits<Table>::enum_value, body.Union()));
}

}  // namespace

Bytes encode(const Any& message) {
  Builder builder;
  return std::visit([&](const auto& body) { return wrap(builder, write(builder, body)); }, message);
}

Result<Any> decode(ByteView body) {
  KVSAFE_ASSIGN(const wire::Envelope* envelope, flat::open<wire::Envelope>(body));
  switch (envelope->body_type()) {
    case wire::Body::Hello:
      if (body.size() > kMaxHelloBytes) break;
      return read(*envelope->body_as_Hello());
    case wire::Body::Heartbeat:
      return Heartbeat{};
    case wire::Body::Goodbye:
      return read(*envelope->body_as_Goodbye());
    case wire::Body::Pull:
      return read(*envelope->body_as_Pull());
    case wire::Body::Offered:
      return read(*envelope->body_as_Offered());
    case wire::Body::End:
      return read(*envelope->body_as_End());
    case wire::Body::Read:
      return read(*envelope->body_as_Read());
    case wire::Body::Data:
      return read(*envelope->body_as_Data());
    case wire::Body::NONE:
      break;
  }
  return fail(Code::kProtocol, "a message of type {} and {} bytes is not one that we know",
              static_cast<int>(envelope->body_type()), body.size());
}

}  // namespace kvsafe::message
