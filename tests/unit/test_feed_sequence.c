/* What a feed's sequence numbers say, on one line and on two, and whether a layout is believed. */
#include "feed_rig.h"

static void send_run(struct rig *rig, uint64_t first, uint64_t last)
{
    for (uint64_t sequence = first; sequence <= last; sequence++)
        rig_send(rig, (struct made_up){.sequence = sequence});
}

/* `numbers` is like "1-5 7"; `wanted` is "lost gaps duplicates reordered wraps resets". */
static void expect_counts(const char *layout, const char *numbers, const char *wanted)
{
    struct rig *rig = rig_new(layout, false);
    size_t sent = 0;
    for (char *at = (char *)numbers; *at;) {
        uint64_t first = strtoull(at, &at, 10),
                 last = *at == '-' ? strtoull(at + 1, &at, 10) : first;
        send_run(rig, first, last);
        sent += last - first + 1;
    }
    const int64_t *tallies = rig_finish(rig);
    char got[256], expected[256];
    snprintf(expected, sizeof(expected), "%s: %s", numbers, wanted);
    snprintf(got, sizeof(got), "%s: %lld %d %d %d %d %d", numbers, (long long)tallies[TALLY_LOST],
             (int)tallies[TALLY_GAP], (int)tallies[TALLY_DUPLICATE], (int)tallies[TALLY_REORDERED],
             (int)tallies[TALLY_WRAP], (int)tallies[TALLY_RESET]);
    assert_string_equal(got, expected);
    assert_int_equal(rig->count, sent);
    assert_int_equal(rig->code, 0);
    rig_free(rig);
}

TEST(gaps_duplicates_and_reordering_are_told_apart)
{
    const char *layout = "seq=u64le@0";
    expect_counts(layout, "5-9000", "0 0 0 0 0 0");
    expect_counts(layout, "1-5 9-20 22", "4 2 0 0 0 0");
    expect_counts(layout, "1-5 5 6-9 3 10", "0 0 2 0 0 0");
    expect_counts(layout, "1-5 7 6 8-10 6", "0 0 1 1 0 0");
    expect_counts(layout, "1-5 11 8 12", "4 2 0 1 0 0");
    expect_counts(layout, "2 1 3-9", "0 0 0 1 0 0");
    expect_counts(layout, "1 1 2 3 1 4-9", "0 0 2 0 0 0");
    expect_counts(layout, "1-900 400-600 901-910", "0 0 201 0 0 0");
    expect_counts(layout, "1-900 1-100 901-910", "0 0 100 0 0 0");
    expect_counts(layout, "1-9 5000010-5000020", "5000000 1 0 0 0 0");
}

TEST(wraps_and_restarts_lose_nothing)
{
    expect_counts("seq=u16le@0", "65500-65535 0-40", "0 0 0 0 1 0");
    expect_counts("seq=u16le@0", "65500-65533 1-40 65535 41", "2 2 0 1 1 0");
    expect_counts("seq=u16le@0", "40000-40100 1-40", "0 0 0 0 0 1");
    expect_counts("seq=u16le@0", "100-200 20000-20100", "0 0 0 0 0 1");
    expect_counts("seq=u32le@0", "4294967290-4294967295 0-9", "0 0 0 0 1 0");
    expect_counts("seq=u32le@0", "4000000000-4000000020 1-9", "0 0 0 0 0 1");
    expect_counts("seq=u64le@0", "1-10 1-20 1", "0 0 0 0 0 2");
    expect_counts("seq=u64le@0", "1-500 3-40", "0 0 0 0 0 1");
    expect_counts("seq=u64le@0", "1-900 41-1000", "0 0 0 0 0 1");
    expect_counts("seq=u64le@0", "1-20 9000000000000-9000000000020", "0 0 0 0 0 1");
    expect_counts("seq=u64le@0", "1-20 10000000000000000000 21-30 77777777 31-40", "0 0 0 0 0 0");
}

TEST(an_outage_may_end_at_a_wrap)
{
    struct rig *rig = rig_new("seq=u16le@0", false);
    for (int64_t i = 65000; i < 65600; i++)
        if (i < 65337 || i > 65536)
            rig_send(rig, (struct made_up){.sequence = (uint16_t)i, .arrival_ns = i * MILLISECOND});
    const int64_t *tallies = rig_finish(rig);
    assert_int_equal(tallies[TALLY_LOST], 200);
    assert_int_equal(tallies[TALLY_RESET], 0);
    rig_free(rig);
}

TEST(heartbeats_show_loss_and_streams_count_apart)
{
    struct rig *rig = rig_new(COUNTED, false);
    for (uint64_t i = 0; i < 20; i++) {
        rig_send(rig, (struct made_up){.sequence = 1 + 3 * i, .extra_messages = 2, .stream = 1});
        rig_send(rig, (struct made_up){.sequence = 700 + i, .stream = 2});
    }
    rig_send(rig, (struct made_up){.sequence = 61, .is_heartbeat = true, .stream = 1});
    rig_send(rig, (struct made_up){.sequence = 61, .is_heartbeat = true, .stream = 1});
    rig_send(rig, (struct made_up){.sequence = 725, .is_heartbeat = true, .stream = 2});
    const int64_t *tallies = rig_finish(rig);
    assert_int_equal(rig->count, 43);
    assert_int_equal(tallies[TALLY_LOST], 5);
    assert_int_equal(tallies[TALLY_DUPLICATE], 0);
    assert_int_equal(rig->summary.stream_count, 2);
    assert_int_equal(rig->summary.streams[0].figures[FIGURE_HEARTBEATS], 2);
    assert_int_equal(rig->summary.streams[0].figures[FIGURE_MISSED], 0);
    assert_int_equal(rig->summary.streams[1].figures[FIGURE_MISSED], 5);
    assert_int_equal(rig->results[0].place.gap_ns, -1);
    assert_int_equal(rig->results[2].place.gap_ns, 2 * MILLISECOND);
    rig_free(rig);
}

TEST(a_sender_may_change_its_port)
{
    struct rig *rig = rig_new("seq=u64le@0", false);
    for (uint16_t i = 1; i <= 2000; i++)
        rig_send(rig, (struct made_up){.sequence = i + i / 900U, .source_port = i});
    rig_send(rig, (struct made_up){.sequence = 2003, .source_port = 2000});
    for (uint16_t i = 1; i <= 20; i++)
        rig_send(rig, (struct made_up){.sequence = i});
    const int64_t *tallies = rig_finish(rig);
    assert_int_equal(tallies[TALLY_RESET], 1);
    assert_int_equal(tallies[TALLY_LOST], 2);
    assert_int_equal(rig->summary.streams[0].figures[FIGURE_PACKETS], 2001);
    rig_free(rig);
}

TEST(overflow_here_is_told_from_loss_upstream)
{
    struct rig *rig = rig_new("seq=u16le@0", false);
    send_run(rig, 1, 100);
    rig_send(rig, (struct made_up){.sequence = 108});
    rig_send(rig, (struct made_up){.sequence = 150, .dropped_before = 40});
    rig_send(rig, (struct made_up){.sequence = 151 + 70000, .dropped_before = 70000});
    const int64_t *tallies = rig_finish(rig);
    assert_int_equal(tallies[TALLY_LOST], 70048);
    assert_int_equal(tallies[TALLY_LOST_HERE], 70040);
    assert_true(rig_said(rig, "70,040 were lost here and 8 upstream"));
    rig_free(rig);
}

/* B is 30 µs behind A, but 10 µs ahead for every tenth number. Both restart halfway. */
static void race_two_lines(bool named, bool in_order_of_arrival)
{
    struct rig *rig = rig_new("seq=u64le@0", named);
    int64_t both_missed = 0, won[2] = {0}, missed[2] = {0};
    uint64_t seed = 5;
    for (int64_t i = 0; i < 12000; i++) {
        uint64_t sequence = (uint64_t)i % 6000 + 1;
        bool inside = sequence > 20 && sequence < 5990, b_first = i % 10 == 0;
        bool has[2] = {!inside || random_chance(&seed, 90), !inside || random_chance(&seed, 80)};
        for (int turn = 0; turn < 2; turn++) {
            uint8_t line = (uint8_t)(turn ^ (b_first && in_order_of_arrival));
            int64_t lag = line == 0 ? 0 : b_first ? -10 * US : 30 * US;
            if (has[line])
                rig_send(rig, (struct made_up){.sequence = sequence,
                                               .group = line,
                                               .arrival_ns = EPOCH + i * MILLISECOND + lag});
            missed[line] += !has[line];
        }
        both_missed += !has[0] && !has[1];
        won[b_first] += has[0] && has[1];
    }
    const int64_t *tallies = rig_finish(rig);
    assert_int_equal(tallies[TALLY_LOST], both_missed);
    assert_int_equal(tallies[TALLY_DUPLICATE], 0);
    assert_int_equal(tallies[TALLY_RESET], 1);
    for (size_t i = 0; i < 2; i++) {
        const struct stream_totals *stream = &rig->summary.streams[i];
        size_t line = strcmp(stream->name, "239.0.0.1:5000") == 0;
        assert_int_equal(stream->figures[FIGURE_WON], won[line]);
        assert_int_equal(stream->figures[FIGURE_MISSED], missed[line]);
        assert_int_equal(stream->figures[FIGURE_LEAD_MAX], line ? 10 * US : 30 * US);
    }
    int64_t behind = 0;
    for (size_t i = 0; i < rig->count; i++)
        behind += rig->results[i].place.behind_ns == 10 * US;
    assert_int_equal(behind, won[1]);
    rig_free(rig);
}

TEST(lines_lose_only_what_both_missed)
{
    race_two_lines(true, true);
    race_two_lines(true, false);
    race_two_lines(false, true);
}

TEST(named_lines_that_share_nothing_are_warned_of)
{
    struct rig *rig = rig_new("seq=u64le@0", true);
    for (uint64_t i = 10; i < 100; i++) {
        rig_send(rig, (struct made_up){.sequence = i});
        rig_send(rig, (struct made_up){.sequence = i + (UINT64_C(1) << 62), .group = 1});
    }
    assert_int_equal(rig_finish(rig)[TALLY_LOST], 0);
    assert_true(rig_said(rig, "never brought the same packet"));
    rig_free(rig);
}

TEST(two_channels_with_the_same_numbers_are_not_lines)
{
    struct rig *rig = rig_new(TIMED, false);
    for (int64_t i = 2; i < 100; i++)
        if (i != 50)
            rig_send(rig, (struct made_up){.sequence = (uint64_t)i / 2,
                                           .group = (uint8_t)(i % 2),
                                           .sent_ns = rig->now_ns});
    assert_int_equal(rig_finish(rig)[TALLY_LOST], 1);
    assert_null(rig->summary.streams[0].other_line);
    rig_free(rig);
}

static size_t make_packet(enum feed_format format, uint64_t number, uint8_t *payload)
{
    memset(payload, 0, 64);
    uint64_t time = (uint64_t)EPOCH + number * MILLISECOND;
    switch (format) {
    case FEED_MOLDUDP64:
        memset(payload, 'S', 10);
        store_le(payload + 10, __builtin_bswap64(number), 8);
        payload[19] = 1;
        payload[21] = 42;
        break;
    case FEED_IEX:
        payload[0] = payload[4] = payload[14] = 1;
        payload[12] = 24;
        store_le(payload + 16, number * 24, 8);
        store_le(payload + 24, number, 8);
        store_le(payload + 32, time, 8);
        payload[40] = 22;
        break;
    case FEED_MDP3:
        store_le(payload, number, 4);
        store_le(payload + 4, time, 8);
        payload[12] = 52;
        break;
    default:
        payload[0] = 0x80;
        store_le(payload + 2, __builtin_bswap16((uint16_t)number), 2);
        store_le(payload + 4, __builtin_bswap32((uint32_t)number * 160), 4);
        payload[9] = 77;
    }
    return 64;
}

static void read_one_as(enum feed_format real, const char *named, uint64_t count)
{
    struct rig *rig = rig_new(named, false);
    uint8_t payload[64];
    for (uint64_t number = 1; number <= count; number++)
        rig_send(rig,
                 (struct made_up){.payload = payload, .size = make_packet(real, number, payload)});
    assert_int_equal(rig_finish(rig)[TALLY_LOST], 0);
    assert_int_equal(rig->count, count);
    if (strcmp(named, feed_format_name(real)) == 0) {
        assert_int_equal(rig->code, 0);
        assert_int_equal(rig->summary.streams[0].figures[FIGURE_LAST_SEQUENCE], count);
    } else {
        assert_contains(rig->err.text, "wrong --feed");
        assert_contains(strstr(rig->err.text, "look like"), feed_format_name(real));
    }
    rig_free(rig);
}

TEST(the_wrong_feed_is_named_and_so_is_the_right_one)
{
    for (enum feed_format real = FEED_MOLDUDP64; real < FEED_CUSTOM; real++) {
        for (enum feed_format named = FEED_MOLDUDP64; named < FEED_CUSTOM; named++) {
            read_one_as(real, feed_format_name(named), 5);
            read_one_as(real, feed_format_name(named), 1500);
        }
    }
    read_one_as(FEED_MOLDUDP64, "seq=u64le@10", 300);
    read_one_as(FEED_MOLDUDP64, "seq=u64be@11", 300);
    read_one_as(FEED_MDP3, "seq=u32be@900", 300);
}

TEST(rtp_may_have_many_sources)
{
    struct rig *rig = rig_new("rtp", false);
    uint8_t payload[64];
    for (uint64_t i = 0; i < 500; i++) {
        size_t size = make_packet(FEED_RTP, i / 100, payload);
        payload[11] = (uint8_t)(i % 100);
        rig_send(rig, (struct made_up){.payload = payload, .size = size});
    }
    assert_int_equal(rig_finish(rig)[TALLY_LOST], 0);
    assert_int_equal(rig->summary.stream_count, 100);
    rig_free(rig);
}

TEST(too_many_streams_are_refused)
{
    struct rig *rig = rig_new(COUNTED, false);
    for (uint16_t i = 0; i < 30000 && !rig->code; i++)
        rig_send(rig, (struct made_up){.sequence = i % 8, .stream = i / 8});
    assert_contains(rig->err.text, "1,024");
    rig_finish(rig);
    assert_int_equal(rig->count, 8 * FEED_STREAMS_MAX);
    rig_free(rig);
}

TEST(a_layout_is_parsed_or_refused)
{
    struct feed_layout layout;
    struct feed_header header;
    struct error err;
    assert_int_equal(feed_layout_parse("seq=u24be@1, time=U32LE@4:us,count=u8@0", &layout, &err),
                     0);
    assert_true(feed_decode(&layout, (const uint8_t[]){7, 1, 2, 3, 9, 0, 0, 0}, 8, &header));
    assert_int_equal(header.sequence, 0x010203);
    assert_int_equal(header.sent_ns, 9000);
    assert_int_equal(header.count, 7);
    assert_false(feed_decode(&layout, (const uint8_t[7]){0}, 7, &header));
    static const char *const bad[] = {"itch",
                                      "",
                                      "seq=",
                                      "seq=u64@1",
                                      "seq=u7be@0",
                                      "seq=u64be@-1",
                                      "seq=u64be@99999",
                                      "count=u8@0",
                                      "seq=u8@0,seq=u8@1",
                                      "sek=u8@0",
                                      "seq=u8@0x",
                                      "seq=u8@0,time=u64le@1:weeks"};
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(feed_layout_parse(bad[i], &layout, &err), -EINVAL);
}

TEST(any_numbers_and_times_are_survived)
{
    for (uint64_t seed = 1; seed <= 4; seed++) {
        uint64_t state_of = seed;
        struct rig *rig = rig_new(TIMED ",count=u16le@16", seed % 2);
        for (uint64_t i = 0; i < 6000; i++) {
            bool wild = i > 200 && random_chance(&state_of, 30);
            rig_send(rig, (struct made_up){
                              .sequence = wild ? (uint64_t)random_wide(&state_of, 64) : i / 2,
                              .sent_ns = wild ? random_wide(&state_of, 64) : rig->now_ns,
                              .arrival_ns = wild && seed > 2 ? random_wide(&state_of, 61) : 0,
                              .extra_messages = wild ? (uint16_t)random_wide(&state_of, 16) : 0,
                              .group = (uint8_t)(i % 2)});
        }
        rig_finish(rig);
        assert_int_equal(rig->count, 6000);
        for (size_t i = 0; i < rig->count; i++)
            assert_between(rig->results[i].total_ns, 0, DURATION_MAX);
        rig_free(rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gaps_duplicates_and_reordering_are_told_apart),
        cmocka_unit_test(wraps_and_restarts_lose_nothing),
        cmocka_unit_test(an_outage_may_end_at_a_wrap),
        cmocka_unit_test(heartbeats_show_loss_and_streams_count_apart),
        cmocka_unit_test(a_sender_may_change_its_port),
        cmocka_unit_test(overflow_here_is_told_from_loss_upstream),
        cmocka_unit_test(lines_lose_only_what_both_missed),
        cmocka_unit_test(named_lines_that_share_nothing_are_warned_of),
        cmocka_unit_test(two_channels_with_the_same_numbers_are_not_lines),
        cmocka_unit_test(the_wrong_feed_is_named_and_so_is_the_right_one),
        cmocka_unit_test(rtp_may_have_many_sources),
        cmocka_unit_test(too_many_streams_are_refused),
        cmocka_unit_test(a_layout_is_parsed_or_refused),
        cmocka_unit_test(any_numbers_and_times_are_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
