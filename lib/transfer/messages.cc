#include "transfer/messages.h"

#include "transfer/flat.h"
#include "transfer/wire_generated.h"

namespace kvsafe::message {
namespace {

using flat::Builder;

constexpr size_t kMaxHelloBytes = size_t{1} << 20;

wire::Region write(const Region& region) {
  return {region.planes.begin,  region.planes.end,   region.positions.begin,
          region.positions.end, region.shards.begin, region.shards.end};
}

Region read(const wire::Region& region) {
  return {{region.first_plane(), region.end_plane()},
          {region.first_position(), region.end_position()},
          {region.first_shard(), region.end_shard()}};
}

auto write(Builder& builder, const Load& load) {
  return wire::CreateLoad(builder, load.is_ready, load.page_tokens, load.pages_free,
                          load.requests_waiting, load.requests_running, load.prompt_tokens,
                          load.others_tokens);
}

Load read(const wire::Load* load) {
  if (!load) return {};
  return {load->ready(),
          load->page_tokens(),
          load->pages_free(),
          load->requests_waiting(),
          load->requests_running(),
          load->prompt_tokens(),
          load->others_tokens()};
}

auto write(Builder& builder, const Hello& hello) {
  std::vector<flatbuffers::Offset<wire::Field>> fields;
  fields.reserve(hello.identity.fields.size());
  for (const auto& [name, value] : hello.identity.fields) {
    fields.push_back(wire::CreateFieldDirect(builder, name.c_str(), value.c_str()));
  }
  const Identity& identity = hello.identity;
  std::vector<flatbuffers::Offset<flatbuffers::String>> transports;
  transports.reserve(identity.transports.size());
  for (const auto& transport : identity.transports) {
    transports.push_back(builder.CreateString(transport.name));
  }
  return wire::CreateHelloDirect(builder, identity.oldest_protocol, identity.newest_protocol,
                                 &fields, identity.arithmetic.c_str(), to_ms(hello.timeout),
                                 identity.context_tokens, identity.pool_tokens, &transports,
                                 identity.trusted_fabric, identity.host.c_str(),
                                 write(builder, hello.load));
}

Result<Any> read(const wire::Hello& hello) {
  Identity identity{.oldest_protocol = hello.oldest_protocol(),
                    .newest_protocol = hello.newest_protocol(),
                    .arithmetic = hello.arithmetic()->str(),
                    .context_tokens = hello.context_tokens(),
                    .pool_tokens = hello.pool_tokens(),
                    .trusted_fabric = hello.trusted_fabric(),
                    .host = flatbuffers::GetString(hello.host())};
  for (const wire::Field* field : *hello.fields()) {
    identity.fields.push_back({field->name()->str(), field->value()->str()});
  }
  if (const auto* names = hello.transports()) {
    if (names->size() > Identity::kMaxTransports) {
      return fail(Code::kProtocol, "a peer lists {} transports, but the limit is {}", names->size(),
                  Identity::kMaxTransports);
    }
    identity.transports.clear();
    for (const flatbuffers::String* name : *names) identity.transports.push_back({name->str()});
  }
  return Hello{std::move(identity), std::chrono::milliseconds(hello.timeout_ms()),
               read(hello.load())};
}

auto write(Builder& builder, const Heartbeat& heartbeat) {
  return wire::CreateHeartbeat(builder, write(builder, heartbeat.load));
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
  return wire::CreateRead(
      builder, flat::write(builder, request.ticket), static_cast<uint64_t>(request.id), &region,
      static_cast<uint64_t>(request.link), request.lane == Lane::kExpress, request.is_repeat);
}

Result<Any> read(const wire::Read& request) {
  KVSAFE_ASSIGN(const Ticket ticket, flat::read_ticket(*request.ticket()));
  return Read{ticket,
              ReadId{request.id()},
              read(*request.region()),
              LinkId{request.link()},
              request.express() ? Lane::kExpress : Lane::kBulk,
              request.repeat()};
}

auto write(Builder& builder, const Data& data) {
  const auto checksums = builder.CreateVector(data.checksums);
  return wire::CreateData(builder, static_cast<uint64_t>(data.id), checksums,
                          flat::write(builder, data.place), data.is_withdrawn);
}

Result<Any> read(const wire::Data& data) {
  return Data{ReadId{data.id()}, flat::read_vector(*data.checksums()),
              flat::read_bytes(data.place()), data.withdrawn()};
}

auto write(Builder& builder, const Release& release) {
  return wire::CreateRelease(builder, static_cast<uint64_t>(release.id));
}

auto write(Builder& builder, const Link& link) {
  const auto transport = builder.CreateString(link.transport);
  return wire::CreateLink(builder, static_cast<uint64_t>(link.link), transport,
                          flat::write(builder, link.request), link.reaches_pool);
}

Result<Any> read(const wire::Link& link) {
  return Link{LinkId{link.link()}, link.transport()->str(), flat::read_bytes(link.request()),
              link.reaches_pool()};
}

auto write(Builder& builder, const Linked& linked) {
  return wire::CreateLinked(builder, static_cast<uint64_t>(linked.link),
                            flat::write(builder, linked.answer),
                            linked.order == Order::kByPosition);
}

Result<Any> read(const wire::Linked& linked) {
  return Linked{LinkId{linked.link()}, flat::read_bytes(linked.answer()),
                linked.by_position() ? Order::kByPosition : Order::kCanonical};
}

auto write(Builder& builder, const Unlink& unlink) {
  return wire::CreateUnlinkDirect(builder, static_cast<uint64_t>(unlink.link),
                                  static_cast<int32_t>(unlink.why.code),
                                  unlink.why.message.c_str());
}

Result<Any> read(const wire::Unlink& unlink) {
  return Unlink{LinkId{unlink.link()}, flat::read_error(unlink.code(), *unlink.message())};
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
      return Heartbeat{read(envelope->body_as_Heartbeat()->load())};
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
    case wire::Body::Release:
      return Release{ReadId{envelope->body_as_Release()->id()}};
    case wire::Body::Link:
      return read(*envelope->body_as_Link());
    case wire::Body::Linked:
      return read(*envelope->body_as_Linked());
    case wire::Body::Unlink:
      return read(*envelope->body_as_Unlink());
    case wire::Body::NONE:
      break;
  }
  return fail(Code::kProtocol, "a message of type {} and {} bytes is not one that we know",
              static_cast<int>(envelope->body_type()), body.size());
}

}  // namespace kvsafe::message
