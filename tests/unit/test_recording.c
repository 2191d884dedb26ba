/* The recording format: round trips, cuts, damage, and files from other releases. */
#include "support.h"

#include <unistd.h>

#include "base/os.h"
#include "outputs/csv.h"
#include "outputs/json.h"
#include "outputs/line.h"
#include "outputs/live.h"
#include "outputs/report.h"
#include "store/format.h"
#include "store/reader.h"
#include "store/writer.h"

static void random_endpoint(uint64_t *seed, struct endpoint *endpoint)
{
    if (random_chance(seed, 20))
        return;
    endpoint->ip_version = random_chance(seed, 50) ? 4 : 6;
    endpoint->port = (uint16_t)random_next(seed);
    for (size_t i = 0; i < (endpoint->ip_version == 4 ? 4U : 16U); i++)
        endpoint->address[i] = (uint8_t)random_wide(seed, 8);
}

static void add_links(uint64_t *seed, struct evidence *evidence, int64_t index)
{
    static const char *const stacks[] = {NULL, "main", "a\x1b[2J\n\nmain\n"};
    evidence->reason = (uint8_t)random_below(seed, REASON_COUNT);
    evidence->cause =
        (uint8_t)(evidence->reason ? reason_info(evidence->reason)->cause : CAUSE_UPSTREAM);
    evidence->flags |= random_chance(seed, 50) ? EVIDENCE_INHERITED : 0;
    evidence->other = (uint64_t)random_below(seed, index / 6 + 2) * 6;
    evidence->stack = stacks[random_below(seed, 3)];
    evidence->workers = (uint32_t)random_wide(seed, 32);
    if (evidence->reason == REASON_LOCK)
        evidence->holder = (struct lock_holder){"d\x1b",     stacks[2],       7, 8, CAUSE_APP_SLEEP,
                                                REASON_DISK, {"fsync\x1b", 9}};
}

/* Message `index` of every test file. It starts at a time that gives the index back. */
static void numbered_message(struct message *message, int64_t index)
{
    static const char *const names[] = {NULL, "", "redis", "a \"b\",\n\x1b[2J\xff", "µ"};
    uint64_t seed = (uint64_t)index, origin_seed = (uint64_t)random_wide(&seed, 12);
    message_reset(message);
    message->origin.service = names[random_below(&origin_seed, 5)];
    message->origin.kind = (uint32_t)random_below(&origin_seed, KIND_COUNT);
    message->origin.pid = (uint32_t)random_wide(&origin_seed, 32);
    message->origin.tid = (uint32_t)random_wide(&origin_seed, 32);
    message->origin.flow.transport = (uint32_t)random_below(&origin_seed, TRANSPORT_COUNT);
    random_endpoint(&origin_seed, &message->origin.flow.local);
    random_endpoint(&origin_seed, &message->origin.flow.remote);
    message->start_ns = index << 32 | random_wide(&seed, 32);
    message->bound_ns = random_wide(&seed, 20);
    message->sequence = (uint64_t)random_wide(&seed, 3) << 63 | (uint64_t)random_wide(&seed, 63);
    message->bytes = (uint64_t)random_wide(&seed, 62);
    message->reply_bytes = (uint64_t)random_wide(&seed, 3);
    message->outcome = (uint8_t)random_below(&seed, OUTCOME_COUNT);
    message->link = (uint8_t)random_below(&seed, LINK_COUNT);
    message->flags = (uint8_t)random_below(&seed, 2);
    for (int64_t left = random_wide(&seed, 6); left > 0; left--) {
        uint64_t bits = random_next(&seed);
        message_add_stage(message, (struct stage){(uint8_t)(bits % STAGE_COUNT),
                                                  (uint8_t)((bits >> 8) % STAGE_COUNT),
                                                  (uint8_t)((bits >> 16) % SIDE_COUNT),
                                                  (uint8_t)(bits >> 61), random_wide(&seed, 46)});
    }
    for (int64_t left = message->stage_count ? random_wide(&seed, 5) : 0; left > 0; left--) {
        struct evidence evidence = {.cause = (uint8_t)random_below(&seed, CAUSE_COUNT)};
        evidence.flags = (uint8_t)random_below(&seed, 4);
        evidence.stage = (uint8_t)random_below(&seed, message->stage_count);
        evidence.cpu = (int32_t)random_wide(&seed, 12) - 1;
        evidence.tid = (uint32_t)random_wide(&seed, 32);
        evidence.ns = random_wide(&seed, 46);
        evidence.start_ns = message->start_ns - 1000 + random_wide(&seed, 30);
        evidence.end_ns = evidence.start_ns + random_wide(&seed, 30);
        evidence.culprit.name = names[random_below(&seed, 5)];
        evidence.culprit.pid = (uint32_t)random_wide(&seed, 32);
        if (random_chance(&seed, 30))
            add_links(&seed, &evidence, index);
        message_add_evidence(message, &evidence);
    }
    message->serial = index % 6 == 0 ? (uint64_t)index : 0;
    if (random_chance(&seed, 30))
        return;
    struct operation *operation = &message->operation;
    operation->name = names[random_below(&seed, 5)];
    operation->status = names[random_below(&seed, 5)];
    operation->protocol = (uint8_t)random_below(&seed, PROTOCOL_COUNT);
    operation->flags = (uint8_t)random_wide(&seed, 3);
    operation->trace.trace_id[index % 16] = (uint8_t)random_wide(&seed, 8);
    operation->trace.span_id[index % 8] = operation->trace.trace_id[index % 16];
    message->on_behalf_of = (uint64_t)random_wide(&seed, SERIAL_BITS);
}

static void check_evidence(const struct evidence *got, const struct evidence *put, bool notable)
{
    assert_true(got->cause == put->cause && got->stage == put->stage && got->ns == put->ns);
    assert_int_equal(got->other, put->other);
    if (!notable) {
        assert_int_equal(got->flags, put->flags | EVIDENCE_NO_WINDOW |
                                         (put->culprit.name ? EVIDENCE_NO_CULPRIT : 0));
        return;
    }
    assert_true(got->flags == put->flags && got->cpu == put->cpu && got->tid == put->tid);
    assert_true(got->start_ns == put->start_ns && got->end_ns == put->end_ns);
    assert_true(same_culprit(&got->culprit, &put->culprit));
    assert_true(got->reason == put->reason && got->workers == put->workers);
    assert_true(same_name(got->stack, put->stack));
    const struct lock_holder *holder = &got->holder;
    assert_true(holder->pid == put->holder.pid && holder->tid == put->holder.tid);
    assert_true(holder->cause == put->holder.cause && holder->reason == put->holder.reason);
    assert_true(same_name(holder->comm, put->holder.comm));
    assert_true(same_name(holder->stack, put->holder.stack));
    assert_true(same_culprit(&holder->culprit, &put->holder.culprit));
}

static bool is_notable(int64_t index)
{
    return index % 3 == 0;
}

static void check_unaltered(const struct message *got)
{
    struct message put;
    numbered_message(&put, got->start_ns >> 32);
    assert_true(same_name(got->origin.service, put.origin.service));
    put.origin.service = got->origin.service;
    assert_true(same_name(got->operation.name, put.operation.name));
    assert_true(same_name(got->operation.status, put.operation.status));
    put.operation.name = got->operation.name;
    put.operation.status = got->operation.status;
    assert_memory_equal(got, &put, offsetof(struct message, evidence_count) + 1);
    for (size_t i = 0; i < put.stage_count; i++) {
        assert_memory_equal(&got->stages[i], &put.stages[i], offsetof(struct stage, flags) + 1);
        assert_int_equal(got->stages[i].ns, put.stages[i].ns);
    }
    for (size_t i = 0; i < put.evidence_count; i++)
        check_evidence(&got->evidence[i], &put.evidence[i], is_notable(got->start_ns >> 32));
}

static struct buffer load(const char *path)
{
    struct buffer bytes = {0};
    FILE *file = must(fopen(path, "rb"));
    char chunk[4096];
    for (size_t size; (size = fread(chunk, 1, sizeof(chunk), file)) > 0;)
        buffer_add(&bytes, chunk, size);
    fclose(file);
    must(bytes.data);
    return bytes;
}

static void put_plainly(void *writer, const struct record *record)
{
    writer_put(writer, record, false);
}

static struct buffer record_messages(int64_t count)
{
    char path[] = "recording-XXXXXX";
    close(mkstemp(path));
    struct writer *writer = NULL;
    struct error err;
    assert_int_equal(writer_open(path, &writer, &err), 0);
    struct sink sink = {put_plainly, writer};
    sink_fact(&sink, FACT_TITLE, "a test");
    sink_clock(&sink, (struct clock_sample){5, 1000 * SECOND + 5, 20});
    sink_tally(&sink, (struct tally_window){TALLY_LOST, INT64_C(1) << 40, 1, 2});
    sink_note(&sink, NOTE_BLIND_SPOT, "no hardware stamps");
    for (int64_t i = 0; i < count; i++) {
        struct message message;
        numbered_message(&message, i);
        writer_put(writer, &(struct record){.type = RECORD_MESSAGE, .message = &message},
                   is_notable(i));
        /* Short blocks at first, and then blocks that end because they are full. */
        if (i < 200 && i % 8 == 7)
            assert_int_equal(writer_flush(writer, &err), 0);
    }
    assert_int_equal(writer_close(writer, &err), 0);
    struct buffer bytes = load(path);
    remove(path);
    return bytes;
}

enum scrutiny {
    COMPARE,
    RENDER
};

/* What reading a file gave. */
static struct replay {
    enum scrutiny scrutiny;
    int64_t messages, last_start_ns;
    struct names *names;
    struct judge *judge;
    struct summary summary;
    struct live live;
    struct buffer out;
    struct error err;
} replay;

static const struct terminal terminal = {&replay.out, false, 100};

static void on_judged(void *context, const struct judged *judged)
{
    summary_add_message(context, judged);
    json_message(&replay.out, judged, context);
    csv_message(&replay.out, judged, context);
    line_judged(&terminal, judged, 0);
    live_note(&replay.live, judged);
    assert_null(strchr(take_text(&replay.out), '\x1b'));
}

static void on_shift(void *context, const struct shift *shift)
{
    summary_add_shift(context, shift);
}

static void on_record(void *context, const struct record *record)
{
    summary_add_record(context, record);
    if (record->type != RECORD_MESSAGE)
        return;
    replay.messages++;
    if (replay.scrutiny == RENDER) {
        judge_message(replay.judge, record->message);
        return;
    }
    assert_true(record->message->start_ns > replay.last_start_ns);
    replay.last_start_ns = record->message->start_ns;
    check_unaltered(record->message);
}

static void render_summary(void)
{
    judge_finish(replay.judge);
    judge_free(replay.judge);
    summary_finish(&replay.summary);
    assert_int_equal(replay.summary.messages, replay.messages);
    json_summary(&replay.out, &replay.summary);
    report_summary(&terminal, &replay.summary);
    assert_null(strchr(take_text(&replay.out), '\x1b'));
    live_draw(&replay.live, &terminal, 24, &replay.summary, SECOND, 0.5);
}

static int read_back(const struct buffer *bytes, size_t size, enum scrutiny scrutiny)
{
    summary_free(&replay.summary);
    names_free(replay.names);
    buffer_free(&replay.out);
    replay = (struct replay){.scrutiny = scrutiny, .last_start_ns = -1, .names = names_new()};
    if (scrutiny == RENDER)
        replay.judge = judge_new(&RULE_DEFAULT, &replay.summary.table,
                                 (struct judge_listener){on_judged, on_shift, &replay.summary});
    struct reading reading = {.file = must(fmemopen(bytes->data, size, "rb")),
                              .title = "the file",
                              .names = replay.names,
                              .sink = {on_record, &replay.summary}};
    int code = recording_read(&reading, &replay.err);
    fclose(reading.file);
    if (scrutiny == RENDER)
        render_summary();
    return code;
}

static size_t payload_size(const uint8_t *block)
{
    return (size_t)load_le(block + BLOCK_SIZE_AT, 4);
}

static void seal(uint8_t *block)
{
    store_le(block + BLOCK_CHECKSUM_AT, checksum(block + BLOCK_HEADER_SIZE, payload_size(block)),
             4);
    store_le(block + BLOCK_HEADER_CHECK_AT, checksum(block, BLOCK_HEADER_CHECK_AT), 4);
}

TEST(the_checksum_is_crc32c)
{
    assert_int_equal(checksum("123456789", 9), 0xe3069283);
    assert_int_equal(checksum((uint8_t[32]){0}, 32), 0x8a9136aa);
}

TEST(every_field_comes_back)
{
    struct buffer bytes = record_messages(5000);
    assert_int_equal(read_back(&bytes, bytes.size, COMPARE), 0);
    assert_int_equal(replay.messages, 5000);
    assert_false(replay.summary.incomplete);
    assert_string_equal(summary_fact(&replay.summary, FACT_TITLE), "a test");
    assert_int_equal(replay.summary.realtime_offset_ns, 1000 * SECOND);
    assert_int_equal(replay.summary.tallies[TALLY_LOST], INT64_C(1) << 40);
    assert_string_equal(replay.summary.notes[0].text, "no hardware stamps");
    buffer_free(&bytes);
}

TEST(every_cut_gives_a_prefix_and_says_so)
{
    struct buffer bytes = record_messages(24);
    int64_t most = 0;
    for (size_t size = 1; size < bytes.size; size++) {
        int code = read_back(&bytes, size, COMPARE);
        assert_true(code ? code == -EBADMSG && !replay.messages : replay.summary.incomplete);
        assert_between(replay.messages, most, 24);
        most = replay.messages;
    }
    assert_true(most > 0);
    buffer_free(&bytes);
}

TEST(damage_costs_only_the_blocks_that_it_hits)
{
    struct buffer bytes = record_messages(200);
    uint64_t seed = 1;
    for (size_t round = 0; round < 300; round++) {
        size_t at = round < 40 ? round : (size_t)random_below(&seed, (int64_t)bytes.size);
        uint8_t flip = (uint8_t)(1 + random_below(&seed, 255));
        bytes.data[at] ^= flip;
        assert_int_equal(read_back(&bytes, bytes.size, COMPARE), 0);
        assert_true(replay.summary.incomplete);
        assert_between(replay.messages, 192, 200);
        bytes.data[at] ^= flip;
    }
    buffer_free(&bytes);
}

TEST(a_missing_block_is_noticed)
{
    struct buffer bytes = record_messages(50);
    uint8_t *first = bytes.data + FILE_HEADER_SIZE;
    size_t size = BLOCK_HEADER_SIZE + payload_size(first);
    memmove(first, first + size, bytes.size - FILE_HEADER_SIZE - size);
    assert_int_equal(read_back(&bytes, bytes.size - size, COMPARE), 0);
    assert_true(replay.summary.incomplete);
    assert_between(replay.messages, 1, 49);
    buffer_free(&bytes);
}

TEST(a_file_of_headers_is_not_checked_over_and_over)
{
    /* Checking each of these in full would take hours. */
    struct buffer whole = record_messages(50), bytes = {0};
    uint8_t header[BLOCK_HEADER_SIZE] = BLOCK_MAGIC;
    store_le(header + BLOCK_SIZE_AT, BLOCK_PAYLOAD_MAX, 4);
    store_le(header + BLOCK_HEADER_CHECK_AT, checksum(header, BLOCK_HEADER_CHECK_AT), 4);
    buffer_add(&bytes, whole.data, whole.size);
    while (bytes.size < 32 * MIB)
        buffer_add(&bytes, header, sizeof(header));
    assert_int_equal(read_back(&bytes, bytes.size, COMPARE), 0);
    assert_true(replay.messages == 50 && replay.summary.incomplete);
    buffer_free(&whole);
    buffer_free(&bytes);
}

static void stop_at_the_last_message(void *context, const struct record *record)
{
    int *left = context;
    if (record->type == RECORD_MESSAGE && --*left == 0)
        stop_request();
    if (record->type == RECORD_NOTE && record->note.kind == NOTE_INCOMPLETE)
        assert_contains(record->note.text, "stopped before the end");
}

/* The stop is for good, but no other test here reads a pipe. */
TEST(a_stop_just_before_a_read_of_a_silent_pipe_is_not_missed)
{
    struct buffer bytes = record_messages(5);
    struct error err;
    int ends[2], left = 5;
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(os_write_all(ends[1], bytes.data, bytes.size), 0);
    struct reading reading = {.file = must(fdopen(ends[0], "rb")),
                              .title = "the pipe",
                              .names = must(names_new()),
                              .sink = {stop_at_the_last_message, &left},
                              .should_stop = stop_requested};
    assert_int_equal(recording_read(&reading, &err), 0);
    assert_int_equal(left, 0);
    fclose(reading.file);
    close(ends[1]);
    names_free(reading.names);
    buffer_free(&bytes);
}

TEST(a_later_release_is_skipped_or_refused)
{
    struct buffer bytes = record_messages(50);
    uint8_t *block = bytes.data + FILE_HEADER_SIZE;
    block[BLOCK_HEADER_SIZE] = 99; /* the type of the first record, the title */
    seal(block);
    assert_int_equal(read_back(&bytes, bytes.size, COMPARE), 0);
    assert_true(replay.messages == 50 && !replay.summary.incomplete);
    assert_null(summary_fact(&replay.summary, FACT_TITLE));

    block[BLOCK_CODEC_AT] = 7;
    seal(block);
    assert_int_equal(read_back(&bytes, bytes.size, COMPARE), 0);
    assert_true(replay.messages < 50 && replay.summary.incomplete);
    assert_contains(replay.summary.notes[0].text, "codec");

    bytes.data[FILE_MAGIC_SIZE] = FORMAT_VERSION + 1;
    store_le(bytes.data + FILE_MAGIC_SIZE + 4, checksum(bytes.data, FILE_MAGIC_SIZE + 4), 4);
    assert_int_equal(read_back(&bytes, bytes.size, COMPARE), -ENOTSUP);
    assert_contains(replay.err.text, "upgrade");
    buffer_free(&bytes);
}

TEST(wrong_payloads_with_right_checksums_reach_every_output_safely)
{
    uint64_t seed = 2;
    int64_t survivors = 0;
    for (int round = 0; round < 120; round++) {
        struct buffer bytes = round % 12 ? record_messages(40) : load(TEST_DATA "/ping-v1.wlat");
        for (uint8_t *block = bytes.data + FILE_HEADER_SIZE; block < bytes.data + bytes.size;
             block += BLOCK_HEADER_SIZE + payload_size(block)) {
            for (int64_t left = random_below(&seed, 5); left > 0; left--) {
                int64_t at = random_below(&seed, (int64_t)payload_size(block));
                block[BLOCK_HEADER_SIZE + at] ^= (uint8_t)random_wide(&seed, 8);
            }
            seal(block);
        }
        assert_int_equal(read_back(&bytes, bytes.size, RENDER), 0);
        survivors += replay.messages;
        buffer_free(&bytes);
    }
    assert_true(survivors > 5000);
}

TEST(another_kind_of_file_is_never_overwritten)
{
    char path[] = "notes-XXXXXX";
    FILE *file = must(fdopen(mkstemp(path), "w"));
    fputs("precious notes", file);
    fclose(file);
    struct writer *writer = NULL;
    assert_int_equal(writer_open(path, &writer, &replay.err), -EEXIST);
    struct buffer bytes = load(path);
    remove(path);
    assert_int_equal(read_back(&bytes, bytes.size, COMPARE), -EBADMSG);
    assert_string_equal(take_text(&bytes), "precious notes");
    buffer_free(&bytes);
}

TEST(a_real_recording_of_version_1_still_opens)
{
    struct buffer bytes = load(TEST_DATA "/ping-v1.wlat");
    assert_int_equal(read_back(&bytes, bytes.size, RENDER), 0);
    assert_false(replay.summary.incomplete);
    assert_int_equal(replay.messages, 2000);
    assert_int_equal(replay.summary.totals.min, 22143);
    assert_int_equal(histogram_mean(&replay.summary.totals), 28008);
    assert_int_equal(replay.summary.totals.max, 153860);
    assert_string_equal(summary_fact(&replay.summary, "host.name"), "example");
    buffer_free(&bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_checksum_is_crc32c),
        cmocka_unit_test(every_field_comes_back),
        cmocka_unit_test(every_cut_gives_a_prefix_and_says_so),
        cmocka_unit_test(damage_costs_only_the_blocks_that_it_hits),
        cmocka_unit_test(a_missing_block_is_noticed),
        cmocka_unit_test(a_file_of_headers_is_not_checked_over_and_over),
        cmocka_unit_test(a_stop_just_before_a_read_of_a_silent_pipe_is_not_missed),
        cmocka_unit_test(a_later_release_is_skipped_or_refused),
        cmocka_unit_test(wrong_payloads_with_right_checksums_reach_every_output_safely),
        cmocka_unit_test(another_kind_of_file_is_never_overwritten),
        cmocka_unit_test(a_real_recording_of_version_1_still_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
