/* The default rule, shifts and episodes, on seeded traffic. */
#include "support.h"

#include "analysis/baseline.h"
#include "analysis/episode.h"
#include "analysis/judge.h"

struct trial {
    uint64_t seed;
    struct judge *judge;
    int64_t now_ns;
    int64_t judged, spikes, planted, caught, inherited, episodes, shifts, threshold_ns;
    struct shift shift, last_shift;
    struct blame blame; /* of the last planted message that was caught */
    struct message message;
};

/* A planted message is marked in its `sequence`, which the judge does not read. */
static void on_message(void *context, const struct judged *judged)
{
    struct trial *trial = context;
    const struct verdict *verdict = judged->verdict;
    assert_int_equal(judged->number, ++trial->judged);
    trial->threshold_ns = judged->threshold_ns;
    trial->planted += judged->message->sequence != 0;
    if (!verdict)
        return;
    trial->spikes++;
    trial->inherited += verdict->main.inherited;
    trial->episodes = max_i64(trial->episodes, (int64_t)verdict->episode);
    if (judged->message->sequence) {
        trial->caught++;
        trial->blame = verdict->main;
    }
}

static void on_shift(void *context, const struct shift *shift)
{
    struct trial *trial = context;
    if (trial->shifts++ == 0)
        trial->shift = *shift;
    else
        assert_true(shift->start_ns >= trial->last_shift.start_ns + SECOND);
    trial->last_shift = *shift;
}

static void begin(struct trial *trial, const char *rule_text, uint64_t seed)
{
    struct rule rule;
    struct error err;
    assert_int_equal(rule_parse(rule_text, &rule, &err), 0);
    *trial = (struct trial){.seed = seed, .now_ns = SECOND};
    trial->judge =
        must(judge_new(&rule, NULL, (struct judge_listener){on_message, on_shift, trial}));
}

static void finish(struct trial *trial)
{
    judge_finish(trial->judge);
    assert_false(judge_failed(trial->judge));
    judge_free(trial->judge);
}

/* About `usual_ns` spread over the stages, and `extra_ns` more in one of them. */
static struct message *draft(struct trial *trial, int64_t usual_ns, size_t stage, int64_t extra_ns)
{
    int64_t ns[TRIP_STAGES];
    for (size_t i = 0; i < TRIP_STAGES; i++)
        ns[i] = random_around(&trial->seed, usual_ns / TRIP_STAGES, 1);
    ns[stage] += extra_ns;
    make_trip(&trial->message, trial->now_ns, ns);
    trial->message.sequence = extra_ns != 0;
    return &trial->message;
}

/* The next message starts `interval_ns` later or, for 0, when this one ends. */
static void submit(struct trial *trial, int64_t interval_ns)
{
    judge_message(trial->judge, &trial->message);
    trial->now_ns += interval_ns ? interval_ns : trial->message.total_ns;
}

static void run(struct trial *trial, int64_t count, int64_t usual_ns, int64_t extra_ns,
                int64_t interval_ns)
{
    for (int64_t i = 0; i < count; i++) {
        draft(trial, usual_ns, AT_PEER, extra_ns);
        submit(trial, interval_ns);
    }
}

/* Adds `extra_ns` to about `percent` of the messages, for `ns`. */
static void run_for(struct trial *trial, int64_t ns, int64_t usual_ns, int percent,
                    int64_t extra_ns, int64_t interval_ns)
{
    for (int64_t end_ns = trial->now_ns + ns; trial->now_ns < end_ns;)
        run(trial, 1, usual_ns, random_chance(&trial->seed, percent) ? extra_ns : 0, interval_ns);
}

static void finish_with_all_caught(struct trial *trial)
{
    finish(trial);
    assert_true(trial->planted > 0);
    assert_int_equal(trial->caught, trial->planted);
    assert_int_equal(trial->spikes, trial->planted);
}

TEST(two_harmless_modes_are_neither_spikes_nor_shifts)
{
    static const int slow_percents[] = {15, 30, 48, 50, 52, 70, 90};
    for (size_t mix = 0; mix < ARRAY_SIZE(slow_percents); mix++) {
        struct trial trial;
        begin(&trial, "auto", mix);
        for (int i = 0; i < 40000; i++) {
            bool slow = random_chance(&trial.seed, slow_percents[mix]);
            draft(&trial, 9 * US, AT_PEER, slow ? random_around(&trial.seed, 101 * US, 10) : 0);
            submit(&trial, 0);
        }
        finish(&trial);
        assert_between(trial.spikes, 0, trial.judged * 3 / 100);
        assert_int_equal(trial.shifts, 0);
    }
}

TEST(a_small_delay_on_a_steady_path_is_caught)
{
    struct trial trial;
    begin(&trial, "auto", 1);
    for (int i = 0; i < 30000; i++)
        run(&trial, 1, 500 * US, random_chance(&trial.seed, 1) ? 20 * US : 0, 0);
    finish(&trial);
    assert_between(trial.caught, trial.planted * 95 / 100, trial.planted);
    assert_int_equal(trial.spikes, trial.caught);
    assert_int_equal(trial.blame.side, SIDE_PEER);
    assert_int_equal(trial.shifts, 0);
}

TEST(a_common_fault_is_caught_by_its_evidence)
{
    static const enum cause causes[] = {CAUSE_UNKNOWN, CAUSE_PREEMPTED, CAUSE_APP_SLEEP};
    for (size_t at = 0; at < ARRAY_SIZE(causes); at++) {
        bool with_evidence = causes[at] != CAUSE_UNKNOWN;
        struct trial trial;
        begin(&trial, "auto", 2);
        for (int i = 0; i < 10000; i++) {
            int64_t extra = random_chance(&trial.seed, 28) ? 50 * US : 0;
            struct message *message = draft(&trial, 20 * US, AT_RECEIVE, extra);
            if (extra && with_evidence)
                add_cause(message, AT_RECEIVE, causes[at], extra);
            submit(&trial, 0);
        }
        finish(&trial);
        assert_int_equal(trial.spikes, with_evidence ? trial.planted : 0);
        assert_int_equal(trial.blame.cause, causes[at]);
    }
}

/* Offers the draft as a tracer does. Only one that is sampled, or may be late, gets its evidence.
 */
static bool skips_evidence(struct trial *trial, bool is_sampled)
{
    struct message *message = &trial->message;
    message->flags = is_sampled ? 0 : MESSAGE_UNSAMPLED | MESSAGE_EVIDENCE_SKIPPED;
    if (!is_sampled && !judge_may_be_spike(trial->judge, message))
        return true;
    message->flags &= MESSAGE_UNSAMPLED;
    return false;
}

TEST(a_common_fault_is_caught_though_most_evidence_is_skipped)
{
    struct trial trial;
    begin(&trial, "auto", 2);
    int skipped = 0;
    for (int i = 0; i < 10000; i++) {
        int64_t extra = random_chance(&trial.seed, 28) ? 50 * US : 0;
        struct message *message = draft(&trial, 20 * US, AT_RECEIVE, extra);
        if (skips_evidence(&trial, i % 16 == 0))
            skipped++;
        else if (extra)
            add_cause(message, AT_RECEIVE, CAUSE_PREEMPTED, extra);
        submit(&trial, 0);
    }
    finish_with_all_caught(&trial);
    assert_int_equal(trial.blame.cause, CAUSE_PREEMPTED);
    assert_true(skipped > 5000);
}

TEST(usual_evidence_is_learned_from_the_sample_alone)
{
    struct baseline baseline = {0};
    struct trial trial = {0};
    for (int i = 0; i < BLOCK_MESSAGES; i++) {
        bool is_sampled = i % 16 == 0, is_slow = i % 4 == 1;
        struct message *message = draft(&trial, 100 * US, AT_PEER, is_slow ? 200 * US : 0);
        message->flags = is_sampled ? 0 : MESSAGE_UNSAMPLED;
        if (is_sampled || is_slow)
            add_cause(message, AT_PEER, CAUSE_APP_WORK, is_slow ? 200 * US : 5 * US);
        else
            message->flags |= MESSAGE_EVIDENCE_SKIPPED;
        baseline_learn(&baseline, &RULE_DEFAULT, message, false);
    }
    struct message *late = draft(&trial, 100 * US, AT_PEER, 200 * US);
    add_cause(late, AT_PEER, CAUSE_APP_WORK, 205 * US);
    assert_int_equal(profile_evidence_excess(&baseline.profile, late, late->evidence), 200 * US);
    baseline_free(&baseline);
}

TEST(a_stricter_rule_names_no_cause_where_evidence_was_skipped)
{
    struct trial trial;
    begin(&trial, "+10us", 2);
    run(&trial, 2000, 20 * US, 0, 0);
    draft(&trial, 20 * US, AT_PEER, 50 * US)->flags = MESSAGE_UNSAMPLED | MESSAGE_EVIDENCE_SKIPPED;
    submit(&trial, 0);
    finish_with_all_caught(&trial);
    assert_int_equal(trial.blame.side, SIDE_PEER);
    assert_int_equal(trial.blame.cause, CAUSE_UNKNOWN);
}

TEST(slow_requests_of_no_known_thread_are_judged_like_those_of_known_ones)
{
    static const enum cause causes[] = {CAUSE_APP_WORK, CAUSE_APP_SLEEP};
    for (size_t at = 0; at < ARRAY_SIZE(causes); at++) {
        struct trial trial;
        begin(&trial, "auto", 24);
        for (int i = 0; i < 10000; i++) {
            int64_t extra = random_chance(&trial.seed, 30) ? MILLISECOND : 0;
            struct message *message = draft(&trial, 100 * US, AT_PEER, extra);
            if (i > 100 && i % 2)
                message->stages[AT_PEER].flags |= STAGE_UNATTRIBUTED;
            else if (extra)
                add_cause(message, AT_PEER, causes[at], extra);
            submit(&trial, 0);
        }
        finish(&trial);
        assert_int_equal(trial.spikes, causes[at] == CAUSE_APP_SLEEP ? trial.planted : 0);
    }
}

static void check_shift(const struct trial *trial, int64_t start_ns, int64_t slack_ns,
                        int64_t before_ns, int64_t after_ns)
{
    assert_int_equal(trial->shifts, 1);
    assert_near(trial->shift.start_ns, start_ns, slack_ns);
    assert_near(trial->shift.before_ns, before_ns, before_ns / 50);
    assert_near(trial->shift.after_ns, after_ns, after_ns / 50);
    assert_int_equal(trial->shift.blame.side, SIDE_PEER);
    assert_int_equal(trial->shift.blame.stage.first, STAGE_APP);
}

TEST(a_lasting_change_is_one_shift_wherever_it_begins)
{
    /* Closed loop, slow, and with several in flight. */
    static const int64_t intervals[] = {0, 100 * MILLISECOND, 60 * US};
    for (size_t pace = 0; pace < ARRAY_SIZE(intervals); pace++) {
        for (int64_t offset = 0; offset < BLOCK_MESSAGES; offset += 123) {
            struct trial trial;
            int64_t before = offset % 2 ? 200 * US : 0, after = 200 * US - before;
            begin(&trial, "auto", (uint64_t)offset);
            run(&trial, 5 * BLOCK_MESSAGES + offset, 100 * US, before, intervals[pace]);
            int64_t start_ns = trial.now_ns;
            run(&trial, 20000, 100 * US, after, intervals[pace]);
            finish(&trial);
            check_shift(&trial, start_ns, 0, 100 * US + before, 100 * US + after);
        }
    }
}

TEST(a_shift_is_not_dated_from_an_earlier_small_change)
{
    struct trial trial;
    begin(&trial, "auto", 3);
    run(&trial, 2000, 100 * US, 0, 0);
    run(&trial, 5000, 100 * US, 7 * US, 0);
    int64_t start_ns = trial.now_ns;
    run(&trial, 5000, 100 * US, 200 * US, 0);
    finish(&trial);
    check_shift(&trial, start_ns, 0, 100 * US, 300 * US);
}

TEST(a_shift_names_its_stage_though_the_first_block_ends_in_a_burst)
{
    struct trial trial;
    begin(&trial, "auto", 4);
    run(&trial, BLOCK_MESSAGES - 80, 100 * US, 0, 0);
    run(&trial, 80, 100 * US, 200 * US, 0);
    run(&trial, 1500, 100 * US, 0, 0);
    int64_t start_ns = trial.now_ns;
    run(&trial, 5000, 100 * US, 200 * US, 0);
    finish(&trial);
    check_shift(&trial, start_ns, 0, 100 * US, 300 * US);
}

TEST(a_shift_takes_its_cause_from_evidence)
{
    struct trial trial;
    begin(&trial, "auto", 5);
    run(&trial, 5000, 100 * US, 0, 0);
    for (int i = 0; i < 5000; i++) {
        add_cause(draft(&trial, 100 * US, AT_PEER, 200 * US), AT_PEER, CAUSE_THROTTLED, 200 * US);
        submit(&trial, 0);
    }
    finish(&trial);
    assert_int_equal(trial.shifts, 1);
    assert_int_equal(trial.shift.blame.cause, CAUSE_THROTTLED);
}

TEST(a_run_of_spikes_is_profiled_without_the_messages_before_it)
{
    struct baseline baseline = {0};
    struct trial trial = {0};
    for (int i = 0; i < BLOCK_MESSAGES + 800; i++)
        baseline_learn(&baseline, &RULE_DEFAULT, draft(&trial, 100 * US, AT_PEER, 0), false);
    struct message *message = draft(&trial, 100 * US, AT_PEER, 200 * US);
    add_cause(message, AT_PEER, CAUSE_IRQ, 200 * US);
    while (!baseline_learn(&baseline, &RULE_DEFAULT, message, true))
        continue;
    struct message typical;
    profile_typical_message(&baseline.latest, &typical);
    assert_int_equal(typical.total_ns, message->total_ns);
    assert_int_equal(typical.evidence_count, 1);
    baseline_free(&baseline);
}

TEST(a_brief_rise_is_no_shift)
{
    struct trial trial;
    begin(&trial, "auto", 6);
    for (int64_t ns = 20 * MILLISECOND; ns < SECOND; ns *= 2) {
        run_for(&trial, SECOND, 100 * US, 0, 0, 0);
        run_for(&trial, ns, 100 * US, 100, 200 * US, 0);
    }
    run_for(&trial, 2 * SECOND, 100 * US, 0, 0, 0);
    finish(&trial);
    assert_int_equal(trial.shifts, 0);
    assert_near(trial.threshold_ns, 110 * US, 2 * US);
}

TEST(a_shift_has_the_size_of_its_level_and_not_of_a_burst_in_it)
{
    for (int64_t burst_at = 900; burst_at < 1100; burst_at += 40) {
        struct trial trial;
        begin(&trial, "auto", 13);
        run_for(&trial, SECOND / 2, 50 * US, 0, 0, 0);
        int64_t start_ns = trial.now_ns;
        run_for(&trial, burst_at * MILLISECOND, 50 * US, 100, 25 * US, 0);
        run(&trial, 300, 50 * US, 150 * US, 0);
        run_for(&trial, 2 * SECOND, 50 * US, 100, 25 * US, 0);
        finish(&trial);
        check_shift(&trial, start_ns, 0, 50 * US, 75 * US);
    }
}

TEST(a_slow_start_is_no_shift)
{
    struct trial trial;
    begin(&trial, "auto", 14);
    run(&trial, 1500, 20 * US, 30 * US, 0);
    run_for(&trial, 2 * SECOND, 20 * US, 0, 0, 0);
    finish(&trial);
    assert_int_equal(trial.shifts, 0);
}

TEST(an_incident_is_not_learned_by_any_rule_that_follows_the_median)
{
    static const char *const rules[] = {"auto", "2x", "+150us"};
    static const int percents[] = {15, 30, 45, 60, 100};
    static const int64_t intervals[] = {2 * MILLISECOND, 100 * MILLISECOND};
    for (size_t i = 0; i < (size_t)3 * 5 * 2; i++) {
        struct trial trial;
        int64_t interval_ns = intervals[i % 2];
        begin(&trial, rules[i / 10], i);
        for (int again = 0; again < 2; again++) {
            run_for(&trial, 21 * SECOND, 300 * US, 0, 0, interval_ns);
            run_for(&trial, 25 * SECOND, 300 * US, percents[i / 2 % 5], 600 * US, interval_ns);
        }
        finish_with_all_caught(&trial);
    }
}

TEST(a_higher_level_is_one_episode_until_it_has_lasted_30_seconds)
{
    struct trial trial;
    begin(&trial, "auto", 15);
    run(&trial, 3000, 100 * US, 0, MILLISECOND);
    run(&trial, 40000, 100 * US, 150 * US, MILLISECOND);
    assert_between(trial.spikes, 29000, 31000);
    assert_int_equal(trial.episodes, 1);
    assert_int_equal(trial.shifts, 1);

    /* Once it is over, the old level is back, and the same again is an incident again. */
    run(&trial, 6000, 100 * US, 0, MILLISECOND);
    trial.planted = trial.caught = trial.spikes = 0;
    run(&trial, 10000, 100 * US, 150 * US, MILLISECOND);
    finish_with_all_caught(&trial);
    assert_int_equal(trial.episodes, 2);
}

TEST(a_level_under_twice_the_median_is_followed)
{
    struct trial trial;
    begin(&trial, "auto", 16);
    run(&trial, 3000, 100 * US, 0, MILLISECOND);
    run(&trial, 5000, 100 * US, 85 * US, MILLISECOND);
    finish(&trial);
    assert_between(trial.spikes, 128, 256);
}

TEST(so_is_the_level_that_traffic_reaches_just_after_its_start)
{
    struct trial trial;
    begin(&trial, "auto", 17);
    run(&trial, 2048, 20 * US, 0, 0);
    run(&trial, 5000, 20 * US, 60 * US, 0);
    finish(&trial);
    assert_int_equal(trial.spikes, 128);
}

TEST(an_incident_that_builds_up_slowly_is_not_learned)
{
    struct trial trial;
    begin(&trial, "auto", 18);
    run_for(&trial, 5 * SECOND, 300 * US, 0, 0, 200 * US);
    for (int64_t ns = 300 * US; ns < 80 * MILLISECOND; ns += ns / 32)
        run_for(&trial, 100 * MILLISECOND, ns, 0, 0, 200 * US);
    finish(&trial);
    assert_between(trial.threshold_ns, 300 * US, 900 * US);
}

TEST(stalls_that_come_and_go_are_never_learned_though_they_begin_in_the_first_block)
{
    static const int64_t intervals[] = {MILLISECOND, 5 * MILLISECOND};
    for (size_t i = 0; i < (size_t)2 * 3; i++) {
        struct trial trial;
        int64_t stall_ns = (int64_t)(1 + i / 2) * 100 * MILLISECOND;
        begin(&trial, "auto", i);
        while (trial.now_ns < 70 * SECOND) {
            int64_t left_ns = stall_ns - trial.now_ns % (SECOND / 2);
            struct message *message = draft(&trial, 300 * US, AT_PEER, max_i64(left_ns, 0));
            message->origin.flow.remote.port = (uint16_t)random_next(&trial.seed);
            submit(&trial, intervals[i % 2]);
        }
        finish_with_all_caught(&trial);
    }
}

TEST(nor_are_they_when_connections_hand_over_their_messages_out_of_order)
{
    struct trial trial;
    begin(&trial, "auto", 22);
    /* Each of 50 connections in turn gives its ten requests of one half second. */
    for (int64_t i = 0; i < 20000; i++) {
        int64_t connection = i / 10 % 50, phase_ns = (i % 10 * 50 + connection) * MILLISECOND;
        trial.now_ns = SECOND + i / 500 * SECOND / 2 + phase_ns;
        draft(&trial, 300 * US, AT_PEER, max_i64(200 * MILLISECOND - phase_ns, 0));
        trial.message.origin.flow.remote.port = (uint16_t)connection;
        submit(&trial, 0);
    }
    finish_with_all_caught(&trial);
}

TEST(the_swings_of_a_saturated_queue_are_no_incident_but_a_stall_among_them_is)
{
    struct trial trial;
    begin(&trial, "auto", 23);
    for (int i = 0; i < 300; i++) {
        int64_t queue_ns = (i < 20 ? 40 : 25) * US << random_below(&trial.seed, i < 20 ? 2 : 5);
        for (int at = 0; at < 1000; at++)
            run(&trial, 1, 10 * US + random_below(&trial.seed, 2 * queue_ns), 0, 13 * US);
    }
    assert_between(trial.spikes, 0, trial.judged * 3 / 100);
    run(&trial, 50000, 100 * US, 10 * MILLISECOND, 13 * US);
    finish(&trial);
    assert_int_equal(trial.caught, trial.planted);
}

TEST(a_silence_does_not_make_an_incident_last)
{
    struct trial trial;
    begin(&trial, "auto", 19);
    run(&trial, 3000, 100 * US, 0, MILLISECOND);
    for (int i = 0; i < 5; i++) {
        run(&trial, 1000, 100 * US, 500 * US, MILLISECOND);
        trial.now_ns += 3600 * SECOND;
    }
    finish_with_all_caught(&trial);
}

TEST(a_size_that_is_new_in_an_incident_does_not_learn_it)
{
    struct trial trial;
    begin(&trial, "auto", 20);
    run(&trial, 3000, 100 * US, 0, MILLISECOND);
    for (int i = 0; i < 10000; i++) {
        draft(&trial, 100 * US, AT_PEER, 500 * US)->bytes = i % 3 ? 64 : 4096;
        submit(&trial, MILLISECOND);
    }
    finish_with_all_caught(&trial);
}

/* A seventh of the requests are commits. Returns the spikes among 7,000. */
static int64_t spikes_with_sleeps(uint64_t commit_bytes, int64_t least_ns, int64_t most_ns)
{
    struct trial trial;
    begin(&trial, "auto", 21);
    for (int i = 0; i < 7000; i++) {
        int64_t ns = i % 7 ? 0 : least_ns + random_below(&trial.seed, most_ns - least_ns);
        struct message *message = draft(&trial, 100 * US, AT_PEER, ns);
        message->bytes = ns ? commit_bytes : 70;
        if (ns)
            add_cause(message, AT_PEER, CAUSE_APP_SLEEP, ns);
        submit(&trial, 0);
    }
    finish(&trial);
    return trial.spikes;
}

TEST(a_sleep_that_is_part_of_the_job_makes_no_spike)
{
    assert_int_equal(spikes_with_sleeps(70, MILLISECOND, MILLISECOND + 5 * US), 1000);
    assert_between(spikes_with_sleeps(10, MILLISECOND, MILLISECOND + 5 * US), 0, 10);
    assert_between(spikes_with_sleeps(70, US, 20 * US), 0, 210);
}

TEST(a_queue_behind_a_stall_is_one_episode)
{
    /* The first stall falls in the first block, and its queue is longer than a block. */
    static const int64_t lead_ins[] = {50, 3000};
    for (size_t i = 0; i < ARRAY_SIZE(lead_ins); i++) {
        struct trial trial;
        begin(&trial, "auto", 7);
        run(&trial, lead_ins[i], 20 * US, 0, 100 * US);
        int64_t stall = 150 * MILLISECOND;
        add_cause(draft(&trial, 20 * US, AT_PEER, stall), AT_PEER, CAUSE_PREEMPTED, stall);
        submit(&trial, 100 * US);
        for (stall -= 80 * US; stall > 20 * US; stall -= 80 * US) {
            draft(&trial, 20 * US, AT_SEND, stall);
            submit(&trial, 100 * US);
        }
        run(&trial, 3000, 20 * US, 0, 100 * US);
        finish(&trial);
        assert_int_equal(trial.caught, trial.planted);
        assert_int_equal(trial.inherited, trial.planted - 1);
        assert_int_equal(trial.episodes, 1);
        assert_int_equal(trial.blame.side, SIDE_PEER);
        assert_int_equal(trial.blame.cause, CAUSE_PREEMPTED);
        assert_int_equal(trial.shifts, 0);
    }
}

TEST(each_feed_that_a_program_records_has_its_own_queue)
{
    struct trial trial;
    begin(&trial, "200us", 9);
    static const char *const feeds[] = {"prices", "orders", "prices"};
    for (size_t i = 0; i < ARRAY_SIZE(feeds); i++) {
        struct message *message =
            draft(&trial, 20 * US, AT_SEND, MILLISECOND - (int64_t)i * 90 * US);
        message->origin = (struct origin){.service = feeds[i], .pid = 7, .kind = KIND_RECEIVED};
        message->place.order = ORDER_NEXT;
        submit(&trial, 100 * US);
    }
    finish(&trial);
    assert_int_equal(trial.spikes, 3);
    assert_int_equal(trial.inherited, 1);
}

TEST(in_a_closed_loop_spikes_that_are_apart_are_episodes_of_their_own)
{
    struct trial trial;
    begin(&trial, "auto", 8);
    run(&trial, 2000, 20 * US, 0, 0);
    for (int i = 0; i < 10; i++)
        run(&trial, 1, 20 * US, i % 2 * MILLISECOND, 0);
    finish(&trial);
    assert_int_equal(trial.episodes, 5);
    assert_int_equal(trial.inherited, 0);
}

TEST(a_flow_that_comes_late_joins_the_episodes_of_its_time)
{
    static struct episodes episodes;
    static struct message message = {.total_ns = MILLISECOND};
    struct blame blame = {.side = SIDE_LOCAL, .cause = CAUSE_THROTTLED};
    for (uint16_t port = 1; port <= 2; port++) {
        message.origin.flow.remote.port = port;
        for (int64_t number = 1; number <= 5; number++) {
            message.start_ns = number * SECOND;
            struct verdict verdict = {.main = blame};
            verdict.episode = episodes_shared(&episodes, &message, &blame);
            episodes_lead(&episodes, &message, 0, &verdict);
            assert_int_equal(verdict.episode, number);
        }
    }
}

TEST(each_size_class_has_its_own_baseline)
{
    struct trial trial;
    begin(&trial, "auto", 9);
    int64_t early_spikes = 0;
    for (int i = 0; i < 20000; i++) {
        bool large = i % 20 == 0, planted = i > 5000 && i % 501 == 0;
        struct message *message =
            draft(&trial, large ? 400 * US : 20 * US, AT_PEER, planted ? 40 * US : 0);
        message->bytes = large ? 65536 : 64;
        submit(&trial, 0);
        if (i == 5000)
            early_spikes = trial.spikes;
    }
    finish(&trial);
    assert_between(early_spikes, 0, BLOCK_MESSAGES_MIN + 1);
    assert_int_equal(trial.spikes - early_spikes, trial.planted);
    assert_int_equal(trial.caught, trial.planted);
}

TEST(each_rule_sets_its_threshold)
{
    static const struct {
        const char *rule;
        int64_t threshold_ns;
    } cases[] = {{"auto", 110 * US},
                 {"2.5x", 250 * US},
                 {"+15us", 115 * US},
                 {"200us", 200 * US},
                 {"p99.9", 600 * US}};
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct trial trial;
        begin(&trial, cases[i].rule, 10);
        for (int n = 0; n < 3000; n++)
            run(&trial, 1, 100 * US, n % 100 ? 0 : 500 * US, 0);
        finish(&trial);
        assert_near(trial.threshold_ns, cases[i].threshold_ns, 2 * US);
    }
}

TEST(a_short_run_is_judged_against_itself)
{
    struct trial trial;
    begin(&trial, "auto", 11);
    run(&trial, 1, 20 * US, MILLISECOND, 0);
    run(&trial, 4, 20 * US, 0, 0);
    finish(&trial);
    assert_int_equal(trial.judged, 5);
    assert_int_equal(trial.spikes, 1);
    assert_int_equal(trial.caught, 1);
}

TEST(guessed_and_untimed_messages_are_not_learned_and_blame_nobody)
{
    struct trial trial;
    begin(&trial, "auto", 12);
    for (int i = 0; i < 20000; i++) {
        struct message *message = draft(&trial, 100 * US, AT_PEER, i % 100 == 50 ? 50 * US : 0);
        message->origin.kind = KIND_RECEIVED;
        submit(&trial, MILLISECOND);
        draft(&trial, i < 10000 ? 100 * US : SECOND, AT_PEER, 0)->origin.kind = KIND_RECEIVED;
        message->link = LINK_GUESSED;
        assert_false(judge_may_be_spike(trial.judge, message));
        submit(&trial, US);
        message->link = LINK_NONE;
        message->total_ns = message->stage_count = 0;
        submit(&trial, US);
    }
    finish(&trial);
    assert_int_equal(trial.judged, 60000);
    assert_int_equal(trial.caught, 200);
    assert_int_equal(trial.spikes, 200);
    assert_int_equal(trial.episodes, 200);
    assert_int_equal(trial.shifts, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_harmless_modes_are_neither_spikes_nor_shifts),
        cmocka_unit_test(a_small_delay_on_a_steady_path_is_caught),
        cmocka_unit_test(a_common_fault_is_caught_by_its_evidence),
        cmocka_unit_test(a_common_fault_is_caught_though_most_evidence_is_skipped),
        cmocka_unit_test(usual_evidence_is_learned_from_the_sample_alone),
        cmocka_unit_test(a_stricter_rule_names_no_cause_where_evidence_was_skipped),
        cmocka_unit_test(slow_requests_of_no_known_thread_are_judged_like_those_of_known_ones),
        cmocka_unit_test(a_lasting_change_is_one_shift_wherever_it_begins),
        cmocka_unit_test(a_shift_is_not_dated_from_an_earlier_small_change),
        cmocka_unit_test(a_shift_names_its_stage_though_the_first_block_ends_in_a_burst),
        cmocka_unit_test(a_shift_takes_its_cause_from_evidence),
        cmocka_unit_test(a_run_of_spikes_is_profiled_without_the_messages_before_it),
        cmocka_unit_test(a_brief_rise_is_no_shift),
        cmocka_unit_test(a_shift_has_the_size_of_its_level_and_not_of_a_burst_in_it),
        cmocka_unit_test(a_slow_start_is_no_shift),
        cmocka_unit_test(an_incident_is_not_learned_by_any_rule_that_follows_the_median),
        cmocka_unit_test(a_higher_level_is_one_episode_until_it_has_lasted_30_seconds),
        cmocka_unit_test(a_level_under_twice_the_median_is_followed),
        cmocka_unit_test(so_is_the_level_that_traffic_reaches_just_after_its_start),
        cmocka_unit_test(an_incident_that_builds_up_slowly_is_not_learned),
        cmocka_unit_test(
            stalls_that_come_and_go_are_never_learned_though_they_begin_in_the_first_block),
        cmocka_unit_test(nor_are_they_when_connections_hand_over_their_messages_out_of_order),
        cmocka_unit_test(the_swings_of_a_saturated_queue_are_no_incident_but_a_stall_among_them_is),
        cmocka_unit_test(a_silence_does_not_make_an_incident_last),
        cmocka_unit_test(a_size_that_is_new_in_an_incident_does_not_learn_it),
        cmocka_unit_test(a_sleep_that_is_part_of_the_job_makes_no_spike),
        cmocka_unit_test(a_queue_behind_a_stall_is_one_episode),
        cmocka_unit_test(each_feed_that_a_program_records_has_its_own_queue),
        cmocka_unit_test(in_a_closed_loop_spikes_that_are_apart_are_episodes_of_their_own),
        cmocka_unit_test(a_flow_that_comes_late_joins_the_episodes_of_its_time),
        cmocka_unit_test(each_size_class_has_its_own_baseline),
        cmocka_unit_test(each_rule_sets_its_threshold),
        cmocka_unit_test(a_short_run_is_judged_against_itself),
        cmocka_unit_test(guessed_and_untimed_messages_are_not_learned_and_blame_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
