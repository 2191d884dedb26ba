/* How a table writes its times, worked out from its first rows. */
#ifndef WHYLATE_SOURCES_IMPORT_NOTATION_H
#define WHYLATE_SOURCES_IMPORT_NOTATION_H

#include "sources/import/columns.h"
#include "sources/import/numeral.h"

#define SAMPLE_ROWS 512
#define ROUNDED_REMEDY \
    "use the file as the program wrote it, or have the spreadsheet read these columns as text"

struct row_sample {
    size_t count;
    struct sampled_row {
        uint64_t line;
        struct label cells[TIME_COLUMNS];
    } rows[SAMPLE_ROWS];
};

struct notation {
    char decimal_mark;
    int64_t units_ns[TIME_COLUMNS];
    int64_t errors_ns[TIME_COLUMNS]; /* from the digits that are not there */
    struct error doubt;              /* a warning; empty if there is none */
};

/* Fails, without the file's name, where the times are ambiguous, rounded or not times at all. */
int notation_find(struct notation *notation, const struct row_sample *sample,
                  const struct header *header, const struct column_choices *choices,
                  struct error *err);

enum time_reading {
    TIME_MISSING,
    TIME_READ,
    TIME_DAMAGED,
    TIME_ROUNDED,
};

/* Carries one column's times of day over midnight. Zero-initialise. */
struct day_count {
    int64_t midnight_ns, latest_ns; /* the second is since the first */
};

enum time_reading notation_read(const struct notation *notation, int column, const char *cell,
                                struct day_count *days, int64_t *ns);
/* Writes the error for TIME_ROUNDED. */
int notation_refuse_rounded(uint64_t line, int column, const char *cell, struct error *err);

#endif
