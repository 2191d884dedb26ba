#include "protocols/dns.h"
#include "protocols/http.h"
#include "protocols/kafka.h"
#include "protocols/memcached.h"
#include "protocols/mysql.h"
#include "protocols/parser.h"
#include "protocols/postgres.h"
#include "protocols/redis.h"
#include "protocols/tls.h"

const struct parser *const all_parsers[] = {
    &http1_parser,
    &http2_parser,
    &redis_parser,
    &tls_parser,
    &postgres_parser,
    &mysql_parser,
    &memcached_parser,
    &memcached_binary_parser,
    &kafka_parser,
    &dns_parser,
    NULL,
};
