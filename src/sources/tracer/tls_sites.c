#include "sources/tracer/tls_sites.h"

#include <string.h>

#include "proc/exits.h"
#include "proc/go_functions.h"

struct probed_function {
    const char *name;
    const char *at_entry, *at_return; /* programs; either may be NULL */
    bool is_needed, ties;
};

static const struct probed_function openssl[] = {
    {"SSL_free", "tls_ssl_freed", NULL, true, false},
    {"SSL_read", "tls_ssl_reads", "tls_ssl_returns", true, false},
    {"SSL_read_ex", "tls_ssl_reads_ex", "tls_ssl_returns", true, false},
    {"SSL_write", "tls_ssl_writes", "tls_ssl_returns", true, false},
    /* From OpenSSL 3.3, the first may only jump to the second. */
    {"SSL_write_ex", "tls_ssl_writes_ex", "tls_ssl_returns", false, false},
    {"SSL_write_ex2", "tls_ssl_writes_ex", "tls_ssl_returns", false, false},
    {"SSL_set_bio", "tls_ssl_gets_bios", NULL, false, false},
    {"SSL_set0_wbio", "tls_ssl_gets_write_bio", NULL, false, false},
    {"BIO_write", "tls_bio_writes", NULL, true, true},
};

static const struct probed_function go[] = {
    {"crypto/tls.(*Conn).Read", NULL, "tls_go_has_read", true, false},
    {"crypto/tls.(*halfConn).encrypt", "tls_go_encrypts", NULL, true, false},
    {"crypto/tls.(*Conn).write", "tls_go_writes", NULL, true, true},
};

/* The catalog has none for a program that is stripped. False if only some are there. */
static bool list_go_functions(struct catalog *catalog)
{
    struct go_functions table;
    size_t found = 0;
    go_functions_read(&table, catalog->file);
    catalog->places.size = 0;
    for (size_t i = 0; i < ARRAY_SIZE(go); i++) {
        struct go_function function = go_function_named(&table, go[i].name);
        const GElf_Phdr *code =
            function.name ? elf_file_segment_at(catalog->file, function.start, PF_X) : NULL;
        if (!code)
            continue;
        struct place place = {.name = go[i].name,
                              .offset = function.start - code->p_vaddr + code->p_offset,
                              .size = function.size};
        buffer_add(&catalog->places, &place, sizeof(place));
        found++;
    }
    return found == 0 || found == ARRAY_SIZE(go);
}

static const struct place *function_named(const struct catalog *catalog, const char *name)
{
    for (size_t i = 0; i < catalog_count(catalog); i++)
        if (!catalog_at(catalog, i)->provider && strcmp(catalog_at(catalog, i)->name, name) == 0)
            return catalog_at(catalog, i);
    return NULL;
}

/* Returns go first, so that no call is left open. False if not all of them can be found. */
static bool add_function(const struct catalog *catalog, int fd,
                         const struct probed_function *function, struct buffer *sites)
{
    const struct place *place = function_named(catalog, function->name);
    if (!place)
        return true;
    struct exits exits = {.are_known = true};
    if (function->at_return)
        exits = exits_find(catalog, fd, place->offset);
    if (!exits.are_known)
        return false;
    for (size_t i = 0; i < exits.count; i++)
        buffer_add(sites, &(struct tls_site){exits.offsets[i], function->at_return, false},
                   sizeof(struct tls_site));
    if (function->at_entry)
        buffer_add(sites, &(struct tls_site){place->offset, function->at_entry, function->ties},
                   sizeof(struct tls_site));
    return true;
}

static bool add_functions(const struct catalog *catalog, int fd,
                          const struct probed_function *functions, size_t count,
                          struct buffer *sites)
{
    for (size_t i = 0; i < count; i++)
        if (!add_function(catalog, fd, &functions[i], sites) && functions[i].is_needed)
            return false;
    return true;
}

bool tls_sites_find(int fd, struct buffer *sites)
{
    struct catalog catalog = {0};
    bool can_probe = true;
    if (catalog_read(&catalog, fd, true))
        can_probe = add_functions(&catalog, fd, openssl, ARRAY_SIZE(openssl), sites) &&
                    (!catalog.is_go || (list_go_functions(&catalog) &&
                                        add_functions(&catalog, fd, go, ARRAY_SIZE(go), sites)));
    catalog_close(&catalog);
    if (!can_probe)
        sites->size = 0;
    return can_probe;
}
