/*
 * A parser cuts one protocol's bytes into frames, and says what each does to a request. It sees no
 * times and no requests: requests/matchers/framed.c gathers split frames for it, skips what it need
 * not see, and does the pairing.
 *
 * A frame is any run of bytes that belongs to one request, or to none. The fewer the better.
 */
#pragma once

#include "model/flow.h"
#include "model/operation.h"

/* The most that a parser can ask to see of one frame. */
#define FRAME_SEEN_MAX (16 * KIB)
/* Its bytes go on until the connection ends. */
#define FRAME_ENDLESS UINT64_MAX

/* In a protocol that answers in order, the oldest request whose reply has not ended. */
struct awaited {
    uint64_t memo;    /* as its frames left it */
    const char *name; /* as shown: perhaps NULL or a stand-in */
};

/* Bytes from the start of a frame on. They may hold later frames too. */
struct frame_input {
    enum party from;
    const uint8_t *bytes;
    size_t size;   /* at least 1 */
    uint64_t sent; /* from there to the end of the read, send or datagram, seen or not */
    /* No more will be shown: the next bytes were not seen, or this is FRAME_SEEN_MAX. */
    bool is_cut;
    bool is_first; /* that this party has sent on the connection */
    bool is_udp;
    const struct awaited *awaited; /* NULL for none */
};

enum frame_flag {
    /* Without any of the next four, it is more of the request or reply that is under way. */
    FRAME_BEGINS = 1 << 0, /* a client's: it opens a request, and so ends the one before in order */
    FRAME_ENDS = 1 << 1,   /* the last of a request, or of its reply */
    FRAME_ASIDE = 1 << 2,  /* it is no request's: a ping, a window update, a goodbye */
    FRAME_RESETS = 1 << 3, /* either party gives the request up; the size may be 0 */
    /* The request gets no reply. A server's frame, of size 0, says so of the awaited one. */
    FRAME_NO_REPLY = 1 << 4,
    /* With FRAME_BEGINS: if one with this id and memo is open, this only asks again. */
    FRAME_MAY_REPEAT = 1 << 5,
    /* After it, both parties speak something else, as after an upgrade. */
    FRAME_LEAVES = 1 << 6,
    /* With FRAME_LEAVES: what follows is multiplexed, so turns would be false. */
    FRAME_MULTIPLEXES = 1 << 7,
    /* Like FRAME_ASIDE, but the program's own data, as an event is: it is timed, unpaired. */
    FRAME_PUSHES = 1 << 8,
    FRAME_ENCRYPTS = 1 << 9, /* with FRAME_LEAVES: what follows cannot be read */
    /* A client's: it shows that the awaited reply has ended. */
    FRAME_FOLLOWS_REPLY = 1 << 10,
    /* Other protocols have such requests too, so only a reply shows that it is this one. */
    FRAME_PROVES_NOTHING = 1 << 11,
};

/* Not terminated. It must last until the parser's next call. */
struct frame_text {
    const char *start;
    size_t length;
};

/* The parser gets it zeroed. What it leaves at zero, it leaves as the request has it. */
struct frame {
    uint64_t size;  /* may exceed the input, and the rest is then skipped */
    uint64_t id;    /* of its request, where replies come in any order */
    uint64_t memo;  /* what the parser needs to know of the request when the reply comes */
    unsigned flags; /* enum frame_flag */

    /* These reach recordings, so they must hold none of the users' data. */
    struct frame_text name, status;
    /* Follows the name, without its query. It may hold anything: naming.h makes a route of it. */
    struct frame_text path;
    bool is_path_cut;        /* its end was not seen */
    uint8_t protocol;        /* if not the parser's own */
    uint8_t operation_flags; /* enum operation_flag, to add */
    struct trace_context trace;
    /* It reads what follows this frame. The awaited request stays open, with the id 1. */
    const struct parser *successor;
};

enum parsed {
    PARSED_BAD,   /* not this protocol, or past one of its limits */
    PARSED_SHORT, /* it takes more bytes to say, and nothing in the state has changed */
    PARSED_OK,
};

struct parser {
    enum protocol protocol;
    bool answers_by_id; /* or else in order */
    bool takes_udp, has_replies_like_requests;
    size_t state_size; /* of zeroed memory for each connection */
    /*
     * Whether these bytes, which begin a read or write on a connection of unknown protocol, are
     * surely this one's. It may be older than the trace. Random bytes must never pass.
     */
    enum parsed (*recognise)(const struct frame_input *input);
    /* PARSED_SHORT for input that is cut loses the framing. */
    enum parsed (*parse)(void *state, const struct frame_input *input, struct frame *frame);
    /*
     * After bytes were missed, or on an old connection: whether a frame starts at these, which
     * begin a read or write. If so, it makes the state ready for that party's frames. A protocol
     * that answers in order is asked only about the client, and makes ready for both.
     */
    enum parsed (*resume)(void *state, const struct frame_input *input);
    void (*clean_up)(void *state); /* may be NULL */
};

/* In the order in which they are tried, and then NULL. */
extern const struct parser *const all_parsers[];
