#include "protocols/segments.h"

#define SEGMENT_MAX 40
#define IDENTIFIER_MAX 100
#define PARTS_MAX 5
#define PART_MAX 20
/* A part this short may be any letters, as in "cfg". */
#define ACRONYM_MAX 3

/* Each list has a space on both sides of every word. A plural in s counts as its singular. */
static const char prefixes[] = " api rest rpc internal public ";
static const char holders[] =
    " account activate asset avatar blob bucket by-name channel code confirm coupon customer "
    "database device doc document domain download email employee file group hook host image img "
    "invitation invite key kv link media member namespace object org organization page patient "
    "people person photo post profile project queue redeem repo reset room search secret session "
    "share shared static tag team tenant token topic unsubscribe upload user username verify "
    "webhook wiki ";
static const char verbs[] =
    " add aggregate analyze approve archive backfill backup build calculate cancel check clean "
    "cleanup clear close compact compile compress compute convert copy count crawl create decode "
    "delete deploy dump edit encode encrypt evaluate execute expire export fetch find flush "
    "generate get hash import ingest list load lookup merge migrate notify optimize parse "
    "predict process prune publish purge rebuild recalculate recompute reconcile refresh reindex "
    "reload remove render resize restart restore retry run save scan send settle sort start stop "
    "submit sync train transcode transform translate update vacuum validate warm warmup ";
static const char common[] =
    " .well-known 2fa about action activity actuator address admin alert alive all analytic "
    "annual app application article audit auth authenticate authorize availability balance "
    "base64 basket batch bill billing blog book booking bulk cache callback cart catalog "
    "categories category charge chat checkout client cluster comment complete completion config "
    "contact content cpu css csv current daily dashboard data debug deployment detail digest ec2 "
    "echo embedding entries error event fast favicon feed follow follower full gc graph graphql "
    "health health-check healthcheck healthy healthz heap heartbeat heavy hello help history "
    "home hourly http2 i18n index info inventory invoice ipv4 ipv6 item job js json k8s large "
    "latest ledger light live liveness livez log login logout mail maintenance manifest me menu "
    "message meta metadata metric model monthly new node notification oauth oauth2 offer openapi "
    "order overview password payment payout pdf permission ping plan pod poll pprof preference "
    "preview price pricing product push put queries query quick quote rating read readiness "
    "ready readyz receipt recent recommendation record refund register report request "
    "reservation resource result review robot role route s3 sale schema self service set setting "
    "settlement sha256 shipment shipping shop sign-in sign-up signin signup sitemap sleep slow "
    "small snapshot stat state statement statistic status stock store stream subscribe "
    "subscription suggest summary swagger system table task test thumbnail ticket time timeline "
    "top total trace transaction transfer tree trending usage userinfo version video view wait "
    "watch weekly work write ws ";
/* Pages and scripts are routes. Other files are data, unless they have a common name. */
static const char page_endings[] = " html htm php asp aspx jsp cgi do ";
static const char file_endings[] = " json xml txt ico js css yaml csv ";

static bool is_lower(char c)
{
    return c >= 'a' && c <= 'z';
}

static bool is_upper(char c)
{
    return c >= 'A' && c <= 'Z';
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* The word has no more than SEGMENT_MAX characters, all printable. */
static bool is_listed(const char *list, struct frame_text word)
{
    char spaced[SEGMENT_MAX + 3] = " ";
    memcpy(spaced + 1, word.start, word.length);
    spaced[word.length + 1] = ' ';
    return strstr(list, spaced);
}

static enum segment_kind listed_kind(struct frame_text word)
{
    return is_listed(common, word) || is_listed(verbs, word) ? SEGMENT_COMMON
           : is_listed(holders, word)                        ? SEGMENT_HOLDER
           : is_listed(prefixes, word)                       ? SEGMENT_PREFIX
                                                             : SEGMENT_WORD;
}

static enum segment_kind word_kind(struct frame_text word)
{
    enum segment_kind kind = listed_kind(word);
    if (kind == SEGMENT_WORD && word.length > 3 && word.start[word.length - 1] == 's')
        return listed_kind((struct frame_text){word.start, word.length - 1});
    return kind;
}

/* Listed words that begin or end with a verb, as export-orders, cache_flush and rebuildIndex. */
static bool is_action(struct frame_text text)
{
    bool has_verb = false;
    for (size_t at = 0; at < text.length;) {
        char letters[SEGMENT_MAX];
        struct frame_text part = {letters, 0};
        bool is_first = at == 0;
        do
            letters[part.length++] = (char)(text.start[at++] | 0x20);
        while (at < text.length && is_lower(text.start[at]));
        if (word_kind(part) == SEGMENT_WORD)
            return false;
        has_verb |= (is_first || at == text.length) && is_listed(verbs, part);
        at += at < text.length && !is_upper(text.start[at]);
    }
    return has_verb;
}

/* As v2, v1.41 and v1beta2. */
static bool is_version(struct frame_text text)
{
    const char *at = text.start, *end = at + text.length;
    if (text.length < 2 || *at++ != 'v')
        return false;
    for (int number = 0; number < 2; number++) {
        const char *digits = at;
        while (at < end && at - digits < 2 && is_digit(*at))
            at++;
        if (at == end)
            return true;
        size_t left = (size_t)(end - at);
        if (at == digits)
            return false;
        if (*at == '.')
            at++;
        else if (left >= 5 && memcmp(at, "alpha", 5) == 0)
            at += 5;
        else if (left >= 4 && memcmp(at, "beta", 4) == 0)
            at += 4;
    }
    return false;
}

/* Counts the pairs of neighbouring letters that are rare in words: half of all random ones. */
static size_t count_odd_pairs(const char *letters, size_t length)
{
    /* What commonly follows each letter, from a to z. */
    static const char *const followers['z' - 'a' + 1] = {
        "bcdfgiklmnprstuvwxyz",
        "aeijlorsuy",
        "acehiklortuy",
        "adegilmorsuvy",
        "abcdefgilmnopqrstuvwxy",
        "aefilortuy",
        "aeghilmnorsu",
        "aeimortuy",
        "abcdefgklmnoprstvxz",
        "aeosu",
        "aeinsu",
        "acdefiloptsuvy",
        "abeilmopsuy",
        "acdefgiklnostuvy",
        "abcdfgijklmnoprstuvwxy",
        "adehiloprstuy",
        "u",
        "abcdefgiklmnoprstuvy",
        "acehiklmopstuwy",
        "acehilmorstuwy",
        "abcdefgilmnoprst",
        "aeiou",
        "aehinors",
        "aceipt",
        "celmnopst",
        "aeio",
    };
    size_t count = 0;
    for (size_t i = 1; i < length; i++)
        count += !strchr(followers[(letters[i - 1] | 0x20) - 'a'], letters[i] | 0x20);
    return count;
}

/* As order-history, order_history, orderHistory and OrderHistory. */
static bool reads_as_words(struct frame_text text)
{
    size_t parts = 0, odd_pairs = 0, acronyms = 0, hex_letters = 0;
    for (const char *at = text.start, *end = at + text.length; at < end;) {
        if (*at == '-' || *at == '_') {
            at++;
            continue;
        }
        const char *start = at;
        while (at < end && is_upper(*at) && (at == start || at + 1 == end || !is_lower(at[1])))
            at++;
        size_t capitals = (size_t)(at - start);
        while (at < end && is_lower(*at))
            at++;
        size_t length = (size_t)(at - start);
        if (length < 2 || length > PART_MAX || capitals > ACRONYM_MAX + 1 || ++parts > PARTS_MAX)
            return false;
        size_t odd = count_odd_pairs(start, length);
        if (length <= ACRONYM_MAX)
            acronyms += odd > 0;
        else
            odd_pairs += odd;
        for (; start < at; start++)
            hex_letters += (*start | 0x20) <= 'f';
    }
    bool is_hex = hex_letters >= 8 && hex_letters + parts > text.length;
    return parts && acronyms <= 1 && odd_pairs <= 1 + text.length / 14 && !is_hex;
}

bool segment_is_identifier(struct frame_text segment)
{
    size_t digits = 0, capitals = 0, capital_runs = 0;
    for (size_t i = 0; i < segment.length; i++) {
        char c = segment.start[i];
        if (!is_lower(c) && !is_upper(c) && (i == 0 || !(is_digit(c) || c == '.' || c == '_')))
            return false;
        digits = c == '.' ? 0 : digits + is_digit(c);
        capitals = is_upper(c) ? capitals + 1 : 0;
        capital_runs += capitals == 1;
        if (digits > 3 || capitals > 5)
            return false;
    }
    return segment.length && segment.length <= IDENTIFIER_MAX &&
           3 * capital_runs <= segment.length + 3;
}

/* `dot` is the last. */
static enum segment_kind dotted_kind(struct frame_text segment, const char *dot)
{
    struct frame_text stem = {segment.start, (size_t)(dot - segment.start)};
    struct frame_text ending = {dot + 1, segment.length - stem.length - 1};
    bool is_page = is_listed(page_endings, ending);
    if ((is_page || is_listed(file_endings, ending)) && word_kind(stem) != SEGMENT_WORD)
        return SEGMENT_COMMON;
    if (is_page && reads_as_words(stem))
        return SEGMENT_WORD;
    /* A service, as in shop.v1.Cart. */
    if (ending.length > 1 && is_lower(*stem.start) && is_upper(ending.start[0]) &&
        is_lower(ending.start[1]) && segment_is_identifier(segment) && reads_as_words(ending))
        return SEGMENT_WORD;
    return SEGMENT_FILE;
}

enum segment_kind segment_kind(struct frame_text segment)
{
    const char *dot = NULL;
    size_t digits = 0;
    if (segment.length > SEGMENT_MAX)
        return SEGMENT_ID;
    for (const char *at = segment.start; at < segment.start + segment.length; at++) {
        if (*at == '.')
            dot = at;
        else if (is_digit(*at))
            digits++;
        else if (!is_lower(*at) && !is_upper(*at) && *at != '-' && *at != '_')
            return SEGMENT_ID;
    }
    if (is_version(segment))
        return SEGMENT_PREFIX;
    if (segment.length == 1 && !digits && !dot)
        return SEGMENT_LETTER;
    /* Most ids end here, before any list is searched. */
    if (digits > 3 || digits == segment.length)
        return dot ? SEGMENT_FILE : SEGMENT_ID;
    enum segment_kind kind = word_kind(segment);
    if (kind != SEGMENT_WORD)
        return kind;
    if (dot)
        return dotted_kind(segment, dot);
    if (!reads_as_words(segment))
        return SEGMENT_ID;
    return is_action(segment) ? SEGMENT_ACTION : SEGMENT_WORD;
}
