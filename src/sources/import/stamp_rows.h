/* A table of a program's own stamps, with a message in each row. */
#ifndef WHYLATE_SOURCES_IMPORT_STAMP_ROWS_H
#define WHYLATE_SOURCES_IMPORT_STAMP_ROWS_H

#include "sources/import/table.h"

int stamp_rows_read(struct job *job, struct table *table, struct error *err);

#endif
