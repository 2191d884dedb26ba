/*
 * Judges each message against its operation's baseline, or its service's. The result depends on the
 * messages alone, never on when they are handed in, so a recording replays to the same verdicts.
 */
#pragma once

#include "analysis/chain.h"
#include "analysis/rule.h"
#include "analysis/services.h"
#include "analysis/shift.h"

struct judged {
    const struct message *message;
    uint64_t number;         /* counted from 1 */
    struct service *service; /* do not keep it: a later message may displace it */
    int64_t threshold_ns;
    const struct profile *normal;  /* what it was judged against */
    const struct verdict *verdict; /* NULL unless it is a spike, which a guessed message never is */
    const struct chains *chains;   /* for the numbers of the messages that it refers to */
    uint64_t operation_key;        /* as from operation_key() */
    bool is_by_operation;          /* it was judged against its operation, not its service */
    int64_t service_threshold_ns;  /* then, what a rare operation's threshold was */
};

struct judge_listener {
    void (*message)(void *context, const struct judged *judged);
    void (*shift)(void *context, const struct shift *shift);
    void *context;
};

struct judge;

/* `services` is the table to fill, as a rule a summary's. With NULL, the judge keeps its own. */
struct judge *judge_new(const struct rule *rule, struct services *services,
                        struct judge_listener listener);
void judge_free(struct judge *judge);
/*
 * The listener hears of messages in the order given, but a service's first block waits, up to a
 * second of message time, to be judged against itself; so may a new operation's. Returns false once
 * this one is known to be no spike.
 */
bool judge_message(struct judge *judge, const struct message *message);
/* A look ahead that changes nothing: false if the message would be no spike if given now. */
bool judge_may_be_spike(struct judge *judge, const struct message *message);
/* No shift that is yet to be found starts before both this and every later message. */
int64_t judge_earliest_shift(const struct judge *judge);
/* Ends the wait of first blocks as a message at `now_ns` would, though none came. */
void judge_pass_time(struct judge *judge, int64_t now_ns);
/* Judges whatever still waits. Messages after this are of another run, and get new baselines. */
void judge_finish(struct judge *judge);
/* Whether memory ran out, so that some message went unjudged. */
bool judge_failed(const struct judge *judge);
