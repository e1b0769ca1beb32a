/*
 * One ticket's transfer, from the offer and the pull until both nodes have reused the pages.
 * `./dev spin` checks every order of events, and then the broken variants in variants.toml.
 *
 *   Here                       In lib/
 *   pin, unpin                 pool/holding.cc: the owners of a Holding, and its destructor
 *   send, disconnect           transfer/peers.cc
 *   offers_*                   transfer/offers.cc
 *   pulls_*                    transfer/pulls.cc
 *   stream_*                   transfer/stream_transport.cc
 *   arrival_*                  pool/arrival.cc
 *   prefill_*                  prefill/prefill_scheduler.cc
 *   handoffs_*                 decode/handoffs.cc
 *   chunk, piece               serving/batcher.cc, pool/seal.cc, and the work of pool/memory.h
 *   *_host, unless `handoff`   node/endpoint.cc
 *
 * An atomic block is one task of a node's loop, or one access to a page. A chunk is one page, one
 * seal and one read. Checksums never collide, and the wall clock never goes back. A hand-off begins
 * after Start, with the prompt in the prefill node's line.
 */

#define CHUNKS 2

/* ---- Properties ------------------------------------------------------------------------------ */

/* Spin itself checks one more, NoDeadlock: each host that starts its half hears of its end. */
mtype = {
  Lifetime,   /* No page is reused while something can still write or read it. */
  Integrity,  /* Pages become readable only if all hold this request's KV, and the pull finishes. */
  Verified,   /* The source finishes only if the destination has verified everything. */
  OneEnd,     /* Neither side reports a second end state. */
  NoLeak,     /* Every page comes back. */
  SingleUse,  /* A ticket admits one pull. */
  InStep      /* No order of events makes a node take its peer's message for a protocol error. */
};

#ifdef ONLY
#define check(property, condition) assert(property != ONLY || (condition))
#else
#define check(property, condition) assert(condition)
#endif

/* ---- The setting, which is chosen at the start of a run -------------------------------------- */

#define SRC 0
#define DST 1
#define RIVAL 2 /* Another destination, or the same one on a new connection. */
#define NOBODY 3

bool handoff; /* The serving layer drives the transfer. Otherwise two hosts do, given a ticket. */

/* A run has at most one of these, besides any number of the faults at the end of this file. */
mtype = {
  NoMishap,
  FlippedBit,    /* A chunk is damaged on its way. */
  ShortSender,   /* The source says that its first chunk is the last. */
  WrongRequest,  /* The offer is another request's. */
  SharedTicket   /* A rival pulls the same ticket, and gives up. */
};
mtype mishap;

hidden byte i;
#define each_chunk for (i : 0 .. CHUNKS - 1)

/* ---- Pools ----------------------------------------------------------------------------------- */

/* Whose KV a page holds. The first two also serve as the requests' bindings. */
mtype = { Ours, Theirs, Junk };
#define offer_binding (mishap == WrongRequest -> Theirs : Ours)
#define checksum(binding, bytes) ((binding) * 3 + (bytes))

mtype pages[2 * CHUNKS] = Junk; /* What the last owner left. */
#define page(side, index) pages[(side) * CHUNKS + (index)]

byte pins[2]; /* The lease counts as one. */
bool leased[2];
bool reused[2];

inline pin(side) { pins[side]++ }

/* The next owner takes the pages the moment that the last pin goes, which is the worst case. */
inline unpin(side) {
  pins[side]--;
  reused[side] = reused[side] || pins[side] == 0
}

inline take_lease(side) {
  leased[side] = true;
  pin(side)
}

inline drop_lease(side) {
  if
  :: leased[side] -> leased[side] = false; unpin(side)
  :: else
  fi
}

/* ---- The connection -------------------------------------------------------------------------- */

mtype = { Ready, Abort, Pull, Offered, Read, Data, End };

/*
 * A message is its kind, a chunk, a value and a checksum. The value is Offered's `last`, Data's
 * bytes or End's result. There is room for all that one side can ever send, so no send blocks.
 */
chan inbox[2] = [2 * CHUNKS + 3] of { mtype, byte, byte, byte };
bool dialled, broken;
bool knows_broken[2]; /* Each side learns in its own time, before or after what was in flight. */

inline send(to, kind, index, value, sum) {
  if
  :: to <= DST && !broken ->
     assert(len(inbox[to]) < 2 * CHUNKS + 3);
     inbox[to] ! kind(index, value, sum)
  :: else
  fi
}

inline disconnect(side) {
  knows_broken[side] = true;
  do
  :: inbox[side] ? _, _, _, _
  :: empty(inbox[side]) -> break
  od
}

/* ---- End states ------------------------------------------------------------------------------ */

mtype = { Finished, Failed }; /* Failed stands for cancelled and rejected too. */
mtype outcome[2]; /* Zero until the side has ended. */
bool has_request[2]; /* In a hand-off: the entry in PrefillScheduler, and that in Handoffs. */
bool readable;

inline report(side, result) {
  check(OneEnd, !outcome[side]);
  check(Verified, side == DST || result == Failed || readable);
  outcome[side] = result;
  drop_lease(side)
}

inline end_request(side, result) {
  has_request[side] = false;
  if
  :: result == Failed -> send(1 - side, Abort, 0, 0, 0)
  :: else
  fi;
  report(side, result)
}

/* The completion that Offers::open or Pulls::open was given. */
inline done(side, result) {
  if
  :: !handoff -> report(side, result)
  :: has_request[side] -> end_request(side, result)
  :: else
  fi
}

/* ---- The source ------------------------------------------------------------------------------ */

bool offer;
byte reader = NOBODY;
bool spent, expired;
bool sealed[CHUNKS]; /* The offer holds this seal, and so its pin. */
byte offered_count, unread_count;
bool gathering[CHUNKS];
bool was_pulled; /* Only for SingleUse. */

#define has_transfer (offer || reader != NOBODY)
#define have_met (offer && reader != NOBODY)
#define offers_find_or_add (has_transfer || !(spent || expired))

inline offers_end(result) {
  spent = true;
  reader = NOBODY;
  offered_count = 0;
  unread_count = 0;
  each_chunk {
    if
    :: sealed[i] -> sealed[i] = false; unpin(SRC)
    :: else
    fi
  }
  if
  :: offer -> offer = false; done(SRC, result)
  :: else
  fi
}

inline offers_abort() {
  if
  :: offers_find_or_add -> send(reader, End, 0, Failed, 0); offers_end(Failed)
  :: else
  fi
}

inline offers_announce(index) {
  offered_count++;
  unread_count++;
  send(reader, Offered, index, (offered_count == CHUNKS || mishap == ShortSender), 0)
}

inline offers_meet() {
  if
  :: have_met && offer_binding != Ours -> offers_abort()
  :: have_met && offer_binding == Ours ->
     each_chunk {
       if
       :: sealed[i] -> offers_announce(i)
       :: else
       fi
     }
  :: else
  fi
}

inline offers_open() {
  if
  :: offers_find_or_add -> offer = true; offers_meet()
  :: else -> done(SRC, Failed)
  fi
}

inline offers_add(index) {
  if
  :: offer ->
     sealed[index] = true;
     if
     :: have_met -> offers_announce(index)
     :: else
     fi
  :: else -> unpin(SRC)
  fi
}

inline offers_on_pull(peer) {
  if
  :: offers_find_or_add && reader == NOBODY ->
     check(SingleUse, !was_pulled);
     was_pulled = true;
     reader = peer;
     offers_meet()
  :: else -> send(peer, End, 0, Failed, 0)
  fi
}

inline offers_on_end(peer, result) {
  if
  :: offers_find_or_add && (reader == NOBODY || reader == peer) ->
     check(InStep, result == Failed || (have_met && offered_count == CHUNKS && unread_count == 0));
     offers_end(result)
  :: else
  fi
}

inline stream_on_read(index) {
  if
  :: has_transfer ->
     check(InStep, reader == DST && sealed[index] && unread_count > 0);
     unread_count--;
     pin(SRC);
     gathering[index] = true
  :: else /* The End that says why is already on its way. */
  fi
}

inline prefill_fail() {
  if
  :: has_request[SRC] && offer -> end_request(SRC, Failed); offers_abort()
  :: has_request[SRC] && !offer -> end_request(SRC, Failed)
  :: else
  fi
}

inline source_loses_peer() {
  disconnect(SRC);
  if
  :: reader == DST -> offers_end(Failed)
  :: else
  fi;
  prefill_fail()
}

proctype source_loop() {
  byte index, value;
end:
  do
  :: atomic {
       if
       :: inbox[SRC] ? Pull(_, _, _) -> offers_on_pull(DST)
       :: inbox[SRC] ? Read(index, _, _) -> stream_on_read(index)
       :: inbox[SRC] ? End(_, value, _) -> offers_on_end(DST, value)
       :: inbox[SRC] ? Abort(_, _, _) -> prefill_fail()
       :: broken && !knows_broken[SRC] -> source_loses_peer()
       fi;
       index = 0; value = 0
     }
  od
}

byte sealing_count; /* The host needs its lease until it has begun the last seal. */

/* One page of the source. Its work, once begun, goes on whatever becomes of the request. */
proctype chunk(byte index) {
  mtype bytes;
  byte sum;
end_compute:
  atomic { offer -> pin(SRC) }
  atomic { /* The kernel. */
    check(Lifetime, !reused[SRC]);
    page(SRC, index) = offer_binding;
    unpin(SRC)
  }
end_seal:
  atomic { offer -> pin(SRC); sealing_count++ }
  atomic { /* Memory::digest. */
    check(Lifetime, !reused[SRC]);
    sum = checksum(offer_binding, page(SRC, index))
  }
  atomic { offers_add(index) }
end_gather:
  atomic { /* Memory::gather. */
    gathering[index] ->
    check(Lifetime, !reused[SRC]);
    bytes = (mishap == FlippedBit && index == 0 -> Junk : page(SRC, index));
    unpin(SRC)
  }
  atomic { send(DST, Data, index, bytes, sum) }
}

proctype source_host() {
  atomic {
    if
    :: has_request[SRC] -> take_lease(SRC); send(DST, Ready, 0, 0, 0); offers_open()
    :: handoff && !has_request[SRC] /* It ended in line. */
    :: !handoff -> take_lease(SRC); offers_open()
    :: !handoff -> offers_abort(); outcome[SRC] = Failed /* It refuses the ticket. */
    :: !handoff -> outcome[SRC] = Failed /* It never comes. */
    fi
  }
}

/*
 * Expiry is the one timer that progress may rely on, since the other side may never come. Nothing
 * looks at it between the meeting and the end.
 */
proctype clock() {
end:
  atomic {
    (!handoff || offer || spent) && !have_met ->
    if
    :: has_transfer -> offers_abort()
    :: else
    fi;
    expired = true;
    spent = false
  }
}

proctype rival() {
  atomic { offers_on_pull(RIVAL) }
  atomic { offers_on_end(RIVAL, Failed) }
}

/* ---- The destination ------------------------------------------------------------------------- */

bool pulling, offered_all;
bool unread[CHUNKS], awaited[CHUNKS], verified[CHUNKS];
byte unread_pieces, pieces_in_flight, verified_count;
mtype payload[CHUNKS]; /* Zero until it has arrived. */
byte their_sum[CHUNKS];

inline stream_read(index) {
  pin(DST);
  awaited[index] = true;
  send(SRC, Read, index, 0, 0)
}

inline stream_on_data(index, bytes, sum) {
  if
  :: awaited[index] -> awaited[index] = false; payload[index] = bytes; their_sum[index] = sum
  :: else /* It was fenced. */
  fi
}

inline stream_fence() {
  each_chunk {
    if
    :: awaited[i] -> awaited[i] = false; unpin(DST)
    :: else
    fi
  }
}

inline arrival_commit() {
  if
  :: verified_count == CHUNKS ->
     each_chunk { check(Integrity, page(DST, i) == Ours) }
     readable = true
  :: else
  fi
}

/* The pull takes over the write pin. */
inline pulls_open() {
  pulling = true;
  send(SRC, Pull, 0, 0, 0)
}

inline pulls_end(result) {
  pulling = false;
  if
  :: pieces_in_flight > 0 -> stream_fence()
  :: else
  fi;
  unpin(DST);
  done(DST, result)
}

inline pulls_abort() {
  send(SRC, End, 0, Failed, 0);
  pulls_end(Failed)
}

inline pulls_on_offered(index, last) {
  if
  :: pulling && offered_all -> pulls_abort()
  :: pulling && !offered_all -> offered_all = last; unread[index] = true; unread_pieces++
  :: else
  fi
}

inline pulls_on_end() {
  if
  :: pulling -> pulls_end(Failed)
  :: else
  fi
}

inline pulls_on_verified(matched) {
  if
  :: pulling && !matched -> pulls_abort()
  :: pulling && matched ->
     pieces_in_flight--;
     if
     :: offered_all && unread_pieces == 0 && pieces_in_flight == 0 ->
        arrival_commit();
        send(SRC, End, 0, (readable -> Finished : Failed), 0);
        pulls_end((readable -> Finished : Failed))
     :: else
     fi
  :: else /* A late completion changes nothing. */
  fi
}

inline handoffs_on_ready() {
  if
  :: has_request[DST] -> pulls_open()
  :: else
  fi
}

inline handoffs_abandon() {
  if
  :: has_request[DST] && pulling -> end_request(DST, Failed); pulls_abort()
  :: has_request[DST] && !pulling -> unpin(DST); end_request(DST, Failed)
  :: else
  fi
}

inline destination_loses_peer() {
  disconnect(DST);
  pulls_on_end();
  handoffs_abandon()
}

proctype destination_loop() {
  byte index, value, sum;
end:
  do
  :: atomic {
       if
       :: inbox[DST] ? Ready(_, _, _) -> handoffs_on_ready()
       :: inbox[DST] ? Offered(index, value, _) -> pulls_on_offered(index, value)
       :: inbox[DST] ? Data(index, value, sum) -> stream_on_data(index, value, sum)
       :: inbox[DST] ? End(_, _, _) -> pulls_on_end()
       :: inbox[DST] ? Abort(_, _, _) -> handoffs_abandon()
       :: broken && !knows_broken[DST] -> destination_loses_peer()
       fi;
       index = 0; value = 0; sum = 0
     }
  od
}

/* One page of the destination. Its copy and its digest cannot be recalled either. */
proctype piece(byte index) {
  bool matched;
end_window:
  atomic { pulling && unread[index] -> unread_pieces--; pieces_in_flight++; stream_read(index) }
end_scatter:
  atomic { /* Memory::scatter. */
    payload[index] ->
    check(Lifetime, !reused[DST]);
    page(DST, index) = payload[index];
    unpin(DST)
  }
end_verify:
  atomic { pulling -> pin(DST) }
  atomic { /* Memory::digest, and Arrival::compare. */
    check(Lifetime, !reused[DST]);
    matched = (checksum(Ours, page(DST, index)) == their_sum[index]);
    verified_count = verified_count + matched;
    unpin(DST)
  }
  atomic { pulls_on_verified(matched) }
}

proctype destination_host() {
  atomic {
    if
    :: dialled = true; take_lease(DST); pin(DST); pulls_open()
    :: dialled = true; send(SRC, End, 0, Failed, 0); outcome[DST] = Failed /* It refuses. */
    :: outcome[DST] = Failed /* It never comes. */
    fi
  }
}

/* ---- Faults ---------------------------------------------------------------------------------- */

/*
 * A cancel, a deadline, a stall and a failed copy all take the same path. Faults may stop at any
 * time, so that none of them can hide a deadlock by ending it.
 */
proctype faults() {
  do
  :: atomic { offer -> offers_abort() }
  :: atomic { pulling -> pulls_abort() }
  :: atomic { has_request[SRC] -> prefill_fail() }
  :: atomic { has_request[DST] -> handoffs_abandon() }
  :: atomic { dialled && !broken -> broken = true }
  :: atomic { !handoff && leased[SRC] && sealing_count == CHUNKS -> drop_lease(SRC) }
  :: atomic { !handoff && leased[DST] -> drop_lease(DST) }
  :: break
  od;
end:
  false /* It stays, since the exits of processes would only add states. */
}

init {
  atomic {
    if
    :: handoff = false; run destination_host()
    :: handoff = true;
       dialled = true; has_request[SRC] = true; has_request[DST] = true;
       take_lease(DST); pin(DST)
    fi;
    if
    :: mishap = WrongRequest
    :: mishap = NoMishap
    :: mishap = ShortSender
    :: mishap = FlippedBit
    :: !handoff -> mishap = SharedTicket; run rival()
    fi;
    run source_host(); run source_loop(); run destination_loop(); run clock();
    each_chunk { run chunk(i); run piece(i) }
    run faults()
  }
  atomic { /* Once nothing more can happen. To be stuck here is a deadlock. */
    timeout && outcome[SRC] && outcome[DST] ->
    check(NoLeak, pins[SRC] == 0 && pins[DST] == 0);
    check(Integrity, readable == (outcome[DST] == Finished))
  }
}
