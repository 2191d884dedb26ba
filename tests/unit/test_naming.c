/* Routes, and the bounds on names. */
#include "protocols/fields.h"
#include "protocols/naming.h"
#include "support.h"

#define HIDDEN(path, route) assert_string_equal(get_often(path, 200), "GET " route)

static struct names *names;
static struct naming *naming;

static int set_up(void **state __attribute__((unused)))
{
    naming = must(naming_new(names = must(names_new())));
    return 0;
}

static int tear_down(void **state __attribute__((unused)))
{
    naming_free(naming);
    names_free(names);
    return 0;
}

static const char *name(const char *service, const char *text)
{
    return naming_operation(naming, service, &(struct frame){.name = frame_text_of(text)});
}

static const char *get(const char *path)
{
    return naming_operation(
        naming, "web", &(struct frame){.name = frame_text_of("GET"), .path = frame_text_of(path)});
}

static const char *get_often(const char *path, int times)
{
    while (--times)
        get(path);
    return get(path);
}

static const char *call(const char *path)
{
    return naming_operation(
        naming, "rpc", &(struct frame){.path = frame_text_of(path), .protocol = PROTOCOL_GRPC});
}

/* Each number gives another word that could be a name. */
static struct label with_word(const char *before, int number, const char *after)
{
    struct label path;
    char word[16] = "";
    for (size_t i = 0; i < 8; i += 2, number /= 40) {
        word[i] = "bdlmprst"[number % 8];
        word[i + 1] = "aeiou"[number / 8 % 5];
    }
    snprintf(path.text, sizeof(path.text), "%s%s%s", before, word, after);
    return path;
}

TEST(ordinary_routes_are_named_at_once)
{
    assert_string_equal(get("/"), "GET /");
    assert_string_equal(get("/healthz?token=a/b"), "GET /healthz");
    assert_string_equal(get("/api/v1/users/17/orders"), "GET /api/v1/users/*/orders");
    assert_string_equal(get("/api/v1/users/alice/orders/"), "GET /api/v1/users/*/orders");
    assert_string_equal(get("/api/v1/users/me"), "GET /api/v1/users/me");
    assert_string_equal(get("//cart;jsessionid=secret/items#secret"), "GET /cart/items");
    assert_string_equal(get("/v2beta1/oauth2/token"), "GET /v2beta1/oauth2/token");
    assert_string_equal(get("/index.html"), "GET /index.html");
    assert_string_equal(call("/shop.Cart/Add"), "/shop.Cart/Add");
    assert_string_equal(call("/aws.s3.v1.XMLStore/GetV2ByID"), "/aws.s3.v1.XMLStore/GetV2ByID");
}

TEST(a_rare_chore_is_named_at_its_first_call)
{
    static const char *const paths[] = {"/admin/export", "/admin/reindex", "/rebuild-ledger",
                                        "/api/generateMonthlyReport", "/internal/cache_flush"};
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
        assert_string_equal(get(paths[i]) + strlen("GET "), paths[i]);
    assert_string_equal(get("/admin/export-canary"), "GET /admin/*");
    assert_string_equal(get("/admin/secret-token"), "GET /admin/*");
    HIDDEN("/users/test-run", "/users/*");
}

TEST(other_words_are_named_within_a_few_requests)
{
    static const char *const paths[] = {
        "/widgets",           "/fast/lane/ahead", "/api/exchange-rates",
        "/api/getHTTPStatus", "/wp-login.php",    "/twirp/shop.v1.Cart/AddItem"};
    assert_string_equal(get("/widgets"), "GET /*");
    for (int round = 0; round < 8; round++)
        for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
            get(paths[i]);
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
        assert_string_equal(get(paths[i]) + strlen("GET "), paths[i]);
}

TEST(what_looks_like_an_id_is_hidden_however_often_it_comes)
{
    static const char *const ids[] = {"7",
                                      "hunter2",
                                      "550e8400-e29b-41d4-a716-446655440000",
                                      "deadbeefcafe",
                                      "ann@example.com",
                                      "ann.smith",
                                      "c2VjcmV0",
                                      "dGhpcyBpcw==",
                                      "QmFzZVNpeHR",
                                      "xkqjzvwpfh",
                                      "CANARYSECRET",
                                      "sk_live_abcXyZq",
                                      "%73ecret",
                                      "salaries.pdf",
                                      "report.csv.gz",
                                      "10.0.0.1",
                                      "caf\xc3\xa9",
                                      "qwhd-zkxp-mvbt-rjfc",
                                      "~ann",
                                      "a=b",
                                      "..",
                                      "x"};
    for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
        char path[80];
        snprintf(path, sizeof(path), "/%s/list", ids[i]);
        HIDDEN(path, "/*/list");
    }
    assert_string_equal(call("/shop.Cart/canary9f8e7d6c"), "/*");
}

TEST(a_busy_word_is_hidden_where_values_stand)
{
    HIDDEN("/users/canary", "/users/*");
    HIDDEN("/u/canary", "/*");
    HIDDEN("/app/s/canary/items", "/app/*/*/items");
    get("/cart/8f3a9c");
    HIDDEN("/cart/canary/items", "/cart/*/items");
    for (int i = 0; i < 1000; i++) {
        assert_string_equal(get(with_word("/shop/", i, "").text), "GET /shop/*");
        assert_string_equal(get_often("/shop/canary", 3), "GET /shop/*");
    }
    HIDDEN("/shop/canary", "/shop/*");
}

TEST(a_route_does_not_splinter)
{
    for (int i = 0; i < 5000; i++)
        assert_string_equal(get(with_word("/shop/", i % 50, "/items").text), "GET /shop/*/items");
    assert_string_equal(get("/static/1/2/3.js"), "GET /static/*");
    assert_string_equal(get("/static/4.js"), "GET /static/*");
}

TEST(the_busiest_routes_keep_their_names_among_100000)
{
    get_often("/early", 6);
    for (int i = 0; i < 100000; i++) {
        assert_string_equal(get(with_word("/", i, "/list").text), "GET /*/list");
        if (i % 100 == 0)
            assert_string_equal(get("/early"), "GET /early");
        if (i % 100 == 0 && i > 90000)
            get("/late/comer");
    }
    assert_string_equal(get("/late/comer"), "GET /late/comer");
}

TEST(names_stay_few_and_the_busiest_get_them_even_late)
{
    int named = 0;
    for (int i = 0; i < 100000; i++) {
        struct label statement = with_word("SELECT ", i, "");
        for (int again = 0; again < i / 5000; again++)
            name("db", statement.text);
        named += strcmp(name("db", statement.text), OTHER_OPERATIONS) != 0;
        if (i % 50 == 0 && i > 90000)
            name("db", "COMMIT");
    }
    assert_between(named, 256, 320);
    assert_string_equal(name("db", "COMMIT"), "COMMIT");
    assert_string_equal(name("cache", "GET"), "GET");
}

TEST(statuses_stay_few)
{
    int named = 0;
    for (int i = 0; i < 5000; i++)
        named += strcmp(naming_status(naming, frame_text_of(with_word("", i, "").text)),
                        OTHER_OPERATIONS) != 0;
    assert_int_equal(named, 1024);
}

TEST(names_are_printable_and_cut_between_characters)
{
    char longest[400] = "";
    for (size_t i = 0; i < 150; i++)
        memcpy(longest + 2 * i, "\xc3\xa9", 3);
    assert_string_equal(name("db", "a\x1b[0m\xff\xe2\x80\xa8\xc3\xa9\xc3"), "a?[0m??\xc3\xa9?");
    assert_int_equal(strlen(name("db", longest)), OPERATION_SIZE - 2);
    for (size_t i = 0; i < 20; i++)
        memcpy(longest + 16 * i, "/recommendations", 17);
    assert_between((int64_t)strlen(get(longest)), 100, OPERATION_SIZE - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(ordinary_routes_are_named_at_once, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_rare_chore_is_named_at_its_first_call, set_up, tear_down),
        cmocka_unit_test_setup_teardown(other_words_are_named_within_a_few_requests, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(what_looks_like_an_id_is_hidden_however_often_it_comes,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_busy_word_is_hidden_where_values_stand, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_route_does_not_splinter, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_busiest_routes_keep_their_names_among_100000, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(names_stay_few_and_the_busiest_get_them_even_late, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(statuses_stay_few, set_up, tear_down),
        cmocka_unit_test_setup_teardown(names_are_printable_and_cut_between_characters, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
