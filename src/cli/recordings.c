#include "cli/recordings.h"

#include <sys/stat.h>

#include "analysis/join.h"

int recordings_open(const char *path, struct reading *reading, struct error *err)
{
    bool is_stdin = strcmp(path, "-") == 0;
    reading->title = is_stdin ? "standard input" : path;
    reading->file = is_stdin ? stdin : fopen(path, "rb");
    if (reading->file)
        return 0;
    int code = last_error();
    return fail(err, code, "cannot open %s: %s; check the path", path, strerror(-code));
}

void recordings_close(struct reading *reading)
{
    if (reading->file && reading->file != stdin)
        fclose(reading->file);
    reading->file = NULL;
}

int recordings_read(const char *path, struct reading reading, struct error *err)
{
    int code = recordings_open(path, &reading, err);
    if (!code)
        code = recording_read(&reading, err);
    recordings_close(&reading);
    return code;
}

bool recordings_is_file(const char *path)
{
    struct stat status;
    return strcmp(path, "-") != 0 && stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

int recordings_make_rewindable(struct reading *reading, struct error *err)
{
    if (fseek(reading->file, 0, SEEK_SET) == 0)
        return 0;
    FILE *copy = tmpfile();
    char chunk[16384];
    for (size_t size; copy && (size = fread(chunk, 1, sizeof(chunk), reading->file)) > 0;)
        if (fwrite(chunk, 1, size, copy) != size)
            break;
    int code = !copy || ferror(reading->file) || ferror(copy) || fflush(copy) ? last_error() : 0;
    recordings_close(reading);
    reading->file = copy;
    return code ? fail(err, code, "cannot copy %s to a temporary file: %s; save it and name that",
                       reading->title, strerror(-code))
                : 0;
}

/* One of the two recordings that might join. */
struct member {
    struct reading reading;
    struct join_sample *sample;
    struct member *other;
    bool has_messages, is_ping;
};

static void on_first_look(void *context, const struct record *record)
{
    struct member *member = context;
    if (record->type != RECORD_MESSAGE)
        return;
    member->has_messages = true;
    member->is_ping = record->message->origin.kind == KIND_ROUNDTRIP;
    join_sample_add(member->sample, record->message);
}

static void on_second_look(void *context, const struct record *record)
{
    struct member *member = context;
    if (record->type != RECORD_MESSAGE)
        return;
    join_sample_match(member->sample, record->message, true);
    join_sample_match(member->other->sample, record->message, false);
}

/* Whatever is wrong with the file is said by the reading that counts. */
static bool look(struct member *member, void (*put)(void *context, const struct record *record))
{
    struct reader *reader;
    struct error ignored;
    member->reading.sink = (struct sink){put, member};
    rewind(member->reading.file);
    if (recording_open(&member->reading, &reader, &ignored) != 0)
        return false;
    while (!member->is_ping && recording_step(reader))
        continue;
    return recording_close(reader, &ignored) == 0;
}

/* A pipe can be read only once, so it is not even opened. */
static bool meet(struct member *member, const char *path)
{
    return recordings_is_file(path) &&
           recordings_open(path, &member->reading, &(struct error){""}) == 0 &&
           (member->sample = join_sample_new()) != NULL && look(member, on_first_look);
}

static bool has_calls(const struct member *member)
{
    return join_sample_calls(member->sample) > 0;
}

static bool has_served(const struct member *member)
{
    return join_sample_served(member->sample) > 0;
}

/* Two runs of one program, or two traces that each saw both ends, are meant to be pooled. */
static bool are_alike(const struct member *a, const struct member *b)
{
    if (has_calls(a) != has_calls(b) || has_served(a) != has_served(b))
        return false;
    return !has_calls(a) || !has_served(a) ||
           (join_sample_own_matches(a->sample) && join_sample_own_matches(b->sample));
}

static void explain_no_join(const struct member *a, const struct member *b, const struct sink *sink)
{
    if (!a->has_messages || !b->has_messages)
        sink_note(sink, NOTE_WARNING, "%s has no messages, so there is nothing to join",
                  (a->has_messages ? b : a)->reading.title);
    else
        sink_note(sink, NOTE_WARNING,
                  "%s and %s share no TCP request, so they are pooled, not joined; to join "
                  "them, trace both ends at the same time, with no proxy between",
                  a->reading.title, b->reading.title);
}

/* The member with more of its calls served by the other; NULL if neither has any. */
static struct member *find_client(struct member members[2], const struct reading *reading)
{
    uint64_t answered[2];
    for (size_t i = 0; i < 2; i++)
        if (has_served(&members[i]) && has_calls(members[i].other))
            look(&members[i], on_second_look);
    bool alike = are_alike(&members[0], &members[1]);
    for (size_t i = 0; i < 2; i++)
        answered[i] = join_sample_finish(members[i].sample, has_calls(members[i].other));
    if (answered[0] || answered[1])
        return &members[answered[1] > answered[0]];
    if (!alike && !(reading->should_stop && reading->should_stop()))
        explain_no_join(&members[0], &members[1], &reading->sink);
    return NULL;
}

/* One recording of a join. All but the first tier have one client. */
struct tier {
    struct reading reading;
    struct reader *reader;
    struct tier *client;
    struct join_sample *calls; /* its client's */
    struct join *join;
};

static bool step(void *tier)
{
    return recording_step(((struct tier *)tier)->reader);
}

static bool is_downstream(const struct tier *tier, const struct tier *of)
{
    while (tier && tier != of)
        tier = tier->client;
    return tier != NULL;
}

/* Returns whether one of the two became the other's client. */
static bool pair_up(struct tier *a, struct tier *b, const struct reading *reading)
{
    struct member members[2] = {{.reading = *reading, .other = &members[1]},
                                {.reading = *reading, .other = &members[0]}};
    struct member *found =
        meet(&members[0], a->reading.title) && meet(&members[1], b->reading.title)
            ? find_client(members, reading)
            : NULL;
    struct tier *client = found == members ? a : b, *server = found == members ? b : a;
    bool pairs = found && !server->client && !is_downstream(client, server);
    if (pairs) {
        server->client = client;
        server->calls = found->sample;
        found->sample = NULL;
    }
    for (size_t i = 0; i < 2; i++) {
        recordings_close(&members[i].reading);
        join_sample_free(members[i].sample);
    }
    return pairs;
}

/* Lists every client before its servers. */
static void put_in_order(struct tier *tiers, size_t count, struct tier **order)
{
    size_t listed = 0;
    for (size_t at = 0; at <= listed && listed < count; at++)
        for (size_t i = 0; i < count; i++)
            if (tiers[i].client == (at ? order[at - 1] : NULL))
                order[listed++] = &tiers[i];
}

/* A tier's records pass through the join with each of its servers, and then to its client's. */
static int connect_tier(struct tier *tier, uint8_t place, struct join_counts *counts,
                        struct error *err)
{
    struct reading *client = &tier->client->reading;
    *counts = (struct join_counts){.client = client->title, .server = tier->reading.title};
    tier->join =
        join_new(&(struct join_setup){tier->calls, step, tier, client->sink, counts, place});
    client->sink = (struct sink){join_client_record, tier->join};
    tier->reading.sink = (struct sink){join_server_record, tier->join};
    return tier->join ? 0 : fail_memory(err);
}

static int join_tiers(struct tier **order, size_t count, struct join_counts *counts,
                      struct error *err)
{
    int code = 0;
    for (size_t i = 0; i < count && !code; i++) {
        code = recordings_open(order[i]->reading.title, &order[i]->reading, err);
        if (!code && i > 0)
            code = connect_tier(order[i], (uint8_t)(i - 1), &counts[i - 1], err);
    }
    for (size_t i = count - 1; i > 0 && !code; i--)
        code = recording_open(&order[i]->reading, &order[i]->reader, err);
    bool began = !code;
    if (began)
        code = recording_read(&order[0]->reading, err);
    for (size_t i = 1; i < count; i++) {
        if (began && !join_finish(order[i]->join))
            code = fail_memory(err);
        struct error *first_err = code ? &(struct error){""} : err;
        int closing = order[i]->reader ? recording_close(order[i]->reader, first_err) : 0;
        code = code ? code : closing;
    }
    return code;
}

static void drop_record(void *context, const struct record *record)
{
    (void)context;
    (void)record;
}

int recordings_join(const char *const *paths, size_t count, const struct reading *reading,
                    struct join_counts counts[JOINS_MAX], struct error *err)
{
    if (count < 2 || count > JOINS_MAX + 1)
        return 0;
    struct tier tiers[JOINS_MAX + 1], *order[JOINS_MAX + 1];
    /* Of three tiers, the first and the last are not meant to share a request. */
    struct reading trial = *reading;
    trial.sink = count > 2 ? (struct sink){drop_record, NULL} : reading->sink;
    size_t pairs = 0;
    for (size_t i = 0; i < count; i++) {
        tiers[i] = (struct tier){.reading = *reading};
        tiers[i].reading.title = paths[i];
        for (size_t before = 0; before < i; before++)
            pairs += pair_up(&tiers[before], &tiers[i], &trial);
    }
    int code = 0;
    if (pairs == count - 1) {
        put_in_order(tiers, count, order);
        code = join_tiers(order, count, counts, err);
    } else if (pairs) {
        sink_note(&reading->sink, NOTE_WARNING,
                  "the recordings are pooled, not joined, since only some share TCP requests; name "
                  "one client, and the tiers behind it");
    }
    for (size_t i = 0; i < count; i++) {
        join_free(tiers[i].join);
        join_sample_free(tiers[i].calls);
        recordings_close(&tiers[i].reading);
    }
    return code;
}
