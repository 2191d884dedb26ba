/* Following a wait to its root, and grouping by that root, on made-up messages. */
#include "support.h"

#include <unistd.h>

#include "analysis/excerpts.h"
#include "base/names.h"
#include "cli/recordings.h"
#include "model/call_stack.h"
#include "model/frames.h"
#include "outputs/csv.h"
#include "outputs/explain.h"
#include "outputs/findings.h"
#include "outputs/json.h"
#include "outputs/line.h"
#include "outputs/next_step.h"
#include "outputs/prometheus.h"
#include "store/writer.h"

#define MS MILLISECOND
#define USUAL_NS (100 * US)
#define CALM 1200
#define KEYS "keysCommand\ncall\nprocessCommand\nmain"

enum {
    QUEUE,
    APP
};

static struct run {
    struct summary summary;
    struct judge *judge;
    struct excerpts *excerpts;
    struct names *names;
    struct writer *writer;
    struct buffer lines, out; /* every spike as JSON; scratch */
    struct waterfall last;    /* the latest spike */
    int64_t now_ns;
    uint16_t port;
} * run;

static void on_judged(void *context __attribute__((unused)), const struct judged *judged)
{
    summary_add_message(&run->summary, judged);
    excerpts_add(run->excerpts, judged);
    if (!judged->verdict)
        return;
    waterfall_keep(&run->last, judged, &run->summary, 0);
    json_message(&run->lines, judged, &run->summary);
    csv_message(&run->lines, judged, &run->summary);
}

static void on_shift(void *context __attribute__((unused)),
                     const struct shift *shift __attribute__((unused)))
{
}

static void on_record(void *context __attribute__((unused)), const struct record *record)
{
    bool notable = record->type == RECORD_MESSAGE && judge_message(run->judge, record->message);
    if (run->writer)
        writer_put(run->writer, record, notable);
}

static const struct sink sink = {on_record, NULL};

static int set_up(void **state __attribute__((unused)))
{
    run = must(calloc(1, sizeof(*run)));
    run->now_ns = SECOND;
    run->names = must(names_new());
    run->excerpts = must(excerpts_new());
    run->judge = must(judge_new(&RULE_DEFAULT, &run->summary.table,
                                (struct judge_listener){on_judged, on_shift, NULL}));
    return 0;
}

static int tear_down(void **state __attribute__((unused)))
{
    judge_free(run->judge);
    summary_free(&run->summary);
    excerpts_free(run->excerpts);
    names_free(run->names);
    buffer_free(&run->lines);
    buffer_free(&run->out);
    free(run);
    return 0;
}

/* A request on a connection of its own, which begins now. */
static void make_request(struct message *message, const char *service, int64_t queue_ns,
                         int64_t app_ns)
{
    message_reset(message);
    message->origin = (struct origin){.service = service, .kind = KIND_SERVED, .pid = 7, .tid = 7};
    message->origin.flow =
        (struct flow){{{10, 0, 0, 5}, 80, 4}, {{10, 0, 0, 9}, ++run->port, 4}, TRANSPORT_TCP};
    message->start_ns = run->now_ns;
    message_add_stage(message,
                      (struct stage){STAGE_RX_QUEUE, STAGE_RX_QUEUE, SIDE_LOCAL, 0, queue_ns});
    message_add_stage(message, (struct stage){STAGE_APP, STAGE_APP, SIDE_LOCAL, 0, app_ns});
}

static void calm(const char *service, int count)
{
    struct message message;
    for (; count > 0; count--, run->now_ns += MS) {
        make_request(&message, service, 0, USUAL_NS);
        sink_message(&sink, &message);
    }
}

/* Gives a request that the evidence alone delayed, and returns the latest spike's verdict. */
static const struct verdict *late(const char *service, uint64_t serial, struct evidence evidence)
{
    struct message message;
    evidence.stage = (evidence.flags & EVIDENCE_INHERITED) ? QUEUE : APP;
    int64_t queue_ns = evidence.stage == QUEUE ? evidence.ns : 0;
    make_request(&message, service, queue_ns, USUAL_NS + evidence.ns - queue_ns);
    message.serial = serial;
    message_add_evidence(&message, &evidence);
    sink_message(&sink, &message);
    return &run->last.verdict;
}

static struct evidence work(int64_t ns, const char *culprit, const char *stack)
{
    return (struct evidence){.cause = CAUSE_APP_WORK,
                             .reason = REASON_USER,
                             .ns = ns,
                             .culprit = {culprit, 0},
                             .stack = stack};
}

static struct evidence behind(struct evidence evidence, uint64_t serial)
{
    evidence.flags |= EVIDENCE_INHERITED;
    evidence.other = serial;
    return evidence;
}

static struct evidence call(int64_t ns, const char *address, uint64_t serial)
{
    return (struct evidence){
        .cause = CAUSE_UPSTREAM, .ns = ns, .culprit = {address, 0}, .other = serial};
}

static struct evidence lock(int64_t ns, uint32_t holder, enum reason doing, uint64_t serial)
{
    return (struct evidence){
        .cause = CAUSE_APP_SLEEP,
        .reason = REASON_LOCK,
        .ns = ns,
        .culprit = {"futex", 0},
        .other = serial,
        .holder = {"db", "update\nmain", holder, holder, reason_info(doing)->cause, doing, {0}}};
}

static const struct finding *finish(void)
{
    judge_finish(run->judge);
    summary_finish(&run->summary);
    return run->summary.findings.each;
}

static const char *text_of(const struct finding *finding)
{
    finding_text(&run->out, finding, &run->summary);
    return take_text(&run->out);
}

TEST(a_victim_gets_its_blockers_root_number_and_episode)
{
    calm("cache", CALM);
    uint64_t episode = late("cache", 1, work(90 * MS, "keysCommand", KEYS))->episode;
    run->now_ns += 80 * MS;
    const struct verdict *verdict = late("cache", 0, behind(work(10 * MS, "cache", NULL), 1));
    assert_true(verdict->main.inherited && verdict->is_follower);
    assert_int_equal(verdict->main.behind, CALM + 1);
    assert_int_equal(verdict->episode, episode);
    assert_string_equal(verdict->main.stack, KEYS);
    explain_print(&(struct terminal){&run->out, false, 100}, &run->last, &run->summary);
    assert_contains(take_text(&run->out), "the root: --explain 1201\n");

    const struct finding *finding = finish();
    assert_int_equal(run->summary.findings.count, 1);
    assert_true(finding->spikes == 2 && finding->victims == 1 && finding->example == CALM + 1);
    assert_int_equal(finding->excess_ns, 100 * MS);
    assert_string_equal(text_of(finding), "keysCommand ran for 90.0 ms, for 10.0.0.9:1201, and 1 "
                                          "request waited behind it");
    prometheus_summary(&run->out, &run->summary);
    assert_contains(take_text(&run->out),
                    "whylate_root_victims_total{cause=\"app_work\",reason=\"user\"} 1\n");
}

TEST(work_that_is_no_request_is_one_episode_and_needs_no_more_threads)
{
    struct evidence fork = behind(work(2 * MS, "fork", NULL), 0);
    fork.reason = REASON_SYSCALL;
    calm("cache", CALM);
    run->now_ns += 30 * MS;
    assert_false(late("cache", 0, fork)->is_follower);
    run->now_ns -= 30 * MS;
    fork.ns = 32 * MS;
    const struct verdict *verdict = late("cache", 0, fork);
    assert_true(verdict->is_follower && verdict->episode == 1 && !verdict->main.behind);
    const struct finding *finding = finish();
    assert_string_equal(text_of(finding),
                        "fork ran in the kernel for 32.0 ms, and 2 requests waited behind it");
    assert_null(strstr(next_step(&finding->blame, &run->summary), "threads"));
}

TEST(periodic_work_inside_a_request_is_not_that_clients)
{
    calm("cache", CALM);
    late("cache", 0, work(9 * MS, "expire", NULL));
    for (int i = 0; i < 3; i++) {
        calm("cache", CALM);
        late("cache", 0, behind(work(9 * MS, "expire", NULL), 0));
    }
    assert_string_equal(text_of(finish()),
                        "expire ran for up to 9.00 ms, 4 times, and 3 requests waited behind it");
}

TEST(one_root_in_two_stages_outweighs_a_larger_piece)
{
    struct message message;
    calm("cache", CALM);
    make_request(&message, "cache", 7 * MS, 3 * MS);
    struct evidence pieces[] = {behind(work(4 * MS, "other", NULL), 0),
                                behind(work(3 * MS, "expire", NULL), 0),
                                behind(work(3 * MS, "expire", NULL), 0)};
    pieces[2].stage = APP;
    for (size_t i = 0; i < ARRAY_SIZE(pieces); i++)
        message_add_evidence(&message, &pieces[i]);
    sink_message(&sink, &message);
    assert_string_equal(run->last.verdict.main.culprit.name, "expire");
}

static void stall_three_tiers(void)
{
    calm("cache", CALM);
    calm("app", CALM);
    calm("proxy", CALM);
    late("cache", 1, work(90 * MS, "keysCommand", KEYS));
    late("cache", 2, behind(work(50 * MS, "keysCommand", KEYS), 1));
    late("app", 3, call(51 * MS, "cache", 2));
    late("proxy", 0, call(52 * MS, "app", 3));
}

TEST(upstream_leads_to_the_last_tier_and_its_delay_counts_once)
{
    stall_three_tiers();
    const struct verdict *verdict = &run->last.verdict;
    assert_int_equal(verdict->main.cause, CAUSE_UPSTREAM);
    assert_string_equal(verdict->root.service, "cache");
    assert_int_equal(verdict->root.number, 3 * CALM + 2);
    assert_int_equal(verdict->root.blame.behind, 3 * CALM + 1);
    assert_true(verdict->episode == 1 && !verdict->chain_is_broken);
    const struct finding *finding = finish();
    assert_true(run->summary.findings.count == 1 && finding->spikes == 4 && finding->victims == 1);
    assert_int_equal(finding->excess_ns, 140 * MS);
    assert_contains(text_of(finding), "at cache, keysCommand ran");
}

TEST(a_root_in_several_services_is_not_put_at_one)
{
    struct evidence neighbour = {.cause = CAUSE_PREEMPTED, .ns = 9 * MS, .culprit = {"cc", 0}};
    calm("cache", CALM);
    calm("app", CALM);
    late("cache", 1, neighbour);
    late("app", 0, call(9 * MS, "cache", 1));
    neighbour.ns = 5 * MS;
    late("app", 0, neighbour);
    assert_contains(text_of(finish()), "at cache and elsewhere, cc had the CPU");
}

TEST(a_wait_for_a_full_pool_leads_through_what_held_it)
{
    stall_three_tiers();
    struct evidence wait = behind(call(40 * MS, "cache", 0), 3);
    wait.workers = 4;
    const struct verdict *verdict = late("app", 0, wait);
    assert_int_equal(verdict->main.behind, 3 * CALM + 3);
    assert_string_equal(verdict->root.blame.culprit.name, "keysCommand");
    const struct finding *finding = finish();
    assert_int_equal(finding->excess_ns, 180 * MS);
    assert_contains(text_of(finding), "2 requests waited behind it, with all 4 workers busy");
}

TEST(a_broken_chain_ends_at_the_last_proven_link)
{
    calm("cache", CALM);
    calm("app", CALM);
    const struct verdict *verdict = late("app", 0, call(9 * MS, "elsewhere", 0));
    assert_true(!verdict->root.is_known && !verdict->chain_is_broken);
    late("app", 0, call(9 * MS, "cache", 99));
    assert_true(!verdict->root.is_known && verdict->chain_is_broken);

    /* The far end was late too, but by far too little. */
    late("cache", 1, work(2 * MS, "keysCommand", KEYS));
    late("app", 0, call(9 * MS, "cache", 1));
    assert_true(!verdict->root.is_known && verdict->chain_is_broken);

    late("cache", 2, (struct evidence){.ns = 9 * MS});
    late("app", 0, call(9 * MS, "cache", 2));
    assert_string_equal(verdict->root.service, "cache");
    assert_true(verdict->root.blame.cause == CAUSE_UNKNOWN && verdict->chain_is_broken);
    line_verdict(&run->out, verdict, 0);
    assert_contains(take_text(&run->out), "cause unknown; the chain breaks there");
}

TEST(circles_and_endless_chains_end)
{
    calm("app", CALM);
    const struct verdict *verdict = late("app", 1, call(9 * MS, "app", 1));
    assert_true(!verdict->root.is_known && verdict->chain_is_broken);
    late("app", 2, call(9 * MS, "app", 3));
    late("app", 3, call(9 * MS, "app", 2));
    assert_true(verdict->root.number == CALM + 2 && verdict->chain_is_broken);

    late("app", 4, work(9 * MS, "first", NULL));
    for (uint64_t serial = 5; serial < 2 * CHAIN_LINKS_MAX; serial++)
        late("app", serial, call(9 * MS, "app", serial - 1));
    assert_string_equal(verdict->root.blame.culprit.name, "first");
    late("app", 0, call(9 * MS, "app", 4));
    assert_true(!verdict->root.is_known && verdict->chain_is_broken);
}

TEST(a_queue_for_a_lock_names_the_holder_that_held_up_all)
{
    calm("db", CALM);
    late("db", 1, work(50 * MS, "update", NULL));
    const struct verdict *verdict = late("db", 2, lock(49 * MS, 100, REASON_USER, 1));
    assert_int_equal(verdict->main.holder_number, CALM + 1);
    late("db", 0, lock(50 * MS, 101, REASON_LOCK, 2));
    assert_true(verdict->main.holder.pid == 100 && verdict->main.holder_number == CALM + 1);
    assert_false(verdict->chain_is_broken);
    /* This one came when that wait was nearly over. */
    run->now_ns += 48 * MS;
    late("db", 0, lock(30 * MS, 101, REASON_LOCK, 2));
    assert_true(verdict->main.holder.pid == 101 && verdict->main.holder_number == CALM + 2);
    assert_true(verdict->chain_is_broken);
    assert_string_equal(text_of(finish()), "3 requests waited up to 50.0 ms for a lock in futex, "
                                           "in the worst case held by db (pid 100) for #1201 "
                                           "during app_work");
}

static const struct finding *hold_lock(int holds, int waiters)
{
    calm("db", CALM);
    for (int i = 0; i < holds; i++)
        late("db", 0, work(50 * MS, "update", "update\nmain"));
    for (int i = 0; i < waiters; i++) {
        struct evidence wait = lock(40 * MS, 100, REASON_USER, 0);
        wait.culprit.name = i ? "queue" : "head";
        late("db", 0, wait);
    }
    late("db", 0, work(30 * MS, "sort", "sort\nmain"));
    const struct finding *finding = finish();
    assert_int_equal(run->summary.findings.count, 2);
    assert_int_equal(finding->spikes, holds + waiters);
    return finding;
}

TEST(a_locks_waiters_and_its_holders_own_delay_are_one_finding)
{
    assert_contains(text_of(hold_lock(1, 9)), "9 requests waited up to 40.0 ms for a lock");
}

TEST(which_tells_of_the_holder_first_if_few_waited)
{
    assert_contains(text_of(hold_lock(9, 2)), "9 times, and 2 requests waited for a lock");
}

TEST(stacks_that_are_cut_at_different_depths_are_one_finding)
{
    calm("app", CALM);
    late("app", 0, work(9 * MS, "add", "add\neval\ncall\neval\nmap"));
    late("app", 0, work(9 * MS, "add", "add\neval\ncall\neval"));
    late("app", 0, work(9 * MS, "eval", "eval\ncall\neval\nmap\neval"));
    assert_true(starts_with(finish()->blame.stack, "add\neval\ncall\neval"));
    assert_int_equal(run->summary.findings.count, 1);
}

TEST(sleeps_merge_by_call_path_too_unless_they_are_for_different_files)
{
    calm("app", CALM);
    for (int i = 0; i < 4; i++) {
        struct evidence sleep =
            work(9 * MS, i % 2 ? "a" : "b", i % 2 ? "wait\nrun" : "wait\nrun\nmain");
        sleep.cause = CAUSE_APP_SLEEP;
        sleep.reason = i < 2 ? REASON_CHILD : REASON_DISK;
        late("app", 0, sleep);
    }
    assert_int_equal(finish()->blame.reason, REASON_CHILD);
    assert_int_equal(run->summary.findings.count, 3);
}

TEST(findings_merge_by_call_path_and_across_processes)
{
    calm("db", CALM);
    for (uint32_t pid = 1; pid <= 40; pid++) {
        struct evidence scan = work(10 * MS, "scan", NULL);
        const char *stacks[] = {"a\nscan\nrun\nmain", "b\nscan\nrun\nmain", "c\nscan\nrun\nmain"};
        scan.stack = stacks[pid % 3];
        scan.culprit.pid = pid;
        late("db", 0, scan);
        calm("db", 50);
    }
    late("db", 0, work(9 * MS, "d", "d\nscan\nrun\nmain"));
    late("db", 0, work(8 * MS, "sort", "sort\nrun\nmain"));
    late("db", 0, work(7 * MS, "main", "main"));
    const struct finding *finding = finish();
    assert_int_equal(run->summary.findings.count, 3);
    assert_true(finding->spikes == 41 && finding->blame.culprit.pid == 0);
    assert_string_equal(finding->blame.stack, "scan\nrun\nmain");
}

TEST(brief_work_with_no_stack_does_not_outvote_named_work)
{
    struct evidence nameless = work(500 * US, "db", NULL);
    nameless.reason = REASON_NONE;
    calm("db", CALM);
    for (int i = 0; i < 30; i++) {
        late("db", 0, i % 3 ? nameless : work(500 * US, "keysCommand", KEYS));
        calm("db", 50);
    }
    assert_string_equal(finish()->blame.stack, KEYS);
    assert_int_equal(run->summary.findings.each[1].spikes, 20);
}

TEST(a_root_that_comes_after_countless_others_is_still_first)
{
    char name[32];
    calm("db", CALM);
    for (int i = 0; i < 8 * FINDINGS_MAX; i++) {
        snprintf(name, sizeof(name), "f%d", i);
        late("db", 0, work(5 * MS, names_keep(run->names, name), NULL));
        if (i > 4 * FINDINGS_MAX)
            late("db", 0, work(MS, "steady", NULL));
        calm("db", 30);
    }
    assert_string_equal(finish()->blame.culprit.name, "steady");
    assert_int_equal(run->summary.findings.count, FINDINGS_MAX);
}

static void add_serial(void *sum, const struct message *message, bool is_spike)
{
    *(uint64_t *)sum += is_spike ? message->serial : 0;
}

TEST(a_flight_recording_keeps_a_root_with_its_worst_victim)
{
    calm("cache", CALM);
    late("cache", 1, work(90 * MS, "keysCommand", KEYS));
    late("cache", 10, behind(work(20 * MS, "keysCommand", KEYS), 1));
    late("cache", 100, behind(work(80 * MS, "keysCommand", KEYS), 1));
    late("cache", 1000, behind(work(30 * MS, "keysCommand", KEYS), 1));
    uint64_t serials = 0;
    excerpts_visit(run->excerpts, excerpts_count(run->excerpts), add_serial, &serials);
    assert_int_equal(serials, 101);
}

static struct writer *new_recording(struct label *path)
{
    struct writer *writer = NULL;
    *path = (struct label){"findings-XXXXXX"};
    close(mkstemp(path->text));
    assert_int_equal(writer_open(path->text, &writer, &(struct error){""}), 0);
    return writer;
}

TEST(a_recording_gives_the_live_verdicts_with_their_whole_stacks)
{
    struct label path;
    struct error err;
    struct buffer deep = {0};
    for (int i = 0; i < 64; i++)
        buffer_printf(&deep, "%s%0700d", i ? "\n" : "", i);
    const char *stack = take_text(&deep);
    run->writer = new_recording(&path);
    stall_three_tiers();
    calm("db", CALM);
    for (uint64_t serial = 10; serial < 400; serial += 3) {
        late("db", serial, work(9 * MS, "deep", stack + serial));
        late("db", 0, lock(9 * MS, 100, REASON_DISK, serial));
        calm("db", 30);
    }
    /* A root that is on time for its own service. */
    for (uint64_t serial = 1000; serial < 1000 + CALM; serial++, run->now_ns += MS)
        late("batch", serial, work(9 * MS, "crunch", KEYS));
    assert_string_equal(late("app", 0, call(9 * MS, "batch", 999 + CALM))->root.blame.stack, KEYS);
    finish();
    findings_json(&run->lines, &run->summary);
    assert_int_equal(writer_close(run->writer, &err), 0);
    char *live = must(strdup(take_text(&run->lines)));

    tear_down(NULL);
    set_up(NULL);
    struct reading reading = {.names = run->names, .sink = sink};
    assert_int_equal(recordings_open(path.text, &reading, &err), 0);
    assert_int_equal(recording_read(&reading, &err), 0);
    recordings_close(&reading);
    finish();
    findings_json(&run->lines, &run->summary);
    assert_true(strcmp(take_text(&run->lines), live) == 0);
    unlink(path.text);
    free(live);
    buffer_free(&deep);
}

static void put(struct writer *writer, const struct message *message)
{
    writer_put(writer, &(struct record){.type = RECORD_MESSAGE, .message = message}, true);
}

/* Request `index` at one of three hosts, each with its own clock, and the call made for it. */
static void record_tier(struct writer *writer, int tier, int index, int64_t stall_ns)
{
    static const char *const services[] = {"proxy", "app", "cache"};
    struct message message;
    int64_t app_ns = stall_ns + (3 - tier) * USUAL_NS, away_ns = app_ns - 60 * US;
    run->now_ns = (1 + 100 * tier) * SECOND + index * 100 * MS + tier * 50 * US;
    struct evidence evidence = work(stall_ns, "keysCommand", KEYS);
    if (tier < 2) {
        make_request(&message, services[tier + 1], 0, 0);
        message.origin.kind = KIND_CALLED;
        message.start_ns += 30 * US;
        message.stage_count = 0;
        message_add_stage(&message,
                          (struct stage){STAGE_REMOTE, STAGE_REMOTE, SIDE_REMOTE, 0, away_ns});
        message.serial = (uint64_t)index + 1;
        message.sequence = (uint64_t)index * 64;
        message.bytes = 10 + (uint64_t)tier + 1;
        put(writer, &message);
        evidence = call(away_ns, services[tier + 1], message.serial);
    }
    make_request(&message, services[tier], 0, app_ns);
    message.sequence = (uint64_t)index * 64;
    message.bytes = 10 + (uint64_t)tier;
    evidence.stage = APP;
    message_add_evidence(&message, &evidence);
    put(writer, &message);
}

TEST(a_join_of_three_recordings_in_any_order_leads_to_the_last)
{
    struct label paths[3];
    struct error err;
    for (int tier = 0; tier < 3; tier++) {
        struct writer *writer = new_recording(&paths[tier]);
        for (int i = 0; i < CALM; i++)
            record_tier(writer, tier, i, i == 1000 ? 50 * MS : 0);
        assert_int_equal(writer_close(writer, &err), 0);
    }
    for (size_t first = 0; first < 3; first++) {
        const char *files[] = {paths[first].text, paths[(first + 1) % 3].text,
                               paths[(first + 2) % 3].text};
        tear_down(NULL);
        set_up(NULL);
        struct reading reading = {.names = run->names, .sink = sink};
        assert_int_equal(recordings_join(files, 3, &reading, run->summary.joins, &err), 0);
        const struct finding *finding = finish();
        assert_int_equal(run->summary.messages, 2 * CALM);
        assert_int_equal(run->summary.joins[1].matched, CALM);
        assert_string_equal(run->last.message.origin.service, "proxy");
        assert_string_equal(run->last.verdict.root.service, "cache");
        assert_string_equal(run->last.verdict.root.blame.stack, KEYS);
        assert_true(run->summary.findings.count == 1 && finding->spikes == 2);
        assert_int_equal(finding->excess_ns, 50 * MS);
        assert_true(finding->victims == 0 && finding->blame.side == SIDE_PEER);
    }
    for (int tier = 0; tier < 3; tier++)
        unlink(paths[tier].text);
}

#define WITH_RUN(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

static const char *report(void)
{
    finish();
    findings_report(&(struct terminal){&run->out, false, 1000}, &run->summary);
    return take_text(&run->out);
}

TEST(a_stack_that_is_deep_in_libraries_gives_way_to_the_programs_own_frames)
{
    struct evidence waiter = lock(40 * MS, 100, REASON_USER, 0);
    waiter.holder.stack = "put\nwrite\nfield\nobject\nlist\nvalue\nencode\nsave\nmain";
    waiter.holder.culprit.name = "put < ... < encode < save < main";
    waiter.stack = "park\nlock\nsell\nmain";
    waiter.culprit.name = "lock < sell < main";
    calm("db", CALM);
    late("db", 0, waiter);
    const char *text = report();
    assert_contains(text, "in park < lock < sell < main\n");
    assert_contains(text, "the holder was in put < ... < encode < save < main\n");
}

TEST(a_lock_that_is_held_across_a_call_is_one_finding_with_that_call)
{
    struct evidence waiter = lock(40 * MS, 100, REASON_NONE, 1);
    waiter.holder.cause = CAUSE_UPSTREAM;
    waiter.holder.culprit.name = "10.0.0.7:80";
    calm("db", CALM);
    late("db", 1, call(50 * MS, "10.0.0.7:80", 0));
    late("db", 0, waiter);
    late("db", 0, waiter);
    assert_contains(report(), "make that call without holding the lock");
    assert_int_equal(run->summary.findings.count, 1);
}

TEST(a_queue_for_a_pool_names_the_one_that_emptied_it)
{
    struct evidence first = lock(40 * MS, 7, REASON_USER, 1),
                    second = lock(41 * MS, 8, REASON_CHANNEL, 2),
                    lost = lock(45 * MS, 9, REASON_CHANNEL, 0);
    first.reason = second.reason = lost.reason = REASON_CHANNEL;
    calm("db", CALM);
    late("db", 1, work(50 * MS, "update", NULL));
    late("db", 2, first);
    assert_int_equal(late("db", 0, second)->main.holder_number, CALM + 1);
    assert_true(late("db", 0, lost)->chain_is_broken);
    assert_contains(text_of(finish()), "on a channel in futex, in the worst case kept waiting by "
                                       "db (pid 7) for #1201 during app_work");
}

TEST(a_call_that_blocks_asyncio_is_said_to)
{
    struct evidence blocked = call(50 * MS, "10.0.0.7:80", 0);
    blocked.stack = "recv\nrates (app.py)\n" FRAME_ASYNCIO_CALLBACK;
    calm("shop", CALM);
    late("shop", 0, blocked);
    const char *text = report();
    assert_contains(text, "in recv < rates (app.py)");
    assert_contains(text, "blocks asyncio's loop");
}

TEST(inlining_abridges_a_stack_but_other_callers_make_another)
{
    const char *whole = "sort\nbuild\nhandle\nserve\nemit\nparse\nread\nloop";
    assert_true(stack_is_abridged("sort\nbuild\nserve\nparse\nread\nloop", whole));
    assert_true(stack_is_abridged(whole, "sort\nbuild\nserve\nparse\nread\nloop\nmain"));
    assert_false(stack_is_abridged("sort\nrank\nhandle\nserve\nemit\nparse\nread\nloop", whole));
    assert_false(stack_is_abridged("build\nhandle\nserve\nemit\nparse\nread\nloop", whole));
}

TEST(a_frame_that_has_no_name_yet_makes_no_other_stack)
{
    const char *whole = "sort\nbuild\nhandle\nserve\nemit\nparse\nread\nloop";
    assert_true(stack_is_abridged(
        "sort\nbuild\n" FRAME_JAVASCRIPT "\nserve\nemit\nparse\nread\nloop", whole));
    assert_true(stack_is_abridged(whole, "sort\n" FRAME_GENERATED "\nserve\nparse\nread\nloop"));
    assert_false(stack_is_abridged(
        "sort\nrank\n" FRAME_JAVASCRIPT "\nserve\nemit\nparse\nread\nloop", whole));
}

TEST(a_route_that_is_not_learned_yet_may_be_the_same_operation)
{
    assert_true(operations_may_be_one("GET /*", "GET /primes"));
    assert_true(operations_may_be_one("GET /users/*/cart", "GET /*/*/*"));
    assert_false(operations_may_be_one("GET /*", "PUT /primes"));
    assert_false(operations_may_be_one("GET /*", "GET /users/*"));
    assert_false(operations_may_be_one("GET /users", "GET /primes"));
    assert_false(operations_may_be_one("GET", NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_RUN(a_victim_gets_its_blockers_root_number_and_episode),
        WITH_RUN(work_that_is_no_request_is_one_episode_and_needs_no_more_threads),
        WITH_RUN(periodic_work_inside_a_request_is_not_that_clients),
        WITH_RUN(one_root_in_two_stages_outweighs_a_larger_piece),
        WITH_RUN(upstream_leads_to_the_last_tier_and_its_delay_counts_once),
        WITH_RUN(a_root_in_several_services_is_not_put_at_one),
        WITH_RUN(a_wait_for_a_full_pool_leads_through_what_held_it),
        WITH_RUN(a_broken_chain_ends_at_the_last_proven_link),
        WITH_RUN(circles_and_endless_chains_end),
        WITH_RUN(a_queue_for_a_lock_names_the_holder_that_held_up_all),
        WITH_RUN(a_locks_waiters_and_its_holders_own_delay_are_one_finding),
        WITH_RUN(which_tells_of_the_holder_first_if_few_waited),
        WITH_RUN(stacks_that_are_cut_at_different_depths_are_one_finding),
        WITH_RUN(sleeps_merge_by_call_path_too_unless_they_are_for_different_files),
        WITH_RUN(findings_merge_by_call_path_and_across_processes),
        WITH_RUN(brief_work_with_no_stack_does_not_outvote_named_work),
        WITH_RUN(a_root_that_comes_after_countless_others_is_still_first),
        WITH_RUN(a_flight_recording_keeps_a_root_with_its_worst_victim),
        WITH_RUN(a_recording_gives_the_live_verdicts_with_their_whole_stacks),
        WITH_RUN(a_join_of_three_recordings_in_any_order_leads_to_the_last),
        WITH_RUN(a_stack_that_is_deep_in_libraries_gives_way_to_the_programs_own_frames),
        WITH_RUN(a_lock_that_is_held_across_a_call_is_one_finding_with_that_call),
        WITH_RUN(a_queue_for_a_pool_names_the_one_that_emptied_it),
        WITH_RUN(a_call_that_blocks_asyncio_is_said_to),
        WITH_RUN(inlining_abridges_a_stack_but_other_callers_make_another),
        WITH_RUN(a_frame_that_has_no_name_yet_makes_no_other_stack),
        WITH_RUN(a_route_that_is_not_learned_yet_may_be_the_same_operation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
